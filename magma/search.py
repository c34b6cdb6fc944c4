"""MAGMA as a solver."""

import functools

import numpy as np

from m3e_env import Instance, SampleCounter, Solver
from m3e_env.checks import MAX_SEED, whole_number
from m3e_env.random_stream import new_stream
from m3e_env.scoring import Ints
from magma.evolution import checked_rate, evolve, population_size_for
from magma.generation import Genomes, random_genomes
from magma.operators import Rates, breed

_DEFAULT = Rates()


class Magma(Solver):
    """The genetic algorithm of Kao and Krishna. Each operator takes its rate, or False to switch it off."""

    name = "magma"
    reads_tables = False

    def __init__(
        self,
        *,
        crossover_gen: float = _DEFAULT.crossover_gen,
        crossover_rg: float = _DEFAULT.crossover_rg,
        crossover_accel: float = _DEFAULT.crossover_accel,
        mutation: float = _DEFAULT.mutation,
        population_size: int | None = None,
    ) -> None:
        given = crossover_gen, crossover_rg, crossover_accel, mutation
        self._rates = Rates(*map(checked_rate, Rates._fields, given, _DEFAULT))
        self._size = None if population_size is None else whole_number("population_size", population_size, 2)

    def warm_up(self) -> None:
        _compile()

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        stream = new_stream(int(rng.integers(MAX_SEED)))

        def next_generation(elders: Genomes, parents: Ints, children: Genomes, count: int) -> None:
            breed(elders, parents, children, count, instance.num_cores, self._rates, stream)

        evolve(
            counter, random_genomes(instance, population_size_for(instance, self._size), rng), next_generation
        )


@functools.cache
def _compile() -> None:
    nobody = Genomes(np.empty((0, 1), np.int64), np.empty((0, 1)))
    breed(nobody, np.empty(0, np.int64), nobody, 0, 1, _DEFAULT, new_stream(0))
