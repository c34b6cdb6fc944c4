"""The closed form, which scores a group under proportional sharing.

While the running jobs demand `D` of a bandwidth `B`, all slow down by max(1, D / B). As they slow alike,
the order of events is that of the queues laid out in no-stall time τ, and

    makespan = ∫ max(1, D(τ) / B) dτ
"""

from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.base.errors import InputError
from m3e_env.problem.instance import Instance, checked_instance
from m3e_env.problem.objectives import MAKESPAN, objective_named, objective_value
from m3e_env.problem.sharing import stall_rate
from m3e_env.simulation.genomes import SortSpace, genes_in_range, sort_jobs

_WIDEST_RATIO = 1e7  # times the rounding of a float, it is about 1e-9
_NEVER = np.iinfo(np.int64).max


class GroupProblem(NamedTuple):
    """An instance and an objective, as kernels take them."""

    latency: Floats
    demand: Floats
    energy: Floats  # not read for the makespan
    bandwidth: float  # bytes a cycle
    static_power: float  # watts
    cycle_seconds: float
    objective: int


class Scratch(NamedTuple):
    """Working memory for scoring one mapping at a time. After a score, `end` holds no-stall end times."""

    end: Floats
    demand_step: Floats  # how total demand changes when this job ends
    next_event: Ints  # the event that follows this job's end on its core
    core_time: Floats
    core_last: Ints
    heads: Ints


def closed_form_fault(instance: Instance, objective: str = "makespan") -> str | None:
    """Why the closed form cannot score this, or None if it can."""
    if instance.features:
        return f"it has {' and '.join(instance.features)}"
    if objective_named(objective).of_requests:
        return f"the objective is {objective}"
    if instance.demand.max() > _WIDEST_RATIO * instance.bytes_per_cycle:
        hungry = instance.demand > _WIDEST_RATIO * instance.bytes_per_cycle
        if instance.latency[hungry].min() * _WIDEST_RATIO < instance.latency.max(axis=1).sum():
            return (
                f"a job demands over {_WIDEST_RATIO:g} times the bandwidth and is as many times shorter than "
                "the rest, so rounding could lose it"
            )
    return None


def problem_of(instance: Instance, objective: str = "makespan") -> GroupProblem:
    goal = objective_named(objective)
    goal.check(checked_instance(instance))
    if fault := closed_form_fault(instance, objective):
        raise InputError(
            f"{instance.name!r} is not a plain group: {fault}; use another solver, such as magma"
        )
    energy = instance.latency if instance.energy is None else instance.energy
    return GroupProblem(
        instance.latency,
        instance.demand,
        energy,
        instance.bytes_per_cycle,
        instance.static_power,
        instance.to_seconds(1.0),
        goal.code,
    )


def new_scratch(jobs: int, cores: int) -> Scratch:
    slots = jobs + cores  # each core starts with an empty job of its own
    return Scratch(
        np.empty(slots),
        np.empty(slots),
        np.empty(slots, np.int64),
        np.empty(cores),
        np.empty(cores, np.int64),
        np.empty(max(cores + 1, 4), np.int64),
    )


@kernel
def score(problem: GroupProblem, cores: Ints, order: Ints, scratch: Scratch) -> float:
    """The objective when each job of `order` in turn joins the queue of its core, `cores[job]`.

    `order` may hold only some of the jobs, which scores a partial mapping.
    """
    start_demand = _lay_out(problem, cores, order, scratch)
    makespan = _merge_queues(problem, len(order), start_demand, scratch)
    job_energy = 0.0
    if problem.objective != MAKESPAN:
        for job in order:
            job_energy += problem.energy[job, cores[job]]
    return objective_value(
        problem.objective, makespan, job_energy, problem.static_power, problem.cycle_seconds
    )


@kernel
def score_rows(
    problem: GroupProblem, cores: Ints, priorities: Floats, values: Floats, scratch: Scratch, space: SortSpace
) -> int:
    """Fill `values`. Returns the first row with a gene out of range, or −1."""
    for row in range(len(cores)):
        its_cores, its_priorities = cores[row], priorities[row]
        if not genes_in_range(its_cores, its_priorities, problem.latency.shape[1]):
            return row
        sort_jobs(its_priorities, space)
        values[row] = score(problem, its_cores, space.order, scratch)
    return -1


@kernel
def _job_mask(jobs: int) -> int:
    mask = 1
    while mask < jobs - 1:
        mask = 2 * mask + 1
    return mask


@kernel
def _lay_out(problem: GroupProblem, cores: Ints, order: Ints, scratch: Scratch) -> float:
    """Link each core's jobs in no-stall time, and return the demand at time zero.

    An event is the bits of a job's end time (positive floats sort as their bits do) with the job's index
    in the lowest ones, so that one integer comparison orders two events and no branch depends on the data.
    """
    jobs, num_cores = problem.latency.shape
    end, demand_step, next_event, core_time, core_last, heads = scratch
    time_bits = ~_job_mask(jobs)
    for core in range(num_cores):
        core_time[core] = 0.0
        core_last[core] = jobs + core
        demand_step[jobs + core] = 0.0
    for index in range(len(order)):
        job = np.uint64(order[index])  # unsigned indices skip numba's wrap-around test
        its_core = np.uint64(cores[job])
        time = core_time[its_core] + problem.latency[job, its_core]
        demand = problem.demand[job, its_core]
        before = np.uint64(core_last[its_core])
        next_event[before] = (np.float64(time).view(np.int64) & time_bits) | np.int64(job)
        demand_step[before] += demand
        demand_step[job] = -demand
        end[job] = core_time[its_core] = time
        core_last[its_core] = job
    start_demand = 0.0
    for place in range(len(heads)):
        heads[place] = _NEVER
    for core in range(num_cores):
        next_event[core_last[core]] = _NEVER
        start_demand += demand_step[jobs + core]
        event = next_event[jobs + core]
        for place in range(core + 1):
            heads[place], event = min(heads[place], event), max(heads[place], event)
    return start_demand


@kernel
def _merge_queues(problem: GroupProblem, events: int, demand: float, scratch: Scratch) -> float:
    """The makespan: walk the events in time, with each core's next one kept sorted in `heads`."""
    jobs, num_cores = problem.latency.shape
    end, demand_step, next_event, _, _, heads = scratch
    mask = _job_mask(jobs)
    per_bandwidth = 1.0 / problem.bandwidth
    now = stall = 0.0
    first, second, third, fourth = heads[0], heads[1], heads[2], heads[3]  # these stay in registers
    for _ in range(events):
        job = np.uint64(first & mask)
        stall += (end[job] - now) * stall_rate(demand * per_bandwidth)
        now = end[job]
        demand += demand_step[job]
        event = next_event[job]
        first, event = min(second, event), max(second, event)
        second, event = min(third, event), max(third, event)
        third, event = min(fourth, event), max(fourth, event)
        if num_cores <= 4:
            fourth = event
        else:
            fourth, later = min(heads[4], event), heads[4]
            for place in range(np.uint64(4), np.uint64(num_cores)):
                earlier, later = later, heads[place + np.uint64(1)]
                heads[place] = min(max(earlier, event), later)
    return now + stall
