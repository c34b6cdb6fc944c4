"""Two plain searches over MAGMA's genome: random search, and a textbook genetic algorithm."""

import functools

import numpy as np

from m3e_env import Instance, SampleCounter
from m3e_env.base.arrays import Ints
from m3e_env.base.checks import MAX_SEED
from m3e_env.base.compiled import kernel
from m3e_env.base.random_stream import Stream, below, new_stream, uniform
from m3e_env.search.solver import GeneralSolver
from magma.genetic.evolution import checked_rate, evolve, population_size_for
from magma.genetic.operators import draw_couple, mutate
from magma.genomes import CoreChoices, Genomes, any_of, core_choices, random_genomes
from magma.pacing import rows_between_checks

_RATE = 0.1


class RandomSearch(GeneralSolver):
    """The floor that every other solver must clear."""

    name = "random"
    reads_tables = False

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        while remaining := counter.remaining:
            count = min(remaining, rows_between_checks(instance))
            counter.score_genomes(*random_genomes(instance, count, rng))


class StandardGA(GeneralSolver):
    """MAGMA's selection, with one-point `crossover` (a chance a child) and `mutation` (a chance a gene)."""

    name = "std-ga"
    reads_tables = False

    def __init__(self, *, crossover: float = _RATE, mutation: float = _RATE) -> None:
        self._crossover = checked_rate("crossover", crossover, _RATE)
        self._mutation = checked_rate("mutation", mutation, _RATE)

    def warm_up(self) -> None:
        _compile()

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        stream, choices = new_stream(int(rng.integers(MAX_SEED))), core_choices(instance)
        breed = functools.partial(_breed, choices, self._crossover, self._mutation, stream)
        evolve(counter, random_genomes(instance, population_size_for(instance), rng), breed)


@kernel
def _breed(
    choices: CoreChoices,
    crossover: float,
    mutation: float,
    stream: Stream,
    elders: Genomes,
    parents: Ints,
    children: Genomes,
    count: int,
) -> None:
    """The genome is one string, the core genes and then the priorities. Past a cut it is the mother's."""
    jobs = elders.cores.shape[1]
    for child in range(count):
        father, mother = draw_couple(parents, stream)
        cut = 1 + below(stream, 2 * jobs - 1) if uniform(stream) < crossover else 2 * jobs
        for job in range(jobs):
            children.cores[child, job] = elders.cores[father if job < cut else mother, job]
            children.priorities[child, job] = elders.priorities[father if jobs + job < cut else mother, job]
        mutate(children.cores[child], children.priorities[child], choices, mutation, stream)


@functools.cache
def _compile() -> None:
    nobody = Genomes(np.empty((0, 1), np.int64), np.empty((0, 1)))
    _breed(any_of(1), _RATE, _RATE, new_stream(0), nobody, np.empty(0, np.int64), nobody, 0)
