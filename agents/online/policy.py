"""The solver `online-policy`: the shipped weights, or those of a user's training run on scenarios."""

from pathlib import Path

import numpy as np

from agents.online.network import packed, play_greedily
from agents.online.scheduler import OnlineSolver
from agents.rl.policy.checkpoint import Checkpoint, load_checkpoint
from m3e_env import InputError
from m3e_env.envs.online.episodes import OnlineEpisodes
from m3e_env.envs.online.features import WIDTH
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
        self._network = packed(checkpoint.weights)

    def play(self, episodes: OnlineEpisodes, limit: int) -> int:
        scratch = np.empty(episodes.slots * episodes.max_cores * WIDTH, np.float32)
        return play_greedily(episodes.state, episodes.tables, self._network, scratch, limit)
