"""The mapping in an episode's last `info`."""

import functools
from typing import Any, NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats
from m3e_env.problem.mapping import Mapping


class Placements(NamedTuple):
    """Copies of an episode's arrays. They may go on past its jobs."""

    cores: np.ndarray
    steps: np.ndarray  # the order in which the jobs were placed
    jobs: int
    num_cores: int
    width: int  # of the mapping as an array
    holds: Floats | None = None


class EpisodeMapping(Mapping):
    """Builds its lists when first asked: that takes longer than the episode did, and training never asks."""

    _placements: Placements

    def __init__(self, placements: Placements) -> None:
        self.__dict__["_placements"] = placements

    @functools.cached_property
    def queues(self) -> list[list[int]]:  # type: ignore[override]
        cores, steps, jobs, num_cores, *_ = self._placements
        return Mapping.from_genome(cores[:jobs], steps[:jobs], num_cores).queues

    @functools.cached_property
    def not_before(self) -> list[float] | None:  # type: ignore[override]
        holds = self._placements.holds
        return holds.tolist() if holds is not None and holds.any() else None

    @property
    def num_jobs(self) -> int:
        return self._placements.jobs

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Each job's core, then the step that placed it, padded with −1 to (2, max_jobs).

        Tianshou stores every `info`. Where a key is missing it pads an array with zeros, but an object with
        None, which it then refuses as NaN.
        """
        cores, steps, jobs, _, width, _ = self._placements
        placed = np.full((2, max(width, jobs)), -1, cores.dtype)
        placed[:, :jobs] = cores[:jobs], steps[:jobs]
        return np.asarray(placed, dtype)
