"""A bound on the makespan under fair sharing, which sees that hungry jobs slow each other.

Each moment belongs to a band, by the level that sharing grants then. The first band holds the moments with
enough for all. In the others the whole bandwidth is in use, some job is held to the level, and every job's
pace is known to within the band. The rules of paths, loads and bytes hold in each band alone, and the
makespan is the sum over the bands.
"""

import math

import numpy as np

from m3e_env.bound.highs import LinearProgram
from m3e_env.bound.paths import Relaxed, on_critical_paths
from m3e_env.bound.program import kinds_of
from m3e_env.problem.instance import Instance

_MAX_JOBS = 50_000
_MAX_PAIRS = 4_000  # kinds of jobs × kinds of cores
_LEVELS = np.array([1.0, 0.9, 0.8, 0.65, 0.5, 0.4, 1 / 3, 0.25, 1 / 6, 0.125])  # as shares of the bandwidth


def level_program(instance: Instance, problem: Relaxed, seconds: float = math.inf) -> float | None:
    """None for an instance that is too large."""
    if instance.num_jobs > _MAX_JOBS:
        return None
    path = on_critical_paths(instance.graph) if len(instance.edges) else np.full(instance.num_jobs, -1)
    job_kind, firsts = kinds_of(np.column_stack([problem.latency, problem.load, path]))
    cores, counts, path = problem.core_counts, np.bincount(job_kind), path[firsts]
    if len(firsts) * len(cores) > _MAX_PAIRS:
        return None
    levels = np.append(_LEVELS[1.0 / cores.sum() < _LEVELS], 1.0 / cores.sum())
    highest, lowest = np.append(1.0, levels[:-1]), np.append(1.0, levels[1:])
    if len(levels) == 1:  # a lone core gets the whole bandwidth
        highest = lowest = np.ones(2)

    # A job below the level runs beside one that is held to it.
    loads, least = problem.load[firsts], lowest[:, None, None]
    fits = (loads >= least) | (loads <= 1.0 - least + 1e-12)
    fits[0] = loads <= 1.0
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
    short = (np.arange(bands) > 0)[:, None]
    program.add(each_band(1, 1.0 * short)[band, 0], share, -transfer)
    program.add(each_band(1, lowest[:, None] * short)[band, 0], share, -transfer * (load >= lowest[band]))
    on_path = path[job] >= 0
    of_paths = each_band(path.max() + 1, -1.0)
    program.add(of_paths[band[on_path], path[job][on_path]], share[on_path], time[on_path])
    return program.proven_least(makespan, seconds) * problem.unit
