"""The solver `policy`: the pretrained weights, or those of a user's training run."""

import numpy as np
from numpy.typing import NDArray

from agents.rl.policy.checkpoint import PRETRAINED, Checkpoint, load_checkpoint
from agents.rl.policy.inference import gumbel_noise, score_pairs
from agents.rl.policy.rollouts import RolloutSolver
from m3e_env.envs.groups.episodes import Episodes
from m3e_env.files.storage import PathLike

_TEMPERATURE = 0.5  # training samples only a stretch of steps, so a whole episode at 1 strays too far


class TrainedPolicy(RolloutSolver):
    """One greedy pass, and then sampled rollouts. No search or repair follows."""

    name = "policy"

    def __init__(self, path: PathLike | Checkpoint | None = None) -> None:
        source = PRETRAINED if path is None else path
        checkpoint = source if isinstance(source, Checkpoint) else load_checkpoint(source)
        super().__init__(checkpoint.window, checkpoint.order)
        self.objectives = (checkpoint.objective,)
        self.fingerprint = checkpoint.fingerprint
        self.training = checkpoint.training.in_all()
        self._weights = checkpoint.weights

    def act(
        self, episodes: Episodes, observations: NDArray[np.float32], rng: np.random.Generator | None
    ) -> NDArray[np.int64]:
        logits = score_pairs(self._weights, observations.reshape(-1, *episodes.layout.shape))
        if rng is not None:
            logits += _TEMPERATURE * gumbel_noise(rng, logits.shape)
        return logits.argmax(1)
