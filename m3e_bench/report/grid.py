"""A run's rows as one (instances, checkpoints, seeds) array a method, on instances that all share."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from m3e_bench.intervals import FEWEST_UNITS, Estimate, mean_estimate
from m3e_bench.measures import Measures, measurer, proven_bounds
from m3e_bench.records import Case, Method, Row, Run
from m3e_bench.report.groups import by_design, same_work
from m3e_env.analysis import Answers
from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.errors import InputError
from m3e_env.problem.instance import Instance

Axis = Literal["samples", "seconds"]
Baseline = Literal["bound", "best known", "best found"]
AXES: tuple[Axis, ...] = ("samples", "seconds")


class Searches:
    """One method's searches. One that failed or is missing has an infinite value."""

    def __init__(self, run: Run, method: Method, rows: Sequence[Row | None]) -> None:
        self.method = method
        self.goal = run.goal
        self.online = any(row.online for row in rows if row is not None)
        self._run = run
        self.label = method.label
        self.budget = run.budget(method)
        self.shape = (-1, len(method.solvers), len(run.seeds))
        self.rows = [row if row is not None and row.status == "ok" else None for row in rows]
        self.ok = [row for row in self.rows if row is not None]
        self.failed = len(self.rows) - len(self.ok)
        self.values = self._gather(lambda row: row.value, np.inf)
        # What each search took, and when it had its first mapping. Both are NaN without a result.
        self.spent = {axis: self._gather(operator.attrgetter(axis), np.nan) for axis in AXES}
        self.first_result = {axis: self._gather(functools.partial(_first, axis), np.nan) for axis in AXES}

    @functools.cached_property
    def measures(self) -> list[Measures | None]:
        """One for each of `rows`."""
        measures_of = measurer(self._run)
        return [measures_of(row) if row else None for row in self.rows]

    @property
    def answers(self) -> list[Answers | None]:
        """One for each of `rows`, in a run with requests."""
        return [measures.answers if measures else None for measures in self.measures]

    def rows_on(self, instances: Sequence[int]) -> list[Row | None]:
        each = self.shape[1] * self.shape[2]
        return [row for index in instances for row in self.rows[index * each : (index + 1) * each]]

    def median_spent(self, axis: Axis) -> float | None:
        return float(np.nanmedian(self.spent[axis])) if self.ok else None

    @functools.cached_property
    def was_cut_off(self) -> NDArray[np.bool_]:
        """Whether a budget ended each search, so that more of it might have given a better result."""
        samples, seconds = self.budget
        taken = self.spent["samples"]
        if samples is None and seconds is None:  # the solver's own default, which is not recorded
            at_limit = np.ones(taken.shape, bool)
        else:
            at_limit = (taken >= (samples or np.inf)) | (self.spent["seconds"] >= (seconds or np.inf))
        return at_limit & (taken > 1) & (self._gather(lambda row: row.proven_optimal, 0.0) == 0)

    def best_by(self, axis: Axis, limits: Floats) -> Floats:
        """Each search's best value within each limit, or infinity. `limits` has a last axis of its own."""
        shape = (*self.values.shape, limits.shape[-1])
        each = np.broadcast_to(limits, shape).reshape(len(self.rows), -1)
        records, starts = self._histories
        costs = records[AXES.index(axis)]
        passed = [
            costs[start:stop].searchsorted(limit, "right")
            for start, stop, limit in zip(starts[:-1], starts[1:], each, strict=True)
        ]
        return records[2, np.array(passed) + np.array(starts[:-1])[:, None] - 1].reshape(shape)

    @functools.cached_property
    def _histories(self) -> tuple[Floats, list[int]]:
        """Rows of samples, seconds and value for all searches in turn, and the column where each starts."""
        records: list[tuple[float, float, float | None]] = []
        starts = [0]
        for row in self.rows:
            records.append((-np.inf, -np.inf, np.inf))  # before its first mapping
            if row is not None:
                records += row.history or [(row.samples, row.seconds, row.value)]
            starts.append(len(records))
        numbers = np.fromiter(itertools.chain.from_iterable(records), float, 3 * len(records))
        return numbers.reshape(-1, 3).T.copy(), starts

    def _gather(self, read: Callable[[Row], float | None], absent: float) -> Floats:
        return np.array([absent if row is None else read(row) for row in self.rows], float).reshape(
            self.shape
        )


