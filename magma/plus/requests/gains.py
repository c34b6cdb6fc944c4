"""What the dispatcher gains, for each cycle, by starting a ready job on an idle core.

It gains the job's urgency, and the prices of the core and of the spare bandwidth that the job takes. It
loses what the job costs more here than on its best core, what it slows the running jobs, and what it delays
requests that are about to arrive.
"""

import numpy as np

from m3e_env.base.arrays import Floats
from m3e_env.base.compiled import inner
from m3e_env.simulation.dispatch import EventProblem
from m3e_env.simulation.events import IDLE, fair_level, total_demand
from magma.plus.requests.policy import Desk, Policy, Tables

IN_VIEW = 16  # ready jobs: the top of the heap
_ARRIVALS_IN_VIEW = 4


@inner
def best_start(
    problem: EventProblem,
    tables: Tables,
    policy: Policy,
    desk: Desk,
    running: np.ndarray,
    ready: int,
    arrived: int,
    unit: float,
    now: float,
    may_wait: bool,
) -> tuple[int, int]:
    """The place in the heap and the core of the start that gains most, or −1 to wait."""
    weights, core_prices, bandwidth_price, genes = policy
    bandwidth, demanded = problem.bandwidth, total_demand(running)
    spare, level = max(bandwidth - demanded, 0.0), _newcomers_level(running, bandwidth)
    use_of_a_byte = weights.bandwidth_use * bandwidth_price / bandwidth
    harm_of_a_byte = weights.harm * _worth_of_a_byte(problem.fair, core_prices, desk, running, level, unit)
    for core in range(len(running)):
        desk.busy_for[core] = 0.0 if running[core].job == IDLE else running[core].finish - now

    best, best_place, best_core = 0.0 if may_wait else -np.inf, -1, -1
    for place in range(min(ready, IN_VIEW)):
        job = np.uint64(desk.heap[place])
        urgency, least, wait = desk.urgency[job] * unit, -1.0, 0.0
        for core in range(len(running)):
            if running[core].job != IDLE or not problem.allowed[job, core]:
                continue
            demand, length = problem.demand[job, core], _usual_length(tables, policy, job, core)
            gain = core_prices[core] + urgency + use_of_a_byte * min(demand, spare)
            if demand > spare:
                grant = min(demand, level) if problem.fair else demand * bandwidth / (demanded + demand)
                gain -= genes[job].fussiness * harm_of_a_byte * (grant - spare)
                length += weights.stall * max(problem.latency[job, core] * demand / grant - length, 0.0)
            if gain <= best and best_place >= 0:
                continue
            if least < 0.0:
                least, wait = _least_cost(tables, policy, desk.busy_for, job, urgency)
            regret = _cost(tables, policy, job, core, urgency, length) - least
            horizon = min(length, weights.impatience * wait + weights.eagerness * length)
            gain -= genes[job].fussiness * weights.regret * regret / horizon
            if gain > best and arrived < len(problem.gated):
                gain -= (
                    weights.blocking
                    * unit
                    * _blocking(problem, tables.alone, desk, arrived, core, length, now)
                )
            if gain > best or (best_place < 0 and not may_wait):
                best, best_place, best_core = gain, place, core
    return best_place, best_core


@inner
def _usual_length(tables: Tables, policy: Policy, job: np.uint64, core: int) -> float:
    return max(tables.alone[job, core], (1.0 + policy.weights.usual_stall) * tables.transfer[job, core])


@inner
def _cost(tables: Tables, policy: Policy, job: np.uint64, core: int, urgency: float, length: float) -> float:
    cost = (policy.core_prices[core] + urgency) * length
    cost += policy.bandwidth_price * tables.transfer[job, core] + tables.energy_price[job, core]
    return cost * (
        policy.genes[job].favour if tables.core_kind[core] == policy.genes[job].favoured_kind else 1.0
    )


@inner
def _least_cost(
    tables: Tables, policy: Policy, busy_for: Floats, job: np.uint64, urgency: float
) -> tuple[float, float]:
    """A job's cost on its best core, and the wait for that core."""
    least, wait = np.inf, 0.0
    for core in range(len(busy_for)):
        cost = _cost(tables, policy, job, core, urgency, _usual_length(tables, policy, job, core))
        better = (cost < least) | ((cost == least) & (busy_for[core] < wait))
        least, wait = cost if better else least, busy_for[core] if better else wait
    return least, wait


@inner
def _worth_of_a_byte(
    fair: bool, core_prices: Floats, desk: Desk, running: np.ndarray, level: float, unit: float
) -> float:
    """What the running jobs lose for each byte a cycle that a newcomer takes from them."""
    worth = shares = 0.0
    for core in range(len(running)):
        slot = running[core]
        if slot.demand > (level if fair else 0.0):
            share = 1.0 if fair else slot.demand
            worth += share * (core_prices[core] + desk.urgency[slot.job] * unit) / slot.demand
            shares += share
    return worth / shares if shares else 0.0


@inner
def _newcomers_level(running: np.ndarray, bandwidth: float) -> float:
    """The most that fair sharing would grant one more job."""
    for core in range(len(running)):
        if running[core].job == IDLE:
            running[core].demand = bandwidth
            level = fair_level(running, bandwidth)
            running[core].demand = 0.0
            return level
    return 0.0


@inner
def _blocking(
    problem: EventProblem, alone: Floats, desk: Desk, arrived: int, core: int, length: float, now: float
) -> float:
    """The urgent time that coming requests lose if `core` is taken, for each cycle of waiting."""
    graph, loss = problem.graph, 0.0
    for job in problem.gated[arrived : arrived + _ARRIVALS_IN_VIEW]:
        lead = graph.release[job] - now
        if lead >= length:
            break
        elsewhere = length - lead + alone[job, core]
        for other in range(alone.shape[1]):
            if other != core:
                elsewhere = min(elsewhere, max(desk.busy_for[other] - lead, 0.0) + alone[job, other])
        if elsewhere > alone[job, core]:
            delay = elsewhere - alone[job, core]
            loss += desk.urgency[job] * delay / min(lead + graph.alone[graph.request[job]], length)
    return loss
