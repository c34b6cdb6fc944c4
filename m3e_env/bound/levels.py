"""A bound on the makespan under fair sharing, which sees that hungry jobs slow each other.

Each moment belongs to a band, by the most that any job is granted then and by whether the bandwidth is
short. In a band, some job gets about that much, the others must fit beside it, and every job's pace is
nearly known. The rules of paths, loads and bytes hold in each band alone, and the makespan is the sum over
the bands.
"""

import numpy as np

from m3e_env.base.arrays import Flags, Floats
from m3e_env.bound.highs import LinearProgram
from m3e_env.bound.paths import Relaxed, on_critical_paths
from m3e_env.bound.program import kinds_of
from m3e_env.problem.instance import Instance

_MAX_JOBS = 50_000
_MAX_PAIRS = 4_000  # kinds of jobs × kinds of cores
_LEVELS = np.array([1.0, 0.9, 0.8, 0.65, 0.5, 0.4, 1 / 3, 0.25, 1 / 6, 0.125])  # as shares of the bandwidth
_AMPLE_LEVELS = np.array([1.0, 0.8, 0.65, 0.5, 0.0])  # where there is enough for all


def level_program(instance: Instance, problem: Relaxed) -> float | None:
    """None for an instance that is too large."""
    if instance.num_jobs > _MAX_JOBS:
        return None
    path = on_critical_paths(instance.graph) if len(instance.edges) else np.full(instance.num_jobs, -1)
    job_kind, firsts = kinds_of(np.column_stack([problem.latency, problem.load, path]))
    cores, counts, path = problem.core_counts, np.bincount(job_kind), path[firsts]
    if len(firsts) * len(cores) > _MAX_PAIRS:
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