class Grid:
    """Every method's searches on the same instances: by default, those on which no row is missing."""

    def __init__(self, run: Run, cases: Sequence[Case] | None = None) -> None:
        if not (run.cases and run.methods and run.seeds):
            raise InputError("a report needs a run with at least one instance, one method and one seed")
        stored = {(row.case, row.method, row.checkpoint, row.seed): row for row in run.rows}

        def rows_of(case: Case, method: Method) -> list[Row | None]:
            runs = itertools.product(range(len(method.solvers)), run.seeds)
            return [stored.get((case.name, method.label, *which)) for which in runs]

        if cases is None:
            cases = [case for case in run.cases if all(all(rows_of(case, m)) for m in run.methods)]
        self.run = run
        self.has_requests = run.has_requests
        self.measures_of = measurer(run)
        self.cases = list(cases or run.cases)
        self.methods = [
            Searches(run, method, [row for case in self.cases for row in rows_of(case, method)])
            for method in run.methods
        ]
        self.by_label = {searches.label: searches for searches in self.methods}

    @functools.cached_property
    def cost_model(self) -> str:
        return " and ".join(dict.fromkeys(case.instance.cost_model for case in self.cases))

    @property
    def ranks_by_mean(self) -> bool:
        """Misses fall on a few instances, which an interquartile mean would leave out."""
        return self.run.goal.of_requests

    @functools.cached_property
    def draws(self) -> Ints:
        """For each case, what a bootstrap resamples it with. The same work on several designs are one."""
        draws = np.arange(len(self.cases))
        for _, indices in same_work(self.cases, range(len(self.cases))):
            designs = list(by_design(self.cases, indices).values())
            for own in designs:  # what comes twice on one design was drawn twice
                draws[own] = max(designs, key=len)[: len(own)]
        return draws

    @property
    def num_draws(self) -> int:
        return len(np.unique(self.draws))

    def estimate(self, values: Floats, indices: Sequence[int]) -> Estimate:
        """The mean over those cases. Too few give no interval if chance drew them, and else a point."""
        found = mean_estimate(values, self.draws[indices])
        if any(self.cases[index].labels.get("draws") for index in indices):
            return found if len(np.unique(self.draws[indices])) >= FEWEST_UNITS else Estimate(found.value)
        return found.as_exact() if found.low is None else found

    def is_clairvoyant_reference(self, searches: Searches) -> bool:
        """Whether the method knew what its online rivals could not, and so takes no rank."""
        return not searches.online and self._hides_the_future

    def title_of(self, label: str) -> str:
        """A method's label, for tables that have no other way to say that it is only a reference."""
        return label + " (clairvoyant)" * self.is_clairvoyant_reference(self.by_label[label])

    @functools.cached_property
    def _hides_the_future(self) -> bool:
        return any(s.online for s in self.methods) and any(
            _has_surprises(case.instance) for case in self.cases
        )

    @functools.cached_property
    def best_found(self) -> Floats:
        return np.min([searches.values.min(axis=(1, 2)) for searches in self.methods], axis=0)

    @functools.cached_property
    def baselines(self) -> dict[Baseline, Floats]:
        """What gaps can be taken to, one value an instance. The first of them decides the ranking."""
        bounds = proven_bounds(self.run)
        given: dict[Baseline, list[float | None]] = {
            "bound": [bounds[case.name] for case in self.cases],
            "best known": [
                case.best_known if case.objective == self.run.objective else None for case in self.cases
            ],
        }
        known = {name: np.array(each) for name, each in given.items() if None not in each}
        return {**(known if self.run.goal.bounded else {}), "best found": self.best_found}

    @property
    def baseline(self) -> Baseline:
        return next(iter(self.baselines))

    def gaps(self, values: Floats, baseline: Baseline | None = None) -> Floats:
        """The objective's gaps to the baseline, for an array whose first axis is the instances."""
        goal, baseline = self.run.goal, baseline or self.baseline
        shape = (-1, *[1] * (values.ndim - 1))
        floor = self.baselines[baseline].reshape(shape)
        gaps = goal.gaps(values, floor)
        if goal.compared_by == "ratio" and not floor.all():  # no ratio to zero could order the others
            gaps = np.where(floor == 0, ratio(values, self._least_above_zero.reshape(shape)), gaps)
        return np.where(np.isinf(values), np.inf, np.maximum(gaps, 0.0) if baseline == "bound" else gaps)

    @functools.cached_property
    def _least_above_zero(self) -> Floats:
        values = np.concatenate([searches.values for searches in self.methods], axis=1)
        return values.min(axis=(1, 2), where=values > 0, initial=np.inf)


def _has_surprises(instance: Instance) -> bool:
    """Whether an online solver learns anything after time zero: a request, or a true latency."""
    graph = instance.graph
    owners = graph.request[instance.edges]
    return bool(instance.forecast is not None or graph.arrival.any() or (owners[:, 0] != owners[:, 1]).any())


def _first(axis: Axis, row: Row) -> float:
    return float(getattr(row.history[0] if row.history else row, axis))


def ratio(top: Floats, bottom: Floats) -> Floats:
    """top / bottom, where equal values give 1 even if they are zero or infinite."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(top == bottom, 1.0, top / bottom)
