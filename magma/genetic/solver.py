"""MAGMA as a solver."""

import functools
import os

import numpy as np

from m3e_env import InputError, Instance, SampleCounter
from m3e_env.base.checks import MAX_SEED, whole_number
from m3e_env.base.random_stream import new_stream
from m3e_env.files.storage import PathLike
from m3e_env.search.solver import GeneralSolver
from magma.genetic.evolution import checked_rate, evolve, population_size_for
from magma.genetic.operators import Rates, breed
from magma.genetic.warm_start import Population, inherit
from magma.genomes import Genomes, any_of, core_choices, random_genomes

_DEFAULT = Rates()


class Magma(GeneralSolver):
    """The genetic algorithm of Kao and Krishna. Each operator takes its rate, or False to switch it off.

    After a search, `population` holds its last parents.

    Args:
        crossover_gen: The chance that a child takes one kind of gene, on one side of a cut, from its mother.
        crossover_rg: The chance that it takes both kinds of gene of a range of jobs.
        crossover_accel: The chance that it takes one core's jobs and their order.
        mutation: The chance that a gene is drawn again.
        population_size: The individuals of a generation. By default the number of jobs, from 10 to 100.
        warm_start: An earlier search's `population`, or its saved file, to start from.
    """

    name = "magma"
    reads_tables = False  # unless warm started

    def __init__(
        self,
        *,
        crossover_gen: float = _DEFAULT.crossover_gen,
        crossover_rg: float = _DEFAULT.crossover_rg,
        crossover_accel: float = _DEFAULT.crossover_accel,
        mutation: float = _DEFAULT.mutation,
        population_size: int | None = None,
        warm_start: Population | PathLike | None = None,
    ) -> None:
        given = crossover_gen, crossover_rg, crossover_accel, mutation
        self._rates = Rates(*map(checked_rate, Rates._fields, given, _DEFAULT))
        self._size = None if population_size is None else whole_number("population_size", population_size, 2)
        if isinstance(warm_start, str | os.PathLike):
            warm_start = Population.load(warm_start)
        if not isinstance(warm_start, Population | None):
            raise InputError(f"warm_start must be a Population or its file, not {type(warm_start).__name__}")
        self._saved = warm_start
        self.reads_tables = warm_start is not None
        self.population: Population | None = None

    def warm_up(self) -> None:
        _compile()
        if self._saved is not None:
            _compile_warm_start()

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        stream, size = new_stream(int(rng.integers(MAX_SEED))), population_size_for(instance, self._size)
        if self._saved is None:
            first = random_genomes(instance, size, rng)
        else:
            first = inherit(self._saved, instance, size, rng)
        parents = evolve(
            counter, first, functools.partial(breed, core_choices(instance), self._rates, stream)
        )
        self.population = Population(instance, *parents)


@functools.cache
def _compile() -> None:
    nobody = Genomes(np.empty((0, 1), np.int64), np.empty((0, 1)))
    breed(any_of(1), _DEFAULT, new_stream(0), nobody, np.empty(0, np.int64), nobody, 0)


@functools.cache
def _compile_warm_start() -> None:
    one_job = Instance.from_tables([[1.0]], [[1.0]], 1.0)
    saved = Population(one_job, np.zeros((1, 1), np.int64), np.zeros((1, 1)))
    inherit(saved, one_job, 1, np.random.default_rng(0))
