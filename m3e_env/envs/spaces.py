"""An environment's spaces: the window, the padding, and the arrays of a raw observation."""

import abc
import functools
import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from m3e_env.base.checks import MAX_CORES, MAX_JOBS, check_memory, whole_number
from m3e_env.base.compiled import kernel
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.envs.compression import FEATURE_LIMIT

RawObservations = dict[str, np.ndarray]
_SPACE_COPIES = 4  # an observation, and the bounds that its space holds
_LARGEST = float(np.finfo(np.float32).max)


class RawArray(NamedTuple):
    """One array of a raw observation. Unlike a `Box`, it takes no memory."""

    low: float
    high: float
    shape: tuple[int, ...]
    dtype: type

    def padding(self, count: int) -> Callable[[], np.ndarray]:
        """What makes a new array for `count` episodes: −1 where that stands for none, and otherwise 0."""
        make = functools.partial(np.full, fill_value=-1) if self.low == -1 else np.zeros
        return functools.partial(make, (count, *self.shape), dtype=np.dtype(self.dtype))


def amounts(*shape: int, signed: bool = False) -> RawArray:
    return RawArray(-_LARGEST if signed else 0.0, _LARGEST, shape, np.float32)


def indices(*shape: int, below: int) -> RawArray:
    """−1 stands for none."""
    return RawArray(-1, below - 1, shape, np.int64)


def codes(*shape: int, most: int = 1) -> RawArray:
    return RawArray(0, most, shape, np.int64)


@kernel
def clipped(amount: float) -> float:
    """A sum of the largest costs that an instance may have is past what 32 bits hold."""
    return min(max(amount, -_LARGEST), _LARGEST)


class BaseLayout(abc.ABC):
    """Each environment's layout is a frozen dataclass with at least these fields."""

    observations: ClassVar[tuple[str, ...]] = ("features", "raw")
    other_actions: ClassVar[int] = 0  # after the (slot, core) pairs

    window: int | None
    max_jobs: int
    max_cores: int
    observation: str

    def __post_init__(self) -> None:
        if self.window is not None:
            whole_number("window", self.window, high=MAX_JOBS)
        whole_number("max_jobs", self.max_jobs, high=MAX_JOBS)
        whole_number("max_cores", self.max_cores, high=MAX_CORES)
        if self.observation not in self.observations:
            raise unknown_name("observation", self.observation, self.observations)

    @property
    def raw(self) -> bool:
        return self.observation == "raw"

    @property
    def slots(self) -> int:
        return self.max_jobs if self.window is None else self.window

    @property
    def num_actions(self) -> int:
        return self.slots * self.max_cores + self.other_actions

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.slots, self.max_cores, len(self.feature_names("makespan"))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def observation_bytes(self) -> int:
        """What one observation takes."""
        if not self.raw:
            return 4 * self.size
        arrays = self.raw_spaces().values()
        return sum(math.prod(array.shape) * np.dtype(array.dtype).itemsize for array in arrays)

    @abc.abstractmethod
    def feature_names(self, objective: str) -> tuple[str, ...]:
        """Of one pair. There are as many under every objective."""

    @abc.abstractmethod
    def raw_spaces(self) -> dict[str, RawArray]: ...

    def check_observable(self, count: int = 1) -> None:
        """Refuse the spaces and observations of `count` episodes, if they are too large for memory."""
        sizes = [(f"a window of {self.slots:,} jobs", 4 * self.size, "window or max_cores")]
        if self.raw:
            sizes.append(("a raw observation", self.observation_bytes, "max_jobs or max_cores"))
        for what, size, arguments in sizes:
            check_memory(what, _SPACE_COPIES * size, f"use a smaller {arguments}")
        fix = f"use a smaller num_envs or {'max_jobs' if self.raw else 'window'}"
        check_memory("the batched spaces", _SPACE_COPIES * count * self.observation_bytes, fix)

    def observation_space(self) -> spaces.Space:
        self.check_observable()
        if self.raw:
            return spaces.Dict({name: spaces.Box(*array) for name, array in self.raw_spaces().items()})
        return spaces.Box(-FEATURE_LIMIT, FEATURE_LIMIT, (self.size,), np.float32)

    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(self.num_actions)

    @property
    def needs_every_job(self) -> bool:
        """Whether an instance must have no more than `max_jobs` jobs."""
        return self.window is None

    def check_fits(self, jobs: int, cores: int) -> None:
        if cores > self.max_cores:
            raise InputError(
                f"the instance has {cores} cores, but the spaces hold {self.max_cores}; "
                f"make the environment with max_cores={cores}"
            )
        if jobs > self.max_jobs and self.needs_every_job:
            raise InputError(
                f"the instance has {jobs} jobs, but the spaces hold {self.max_jobs}; "
                f"make the environment with max_jobs={jobs}"
            )
