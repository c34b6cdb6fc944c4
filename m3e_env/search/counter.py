"""The sample counter: the one place where a budget is enforced and a best mapping is kept."""

import math
import sys
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.checks import positive_number, whole_number
from m3e_env.base.errors import InputError
from m3e_env.problem.instance import Instance, checked_instance
from m3e_env.problem.objectives import default_objective, objective_named
from m3e_env.simulation.genomes import as_genomes
from m3e_env.simulation.mapping import Mapping, checked_mapping
from m3e_env.simulation.simulator import scorer_for


class BudgetExhausted(Exception):
    """A search asked for a sample after its budget ended. `Solver.solve` catches it."""


class Improvement(NamedTuple):
    samples: int
    seconds: float
    value: float


class SampleCounter:
    """Scores mappings for a search, one sample each, until its samples or seconds are spent.

    The first sample is always granted, so that every search has a result. Of mappings with equal
    `misses` or `tardiness`, the best has the lowest ANTT or, where requests may be dropped, the lowest
    of the other of the two.

    Args:
        instance: What is searched.
        samples: How many mappings may be scored, or None for no limit.
        seconds: For how long, in seconds from now, or None for no limit.
        objective: What is minimised. By default, what `Solver.solve` would.
        on_progress: Called with the counter whenever samples were taken.

    Attributes:
        best_value: The lowest objective so far.
        details: A dict of plain values, which a search may fill for its result.
        proven_optimal: For a search to set, once it has proved that no mapping is better.
    """

    def __init__(
        self,
        instance: Instance,
        *,
        samples: int | None = None,
        seconds: float | None = None,
        objective: str | None = None,
        on_progress: "Callable[[SampleCounter], None] | None" = None,
    ) -> None:
        self.instance = checked_instance(instance)
        self.objective = default_objective(instance) if objective is None else objective
        objective_named(self.objective).check_solvable(instance)
        self.max_samples = None if samples is None else whole_number("samples", samples)
        self.max_seconds = None if seconds is None else positive_number("seconds", seconds)
        self.samples = 0
        self.best_value = math.inf
        self.best_rank = math.inf  # the best value, with its ties broken
        self.history: list[Improvement] = []
        self.stopped = False  # by Ctrl-C or SIGTERM
        self.proven_optimal = False  # for a search to set
        self.details: dict[str, str | int | float | bool] = {}  # what a search adds to its result
        self.scorer = scorer_for(instance, self.objective)  # for compiled searches, which then `charge`
        self._best: Mapping | tuple[Ints, Floats] | None = None  # a genome is decoded when asked for
        self._on_progress = on_progress
        self._started = time.perf_counter()

    @property
    def seconds(self) -> float:
        """The seconds since the counter was made."""
        return time.perf_counter() - self._started

    @property
    def remaining(self) -> int:
        """The samples that may still be taken: none once time is up, and huge under seconds alone."""
        if self.samples and (self.stopped or self.seconds >= (self.max_seconds or math.inf)):
            return 0
        return (self.max_samples or sys.maxsize) - self.samples

    @property
    def exhausted(self) -> bool:
        """Whether the budget is spent, or the search was told to stop."""
        return self.remaining == 0

    @property
    def fraction_spent(self) -> float:
        """From 0 to 1, of whichever budget is nearer its end."""
        of_samples = self.samples / (self.max_samples or math.inf)
        return min(1.0, max(of_samples, self.seconds / (self.max_seconds or math.inf)))

    @property
    def best_mapping(self) -> Mapping | None:
        """The best mapping so far, or None before the first sample."""
        if isinstance(self._best, tuple):
            self._best = self.scorer.decode(*self._best)
        return None if self._best is None else self._best.copy()

    def score(self, mapping: Mapping) -> float:
        """The objective of one `mapping`, as it is given. Past the budget, the call ends the search."""
        return self._score_mapping(mapping)[0]

    def rank(self, mapping: Mapping) -> float:
        """The `score` of `mapping`, with its ties broken, which adds less than 1e-9."""
        return self._score_mapping(mapping)[1]

    def score_genomes(self, cores: ArrayLike, priorities: ArrayLike) -> Floats:
        """The objectives of n genomes. This is much faster than n calls of `score`.

        Rows past the budget are not scored, and get infinity.

        Args:
            cores: Each job's core, as an (n, jobs) array.
            priorities: Each job's priority, likewise. An idle core starts its ready job with the lowest.
        """
        return self._score_genomes(cores, priorities)[0]

    def rank_genomes(self, cores: ArrayLike, priorities: ArrayLike) -> Floats:
        """`score_genomes` of `cores` and `priorities`, with ties broken as by `rank`."""
        return self._score_genomes(cores, priorities)[1]

    def charge(
        self,
        samples: int,
        best_genome: tuple[Ints, Floats] | None = None,
        improvements: Iterable[tuple[int, float]] = (),
        *,
        best_mapping: Mapping | None = None,
    ) -> None:
        """Account for `samples` that a compiled search or an environment scored by the same rule.

        Take no more than `remaining` allowed beforehand. `best_genome` or `best_mapping` is the best of
        them, and is scored again here, so a result never rests on a search's own word. `improvements` are
        (sample, value) pairs for the history, counted from 1; without them the best is dated at the last
        sample.
        """
        if not 0 <= samples <= (self.max_samples or sys.maxsize) - self.samples:
            raise ValueError(f"{samples} samples were charged, which is more than `remaining` allowed")
        if samples == 0 and (best_genome is not None or best_mapping is not None):
            raise ValueError("a mapping costs at least one sample")
        before = self.best_value
        if best_mapping is not None:
            if self._takes_lead(*self.scorer.score_mapping(best_mapping)):
                self._best = best_mapping.copy()
        elif best_genome is not None:
            cores, priorities = as_genomes([best_genome[0]], [best_genome[1]], self.instance.num_jobs)
            values, ranks = self.scorer.score_genomes(cores, priorities)
            if self._takes_lead(values[0], ranks[0]):
                self._best = cores[0], priorities[0]
        records: list[tuple[int, float]] = []
        if self.best_value < before:
            *earlier, (found_at, _) = list(improvements) or [(samples, self.best_value)]
            records = [record for record in earlier if self.best_value < record[1] < before]
            records.append((found_at, self.best_value))
        self._advance(samples, records)

    def __deepcopy__(self, memo: object) -> "SampleCounter":
        return self  # a tree search copies its environment, and the copies must spend the same budget

    def __reduce__(self) -> NoReturn:
        raise InputError("a sample counter cannot be pickled, as a copy would not count; use one process")

    def _score_mapping(self, mapping: Mapping) -> tuple[float, float]:
        checked_mapping(self.instance, mapping)
        self._remaining_or_raise()
        before = self.best_value
        value, rank = self.scorer.score_mapping(mapping)
        if self._takes_lead(value, rank):
            self._best = mapping.copy()
        self._advance(1, [(1, value)] if self.best_value < before else [])
        return value, rank

    def _score_genomes(self, cores: ArrayLike, priorities: ArrayLike) -> tuple[Floats, Floats]:
        core_genes, priority_genes = as_genomes(cores, priorities, self.instance.num_jobs)
        granted = min(self._remaining_or_raise(), len(core_genes))
        values, ranks = self.scorer.score_genomes(core_genes[:granted], priority_genes[:granted])
        improvements = []
        if granted and ranks.min() < self.best_rank:
            best_row = None
            for row in np.flatnonzero(ranks < self.best_rank).tolist():
                before = self.best_value
                if self._takes_lead(values[row], ranks[row]):
                    best_row = row
                    if self.best_value < before:
                        improvements.append((row + 1, self.best_value))
            if best_row is not None:
                self._best = core_genes[best_row].copy(), priority_genes[best_row].copy()
        self._advance(granted, improvements)
        if granted == len(core_genes):
            return values, ranks
        unscored = np.full(len(core_genes) - granted, np.inf)
        return np.append(values, unscored), np.append(ranks, unscored)

    def _takes_lead(self, value: float, rank: float) -> bool:
        if rank < self.best_rank and value <= self.best_value:
            self.best_value, self.best_rank = float(value), float(rank)
            return True
        return False

    def _remaining_or_raise(self) -> int:
        remaining = self.remaining
        if remaining == 0:
            raise BudgetExhausted
        return remaining

    def _advance(self, samples: int, improvements: list[tuple[int, float]]) -> None:
        if improvements:
            now = self.seconds
            self.history += [Improvement(self.samples + int(at), now, float(to)) for at, to in improvements]
        self.samples += samples
        if self._on_progress is not None:
            self._on_progress(self)
