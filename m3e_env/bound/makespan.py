"""A proven lower bound on an instance's makespan."""

import weakref
from typing import NamedTuple

import numpy as np

from m3e_env.base.errors import InputError
from m3e_env.bound.phases import relax_by_phase
from m3e_env.bound.program import merged_program, pair_costs
from m3e_env.problem.instance import Instance

_ROUNDING = 1e-10  # shaved off, to cover the rounding of sums here and in the simulator
_CELLS_A_BLOCK = 2**18


class Bound(NamedTuple):
    value: float  # cycles
    method: str  # "linear program", or "closed form" for an instance that is too large for it


_bounds: "weakref.WeakKeyDictionary[Instance, Bound]" = weakref.WeakKeyDictionary()


def lower_bound(instance: Instance) -> float:
    """Cycles that no mapping's makespan is below. Computed once for an instance."""
    return bound_of(instance).value


def bound_of(instance: Instance) -> Bound:
    """The lower bound, and how it was found."""
    if not isinstance(instance, Instance):
        raise InputError(f"a bound needs an Instance, not {type(instance).__name__}; see Instance.build")
    if instance not in _bounds:
        value, method = closed_form(instance), "closed form"
        program = merged_program(instance)
        if program is not None:
            value, method = max(value, program.tighten(program.relax()).bound), "linear program"
            if phases := relax_by_phase(program):
                value = max(value, phases.bound)
        _bounds[instance] = Bound(value * (1.0 - _ROUNDING), method)
    return _bounds[instance]


def closed_form(instance: Instance) -> float:
    """The largest of: one job alone, the work shared evenly plus its stalls, and the traffic."""
    alone = shared = transfer = 0.0
    rows = _CELLS_A_BLOCK // instance.num_cores
    for start in range(0, instance.num_jobs, rows):
        latency, demand = instance.latency[start : start + rows], instance.demand[start : start + rows]
        stall, traffic = pair_costs(latency, demand / instance.bytes_per_cycle)
        alone = max(alone, np.maximum(latency, traffic).min(axis=1).max())
        shared += (latency / instance.num_cores + stall).min(axis=1).sum()
        transfer += traffic.min(axis=1).sum()
    return float(max(alone, shared, transfer))
