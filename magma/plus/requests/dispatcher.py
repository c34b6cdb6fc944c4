"""The dispatcher, which builds a whole schedule in one run of the event kernel. A run is one sample.

Whenever a core is idle it makes the start that gains most, and waits if none gains.
"""

import math

import numpy as np

from m3e_env.base.compiled import inner, kernel
from m3e_env.search.heap import push, remove
from m3e_env.simulation.dispatch import EventProblem, EventScratch
from m3e_env.simulation.events import IDLE, advance, make_idle, start_job
from magma.plus.requests.gains import IN_VIEW, best_start
from magma.plus.requests.policy import Desk, Policy, Tables

_GIVEN_UP = 9.0  # off the logarithm of the urgency of a job that cannot be on time, or has no deadline
_GIVEN_UP_KEY = 1e3  # puts such a job below all others in the heap


@kernel
def dispatch(
    problem: EventProblem, tables: Tables, policy: Policy, desk: Desk, scratch: EventScratch
) -> float:
    """The makespan. `scratch` describes the run, as after `run_queues`."""
    graph, gated, heap, keys = problem.graph, problem.gated, desk.heap, desk.keys
    running, waiting, ended = scratch.running, scratch.waiting, scratch.chosen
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
                place, core = best_start(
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
    while place < min(ready, IN_VIEW):
        job = desk.heap[place]
        urgency = policy.genes[job].urgency
        if now + policy.weights.hope * tables.tail[job] <= tables.due[job] < np.inf:
            room = max((tables.due[job] - now) / tables.tail[job], 1.0)
            desk.urgency[job] = math.exp(
                urgency - min(policy.weights.deadline_power * math.log(room), _GIVEN_UP)
            )
        elif desk.keys[job] == -urgency:
            remove(desk.heap, ready, desk.keys, place)
            desk.keys[job], desk.urgency[job] = _GIVEN_UP_KEY - urgency, math.exp(urgency - _GIVEN_UP)
            push(desk.heap, ready - 1, desk.keys, job)
            continue
        place += 1


@inner
def _urgency_unit(
    tables: Tables, policy: Policy, desk: Desk, running: np.ndarray, ready: int, work_left: float, now: float
) -> float:
    """What turns an urgency into a price."""
    total = longest = 0.0
    for job in desk.heap[: min(ready, IN_VIEW)]:
        total, longest = total + desk.urgency[job], max(longest, tables.tail[job])
    for core in range(len(running)):
        job = running[core].job
        if job != IDLE:
            total, longest = total + desk.urgency[job], max(longest, tables.tail[job])
    if work_left > 0.0:
        total *= min(max(work_left / longest, 1e-2), 1e2) ** policy.weights.work_power
    return 1.0 / (total * policy.weights.resource_worth)
