"""A training run: what it draws from, its folder, its held-out evaluation and its curves."""

from agents.rl.training.run import train

__all__ = ["train"]
