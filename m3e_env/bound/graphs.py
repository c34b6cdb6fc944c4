"""Bounds on the makespan of any instance: from its paths, its cores' loads and its bytes."""

from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.bound.groups import kinds_of
from m3e_env.bound.highs import LinearProgram
from m3e_env.problem.graph import Graph, earliest_ends, last_jobs, longest_tails
from m3e_env.problem.instance import Instance
from m3e_env.problem.sharing import slowdowns_at

_MAX_PATH_PAIRS = 12_000  # jobs × kinds of cores
_MAX_PATH_EDGES = 20_000

_MAX_LEVEL_JOBS = 50_000
_MAX_LEVEL_PAIRS = 4_000  # kinds of jobs × kinds of cores
_LEVELS = np.array([1.0, 0.9, 0.8, 0.65, 0.5, 0.4, 1 / 3, 0.25, 1 / 6, 0.125])  # as shares of the bandwidth
_AMPLE_LEVELS = np.array([1.0, 0.8, 0.65, 0.5, 0.0])  # where there is enough for all


class ScaledInstance(NamedTuple):
    """An instance as its programs see it. Tables are jobs × kinds of cores, and times are in `unit`s."""

    unit: float  # cycles; near the makespan, which keeps any costs in HiGHS's range
    ceiling: float  # no optimum is above it
    core_counts: Ints
    latency: Floats  # infinite where a job is not allowed, or would pass the ceiling
    load: Floats  # demand / bandwidth
    release: Floats  # one a job


def scaled(instance: Instance, near: float) -> ScaledInstance:
    graph = instance.graph
    ceiling = (graph.release.max() + graph.shortest.sum()) * (1.0 + 1e-9)  # one job after another
    usable = instance.times_alone() <= ceiling
    latency = np.where(usable, instance.latency / near, np.inf)
    load = np.where(usable, instance.demand / instance.bytes_per_cycle, 0.0)
    core_kind, cores = kinds_of(np.vstack([latency, load]).T)
    counts = np.bincount(core_kind)
    return ScaledInstance(
        near, ceiling / near, counts, latency[:, cores], load[:, cores], graph.release / near
    )


def least_transfer(instance: Instance) -> Floats:
    """The cycles that each job's bytes take at the full bandwidth, on the core that moves the fewest."""
    transfer = instance.latency * (instance.demand / instance.bytes_per_cycle)
    return transfer.min(axis=1, where=True if instance.allowed is None else instance.allowed, initial=np.inf)


def bandwidth_can_bind(instance: Instance) -> bool:
    """Whether running jobs could slow each other. If not, no job gains by being held back."""
    demand = instance.demand if instance.allowed is None else instance.demand * instance.allowed
    return instance.num_cores > 1 and bool(demand.max(axis=0).sum() > instance.bytes_per_cycle)


def path_bound(instance: Instance) -> float:
    """The longest path, or a moment plus the work or the bytes that cannot start before it."""
    graph = instance.graph
    ends = graph.release + earliest_ends(graph, graph.shortest)
    starts = np.maximum(ends - graph.shortest * (1.0 + 1e-15), 0.0)
    latest_first = np.argsort(-starts)
    later = np.cumsum(
        np.stack([graph.shortest / instance.num_cores, least_transfer(instance)])[:, latest_first], 1
    )
    return float(max(ends.max(), (starts[latest_first] + later).max()))


def path_program(instance: Instance, problem: ScaledInstance) -> float | None:
    """Jobs are divided among cores, and take their times alone. None for an instance that is too large."""
    if problem.latency.size > _MAX_PATH_PAIRS or len(instance.edges) > _MAX_PATH_EDGES:
        return None
    job, kind = np.nonzero(problem.latency < np.inf)
    latency, load = problem.latency[job, kind], problem.load[job, kind]
    alone, jobs = latency * slowdowns_at(load), instance.num_jobs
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
    last = last_jobs(instance.graph)
    program.add(program.rows(np.zeros(len(last))), [end[last], np.full(len(last), makespan)], [[1.0], [-1.0]])

    counts = problem.core_counts
    of_cores, of_memory = program.rows(-_idle_times(instance.graph, problem)), program.rows(0.0)
    program.add(of_cores[kind], share, alone / counts[kind])
    program.add(of_memory, share, latency * load)
    program.add(np.append(of_cores, of_memory), makespan, -1.0)
    return program.proven_least(makespan) * problem.unit


