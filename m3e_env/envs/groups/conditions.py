"""Training across conditions: lists of workloads, platforms, bandwidths and group sizes."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from m3e_env.base.arrays import Ints
from m3e_env.base.checks import MAX_SEED, whole_number
from m3e_env.base.errors import InputError
from m3e_env.base.random_stream import mix
from m3e_env.generation.groups import GroupGenerator
from m3e_env.problem.instance import Instance
from m3e_env.workloads import WorkloadSpec


class Conditions:
    """Every combination of the given choices, equally likely. The instance seed picks one.

    `platform`, `bandwidth`, `cost_model` and `group_size` are each one value or a list of them.
    """

    def __init__(
        self,
        workloads: Sequence[WorkloadSpec],
        platform: Any,
        bandwidth: Any = None,
        cost_model: Any = None,
        group_size: Any = None,
    ) -> None:
        if not isinstance(workloads, list | tuple):
            raise InputError("workloads must be a list to draw from; pass a single one as workload=")
        combinations = itertools.product(
            _choices("workloads", workloads),
            _choices("platform", platform),
            _choices("bandwidth", bandwidth),
            _choices("cost_model", cost_model),
        )
        costed = [GroupGenerator(w, p, bandwidth=b, cost_model=c) for w, p, b, c in combinations]
        self.generators = [
            groups.resized(size) for groups in costed for size in _choices("group_size", group_size)
        ]
        self.max_jobs = max(groups.max_jobs for groups in self.generators)
        self.max_cores = max(groups.max_cores for groups in self.generators)

    def choose(self, seeds: Ints) -> Ints:
        """Which generator each seed picks."""
        return (mix(seeds) % np.uint64(len(self.generators))).astype(np.int64)

    def __call__(self, seed: int) -> Instance:
        return self.generators[self.choose(np.array([whole_number("seed", seed, 0, MAX_SEED)]))[0]](seed)


def _choices(name: str, value: Any) -> Sequence[Any]:
    choices = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not choices:
        raise InputError(f"{name} is an empty list; give at least one choice")
    return choices
