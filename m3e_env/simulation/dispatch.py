"""Whole runs of the event kernel: of a mapping's fixed queues, and of a genome."""

from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.base.compiled import inlined, inner, kernel
from m3e_env.base.records import Int32, Record
from m3e_env.problem.graph import Graph
from m3e_env.problem.instance import Instance, allowed_table
from m3e_env.problem.objectives import (
    MAKESPAN,
    is_of_requests,
    mean_over_requests,
    objective_named,
    objective_value,
    rank_of,
)
from m3e_env.problem.sharing import SHARING_RULES
from m3e_env.simulation.dropping import Fates, drop_expired, expiring_jobs, keep_turns, put_skipped_last
from m3e_env.simulation.events import IDLE, RUNNING, advance, make_idle, start_job
from m3e_env.simulation.genomes import SortSpace, genes_in_range, genome_fault, new_sort_space, sort_jobs
from m3e_env.simulation.ready_sets import (
    Words,
    add_ready,
    first_leaf_for,
    remove_ready,
    take_first,
    words_for,
)


class EventProblem(NamedTuple):
    """An instance and an objective, as the event kernel takes them."""

    latency: Floats
    demand: Floats
    energy: Floats  # read only for the objectives that need it
    allowed: Flags
    graph: Graph
    gated: Ints  # the jobs that an arrival may hold back longer than their predecessors do, by that arrival
    blockers: Ints  # for each job, its predecessors and one more if it is gated
    expiring: Ints  # the droppable requests' jobs, by their deadlines
    bandwidth: float  # bytes a cycle
    sharing: int  # the rule
    static_power: float  # watts
    cycle_seconds: float
    objective: int


class Placed(Record):
    """A job under one genome. It is one record, so that a large run misses the processor's cache less."""

    latency: float
    demand: float
    core: Int32
    place: Int32  # in the order of priority
    waiting: Int32


class Decoding(NamedTuple):
    placed: np.ndarray
    ready: Words  # a set for each core
    first_leaf: int
    sorting: SortSpace


class EventScratch(NamedTuple):
    """Working memory for one run at a time. Afterwards the first five describe that run."""

    start: Floats  # one a job, like the next three
    end: Floats
    started: Ints  # an order that keeps every edge and queue: that of the starts, unless requests may drop
    skipped: Flags
    request_end: Floats  # filled in by `value_and_rank`; infinite for a dropped one
    waiting: Ints  # for each job, what it still waits for
    behind: Ints  # for each job, the next in its queue
    decoding: Decoding
    running: np.ndarray  # one a core, like the rest
    heads: Ints  # the next job of its queue
    chosen: Ints  # the cores whose jobs have just ended


def event_problem_of(instance: Instance, objective: str = "makespan") -> EventProblem:
    goal, graph = objective_named(objective), instance.graph
    goal.check(instance)
    covered = np.zeros(instance.num_jobs)
    np.maximum.at(covered, instance.edges[:, 1], graph.release[instance.edges[:, 0]])
    is_gated = graph.release > covered
    gated = np.flatnonzero(is_gated)
    allowed = allowed_table(instance)
    allowed.flags.writeable = False
    return EventProblem(
        instance.latency,
        instance.demand,
        instance.latency if instance.energy is None else instance.energy,
        allowed,
        graph,
        gated[np.argsort(graph.release[gated], kind="stable")],
        np.diff(graph.first_predecessor) + is_gated,
        expiring_jobs(graph),
        instance.bytes_per_cycle,
        SHARING_RULES.index(instance.sharing),
        instance.static_power,
        instance.to_seconds(1.0),
        goal.code,
    )


