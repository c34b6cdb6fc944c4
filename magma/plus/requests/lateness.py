"""What each request costs a search. `misses` alone has plateaus, so slow requests cost a little too."""

import math

from m3e_env.base.arrays import Floats
from m3e_env.base.compiled import inner, kernel
from m3e_env.problem.objectives import ANTT, MISSES, is_late
from m3e_env.simulation.dispatch import EventProblem

_SLOWNESS = 0.03  # of a miss, for taking e times as long


@inner
def request_cost(problem: EventProblem, request: int, end: float) -> float:
    """What a request that ends at `end` costs more than it would alone."""
    graph = problem.graph
    turnaround = max((end - graph.arrival[request]) / graph.alone[request], 1.0)
    if problem.objective == MISSES:
        return graph.weight[request] * (
            is_late(end, graph.deadline[request]) + _SLOWNESS * math.log(turnaround)
        )
    return graph.weight[request] * (turnaround - 1.0)


@kernel
def smoothed(problem: EventProblem, ends: Floats, rank: float) -> float:
    """What searches minimise: the requests' costs, or `rank` if the objective is not theirs."""
    if problem.objective not in (ANTT, MISSES) or rank == math.inf:
        return rank
    total = 0.0
    for request in range(len(ends)):
        total += request_cost(problem, request, ends[request])
    return total


@inner
def cost_of_a_cycle(problem: EventProblem, rank: float, makespan: float) -> float:
    """Roughly what `smoothed` rises by if one path takes a cycle longer."""
    if problem.objective not in (ANTT, MISSES):
        return rank / makespan
    weight = alone = 0.0
    for request in range(len(problem.graph.weight)):
        weight, alone = weight + problem.graph.weight[request], alone + problem.graph.alone[request]
    return weight / alone * (_SLOWNESS if problem.objective == MISSES else 1.0)
