"""Whole runs of the event kernel: of a mapping's fixed queues, and of a genome."""

from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.problem.graph import Graph
from m3e_env.problem.instance import Instance
from m3e_env.problem.objectives import (
    ANTT,
    MAKESPAN,
    MISSES,
    misses_and_antt,
    objective_named,
    objective_value,
    rank_of_misses,
)
from m3e_env.simulation.events import IDLE, RUNNING, advance, make_idle, start_job


class EventProblem(NamedTuple):
    """An instance and an objective, as the event kernel takes them."""

    latency: Floats
    demand: Floats
    energy: Floats  # read only for the objectives that need it
    allowed: Flags
    graph: Graph
    gated: Ints  # the jobs that an arrival may hold back longer than their predecessors do, by that arrival
    blockers: Ints  # for each job, its predecessors and one more if it is gated
    bandwidth: float  # bytes a cycle
    fair: bool
    static_power: float  # watts
    cycle_seconds: float
    objective: int


class EventScratch(NamedTuple):
    """Working memory for one run at a time. Afterwards the first four describe that run."""

    start: Floats  # one a job, like the next two
    end: Floats
    started: Ints  # the jobs in the order in which they started, which keeps every edge and queue
    request_end: Floats  # filled in by `value_and_rank`
    waiting: Ints  # for each job, what it still waits for
    behind: Ints  # for each job, the next in its queue
    ready: Ints  # cores × jobs: a heap of each core's ready jobs
    running: np.ndarray  # one a core, like the rest
    heads: Ints  # the next job of a queue, or the size of a heap
    chosen: Ints  # the cores on which something is about to happen


def event_problem_of(instance: Instance, objective: str = "makespan") -> EventProblem:
    goal, graph = objective_named(objective), instance.graph
    goal.check(instance)
    covered = np.zeros(instance.num_jobs)
    np.maximum.at(covered, instance.edges[:, 1], graph.release[instance.edges[:, 0]])
    is_gated = graph.release > covered
    gated = np.flatnonzero(is_gated)
    allowed = np.ones(instance.latency.shape, bool) if instance.allowed is None else instance.allowed
    allowed.flags.writeable = False
    return EventProblem(
        instance.latency,
        instance.demand,
        instance.latency if instance.energy is None else instance.energy,
        allowed,
        graph,
        gated[np.argsort(graph.release[gated], kind="stable")],
        np.diff(graph.first_predecessor) + is_gated,
        instance.bytes_per_cycle,
        instance.sharing == "fair",
        instance.static_power,
        instance.to_seconds(1.0),
        goal.code,
    )


def new_event_scratch(jobs: int, cores: int, requests: int) -> EventScratch:
    return EventScratch(
        start=np.empty(jobs),
        end=np.empty(jobs),
        started=np.empty(jobs, np.int64),
        request_end=np.empty(requests),
        waiting=np.empty(jobs, np.int64),
        behind=np.empty(jobs, np.int64),
        ready=np.empty((cores, jobs), np.int64),
        running=np.empty(cores, RUNNING),
        heads=np.empty(cores, np.int64),
        chosen=np.empty(cores, np.int64),
    )


@kernel
def run_queues(
    problem: EventProblem, cores: Ints, order: Ints, earliest: Floats, scratch: EventScratch
) -> float:
    """The makespan when each job of `order` in turn joins the queue of its core, `cores[job]`.

    No job starts before `earliest[job]`: its arrival, or a later hold. `order` may hold only some of the
    jobs, with all their predecessors. Queues that wait on each other give infinity.
    """
    start, end, started, _, waiting, behind, _, running, heads, chosen = scratch
    first, successors = problem.graph.first_successor, problem.graph.successors
    first_predecessor = problem.graph.first_predecessor
    for core in range(len(running)):
        make_idle(running, core)
        heads[core] = IDLE
    for index in range(len(order) - 1, -1, -1):
        job = np.uint64(order[index])  # unsigned indices skip numba's wrap-around test
        waiting[job] = first_predecessor[job + np.uint64(1)] - first_predecessor[job]
        behind[job], heads[np.uint64(cores[job])] = heads[np.uint64(cores[job])], job
    now, begun, done = 0.0, 0, 0
    while done < len(order):
        wake = np.inf
        for core in range(len(running)):
            job = np.uint64(max(heads[core], 0))
            if (running[core].job == IDLE) & (heads[core] != IDLE) & (waiting[job] == 0):
                if earliest[job] > now:
                    wake = min(wake, earliest[job])
                    continue
                start_job(
                    running, core, heads[core], problem.latency[job, core], problem.demand[job, core], now
                )
                start[job], started[begun], heads[core] = now, job, behind[job]
                begun += 1
        now, count = advance(running, now, wake, problem.bandwidth, problem.fair, chosen)
        if now == np.inf:
            break
        for index in range(count):
            job = np.uint64(running[np.uint64(chosen[index])].job)
            make_idle(running, chosen[index])
            end[job] = now
            for edge in range(np.uint64(first[job]), np.uint64(first[job + np.uint64(1)])):
                waiting[np.uint64(successors[edge])] -= 1
        done += count
    return now


