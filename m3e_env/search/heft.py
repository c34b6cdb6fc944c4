"""HEFT: the job with the longest mean path ahead goes first, into the gap where it would end earliest."""

from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.problem.graph import Graph, longest_tails
from m3e_env.problem.instance import Instance
from m3e_env.search.heap import push, remove


class Gaps(NamedTuple):
    """Each core's free spans in time order, cores × room. The last of them never ends."""

    opens: Floats
    closes: Floats
    counts: Ints
    shortest_job: Floats  # on each core: a shorter gap is of no use


def heft_plan(instance: Instance) -> tuple[Ints, Ints]:
    """Each job's core, and the jobs in the order of their planned starts, which keeps every edge.

    Jobs take their times alone. Requests are planned in the order in which they arrive.
    """
    graph, times = instance.graph, instance.times_alone()
    jobs, num_cores = times.shape
    upward_rank = longest_tails(graph, times.mean(axis=1, where=times < np.inf))
    turn = np.empty(jobs)
    turn[np.lexsort((-upward_rank, graph.release))] = np.arange(jobs)
    room = num_cores, jobs + 1
    gaps = Gaps(np.empty(room), np.empty(room), np.ones(num_cores, np.int64), times.min(axis=0))
    gaps.opens[:, 0], gaps.closes[:, 0] = 0.0, np.inf
    cores, order, heap = np.empty((3, jobs), np.int64)
    start = graph.release.copy()
    _plan(times, graph, turn, gaps, np.diff(graph.first_predecessor), heap, cores, start, order)
    return cores, order[np.argsort(start[order], kind="stable")]


@kernel
def _plan(
    times: Floats,
    graph: Graph,
    turn: Floats,
    gaps: Gaps,
    waiting: Ints,
    heap: Ints,
    cores: Ints,
    start: Floats,
    order: Ints,
) -> None:
    """Fill `cores`, `start` and the `order` of planning. Until a job's turn, `start` is when it is ready."""
    size = 0
    for job in range(len(cores)):
        if waiting[job] == 0:
            size = push(heap, size, turn, job)
    for place in range(len(cores)):
        job = order[place] = heap[0]
        size = remove(heap, size, turn, 0)
        ready, end, its_gap = start[job], np.inf, 0
        for core in range(times.shape[1]):
            if ready + times[job, core] < end:
                gap = _first_fit(gaps, core, ready, times[job, core])
                begin = max(gaps.opens[core, gap], ready)
                if begin + times[job, core] < end:
                    cores[job], start[job], end, its_gap = core, begin, begin + times[job, core], gap
        _occupy(gaps, cores[job], its_gap, start[job], end)
        for successor in graph.successors[graph.first_successor[job] : graph.first_successor[job + 1]]:
            start[successor] = max(start[successor], end)
            waiting[successor] -= 1
            if waiting[successor] == 0:
                size = push(heap, size, turn, successor)


@kernel
def _first_fit(gaps: Gaps, core: int, ready: float, length: float) -> int:
    gap, high = 0, gaps.counts[core] - 1
    while gap < high:
        middle = (gap + high) >> 1
        if gaps.closes[core, middle] < ready + length:
            gap = middle + 1
        else:
            high = middle
    while gaps.opens[core, gap] + length > gaps.closes[core, gap]:
        gap += 1
    return gap


@kernel
def _occupy(gaps: Gaps, core: int, gap: int, start: float, end: float) -> None:
    """Leave what is of use of a gap, before `start` and after `end`."""
    opens, closes, count = gaps.opens[core], gaps.closes[core], gaps.counts[core]
    keeps_before = opens[gap] + gaps.shortest_job[core] <= start
    keeps_after = end + gaps.shortest_job[core] <= closes[gap]
    if keeps_before and keeps_after:
        for later in range(count, gap, -1):
            opens[later], closes[later] = opens[later - 1], closes[later - 1]
        closes[gap], opens[gap + 1] = start, end
        gaps.counts[core] += 1
    elif keeps_before:
        closes[gap] = start
    elif keeps_after:
        opens[gap] = end
    else:
        for later in range(gap + 1, count):
            opens[later - 1], closes[later - 1] = opens[later], closes[later]
        gaps.counts[core] -= 1
