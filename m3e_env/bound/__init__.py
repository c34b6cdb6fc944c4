"""Proven lower bounds."""

import weakref
from typing import NamedTuple

from m3e_env.base.errors import InputError, notify
from m3e_env.bound import graphs, groups
from m3e_env.bound.requests import least_antt, least_misses, least_tardiness
from m3e_env.bound.rounding import rounded_down
from m3e_env.problem.instance import Instance, checked_instance
from m3e_env.problem.objectives import OBJECTIVES, default_objective, objective_named

__all__ = ["bound_of", "lower_bound"]

_CLOSED_FORMS = {"antt": least_antt, "misses": least_misses, "tardiness": least_tardiness}

_bounds: "weakref.WeakKeyDictionary[Instance, dict[str, Bound]]" = weakref.WeakKeyDictionary()


class Bound(NamedTuple):
    value: float  # in the objective's unit
    method: str  # "linear program", or "closed form" where there is none or the instance is too large for it


def lower_bound(instance: Instance, objective: str | None = None) -> float:
    """A value of `objective` that no mapping of `instance` is below. It is computed once.

    The default objective is that of `Solver.solve`, so the bound is one on its result's `value`. A bound on
    the makespan is in cycles.
    """
    return bound_of(instance, objective).value


def bound_of(instance: Instance, objective: str | None = None) -> Bound:
    """The `lower_bound` of `instance` for `objective`, and how it was found.

    The result has the bound's `value`, and its `method`: "linear program" or "closed form".
    """
    checked_instance(instance)
    if objective is None:
        objective = default_objective(instance)
        if objective != "makespan":
            notify(
                f"this instance's lower bound is on {objective}, its default objective, and not in cycles; "
                'pass objective="makespan" for a bound on the makespan'
            )
    goal = objective_named(objective)
    if not goal.bounded:
        bounded = ", ".join(name for name, other in OBJECTIVES.items() if other.bounded)
        raise InputError(f"there is no bound on {objective}; there is on {bounded}")
    goal.check_solvable(instance)
    known = _bounds.setdefault(instance, {})
    if objective not in known:
        if objective == "makespan":
            value, method = _least_makespan(instance)
        else:
            value, method = _CLOSED_FORMS[objective](instance), "closed form"
        known[objective] = Bound(max(rounded_down(instance, objective, value), goal.least), method)
    return known[objective]


def _least_makespan(instance: Instance) -> Bound:
    simple: list[float] = []
    programs: list[float | None] = []
    if instance.sharing == "proportional":  # as a group, it can only be faster
        simple.append(groups.load_bound(instance))
        if (program := groups.merged_program(instance)) is not None:
            phases = groups.relax_by_phase(program)
            programs += [program.tighten(program.relax()).bound, None if phases is None else phases.bound]
    if set(instance.features) - {"forecast"}:
        simple.append(graphs.path_bound(instance))
        problem = graphs.scaled(instance, near=max(simple))
        programs.append(graphs.path_program(instance, problem))
        if instance.sharing == "fair":
            programs.append(graphs.level_program(instance, problem))
    solved = [value for value in programs if value is not None]
    return Bound(max(simple + solved), "linear program" if solved else "closed form")
