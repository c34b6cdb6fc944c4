"""Genomes: the cores that a gene may name, drawing genomes at random, and scoring them within a budget."""

import contextlib
from typing import NamedTuple

import numpy as np

from m3e_env import Instance, SampleCounter
from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.base.random_stream import Stream, below
from m3e_env.search.counter import BudgetExhausted
from magma.pacing import rows_between_checks


class CoreChoices(NamedTuple):
    """Job j may run on `listed[j, : counts[j]]`. Neither has a row if every core is allowed."""

    listed: Ints
    counts: Ints

    def at(self, shares: Floats) -> Ints:
        """The cores that lie at `shares`, in [0, 1), of the way through each job's. A column is a job."""
        counts = self.counts if len(self.counts) else self.listed.shape[1]
        places = (shares * counts).astype(np.int64)
        return self.listed[np.arange(len(self.counts)), places] if len(self.counts) else places


def core_choices(instance: Instance) -> CoreChoices:
    if instance.allowed is None:
        return any_of(instance.num_cores)
    return CoreChoices(np.argsort(~instance.allowed, axis=1, kind="stable"), instance.allowed.sum(axis=1))


def any_of(num_cores: int) -> CoreChoices:
    return CoreChoices(np.empty((0, num_cores), np.int64), np.empty(0, np.int64))


@kernel
def draw_core(choices: CoreChoices, job: int, stream: Stream) -> int:
    if len(choices.counts) == 0:
        return below(stream, choices.listed.shape[1])
    return choices.listed[job, below(stream, choices.counts[job])]


class Genomes(NamedTuple):
    """One individual a row, and one job a column."""

    cores: Ints
    priorities: Floats


def random_genomes(instance: Instance, count: int, rng: np.random.Generator) -> Genomes:
    """Drawn row by row, so that a larger budget only extends a smaller one's draws."""
    genes = rng.random((count, 2, instance.num_jobs))
    return Genomes(core_choices(instance).at(genes[:, 0]), genes[:, 1].copy())


def score_rows(counter: SampleCounter, genomes: Genomes, values: Floats) -> None:
    """Fill `values` with the ranks of the first genomes. Those past the budget get infinity."""
    step = rows_between_checks(counter.instance)
    values[:] = np.inf
    with contextlib.suppress(BudgetExhausted):
        for start in range(0, len(values), step):
            rows = slice(start, min(start + step, len(values)))
            values[rows] = counter.rank_genomes(genomes.cores[rows], genomes.priorities[rows])
