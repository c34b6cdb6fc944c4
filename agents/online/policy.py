"""The solver `online-policy`: the shipped weights, or those of a user's training run on scenarios."""

import functools
from pathlib import Path

import numpy as np

from agents.online.network import packed, play_greedily
from agents.online.scheduler import OnlineSolver, Player
from agents.rl.policy.checkpoint import Checkpoint, load_checkpoint
from m3e_env import InputError, Instance
from m3e_env.files.storage import PathLike

PRETRAINED = Path(__file__).parent / "pretrained" / "policy.safetensors"
# The linear rule that training starts from, by feature: about `edf` with hopeless requests last.
PRIOR = {"valid": 2.0, "finish_regret": -4.0, "time_regret": -0.25, "deadline_lag": -0.25, "hopeless": -1.0}


class OnlinePolicy(OnlineSolver):
    """Starts the legal pair that a small network scores highest, or waits if none is above zero.

    Args:
        path: A training run's folder or its checkpoint. By default, the shipped weights.
    """

    name = "online-policy"

    def __init__(self, path: PathLike | Checkpoint | None = None) -> None:
        checkpoint = load_checkpoint(PRETRAINED if path is None else path)
        if checkpoint.environment != "online" or checkpoint.network is not None:
            raise InputError(
                "online-policy takes M3E's own network, trained on scenarios; "
                "for any other, give the run's folder as the solver's name"
            )
        self.window = checkpoint.window
        self.fingerprint = checkpoint.fingerprint
        self.training = checkpoint.training.in_all()
        self._blocks = packed(checkpoint.weights)

    def player(self, instance: Instance, objective: str, rng: np.random.Generator) -> Player:
        return functools.partial(play_greedily, self._blocks)
