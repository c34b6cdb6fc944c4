"""An instance in whole steps, and a first plan in them for CP-SAT to start from.

Times are rounded down, which favours the model. So where the bandwidth never binds, and no job is shorter
than a step, its bound holds for the instance too.
"""

import dataclasses
import heapq
from typing import NamedTuple

import numpy as np

from m3e_env import Instance, Mapping
from m3e_env.base.arrays import Floats, Ints
from m3e_env.bound.paths import bandwidth_can_bind
from m3e_env.search.heft import heft_plan
from m3e_env.simulation.event_scorer import EventScorer, mapping_in_order

CAPACITY = 1000  # the bandwidth, in the model's units
_EXACT_STEPS, _ROUGH_STEPS = 10**9, 10**7  # in the horizon; fewer where the model only approximates anyway


class Steps(NamedTuple):
    cycles: float  # in one step
    last: int  # no optimum ends later
    release: Ints  # one a job
    lengths: Ints  # jobs × cores, like the next; zero where a job may not run
    shares: Ints  # of `CAPACITY`; all zero where the bandwidth cannot bind
    proves: bool  # whether the model's bound holds for the instance


class Plan(NamedTuple):
    cores: Ints
    starts: Ints  # in steps

    def mappings(self, steps: Steps) -> list[Mapping]:
        """Its queues and, where jobs could slow each other, the same held to its starts."""
        queues = mapping_in_order(self.cores, self.starts.argsort(kind="stable"), steps.lengths.shape[1])
        return (
            [queues, Mapping(queues.queues, self.starts * steps.cycles)] if steps.shares.any() else [queues]
        )


def in_steps(instance: Instance, objective: str) -> Steps:
    release, times, binds = instance.graph.release, instance.times_alone(), bandwidth_can_bind(instance)
    allowed = times < np.inf if objective == "energy" else times <= _longest_useful(times, release.max())
    times = np.where(allowed, times, 0.0)
    horizon, most = release.max() + times.max(axis=1).sum(), _ROUGH_STEPS if binds else _EXACT_STEPS
    cycles = 1.0 if horizon <= most and not (np.append(times, release) % 1).any() else float(horizon / most)
    shares = np.ceil(np.minimum(instance.demand / instance.bytes_per_cycle, 1.0) * CAPACITY) * binds
    return Steps(
        cycles,
        int(horizon / cycles) + instance.num_jobs + 1,
        (release / cycles).astype(np.int64),
        np.maximum(times / cycles, allowed).astype(np.int64),
        shares.astype(np.int64),
        not binds and bool(times[allowed].min() >= cycles),
    )


def _longest_useful(times: Floats, last_release: float) -> float:
    """A time by which all jobs can run one after another, on any cores that take no longer than that.

    A job that takes longer would end sooner at the back of that line. Left in, such a cost, which often
    stands for "cannot run here", would make the steps too coarse for all the others.
    """
    longest = last_release + times.min(axis=1).sum()
    while (in_line := last_release + np.where(times <= longest, times, 0.0).max(axis=1).sum()) > longest:
        longest = in_line
    return float(longest)


def first_plan(instance: Instance, steps: Steps) -> Plan:
    """HEFT's queues, with each job put off until it fits in the bandwidth."""
    instance = dataclasses.replace(instance, allowed=steps.lengths > 0)
    graph, (cores, order) = instance.graph, heft_plan(instance)
    scorer = EventScorer(instance, "makespan")
    scorer.score_mapping(mapping_in_order(cores, order, instance.num_cores))
    starts, ends = np.zeros((2, instance.num_jobs), np.int64)
    free_at = np.zeros(instance.num_cores, np.int64)
    running: list[tuple[int, int]] = []
    now = used = 0
    for job in scorer.scratch.started.tolist():
        core, before = cores[job], graph.predecessors[slice(*graph.first_predecessor[job : job + 2])]
        now = max(now, free_at[core], ends[before].max(initial=steps.release[job]))
        while running and (running[0][0] <= now or used + steps.shares[job, core] > CAPACITY):
            end, share = heapq.heappop(running)
            now, used = max(now, end), used - share
        starts[job] = now
        ends[job] = free_at[core] = now + steps.lengths[job, core]
        heapq.heappush(running, (ends[job], steps.shares[job, core]))
        used += steps.shares[job, core]
    return Plan(cores, starts)
