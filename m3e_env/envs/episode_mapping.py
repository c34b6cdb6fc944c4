"""The mapping in an episode's last `info`."""

import functools
from typing import Any

import numpy as np

from m3e_env.base.arrays import Floats
from m3e_env.problem.mapping import Mapping

# Each job's core and the step that placed it, which may go on past the jobs; the numbers of jobs and cores;
# and the least width of the mapping as an array. A named tuple would slow batched resets down.
Placements = tuple[np.ndarray, np.ndarray, int, int, int]


class EpisodeMapping(Mapping):
    """Builds its lists when first asked: that takes longer than the episode did, and training never asks."""

    _placements: Placements

    def __init__(self, placements: Placements) -> None:
        self.__dict__["_placements"] = placements

    @functools.cached_property
    def queues(self) -> list[list[int]]:  # type: ignore[override]
        cores, steps, jobs, num_cores, _ = self._placements
        return Mapping.from_genome(cores[:jobs], steps[:jobs], num_cores).queues

    @property
    def num_jobs(self) -> int:
        return self._placements[2]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Each job's core, then the step that placed it, padded with −1 to (2, max_jobs).

        Tianshou stores every `info`. Where a key is missing it pads an array with zeros, but an object with
        None, which it then refuses as NaN.
        """
        cores, steps, jobs, _, width = self._placements
        placed = np.full((2, max(width, jobs)), -1, cores.dtype)
        placed[:, :jobs] = cores[:jobs], steps[:jobs]
        return np.asarray(placed, dtype)


class HeldEpisodeMapping(EpisodeMapping):
    """That of an episode in which an agent may wait."""

    _holds: Floats

    def __init__(self, placements: Placements, holds: Floats) -> None:
        self.__dict__.update(_placements=placements, _holds=holds)

    @functools.cached_property
    def not_before(self) -> list[float] | None:  # type: ignore[override]
        return self._holds.tolist() if self._holds.any() else None
