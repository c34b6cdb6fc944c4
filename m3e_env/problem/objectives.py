"""What can be minimised: each objective's unit, its bound, and how two of its values compare."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from m3e_env.base.arrays import Floats
from m3e_env.base.compiled import kernel
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.problem.instance import Instance

MAKESPAN, ENERGY, EDP = range(3)  # the objectives, as kernels know them


@dataclass(frozen=True)
class Objective:
    """One thing to minimise."""

    name: str
    code: int
    unit: str
    bounded: bool = False  # whether `bound_of` proves a lower bound on it
    compared_by: Literal["ratio", "points"] = "ratio"
    needs_energy: bool = False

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
    )
}
GROUP_OBJECTIVES = ("makespan", "energy", "edp")  # those that need no requests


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
