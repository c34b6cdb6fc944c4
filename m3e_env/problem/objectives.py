"""What can be minimised. This file alone says how each objective follows from a schedule.

An objective is of one of two kinds. One follows from the makespan and the energy, by `objective_value`. The
other is a weighted mean over the requests, each of which costs what its `penalty_of` says. To add one, give
it a code, an entry in `OBJECTIVES` and a case in one of those two functions. The scorers, the searches, the
environments' rewards and the command take it from there.
"""

import functools
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from m3e_env.base.arrays import Floats
from m3e_env.base.compiled import inner, kernel
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.problem.graph import Graph
from m3e_env.problem.instance import Instance

MAKESPAN, ENERGY, EDP, MISSES, ANTT, TARDINESS = range(6)  # the objectives, as kernels know them

DROP_COST = 1.0  # a dropped request's miss or tardiness, and the most that a droppable one costs

_TIE_BREAK = 1e-9  # the most that breaking ties adds to a rank
_COARSEST_CLOCK = 1e-3  # the step between the floats at a request's arrival, over its time alone


@dataclass(frozen=True)
class Objective:
    """One thing to minimise."""

    name: str
    code: int
    unit: str
    bounded: bool = False  # whether `bound_of` proves a lower bound on it
    compared_by: Literal["ratio", "points"] = "ratio"
    needs_energy: bool = False
    of_requests: bool = False  # it follows from the requests' ends, not from the makespan
    least: float = 0.0  # no schedule has a lower value
    of_deadlines: bool = False  # only late requests cost, so a drop never pays and many schedules tie

    def gaps(self, values: ArrayLike, baselines: ArrayLike) -> Floats:
        """How far each value is above its baseline: a share of the baseline, or a difference in points.

        Equal values have no gap, even at zero. Any other value is infinitely far from a zero by ratio.
        """
        values, baselines = np.asarray(values, np.float64), np.asarray(baselines, np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            above = values / baselines - 1.0 if self.compared_by == "ratio" else values - baselines
        return np.where((values == baselines) & np.isfinite(values), 0.0, above)

    def proven_gap(self, value: float, bound: float | None, proven_optimal: bool = False) -> float | None:
        """How far `value` can be above the optimum, or None where nothing bounds it."""
        if bound is None or not self.bounded:
            return None
        return 0.0 if proven_optimal else max(0.0, float(self.gaps(value, bound)))

    def check(self, instance: Instance) -> None:
        """Refuse an instance on which this objective has no value."""
        if self.needs_energy and instance.energy is None:
            raise InputError(
                f"the objective {self.name!r} needs each job's energy, which {instance.name!r} lacks; "
                "pass energy= to from_tables, or add an energy column to the costs file"
            )
        if self.of_requests:
            _check_clock(instance)
        if self.code == TARDINESS and not (allowance := instance.graph.allowance).all():
            raise InputError(
                f"request {allowance.argmin()} is due at its arrival, but tardiness divides by the time "
                "between the two; give it a later deadline, or minimise misses"
            )

    def check_solvable(self, instance: Instance) -> None:
        """Also refuse an instance on which dropping requests would be the way to lower this objective."""
        if not self.of_deadlines and instance.graph.droppable.any():
            raise InputError(
                f"{instance.name!r} drops late requests, which would pay under {self.name}; "
                'minimise misses or tardiness, or set late="run"'
            )
        self.check(instance)


_of_deadlines = functools.partial(
    Objective, bounded=True, compared_by="points", of_requests=True, of_deadlines=True
)
OBJECTIVES = {
    objective.name: objective
    for objective in (
        Objective("makespan", MAKESPAN, "cycles", bounded=True),
        Objective("energy", ENERGY, "J", needs_energy=True),
        Objective("edp", EDP, "J·s", needs_energy=True),
        _of_deadlines("misses", MISSES, "share"),
        Objective("antt", ANTT, "× the time alone", bounded=True, of_requests=True, least=1.0),
        _of_deadlines("tardiness", TARDINESS, "× the time allowed"),
    )
}
GROUP_OBJECTIVES = tuple(name for name, objective in OBJECTIVES.items() if not objective.of_requests)
_OF_REQUESTS = sum(objective.of_requests << objective.code for objective in OBJECTIVES.values())  # as bits
_OF_DEADLINES = sum(objective.of_deadlines << objective.code for objective in OBJECTIVES.values())


def default_objective(instance: Instance) -> str:
    """What users mean if they name none: `misses` with deadlines, `antt` with requests, else `makespan`."""
    if any(request.deadline is not None for request in instance.requests):
        return "misses"
    return "antt" if "requests" in instance.features else "makespan"


def objective_named(name: str) -> Objective:
    if not isinstance(name, str) or name not in OBJECTIVES:
        raise unknown_name("objective", name, OBJECTIVES)
    return OBJECTIVES[name]


@kernel
def objective_value(
    objective: int, makespan: float, job_energy: float, static_power: float, cycle_seconds: float
) -> float:
    """An objective that is not of the requests, from cycles, joules, watts and the seconds of a cycle."""
    if objective == MAKESPAN:
        return makespan
    seconds = makespan * cycle_seconds
    energy = job_energy + static_power * seconds
    return energy if objective == ENERGY else energy * seconds


class Penalty(NamedTuple):
    """What one request costs, by when it ends. The online reward charges each part as time passes."""

    counts: bool  # whether it is in the mean
    turnaround: float  # the cycles from its arrival that cost 1. At least its time alone is charged
    miss: float  # the cost of ending after its deadline
    lateness: float  # the cycles past its deadline that cost 1


@inner
def penalty_of(objective: int, allowance: float, alone: float) -> Penalty:
    """Times are in cycles. The allowance is infinite with no deadline, and so is a span that is free."""
    if objective == MISSES:
        return Penalty(counts=allowance < np.inf, turnaround=np.inf, miss=1.0, lateness=np.inf)
    if objective == TARDINESS:
        return Penalty(counts=allowance < np.inf, turnaround=np.inf, miss=0.0, lateness=allowance)
    if objective == ANTT:
        return Penalty(counts=True, turnaround=alone, miss=0.0, lateness=np.inf)
    return Penalty(counts=False, turnaround=np.inf, miss=0.0, lateness=np.inf)


@kernel
def is_of_requests(objective: int) -> bool:
    return _OF_REQUESTS >> objective & 1 == 1


@inner
def is_of_deadlines(objective: int) -> bool:
    return _OF_DEADLINES >> objective & 1 == 1


@inner
def counted_weight(objective: int, graph: Graph, request: int) -> float:
    """A request's weight, or zero if it is not in the mean."""
    penalty = penalty_of(objective, graph.allowance[request], graph.alone[request])
    return graph.weight[request] * penalty.counts


@inner
def request_value(objective: int, graph: Graph, request: int, end: float) -> float:
    """What a request that ends then brings to the mean, before its weight."""
    arrival, deadline, alone = graph.arrival[request], graph.deadline[request], graph.alone[request]
    penalty = penalty_of(objective, graph.allowance[request], alone)
    if_late = penalty.miss + (end - deadline) / penalty.lateness
    if graph.droppable[request]:
        if_late = min(if_late, DROP_COST)
    return max(end - arrival, alone) / penalty.turnaround + (if_late if end > graph.due[request] else 0.0)


@kernel
def mean_over_requests(objective: int, graph: Graph, ends: Floats) -> float:
    """An objective of the requests, from their ends. It is zero if none counts.

    The end of a dropped request is infinite. It has no turnaround, so it is in no mean of those.
    """
    total = weights = 0.0
    for request in range(len(ends)):
        weight = counted_weight(objective, graph, request)
        if weight > 0.0 and ends[request] < np.inf:
            total += weight * request_value(objective, graph, request, ends[request])
            weights += weight
        elif is_of_deadlines(objective):
            total += weight * DROP_COST
            weights += weight
    return total / weights if weights else 0.0


@inner
def rank_of(objective: int, graph: Graph, ends: Floats, value: float, drops: bool) -> float:
    """One number that orders schedules by that mean, with its ties broken.

    Ties go by ANTT. Where the instance `drops` that would pay, so misses and tardiness break each other's.
    """
    if not is_of_deadlines(objective):
        return value
    second = mean_over_requests(MISSES + TARDINESS - objective if drops else ANTT, graph, ends)
    return value + _TIE_BREAK * (1.0 - 1.0 / (second + drops))


def _check_clock(instance: Instance) -> None:
    graph = instance.graph
    if np.count_nonzero(coarse := np.spacing(graph.arrival) > _COARSEST_CLOCK * graph.alone):
        request = int(coarse.argmax())
        raise InputError(
            f"request {request} arrives at {graph.arrival[request]:.6g} cycles, too far from zero to time "
            f"its {graph.alone[request]:.6g} cycles precisely; count time from the earliest arrival, "
            "or split the stream"
        )