def new_event_scratch(jobs: int, cores: int, requests: int) -> EventScratch:
    ready = np.zeros((cores, words_for(jobs)), np.uint64)
    return EventScratch(
        start=np.empty(jobs),
        end=np.empty(jobs),
        started=np.empty(jobs, np.int64),
        skipped=np.zeros(jobs, bool),
        request_end=np.empty(requests),
        waiting=np.empty(jobs, np.int64),
        behind=np.empty(jobs, np.int64),
        decoding=Decoding(np.empty(jobs, Placed.dtype), ready, first_leaf_for(jobs), new_sort_space(jobs)),
        running=np.empty(cores, RUNNING),
        heads=np.empty(cores, np.int64),
        chosen=np.empty(cores, np.int64),
    )


@kernel
def run_queues(
    problem: EventProblem, cores: Ints, order: Ints, earliest: Floats, scratch: EventScratch
) -> float:
    """The makespan when each job of `order` in turn joins the queue of its core, `cores[job]`.

    No job starts before `earliest[job]`: its arrival, or a later hold. Queues that wait on each other give
    infinity.
    """
    start, end, started, skipped, _, waiting, behind, _, running, heads, chosen = scratch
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
    drops, next_drop, expired, dropped = len(problem.expiring) > 0, 0.0, 0, 0
    while done < len(order):
        wake = np.inf
        if drops:
            if next_drop <= now:
                next_drop, expired, dropped = drop_expired(
                    problem.graph, problem.expiring, fates_in(scratch), now, expired, dropped
                )
            if done + dropped == len(order):
                break
            wake = next_drop
            for core in range(len(running)):
                while heads[core] != IDLE and skipped[heads[core]]:
                    heads[core] = behind[heads[core]]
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
        now, count = advance(running, now, wake, problem.bandwidth, problem.sharing, chosen)
        if now == np.inf:
            break
        for index in range(count):
            job = np.uint64(running[np.uint64(chosen[index])].job)
            make_idle(running, chosen[index])
            end[job] = now
            for edge in range(np.uint64(first[job]), np.uint64(first[job + np.uint64(1)])):
                waiting[np.uint64(successors[edge])] -= 1
        done += count
    return np.inf if drops and not keep_turns(problem.graph, order, behind, waiting, started) else now


@inlined
def fates_in(scratch: EventScratch) -> Fates:
    return Fates(scratch.start, scratch.end, scratch.started, scratch.skipped)


@kernel
def run_genome(problem: EventProblem, cores: Ints, priorities: Floats, scratch: EventScratch) -> float:
    """The makespan when an idle core starts, of its ready jobs, the lowest in priority and then index."""
    start, end, started, _, _, _, _, decoding, running, _, chosen = scratch
    placed, ready, first_leaf, sorting = decoding
    first, successors = problem.graph.first_successor, problem.graph.successors
    gated, release, jobs = problem.gated, problem.graph.release, len(cores)
    for core in range(len(running)):
        make_idle(running, core)
    sort_jobs(priorities, sorting)
    for index in range(jobs):
        placed[np.uint64(sorting.order[index])].place = index
    for index in range(jobs):
        entry, its_core = placed[index], np.uint64(cores[index])
        entry.latency, entry.demand = problem.latency[index, its_core], problem.demand[index, its_core]
        entry.core, entry.waiting = its_core, problem.blockers[index] + 1
        _unblock(placed, ready, first_leaf, np.uint64(index))
    now, begun, done, arrived = 0.0, 0, 0, 0
    next_arrival = release[gated[0]] if len(gated) else np.inf
    next_drop, expired, dropped = 0.0 if len(problem.expiring) else np.inf, 0, 0
    while done < jobs:
        if next_drop <= now:
            before = dropped
            next_drop, expired, dropped = drop_expired(
                problem.graph, problem.expiring, fates_in(scratch), now, expired, dropped
            )
            for index in range(jobs - dropped, jobs - before):
                entry = placed[started[index]]
                entry.waiting = -1  # so it never becomes ready
                remove_ready(ready[entry.core], first_leaf, entry.place)
            done += dropped - before
            continue
        for core in range(len(running)):
            if (running[core].job == IDLE) & (ready[core, 0] != 0):
                job = sorting.order[np.uint64(take_first(ready[core], first_leaf))]
                entry = placed[np.uint64(job)]
                start_job(running, core, job, entry.latency, entry.demand, now)
                start[np.uint64(job)], started[np.uint64(begun)] = now, job
                begun += 1
        until = min(next_arrival, next_drop)
        now, count = advance(running, now, until, problem.bandwidth, problem.sharing, chosen)
        for index in range(count):
            job = np.uint64(running[np.uint64(chosen[index])].job)
            make_idle(running, chosen[index])
            end[job] = now
            for edge in range(np.uint64(first[job]), np.uint64(first[job + np.uint64(1)])):
                _unblock(placed, ready, first_leaf, np.uint64(successors[edge]))
        done += count
        while next_arrival <= now:
            _unblock(placed, ready, first_leaf, np.uint64(gated[arrived]))
            arrived += 1
            next_arrival = release[gated[arrived]] if arrived < len(gated) else np.inf
    if dropped:
        put_skipped_last(problem.graph, fates_in(scratch), begun)
    return now


