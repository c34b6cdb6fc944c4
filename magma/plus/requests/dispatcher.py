"""The dispatcher, which builds a whole schedule in one run of the event kernel. A run is one sample.

Whenever a core is idle it starts the pair of a ready job and an idle core that gains most for each cycle,
and waits if none gains. A start gains the job's urgency and the prices of the core and of the spare
bandwidth that it takes. It loses what the job costs more here than on its best core, what it slows the
running jobs, and what it delays requests that are about to arrive.
"""

import math
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import inner, kernel
from m3e_env.search.heap import push, remove
from m3e_env.simulation.dispatch import EventProblem, EventScratch
from m3e_env.simulation.events import IDLE, advance, fair_level, make_idle, start_job, total_demand
from magma.plus.requests.policy import Policy, Tables

_IN_VIEW = 16  # ready jobs: the top of the heap
_ARRIVALS_IN_VIEW = 4
_GIVEN_UP = 1e-4  # the urgency that is left to a request that cannot be on time, or has no deadline
_GIVEN_UP_KEY = 1e3


class Desk(NamedTuple):
    """The dispatcher's working memory. After a run, the first two complete the mapping."""

    cores: Ints  # one a job, like the next five
    holds: Floats  # 0 unless the job was kept waiting beside its idle core
    ready_at: Floats
    urgency: Floats
    keys: Floats
    heap: Ints
    idle_since: Floats  # one a core, like the next
    busy_for: Floats


def new_desk(jobs: int, cores: int) -> Desk:
    return Desk(
        np.empty(jobs, np.int64), *np.empty((4, jobs)), np.empty(jobs, np.int64), *np.empty((2, cores))
    )


@kernel
def dispatch(
    problem: EventProblem, tables: Tables, policy: Policy, desk: Desk, scratch: EventScratch
) -> float:
    """The makespan. `scratch` describes the run, as after `run_queues`."""
    graph, gated = problem.graph, problem.gated
    running, waiting, ended, heap, keys = (
        scratch.running,
        scratch.waiting,
        scratch.chosen,
        desk.heap,
        desk.keys,
    )
    jobs, ready, work_left = len(heap), 0, 0.0
    for core in range(len(running)):
        make_idle(running, core)
        desk.idle_since[core] = 0.0
    for job in range(jobs):
        keys[job], desk.urgency[job] = -policy.genes[job].urgency, math.exp(policy.genes[job].urgency)
        waiting[job], desk.ready_at[job] = problem.blockers[job], 0.0
        work_left += tables.priced[job]
        if waiting[job] == 0:
            ready = push(heap, ready, keys, job)
    now, begun, done, arrived = 0.0, 0, 0, 0
    while done < jobs:
        if ready and begun - done < len(running):
            _give_up_hopeless(tables, policy, desk, ready, now)
            unit = _urgency_unit(tables, policy, desk, running, ready, work_left, now)
            while ready and begun - done < len(running):
                may_wait = begun > done or arrived < len(gated)
                place, core = _best_pair(
                    problem, tables, policy, desk, running, ready, arrived, unit, now, may_wait
                )
                if place < 0:
                    break
                job = heap[place]
                ready = remove(heap, ready, keys, place)
                start_job(running, core, job, problem.latency[job, core], problem.demand[job, core], now)
                desk.cores[job], scratch.start[job], scratch.started[begun] = core, now, job
                desk.holds[job] = now if now > max(desk.ready_at[job], desk.idle_since[core]) else 0.0
                work_left -= tables.priced[job]
                begun += 1
        next_arrival = graph.release[gated[arrived]] if arrived < len(gated) else np.inf
        now, count = advance(running, now, next_arrival, problem.bandwidth, problem.fair, ended)
        for core in ended[:count]:
            job = running[core].job
            make_idle(running, core)
            scratch.end[job] = desk.idle_since[core] = now
            for successor in graph.successors[graph.first_successor[job] : graph.first_successor[job + 1]]:
                waiting[successor] -= 1
                if waiting[successor] == 0:
                    desk.ready_at[successor], ready = now, push(heap, ready, keys, successor)
        done += count
        while arrived < len(gated) and graph.release[gated[arrived]] <= now:
            job = gated[arrived]
            waiting[job] -= 1
            if waiting[job] == 0:
                desk.ready_at[job], ready = now, push(heap, ready, keys, job)
            arrived += 1
    return now


