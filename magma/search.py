"""MAGMA's search: keep the best, breed from the good, and repeat."""

import functools

import numpy as np

from m3e_env import InputError, Instance, SampleCounter, Solver
from m3e_env.checks import MAX_SEED, MAX_WORKING_BYTES, check_memory, whole_number
from m3e_env.random_stream import new_stream
from magma.generation import Genomes, random_genomes, score_rows
from magma.operators import Rates, breed

_SMALLEST_POPULATION, _LARGEST_POPULATION = 10, 100
_SURVIVING_SHARE, _PARENT_SHARE = 0.05, 0.10
_BYTES_A_JOB = 48  # for each individual: two generations of two genes, and room to draw the first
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
        size = population_size_for(instance, self._size)
        counter.details["population_size"] = size
        survivors, parents = max(1, round(size * _SURVIVING_SHARE)), max(2, round(size * _PARENT_SHARE))
        births = size - survivors
        stream = new_stream(int(rng.integers(MAX_SEED)))
        current = random_genomes(instance, size, rng)
        following = Genomes(np.empty_like(current.cores), np.empty_like(current.priorities))
        values = np.empty(size)
        score_rows(counter, current, values)
        while not counter.exhausted:
            ranking = values.argsort(kind="stable")
            breed(current, ranking[:parents], following, births, instance.num_cores, self._rates, stream)
            # Survivors keep their scores, and go last so that a child wins a tie and plateaus are crossed.
            best = ranking[:survivors]
            following.cores[births:] = current.cores[best]
            following.priorities[births:] = current.priorities[best]
            values[births:] = values[best]
            current, following = following, current
            score_rows(counter, current, values[:births])


def checked_rate(name: str, rate: object, default: float) -> float:
    if isinstance(rate, bool):
        return default if rate else 0.0
    if not isinstance(rate, int | float) or not 0 <= rate <= 1:
        raise InputError(f"{name} must be a rate from 0 to 1, or False to switch it off, not {rate!r:.80}")
    return float(rate)


def population_size_for(instance: Instance, requested: int | None) -> int:
    """By default the group's size within 10 to 100, and less for a group too large for that to fit."""
    bytes_each = _BYTES_A_JOB * instance.num_jobs
    if requested is None:
        usual = min(max(instance.num_jobs, _SMALLEST_POPULATION), _LARGEST_POPULATION)
        return min(usual, MAX_WORKING_BYTES // bytes_each)
    check_memory(f"a population of {requested:,}", requested * bytes_each, "lower population_size")
    return requested


@functools.cache
def _compile() -> None:
    nobody = Genomes(np.empty((0, 1), np.int64), np.empty((0, 1)))
    breed(nobody, np.empty(0, np.int64), nobody, 0, 1, _DEFAULT, new_stream(0))
