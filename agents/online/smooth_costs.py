"""What a request costs a learner. It is the objective, but with a slope wherever that is flat."""

import numpy as np

from m3e_env import Instance
from m3e_env.base.arrays import Floats
from m3e_env.base.compiled import inner, kernel
from m3e_env.problem.graph import Graph
from m3e_env.problem.objectives import DROP_COST, objective_named, penalty_of

PATIENCE = 0.005  # under `misses`, what a request costs for each e-fold of its time alone
_WITHOUT_DEADLINE = 0.1  # the same for one that the objective leaves out
_CORNER = 0.15  # twice what a request that ends at its deadline costs under `tardiness`
_LONG_WAIT = 16.0  # times alone that count as one more e-fold, so that the longest waits still matter


@inner
def smooth_cost(
    objective: int,
    taken: float,
    allowed: float,
    allowance: float,
    alone: float,
    droppable: bool,
    patience: float,
) -> tuple[float, float]:
    """What is settled by the deadline, and the rest, before the weight.

    Half of a miss is x⁸ / (1 + x⁸), where x is the cycles `taken` over those `allowed`. A dropped request
    takes for ever.
    """
    if taken == np.inf:
        return DROP_COST, 0.0
    penalty, slowdown = penalty_of(objective, allowance, alone), max(taken / alone, 1.0)
    spare = min(allowed / taken, 1e6) ** 2
    nearness = 1.0 / (1.0 + (spare * spare) * (spare * spare))
    missed = penalty.miss * 0.5 * ((taken > allowed) + nearness)
    overdue = max(taken - allowed, 0.0) / penalty.lateness
    if penalty.lateness < np.inf:  # the corner at the deadline is rounded
        overdue += _CORNER * min(nearness, 1.0 - nearness)
    delay = (np.log(slowdown) + (slowdown - 1.0) / _LONG_WAIT) * (
        patience * penalty.miss if penalty.counts else _WITHOUT_DEADLINE
    )
    rest = (min(overdue, DROP_COST) if droppable else overdue) + slowdown * alone / penalty.turnaround
    return missed, rest + delay


def request_costs(instance: Instance, objective: str, ends: Floats, patience: float) -> Floats:
    """Both parts of `smooth_cost`, each in the shape of `ends`: episodes × requests."""
    costs = np.empty((2, *ends.shape))
    _fill_costs(objective_named(objective).code, instance.graph, np.array(ends), float(patience), costs)
    return costs


@kernel
def _fill_costs(objective: int, graph: Graph, ends: Floats, patience: float, costs: Floats) -> None:
    for episode in range(len(ends)):
        for request in range(len(graph.arrival)):
            arrival = graph.arrival[request]
            costs[0, episode, request], costs[1, episode, request] = smooth_cost(
                objective,
                max(ends[episode, request] - arrival, graph.path[request]),
                graph.due[request] - arrival,
                graph.allowance[request],
                graph.alone[request],
                graph.droppable[request],
                patience,
            )