@kernel
def run_genome(problem: EventProblem, cores: Ints, priorities: Floats, scratch: EventScratch) -> float:
    """The makespan when an idle core starts, of its ready jobs, the lowest in priority and then index."""
    start, end, started, _, waiting, _, ready, running, sizes, chosen = scratch
    first, successors, release = (
        problem.graph.first_successor,
        problem.graph.successors,
        problem.graph.release,
    )
    gated, jobs = problem.gated, len(cores)
    for core in range(len(running)):
        make_idle(running, core)
        sizes[core] = 0
    for index in range(jobs):
        waiting[index] = problem.blockers[index]
        if waiting[index] == 0:
            _push(ready, sizes, cores, priorities, np.uint64(index))
    now, begun, done, arrived = 0.0, 0, 0, 0
    next_arrival = release[gated[0]] if len(gated) else np.inf
    while done < jobs:
        count = 0
        for core in range(len(running)):
            chosen[np.uint64(count)] = core
            count += (running[core].job == IDLE) & (sizes[core] > 0)
        for index in range(count):
            its_core = np.uint64(chosen[index])
            job = _pop(ready, sizes, its_core, priorities)
            latency, demand = problem.latency[job, its_core], problem.demand[job, its_core]
            start_job(running, chosen[index], int(np.int64(job)), latency, demand, now)
            start[job], started[np.uint64(begun + index)] = now, job
        begun += count
        now, count = advance(running, now, next_arrival, problem.bandwidth, problem.fair, chosen)
        for index in range(count):
            job = np.uint64(running[np.uint64(chosen[index])].job)
            make_idle(running, chosen[index])
            end[job] = now
            for edge in range(np.uint64(first[job]), np.uint64(first[job + np.uint64(1)])):
                successor = np.uint64(successors[edge])
                waiting[successor] -= 1
                if waiting[successor] == 0:
                    _push(ready, sizes, cores, priorities, successor)
        done += count
        while next_arrival <= now:
            job = np.uint64(gated[arrived])
            waiting[job] -= 1
            if waiting[job] == 0:
                _push(ready, sizes, cores, priorities, job)
            arrived += 1
            next_arrival = release[gated[arrived]] if arrived < len(gated) else np.inf
    return now


@kernel
def value_and_rank(
    problem: EventProblem, cores: Ints, makespan: float, scratch: EventScratch
) -> tuple[float, float]:
    """The objective of the whole run in `scratch`, and the same with its ties broken."""
    if problem.objective == MAKESPAN or makespan == np.inf:
        return makespan, makespan
    if problem.objective in (MISSES, ANTT):
        graph, ends = problem.graph, scratch.request_end
        for request in range(len(ends)):
            ends[request] = 0.0
        for job in range(len(cores)):
            its_request = np.uint64(graph.request[job])
            ends[its_request] = max(ends[its_request], scratch.end[job])
        misses, antt = misses_and_antt(ends, graph.arrival, graph.deadline, graph.weight, graph.alone)
        return (antt, antt) if problem.objective == ANTT else (misses, rank_of_misses(misses, antt))
    energy = 0.0
    for job in range(len(cores)):
        energy += problem.energy[job, cores[job]]
    value = objective_value(problem.objective, makespan, energy, problem.static_power, problem.cycle_seconds)
    return value, value


@kernel
def _runs_first(priorities: Floats, job: np.uint64, other: np.uint64) -> bool:
    return (priorities[job] < priorities[other]) | ((priorities[job] == priorities[other]) & (job < other))


@kernel
def _push(heaps: Ints, sizes: Ints, cores: Ints, priorities: Floats, job: np.uint64) -> None:
    core = np.uint64(cores[job])
    place = sizes[core]
    sizes[core] += 1
    while place > 0:
        parent = heaps[core, np.uint64((place - 1) >> 1)]
        if not _runs_first(priorities, job, np.uint64(parent)):
            break
        heaps[core, np.uint64(place)] = parent
        place = (place - 1) >> 1
    heaps[core, np.uint64(place)] = job


@kernel
def _pop(heaps: Ints, sizes: Ints, core: np.uint64, priorities: Floats) -> np.uint64:
    top = np.uint64(heaps[core, 0])
    size = sizes[core] = sizes[core] - 1
    last, place = np.uint64(heaps[core, np.uint64(size)]), 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        # The slot past the end still holds `last`, so a lone child needs no test of its own.
        child += _runs_first(
            priorities, np.uint64(heaps[core, np.uint64(child + 1)]), np.uint64(heaps[core, np.uint64(child)])
        )
        if not _runs_first(priorities, np.uint64(heaps[core, np.uint64(child)]), last):
            break
        heaps[core, np.uint64(place)] = heaps[core, np.uint64(child)]
        place = child
    heaps[core, np.uint64(place)] = last
    return top
