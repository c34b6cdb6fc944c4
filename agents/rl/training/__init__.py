"""A training run: what it draws from, its folder, its held-out evaluation and its curves."""

from agents.rl.own_code import Transition
from agents.rl.training.launch import train
from agents.rl.training.run import Evaluation

__all__ = ["Evaluation", "Transition", "train"]
