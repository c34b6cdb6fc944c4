"""Training across conditions: several generators of instances, of which each seed picks one."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from m3e_env.base.arrays import Ints
from m3e_env.base.checks import MAX_SEED, whole_number
from m3e_env.base.errors import InputError
from m3e_env.base.random_stream import mix
from m3e_env.generation.groups import InstanceGenerator
from m3e_env.problem.instance import Instance

Generator = TypeVar("Generator", bound=InstanceGenerator)


class Mixture(Generic[Generator]):
    """Itself a generator. All of its own are equally likely."""

    def __init__(self, generators: list[Generator]) -> None:
        self.generators = generators
        self.max_jobs = max(generator.max_jobs for generator in generators)
        self.max_cores = max(generator.max_cores for generator in generators)

    def choose(self, seeds: Ints) -> Ints:
        """Which generator each seed picks."""
        return (mix(seeds) % np.uint64(len(self.generators))).astype(np.int64)

    def __call__(self, seed: int) -> Instance:
        return self.generators[self.choose(np.array([whole_number("seed", seed, 0, MAX_SEED)]))[0]](seed)


def choices_of(name: str, value: Any) -> Sequence[Any]:
    """An argument that is one value or a list of them, as a list."""
    value = value[()] if isinstance(value, np.ndarray) else value  # an array with no axis is one value
    choices = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not choices:
        raise InputError(f"{name} is an empty list; give at least one choice")
    return choices
