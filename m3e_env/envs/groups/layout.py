"""What fixes an environment's spaces: the window, its order and the padding."""

import math
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from m3e_env.base.checks import MAX_CORES, MAX_JOBS, check_memory, whole_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.envs.groups.features import FEATURE_LIMIT, FEATURES
from m3e_env.envs.groups.state import ORDERS
from m3e_env.problem.instance import Instance

_SPACE_COPIES = 4  # an observation, and the bounds that its space holds


@dataclass(frozen=True)
class Layout:
    window: int | None
    order: str
    max_jobs: int  # binds only when the window is None
    max_cores: int

    def __post_init__(self) -> None:
        if self.window is not None:
            whole_number("window", self.window, high=MAX_JOBS)
        if self.order not in ORDERS:
            raise unknown_name("order", self.order, ORDERS)
        whole_number("max_jobs", self.max_jobs, high=MAX_JOBS)
        whole_number("max_cores", self.max_cores, high=MAX_CORES)
        check_memory(
            f"a window of {self.slots:,} jobs", _SPACE_COPIES * 4 * self.size, "use a smaller window"
        )

    @property
    def slots(self) -> int:
        return self.max_jobs if self.window is None else self.window

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.slots, self.max_cores, len(FEATURES)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def observation_space(self) -> spaces.Space:
        return spaces.Box(-FEATURE_LIMIT, FEATURE_LIMIT, (self.size,), np.float32)

    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(self.slots * self.max_cores)

    def check_fits(self, jobs: int, cores: int) -> None:
        if cores > self.max_cores:
            raise InputError(
                f"the instance has {cores} cores, but the spaces hold {self.max_cores}; "
                f"make the environment with max_cores={cores}"
            )
        if self.window is None and jobs > self.max_jobs:
            raise InputError(
                f"the instance has {jobs} jobs, but the spaces hold {self.max_jobs}; "
                f"make the environment with max_jobs={jobs}"
            )

    @classmethod
    def around(cls, instance: Instance, window: int | None, order: str) -> "Layout":
        """The layout that holds this instance with no padding of cores."""
        return cls(window, order, instance.num_jobs, instance.num_cores)
