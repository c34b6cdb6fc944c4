"""Bounds on the makespan that hold under both sharing rules: paths, cores' loads and bytes."""

from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.bound.highs import LinearProgram
from m3e_env.bound.program import kinds_of
from m3e_env.problem.graph import Graph, earliest_ends, longest_tails
from m3e_env.problem.instance import Instance

MAX_PAIRS = 12_000  # jobs × kinds of cores
MAX_EDGES = 20_000


class Relaxed(NamedTuple):
    """An instance as its programs see it. Tables are jobs × kinds of cores, and times are in `unit`s."""

    unit: float  # cycles; near the makespan, which keeps any costs in HiGHS's range
    ceiling: float  # no optimum is above it
    core_counts: Ints
    latency: Floats  # infinite where a job is not allowed, or would pass the ceiling
    load: Floats  # demand / bandwidth
    release: Floats  # one a job


def relaxed(instance: Instance, near: float) -> Relaxed:
    graph = instance.graph
    ceiling = (graph.release.max() + graph.shortest.sum()) * (1.0 + 1e-9)  # one job after another
    usable = instance.times_alone() <= ceiling
    latency = np.where(usable, instance.latency / near, np.inf)
    load = np.where(usable, instance.demand / instance.bytes_per_cycle, 0.0)
    core_kind, cores = kinds_of(np.vstack([latency, load]).T)
    counts = np.bincount(core_kind)
    return Relaxed(near, ceiling / near, counts, latency[:, cores], load[:, cores], graph.release / near)


def least_transfer(instance: Instance) -> Floats:
    """The cycles that each job's bytes take at the full bandwidth, on the core that moves the fewest."""
    transfer = instance.latency * (instance.demand / instance.bytes_per_cycle)
    return transfer.min(axis=1, where=True if instance.allowed is None else instance.allowed, initial=np.inf)


def bandwidth_can_bind(instance: Instance) -> bool:
    """Whether running jobs could slow each other. If not, no job gains by being held back."""
    demand = instance.demand if instance.allowed is None else instance.demand * instance.allowed
    return instance.num_cores > 1 and bool(demand.max(axis=0).sum() > instance.bytes_per_cycle)


def closed_form(instance: Instance) -> float:
    """The longest path, or a moment plus the work or the bytes that cannot start before it."""
    graph = instance.graph
    ends = graph.release + earliest_ends(graph, graph.shortest)
    starts = np.maximum(ends - graph.shortest * (1.0 + 1e-15), 0.0)
    latest_first = np.argsort(-starts)
    later = np.cumsum(
        np.stack([graph.shortest / instance.num_cores, least_transfer(instance)])[:, latest_first], 1
    )
    return float(max(ends.max(), (starts[latest_first] + later).max()))


def path_program(instance: Instance, problem: Relaxed) -> float | None:
    """Jobs are divided among cores, and take their times alone. None for an instance that is too large."""
    if problem.latency.size > MAX_PAIRS or len(instance.edges) > MAX_EDGES:
        return None
    job, kind = np.nonzero(problem.latency < np.inf)
    latency, load = problem.latency[job, kind], problem.load[job, kind]
    alone, jobs = latency * np.maximum(load, 1.0), instance.num_jobs
    program = LinearProgram()
    makespan = program.variables(problem.ceiling)[0]
    share, end = program.variables(np.ones(len(job))), program.variables(np.full(jobs, problem.ceiling))
    length = program.variables(np.full(jobs, problem.ceiling))
    program.add(program.rows(-np.ones(jobs))[job], share, -1.0)
    takes = program.rows(np.zeros(jobs))
    program.add(takes[job], share, alone)
    program.add(takes, length, -1.0)

    earlier, later = instance.edges.T
    after_release, after_edge = program.rows(-problem.release), program.rows(np.zeros(len(later)))
    program.add(after_release, [length, end], [[1.0], [-1.0]])
    program.add(after_edge, [end[earlier], length[later], end[later]], [[1.0], [1.0], [-1.0]])
    last = np.flatnonzero(np.diff(instance.graph.first_successor) == 0)
    program.add(program.rows(np.zeros(len(last))), [end[last], np.full(len(last), makespan)], [[1.0], [-1.0]])

    counts = problem.core_counts
    of_cores, of_memory = program.rows(-_idle_times(instance.graph, problem)), program.rows(0.0)
    program.add(of_cores[kind], share, alone / counts[kind])
    program.add(of_memory, share, latency * load)
    program.add(np.append(of_cores, of_memory), makespan, -1.0)
    return program.proven_least(makespan) * problem.unit


def _idle_times(graph: Graph, problem: Relaxed) -> Floats:
    """For each kind of core, the time before any of its jobs can start and after all must have ended."""
    head = graph.release + earliest_ends(graph, graph.shortest) - graph.shortest
    tail = longest_tails(graph, graph.shortest) - graph.shortest
    usable = problem.latency < np.inf
    least = sum(np.where(usable, times[:, None], np.inf).min(axis=0) for times in (head, tail))
    return np.where(usable.any(axis=0), least, 0.0) / problem.unit


def on_critical_paths(graph: Graph) -> Ints:
    """For each job, the index of the path that it is on, or −1. Each request has one: its longest."""
    ends, path = earliest_ends(graph, graph.shortest), np.full(len(graph.request), -1)
    last_jobs = {graph.request[job]: job for job in np.argsort(ends, kind="stable").tolist()}
    for request, job in last_jobs.items():
        while job >= 0:
            path[job] = request
            before = graph.predecessors[graph.first_predecessor[job] : graph.first_predecessor[job + 1]]
            before = before[graph.request[before] == request]
            job = before[ends[before].argmax()] if len(before) else -1
    return path
