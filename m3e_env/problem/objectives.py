"""What can be minimised: each objective's unit, its bound, and how two of its values compare."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from m3e_env.base.arrays import Floats
from m3e_env.base.compiled import kernel
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.problem.instance import Instance

MAKESPAN, ENERGY, EDP, MISSES, ANTT = range(5)  # the objectives, as kernels know them

ON_TIME = 1.0 + 1e-12  # an end that rounding alone puts past its deadline is no miss
_TIE_BREAK = 1e-9  # the most that ANTT adds to the rank of a share of misses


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


OBJECTIVES = {
    objective.name: objective
    for objective in (
        Objective("makespan", MAKESPAN, "cycles", bounded=True),
        Objective("energy", ENERGY, "J", needs_energy=True),
        Objective("edp", EDP, "J·s", needs_energy=True),
        Objective("misses", MISSES, "share", bounded=True, compared_by="points", of_requests=True),
        Objective("antt", ANTT, "× the time alone", bounded=True, of_requests=True),
    )
}
GROUP_OBJECTIVES = tuple(name for name, objective in OBJECTIVES.items() if not objective.of_requests)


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
    if objective == MAKESPAN:
        return makespan
    seconds = makespan * cycle_seconds
    energy = job_energy + static_power * seconds
    return energy if objective == ENERGY else energy * seconds


@kernel
def is_late(end: float, deadline: float) -> bool:
    return end > deadline * ON_TIME


@kernel
def misses_and_antt(
    ends: Floats, arrival: Floats, deadline: Floats, weight: Floats, alone: Floats
) -> tuple[float, float]:
    """Both objectives, from arrays with an entry a request. With no deadline, nothing is missed."""
    late = due = turnaround = total = 0.0
    for request in range(len(ends)):
        late += weight[request] * is_late(ends[request], deadline[request])
        due += weight[request] * (deadline[request] < np.inf)
        turnaround += weight[request] * max((ends[request] - arrival[request]) / alone[request], 1.0)
        total += weight[request]
    return late / due if due else 0.0, turnaround / total


@kernel
def rank_of_misses(misses: float, antt: float) -> float:
    """One number that orders schedules by their misses, and those that tie by their ANTT."""
    return misses + _TIE_BREAK * (1.0 - 1.0 / antt)
