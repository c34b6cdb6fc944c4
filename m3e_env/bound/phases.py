"""A second linear program for the lower bound, which sees that hungry jobs stall those beside them.

Pairs are put in classes by their demand. Each no-stall moment belongs to the phase of the hungriest class
that runs in it, so a phase lasts no longer than its own class's jobs, and holds none of a hungrier class.
The first program's rules then hold in each phase alone, and the makespan is the sum over the phases.
"""

import math
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.bound.highs import solve_program
from m3e_env.bound.program import Program, pair_costs

_MAX_PAIRS = 2_500
_LEAST_LOADS = np.array([1.0, 0.5, 0.25, 0.125, 0.0])  # of each class, as demand / bandwidth


class Phases(NamedTuple):
    bound: float
    lengths: Floats  # of each phase, in no-stall cycles
    shares: Floats  # phases × kinds of jobs × kinds of cores
    classes: Ints  # kinds of jobs × kinds of cores


def relax_by_phase(program: Program, seconds: float = math.inf) -> Phases | None:
    """None for a large program, or if `seconds` do not suffice."""
    from scipy import sparse

    if program.latency.size > _MAX_PAIRS:
        return None
    jobs, cores, num_phases = program.job_counts, program.core_counts, len(_LEAST_LOADS)
    classes = (program.load[..., None] < _LEAST_LOADS).sum(axis=-1)
    usable = (np.arange(num_phases)[:, None, None] <= classes) & (program.alone <= program.ceiling)
    phase, job, core = np.nonzero(usable)
    unit = program.ceiling / cores.sum()
    latency = program.latency[job, core] / unit
    stall, traffic = pair_costs(latency, program.load[job, core])

    # A phase's rows: each kind of core's work ≤ C, C + stalls ≤ T, traffic ≤ T, C ≤ its own class's work.
    height, columns = len(cores) + 3, np.arange(len(job))
    entries = [latency / cores[core], stall, traffic, -latency * (classes[job, core] == phase)]
    places = [phase * height + row for row in (core, height - 3, height - 2, height - 1)]
    of_pairs = sparse.coo_array(
        (np.concatenate(entries), (np.concatenate(places), np.tile(columns, 4))),
        (num_phases * height + 1, len(job)),
    )
    one_phase = np.array([*[[-1.0, 0.0]] * len(cores), [1.0, -1.0], [0.0, -1.0], [1.0, 0.0]])  # C and T
    # The last row: the phases together hold the longest job.
    of_times = np.vstack([np.kron(np.eye(num_phases), one_phase), np.tile([-1.0, 0.0], num_phases)])
    rows = sparse.hstack([of_pairs, sparse.coo_array(of_times)]).tocsr()
    room = np.append(np.zeros(num_phases * height), -program.longest / unit)
    cost = np.append(np.zeros(len(job)), np.tile([0.0, 1.0], num_phases))
    each_once = sparse.coo_array((np.ones(len(job)), (job, columns)), (len(jobs), len(cost)))
    found = solve_program(cost, rows, room, each_once, jobs, seconds=seconds)
    if found is None:
        return None

    # As in the first program, the proof rests on the duals. No C or T of an optimum is above the ceiling.
    duals = np.maximum(-found.ineqlin.marginals, 0.0)
    prices = cost + duals @ rows
    priced, shares = np.full(usable.shape, np.inf), np.zeros(usable.shape)
    priced[usable], shares[usable] = prices[: len(job)], found.x[: len(job)]
    proof = jobs @ priced.min(axis=(0, 2)) - duals @ room
    proof += np.minimum(prices[len(job) :], 0.0).sum() * program.ceiling / unit
    return Phases(float(proof * unit), found.x[len(job) :: 2] * unit, shares, classes)