def _idle_times(graph: Graph, problem: ScaledInstance) -> Floats:
    """For each kind of core, the time before any of its jobs can start and after all must have ended."""
    head = graph.release + earliest_ends(graph, graph.shortest) - graph.shortest
    tail = longest_tails(graph, graph.shortest) - graph.shortest
    usable = problem.latency < np.inf
    least = sum(np.where(usable, times[:, None], np.inf).min(axis=0) for times in (head, tail))
    return np.where(usable.any(axis=0), least, 0.0) / problem.unit


def on_critical_paths(graph: Graph) -> Ints:
    """For each job, the index of the path that it is on, or −1. Each request has one: its longest."""
    ends, path = earliest_ends(graph, graph.shortest), np.full(len(graph.request), -1)
    path_ends = {graph.request[job]: job for job in np.argsort(ends, kind="stable").tolist()}
    for request, job in path_ends.items():
        while job >= 0:
            path[job] = request
            before = graph.predecessors[graph.first_predecessor[job] : graph.first_predecessor[job + 1]]
            before = before[graph.request[before] == request]
            job = before[ends[before].argmax()] if len(before) else -1
    return path


def level_program(instance: Instance, problem: ScaledInstance) -> float | None:
    """A bound under fair sharing, which sees that hungry jobs slow each other. None for a large instance.

    Each moment belongs to a band, by the most that any job is granted then and by whether the bandwidth is
    short. In a band, some job gets about that much, the others must fit beside it, and every job's pace is
    nearly known. The rules of paths, loads and bytes hold in each band alone, and the makespan is the sum
    over the bands.
    """
    if instance.num_jobs > _MAX_LEVEL_JOBS:
        return None
    path = on_critical_paths(instance.graph) if len(instance.edges) else np.full(instance.num_jobs, -1)
    job_kind, firsts = kinds_of(np.column_stack([problem.latency, problem.load, path]))
    cores, counts, path = problem.core_counts, np.bincount(job_kind), path[firsts]
    if len(firsts) * len(cores) > _MAX_LEVEL_PAIRS:
        return None
    highest, lowest, short = _bands(int(cores.sum()))
    loads, most, least = problem.load[firsts], highest[:, None, None], lowest[:, None, None]
    fits = ((loads >= least) | (loads <= 1.0 - least + 1e-12)) & (short[:, None, None] | (loads <= most))
    band, job, kind = np.nonzero(fits & (problem.latency[firsts] < np.inf))
    latency, load = problem.latency[firsts][job, kind], loads[job, kind]
    time, transfer = latency * np.maximum(load / highest[band], 1.0), latency * load

    program, bands = LinearProgram(), len(highest)
    makespan = program.variables(problem.ceiling)[0]
    lasts, share = program.variables(np.full(bands, problem.ceiling)), program.variables(counts[job])
    whole = program.rows(0.0)
    program.add(whole, lasts, 1.0)
    program.add(whole, makespan, -1.0)
    program.add(program.rows(-counts)[job], share, -1.0)
    # A job runs only once, though it would sometimes suit the rows below to run it again.
    program.add(program.rows(counts)[job], share, 1.0)

    def each_band(width: int, weight: float | np.ndarray) -> np.ndarray:
        rows = program.rows(np.zeros(bands * width)).reshape(bands, width)
        program.add(rows, lasts[:, None], weight)
        return rows

    program.add(each_band(len(cores), -1.0)[band, kind], share, time / cores[kind])
    program.add(each_band(1, -1.0)[band, 0], share, transfer)
    program.add(each_band(1, 1.0 * short[:, None])[band, 0], share, -transfer)  # all of it is used
    program.add(each_band(1, lowest[:, None])[band, 0], share, -transfer * (load >= lowest[band]))
    on_path = path[job] >= 0
    of_paths = each_band(path.max() + 1, -1.0)
    program.add(of_paths[band[on_path], path[job][on_path]], share[on_path], time[on_path])
    return program.proven_least(makespan) * problem.unit


def _bands(cores: int) -> tuple[Floats, Floats, Flags]:
    """Each band's highest and lowest level, and whether the bandwidth is short in it."""
    even = 1.0 / cores
    levels = np.array([1.0, *_LEVELS[1:][_LEVELS[1:] > even], even])
    highest, lowest = np.append(_AMPLE_LEVELS[:-1], levels[:-1]), np.append(_AMPLE_LEVELS[1:], levels[1:])
    return highest, lowest, np.arange(len(highest)) >= len(_AMPLE_LEVELS) - 1
