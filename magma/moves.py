"""Moves on a mapping's queues. Each exchanges two runs of jobs, either of which may be empty.

A guided move takes a random run, and the most promising of a few partners of about the same length, which
keeps the cores even and the later jobs lined up. Partners are ranked by a rough guess from the cost tables.
No mapping is scored here.
"""

from typing import NamedTuple

import numpy as np

from m3e_env import SampleCounter
from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.base.random_stream import Stream, below, uniform
from m3e_env.problem.sharing import stall_rate
from m3e_env.simulation.closed_form import GroupProblem

_PARTNERS = 32  # at most, and at least the square root of it

# How often each choice is made.
_FROM_LAST_CORE = 0.15
_BY_LENGTH = 0.2  # long jobs are few, but matter most
_SEVERAL_JOBS = 0.35
_SAME_CORE = 0.25
_HOP = 0.35  # within a queue: over some neighbours, with no partner
_EVEN_OUT = 0.4  # between cores: a partner whose length closes the gap between their finishes
_SAME_TIME = 0.35
_AVOID_SHIFTS = 0.6
_UNEVEN = 0.15  # between cores, with no partner and no regard for balance, which pays where memory binds

# What a cycle of each effect weighs in the guess, beside the prices.
_IMBALANCE = 0.03
_OVERRUN = 0.3
_SHIFT = 0.06
_CROWDING = 0.8


class Queues(NamedTuple):
    """A mapping as kernels change it. Core c's queue is `order[first[c]:first[c + 1]]`."""

    order: Ints
    first: Ints
    cores: Ints  # one a job, like end
    end: Floats  # in no-stall time, as last accepted
    spare: Ints


# A core, the start and the stop of a run in `order`; then the same for the other run.
Move = tuple[int, int, int, int, int, int]


def best_queues(counter: SampleCounter) -> Queues:
    mapping = counter.best_mapping
    assert mapping is not None
    lists = mapping.queues
    lengths = [len(queue) for queue in lists]
    order = np.array([job for queue in lists for job in queue])
    cores = np.empty_like(order)
    cores[order] = np.repeat(np.arange(len(lists)), lengths)
    return Queues(order, np.cumsum([0, *lengths]), cores, np.empty(len(order)), np.empty_like(order))


@kernel
def exchange(queues: Queues, move: Move) -> Move:
    """Make a move, and return the one that undoes it."""
    order, first, cores, _, spare = queues
    core, start, stop, other, other_start, other_stop = move
    if other < core or (other == core and other_stop <= start):
        other, other_start, other_stop, core, start, stop = move
    for place in range(start, other_stop):
        spare[place] = order[place]
    growth = (other_stop - other_start) - (stop - start)
    for place in range(other_start, other_stop):
        order[place - other_start + start] = spare[place]
        cores[spare[place]] = core
    for place in range(stop, other_start):
        order[place + growth] = spare[place]
    for place in range(start, stop):
        order[place + other_stop - stop] = spare[place]
        cores[spare[place]] = other
    for between in range(core + 1, other + 1):
        first[between] += growth
    return core, start, stop + growth, other, other_start + growth, other_stop


@kernel
def blind_move(queues: Queues, stream: Stream) -> Move:
    """Put any job in any place, or swap any two jobs."""
    order, first, cores, _, _ = queues
    start, other_start = below(stream, len(order)), below(stream, len(order))
    core = cores[order[start]]
    if other_start != start and uniform(stream) < 0.5:
        return core, start, start + 1, cores[order[other_start]], other_start, other_start + 1
    other = below(stream, len(first) - 1)
    other_start = first[other] + below(stream, first[other + 1] - first[other] + 1)
    return core, start, start + 1, other, other_start, other_start


@kernel
def time_at(queues: Queues, core: int, place: int) -> float:
    """When the jobs of a core that stand before `place` end."""
    return queues.end[queues.order[place - 1]] if place > queues.first[core] else 0.0


@kernel
def place_at(queues: Queues, core: int, time: float) -> int:
    """The place of the job that a core runs at `time`, or the end of its queue."""
    low, high = queues.first[core], queues.first[core + 1]
    while low < high:
        middle = (low + high) >> 1
        if queues.end[queues.order[middle]] < time:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _load_beside(problem: GroupProblem, queues: Queues, core: int, time: float) -> float:
    """The share of the bandwidth that the other cores demand at `time`."""
    demand = 0.0
    for other in range(len(queues.first) - 1):
        place = place_at(queues, other, time)
        if other != core and place < queues.first[other + 1]:
            demand += problem.demand[queues.order[place], other]
    return demand / problem.bandwidth


