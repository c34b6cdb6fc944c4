"""What fixes an environment's spaces: the window, the padding and the kind of observation."""

import abc
import math
from typing import ClassVar

import numpy as np
from gymnasium import spaces

from m3e_env.base.checks import MAX_CORES, MAX_JOBS, check_memory, whole_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.envs.compression import FEATURE_LIMIT

OBSERVATIONS = ("features", "raw")
_SPACE_COPIES = 4  # an observation, and the bounds that its space holds


class BaseLayout(abc.ABC):
    """Each environment's layout is a frozen dataclass with at least these fields."""

    features: ClassVar[tuple[str, ...]]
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
        if self.observation not in OBSERVATIONS:
            raise unknown_name("observation", self.observation, OBSERVATIONS)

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
        return self.slots, self.max_cores, len(self.features)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def observation_bytes(self) -> int:
        """About what one observation takes."""
        return self.max_jobs * (16 * self.max_cores + 64) if self.raw else 4 * self.size

    @abc.abstractmethod
    def raw_spaces(self) -> dict[str, spaces.Box]: ...

    def check_observable(self) -> None:
        """Refuse observations too large for memory. A compiled scheduler makes none."""
        check_memory(
            f"a window of {self.slots:,} jobs", _SPACE_COPIES * 4 * self.size, "use a smaller window"
        )
        if self.raw:
            check_memory("a raw observation", _SPACE_COPIES * self.observation_bytes, "lower max_jobs")

    def observation_space(self) -> spaces.Space:
        self.check_observable()
        if self.raw:
            return spaces.Dict({**self.raw_spaces()})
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
