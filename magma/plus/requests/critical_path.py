"""The times of the mapping that the queue edits stand on, and the path that they aim to shorten."""

import math
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import inner
from m3e_env.base.random_stream import Stream, below, uniform
from m3e_env.problem.graph import Graph
from m3e_env.problem.objectives import ANTT, MISSES, is_late
from m3e_env.simulation.dispatch import EventProblem, EventScratch
from magma.annealing.moves import Queues
from magma.plus.requests.lateness import request_cost


class Timing(NamedTuple):
    """One entry a job, but for the last. The mapping's `Queues` has the ends."""

    start: Floats
    place: Ints  # in `Queues.order`
    started: Ints  # the jobs in the order of their starts
    due: Floats  # when its request should end: the same for all under the makespan
    tail: Floats  # the longest path from its start, through queues too, less the time when that path is due
    last_job: Ints  # of each request


def new_timing(jobs: int, requests: int) -> Timing:
    place, started = np.empty((2, jobs), np.int64)
    return Timing(
        np.empty(jobs), place, started, np.empty(jobs), np.empty(jobs), np.empty(requests, np.int64)
    )


@inner
def take_times(graph: Graph, queues: Queues, timing: Timing, scratch: EventScratch) -> None:
    """Stand on the run in `scratch`."""
    for place, job in enumerate(queues.order):
        timing.start[job], queues.end[job], timing.place[job] = scratch.start[job], scratch.end[job], place
        timing.started[place], timing.last_job[graph.request[job]] = scratch.started[place], job
    for job, request in enumerate(graph.request):
        if queues.end[job] > queues.end[timing.last_job[request]]:
            timing.last_job[request] = job


@inner
def aim(problem: EventProblem, queues: Queues, timing: Timing, path: Ints, stream: Stream) -> int:
    """Choose a request to end sooner, set the tails, and fill `path` from its end. Returns the length."""
    graph, (order, first, cores, end, _) = problem.graph, queues
    target = _draw_target(problem, end, timing.last_job, stream)
    _set_tails(problem, queues, timing, target)
    job, length = timing.last_job[target], 0
    since = graph.arrival[target] if problem.objective in (ANTT, MISSES) else 0.0
    while job >= 0:
        later = path[length] = job
        length, job, ties = length + 1, -1, 0
        if timing.start[later] <= since:
            break
        place = timing.place[later]
        if place > first[cores[later]] and end[order[place - 1]] == timing.start[later]:
            job, ties = order[place - 1], 1
        for edge in range(graph.first_predecessor[later], graph.first_predecessor[later + 1]):
            if end[graph.predecessors[edge]] == timing.start[later]:
                ties += 1
                job = graph.predecessors[edge] if below(stream, ties) == 0 else job
    return length


@inner
def _draw_target(problem: EventProblem, end: Floats, last_job: Ints, stream: Stream) -> int:
    """A request, by its cost; under the makespan, one of those that end last."""
    target, total, latest = 0, 0.0, 0.0
    for job in last_job:
        latest = max(latest, end[job])
    for request, job in enumerate(last_job):
        chance = 1.0 if end[job] == latest else 0.0
        if problem.objective in (ANTT, MISSES):
            chance = math.sqrt(request_cost(problem, request, end[job]))
        total += chance
        if uniform(stream) * total < chance:
            target = request
    return target


@inner
def _set_tails(problem: EventProblem, queues: Queues, timing: Timing, target: int) -> None:
    """The target is due when it would end alone, and the others when they end now, unless they miss."""
    graph, (order, first, cores, end, _) = problem.graph, queues
    for job in timing.started[::-1]:
        request, due = graph.request[job], 0.0
        if problem.objective in (ANTT, MISSES):
            due = end[timing.last_job[request]]
            if request == target:
                due = graph.arrival[request] + graph.alone[request]
            elif problem.objective == MISSES and is_late(due, graph.deadline[request]):
                due = np.inf
        timing.due[job], longest = due, -due
        for edge in range(graph.first_successor[job], graph.first_successor[job + 1]):
            longest = max(longest, timing.tail[graph.successors[edge]])
        if timing.place[job] + 1 < first[cores[job] + 1]:
            longest = max(longest, timing.tail[order[timing.place[job] + 1]])
        timing.tail[job] = longest + (end[job] - timing.start[job])