@inner
def _unblock(placed: np.ndarray, ready: Words, first_leaf: int, job: np.uint64) -> None:
    entry = placed[job]
    entry.waiting -= 1
    if entry.waiting == 0:
        add_ready(ready[np.uint64(entry.core)], first_leaf, entry.place)


@kernel
def value_and_rank(
    problem: EventProblem, cores: Ints, makespan: float, scratch: EventScratch
) -> tuple[float, float]:
    """The objective of the whole run in `scratch`, and the same with its ties broken."""
    if problem.objective == MAKESPAN or makespan == np.inf:
        return makespan, makespan
    if is_of_requests(problem.objective):
        graph, ends = problem.graph, scratch.request_end
        for request in range(len(ends)):
            ends[request] = 0.0
        for job in range(len(cores)):
            its_request = np.uint64(graph.request[job])
            ends[its_request] = max(ends[its_request], scratch.end[job])
        for job in range(len(cores) if len(problem.expiring) else 0):
            if scratch.skipped[job]:
                ends[graph.request[job]] = np.inf
        value = mean_over_requests(problem.objective, graph, ends)
        return value, rank_of(problem.objective, graph, ends, value, len(problem.expiring) > 0)
    energy = 0.0
    for job in range(len(cores)):
        energy += 0.0 if scratch.skipped[job] else problem.energy[job, cores[job]]
    value = objective_value(problem.objective, makespan, energy, problem.static_power, problem.cycle_seconds)
    return value, value


@kernel
def run_genomes(
    problem: EventProblem,
    cores: Ints,
    priorities: Floats,
    values: Floats,
    ranks: Floats,
    scratch: EventScratch,
) -> int:
    """Fill `values` and `ranks`. Returns the first row with a gene out of range or forbidden, or −1."""
    jobs, num_cores = problem.latency.shape
    for row in range(len(cores)):
        its_cores, its_priorities = cores[row], priorities[row]
        if not genes_in_range(its_cores, its_priorities, num_cores):
            return row
        permitted = True
        for job in range(jobs):
            permitted &= problem.allowed[job, np.uint64(its_cores[job])]
        if not permitted:
            return row
        makespan = run_genome(problem, its_cores, its_priorities, scratch)
        values[row], ranks[row] = value_and_rank(problem, its_cores, makespan, scratch)
    return -1


def start_order(instance: Instance, cores: Ints, priorities: Floats) -> Ints:
    """The jobs of one genome, in an order that keeps the order in which each core starts its own."""
    problem = event_problem_of(instance)
    scratch = new_event_scratch(instance.num_jobs, instance.num_cores, len(instance.requests))
    if run_genomes(problem, cores[None], priorities[None], np.empty(1), np.empty(1), scratch) >= 0:
        raise genome_fault(instance, cores, priorities)
    return scratch.started