@inner
def _give_up_hopeless(tables: Tables, policy: Policy, desk: Desk, ready: int, now: float) -> None:
    """Set the urgency of the jobs in view from their deadlines, and sink those that cannot meet them."""
    if len(tables.due) == 0:
        return
    place = 0
    while place < min(ready, _IN_VIEW):
        job = desk.heap[place]
        urgency = policy.genes[job].urgency
        if now + policy.weights.hope * tables.tail[job] <= tables.due[job] < np.inf:
            pressure = tables.tail[job] / max(tables.due[job] - now, tables.tail[job])
            desk.urgency[job] = math.exp(urgency) * max(pressure**policy.weights.deadline_power, _GIVEN_UP)
        elif desk.keys[job] == -urgency:
            remove(desk.heap, ready, desk.keys, place)
            desk.keys[job], desk.urgency[job] = _GIVEN_UP_KEY - urgency, math.exp(urgency) * _GIVEN_UP
            push(desk.heap, ready - 1, desk.keys, job)
            continue
        place += 1


@inner
def _urgency_unit(
    tables: Tables, policy: Policy, desk: Desk, running: np.ndarray, ready: int, work_left: float, now: float
) -> float:
    """What turns an urgency into a price."""
    total = longest = 0.0
    for job in desk.heap[: min(ready, _IN_VIEW)]:
        total, longest = total + desk.urgency[job], max(longest, tables.tail[job])
    for core in range(len(running)):
        job = running[core].job
        if job != IDLE:
            total, longest = total + desk.urgency[job], max(longest, tables.tail[job])
    if work_left > 0.0:
        total *= min(max(work_left / longest, 1e-2), 1e2) ** policy.weights.work_power
    return 1.0 / (total * policy.weights.resource_worth)


@inner
def _best_pair(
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
    alone, transfer, energy_price, core_kind = (
        tables.alone,
        tables.transfer,
        tables.energy_price,
        tables.core_kind,
    )
    bandwidth, busy_for, num_cores = problem.bandwidth, desk.busy_for, len(running)
    demanded, level = total_demand(running), _newcomers_level(running, bandwidth)
    spare, slowed_worth, slowed = max(bandwidth - demanded, 0.0), 0.0, 0.0
    for core in range(num_cores):
        slot = running[core]
        busy_for[core] = 0.0 if slot.job == IDLE else slot.finish - now
        if slot.demand > (level if problem.fair else 0.0):
            worth = core_prices[core] + desk.urgency[slot.job] * unit
            slowed_worth += worth / slot.demand if problem.fair else worth
            slowed += 1.0 if problem.fair else slot.demand
    harm_a_byte = weights.harm * slowed_worth / slowed if slowed else 0.0

    best, best_place, best_core = 0.0 if may_wait else -np.inf, -1, -1
    for place in range(min(ready, _IN_VIEW)):
        job = desk.heap[place]
        its, urgency = genes[job], desk.urgency[job] * unit
        least, wait = np.inf, 0.0
        for core in range(num_cores):
            cost = (core_prices[core] + urgency) * alone[job, core]
            cost += bandwidth_price * transfer[job, core] + energy_price[job, core]
            cost *= its.favour if core_kind[core] == its.favoured_kind else 1.0
            if cost < least or (cost == least and busy_for[core] < wait):
                least, wait = cost, busy_for[core]
        for core in range(num_cores):
            length, demand = alone[job, core], problem.demand[job, core]
            if running[core].job != IDLE or length == np.inf:
                continue
            gain = core_prices[core] + urgency
            if demand > spare:
                grant = min(demand, level) if problem.fair else demand * bandwidth / (demanded + demand)
                length += weights.stall * max(problem.latency[job, core] * demand / grant - length, 0.0)
            cost = gain * length + (bandwidth_price * transfer[job, core] + energy_price[job, core])
            cost *= its.favour if core_kind[core] == its.favoured_kind else 1.0
            horizon = min(length, weights.impatience * wait + weights.eagerness * length)
            gain += weights.bandwidth_use * bandwidth_price * min(demand, spare) / bandwidth
            gain -= its.fussiness * weights.regret * (cost - least) / horizon
            if demand > spare:
                gain -= its.fussiness * harm_a_byte * (grant - spare)
            if gain > best and arrived < len(problem.gated):
                gain -= weights.blocking * unit * _blocking(problem, alone, desk, arrived, core, length, now)
            if gain > best or (best_place < 0 and not may_wait):
                best, best_place, best_core = gain, place, core
    return best_place, best_core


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
