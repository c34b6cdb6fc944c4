"""A proven lower bound on an instance's makespan."""

from typing import NamedTuple

import numpy as np

from m3e_env.bound import paths
from m3e_env.bound.levels import level_program
from m3e_env.bound.phases import relax_by_phase
from m3e_env.bound.program import merged_program, pair_costs
from m3e_env.problem.instance import Instance

_CELLS_A_BLOCK = 2**18


class Bound(NamedTuple):
    value: float  # in the objective's unit
    method: str  # "linear program", or "closed form" where there is none or the instance is too large for it


def least_makespan(instance: Instance) -> Bound:
    simple: list[float] = []
    programs: list[float | None] = []
    if instance.sharing == "proportional":  # as a group, it can only be faster
        simple.append(closed_form(instance))
        if (program := merged_program(instance)) is not None:
            phases = relax_by_phase(program)
            programs += [program.tighten(program.relax()).bound, None if phases is None else phases.bound]
    if set(instance.features) - {"forecast"}:
        simple.append(paths.closed_form(instance))
        problem = paths.relaxed(instance, near=max(simple))
        programs.append(paths.path_program(instance, problem))
        if instance.sharing == "fair":
            programs.append(level_program(instance, problem))
    solved = [value for value in programs if value is not None]
    return Bound(max(simple + solved), "linear program" if solved else "closed form")


def closed_form(instance: Instance) -> float:
    """Under proportional sharing: one job alone, the even share of work plus stalls, or the traffic."""
    alone = shared = transfer = 0.0
    rows = _CELLS_A_BLOCK // instance.num_cores
    for start in range(0, instance.num_jobs, rows):
        latency, demand = instance.latency[start : start + rows], instance.demand[start : start + rows]
        stall, traffic = pair_costs(latency, demand / instance.bytes_per_cycle)
        alone = max(alone, np.maximum(latency, traffic).min(axis=1).max())
        shared += (latency / instance.num_cores + stall).min(axis=1).sum()
        transfer += traffic.min(axis=1).sum()
    return float(max(alone, shared, transfer))
