"""The mapping in an episode's last `info`."""

import functools
from typing import Any

import numpy as np

from m3e_env.problem.mapping import Mapping


class EpisodeMapping(Mapping):
    """Builds its queues when first asked: that takes longer than the episode did, and training never asks."""

    _placements: tuple[np.ndarray, np.ndarray, tuple[int, int]]

    def __init__(self, placements: tuple[np.ndarray, np.ndarray, tuple[int, int]]) -> None:
        self.__dict__["_placements"] = placements

    @functools.cached_property
    def queues(self) -> list[list[int]]:  # type: ignore[override]
        cores, steps, (num_jobs, num_cores) = self._placements
        return Mapping.from_genome(cores[:num_jobs], steps[:num_jobs], num_cores).queues

    @property
    def num_jobs(self) -> int:
        return self._placements[2][0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Each job's core, then the step that placed it, padded with −1 to (2, max_jobs).

        Tianshou stores every `info`. Where a key is missing it pads an array with zeros, but an object with
        None, which it then refuses as NaN.
        """
        cores, steps, (num_jobs, _) = self._placements
        placed = np.array([cores, steps])
        placed[:, num_jobs:] = -1
        return np.asarray(placed, dtype)