@kernel
def _totals(
    problem: GroupProblem, queues: Queues, prices: Floats, start: int, stop: int, core: int
) -> tuple[float, float, float]:
    """A run's length on a core, its traffic in cycles apart from its own stalls, and its price."""
    length = traffic = price = 0.0
    for place in range(start, stop):
        job = queues.order[place]
        length += problem.latency[job, core]
        traffic += problem.latency[job, core] * min(problem.demand[job, core], problem.bandwidth)
        price += prices[job, core]
    return length, traffic / problem.bandwidth, price


@kernel
def _crowding(totals: tuple[float, float, float], beside: float, usual_load: float) -> float:
    """How much more a run stalls beside a given load than a usual job in its place would."""
    length, traffic, _ = totals
    return max(traffic + length * (beside - 1.0), 0.0) - length * stall_rate(beside + usual_load)


@kernel
def guided_move(problem: GroupProblem, queues: Queues, prices: Floats, stream: Stream) -> tuple[Move, float]:
    """A move, and the length of its first run as a share of the longest queue."""
    order, first, cores, _, _ = queues
    num_cores = len(first) - 1
    core, longest = cores[0], 0.0
    for other in range(num_cores):
        finish = time_at(queues, other, first[other + 1])
        if finish > longest:
            core, longest = other, finish
    if uniform(stream) >= _FROM_LAST_CORE:
        core = cores[below(stream, len(order))]
    finish = time_at(queues, core, first[core + 1])
    start = first[core] + below(stream, first[core + 1] - first[core])
    if uniform(stream) < _BY_LENGTH:
        start = place_at(queues, core, uniform(stream) * finish)
    stop = start + 1
    if uniform(stream) < _SEVERAL_JOBS:
        stop = min(start + int((first[core + 1] - start + 1.0) ** uniform(stream)), first[core + 1])

    run_here = _totals(problem, queues, prices, start, stop, core)
    time = time_at(queues, core, start)
    load_here = _load_beside(problem, queues, core, time + uniform(stream) * run_here[0])
    same_core = uniform(stream) < _SAME_CORE
    uneven = uniform(stream) < _UNEVEN
    shift_weight = _SHIFT if uniform(stream) < _AVOID_SHIFTS and not uneven else 0.0
    move, least = (core, start, stop, core, stop, stop), np.inf
    for _ in range(int(_PARTNERS ** (0.5 + 0.5 * uniform(stream)))):
        other = core if same_core else below(stream, num_cores)
        low, high = first[other], first[other + 1]
        other_finish = time_at(queues, other, high)
        run_there = _totals(problem, queues, prices, start, stop, other)
        other_start, room = low + below(stream, high - low + 1), run_there[0]
        if other != core:
            if uneven:
                room = 0.0
            elif uniform(stream) < _EVEN_OUT:
                room += uniform(stream) * (other_finish - finish)
            if uniform(stream) < _SAME_TIME:
                other_start = min(place_at(queues, other, time) + below(stream, 2), high)
        else:
            earlier = other_start <= start
            low, high = (low, start) if earlier else (stop, high)
            other_start = max(other_start, low)
            if uniform(stream) < _HOP:
                hop = min(int((high - low + 1.0) ** uniform(stream)), high - low)
                other_start, room = high - hop if earlier else low + hop, 0.0
        other_stop = other_start
        while other_stop < high and room > 0.5 * problem.latency[order[other_stop], other]:
            room -= problem.latency[order[other_stop], other]
            other_stop += 1

        partner_there = _totals(problem, queues, prices, other_start, other_stop, other)
        partner_here = _totals(problem, queues, prices, other_start, other_stop, core)
        stays_put = other == core and start <= other_start <= other_stop <= stop
        if stays_put or (partner_here[0] == run_here[0] and partner_here[1] == run_here[1]):
            continue
        growth, other_growth = partner_here[0] - run_here[0], run_there[0] - partner_there[0]
        guess = run_there[2] + partner_here[2] - run_here[2] - partner_there[2]
        guess += shift_weight * (abs(growth) + abs(other_growth))
        if other != core and not uneven:
            before = (finish / longest) ** 8 + (other_finish / longest) ** 8
            after = ((finish + growth) / longest) ** 8 + ((other_finish + other_growth) / longest) ** 8
            guess += _IMBALANCE * (after - before) * longest / 8
            guess += _OVERRUN * max(max(finish + growth, other_finish + other_growth) - longest, 0.0)
        if guess - _CROWDING * (run_here[0] + partner_there[0]) > least:
            continue  # less crowding could not make up for it
        moment = time_at(queues, other, other_start) + uniform(stream) * run_there[0]
        load_there, usual = _load_beside(problem, queues, other, moment), 1.0 / num_cores
        guess += _CROWDING * (
            _crowding(run_there, load_there, usual)
            - _crowding(partner_there, load_there, usual)
            + _crowding(partner_here, load_here, usual)
            - _crowding(run_here, load_here, usual)
        )
        if guess < least:
            move, least = (core, start, stop, other, other_start, other_stop), guess
    return move, run_here[0] / longest
