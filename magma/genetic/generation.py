"""A generation of genomes: drawing one at random, and scoring it within a budget."""

import contextlib
from typing import NamedTuple

import numpy as np

from m3e_env import Instance, SampleCounter
from m3e_env.base.arrays import Floats, Ints
from m3e_env.search.counter import BudgetExhausted
from magma.genetic.core_choices import core_choices

_GENES_BETWEEN_CHECKS = 50_000  # about a millisecond


class Genomes(NamedTuple):
    """One individual a row, and one job a column."""

    cores: Ints
    priorities: Floats


def random_genomes(instance: Instance, count: int, rng: np.random.Generator) -> Genomes:
    """Drawn row by row, so that a larger budget only extends a smaller one's draws."""
    genes = rng.random((count, 2, instance.num_jobs))
    return Genomes(core_choices(instance).at(genes[:, 0]), genes[:, 1].copy())


def rows_between_checks(instance: Instance) -> int:
    """How many genomes to score before looking at the clock again."""
    return max(1, min(_GENES_BETWEEN_CHECKS // instance.num_jobs, 1000))


def score_rows(counter: SampleCounter, genomes: Genomes, values: Floats) -> None:
    """Fill `values` with the ranks of the first genomes. Those past the budget get infinity."""
    step = rows_between_checks(counter.instance)
    values[:] = np.inf
    with contextlib.suppress(BudgetExhausted):
        for start in range(0, len(values), step):
            rows = slice(start, min(start + step, len(values)))
            values[rows] = counter.rank_genomes(genomes.cores[rows], genomes.priorities[rows])
