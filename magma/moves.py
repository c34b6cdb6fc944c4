"""The moves of annealing. Each exchanges two runs of jobs, either of which may be empty."""

from typing import NamedTuple

from m3e_env.compiled import kernel
from m3e_env.random_stream import Stream, below, uniform
from m3e_env.scoring import Floats, Ints


class Queues(NamedTuple):
    """A mapping as kernels change it. Core c's queue is `order[first[c]:first[c + 1]]`."""

    order: Ints
    first: Ints
    cores: Ints  # one a job, like end
    end: Floats  # in no-stall time, as last accepted
    spare: Ints


# A core, the start and the stop of a run in `order`; then the same for the other run.
Move = tuple[int, int, int, int, int, int]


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
def _queue_end(queues: Queues, core: int, stop: int) -> float:
    """When the jobs of a core that stand before `stop` end."""
    return queues.end[queues.order[stop - 1]] if stop > queues.first[core] else 0.0


@kernel
def guided_move(queues: Queues, latency: Floats, prices: Floats, stream: Stream, P: Floats) -> Move:
    """Exchange runs of about equal length, which keeps the cores even and the later jobs lined up."""
    order, first, cores, end, _ = queues
    num_cores = len(first) - 1
    start = below(stream, len(order))
    draw = uniform(stream)
    if draw < P[0]:
        last, finish = 0, 0.0
        for core in range(num_cores):
            if _queue_end(queues, core, first[core + 1]) > finish:
                last, finish = core, _queue_end(queues, core, first[core + 1])
        start = first[last] + below(stream, first[last + 1] - first[last])
    core = cores[order[start]]
    if uniform(stream) < P[1]:  # by length
        time = uniform(stream) * _queue_end(queues, core, first[core + 1])
        start = first[core]
        while end[order[start]] < time:
            start += 1
    stop = start + 1
    if uniform(stream) < P[2]:
        stop = start + int((first[core + 1] - start + 1.0) ** uniform(stream))
        stop = min(stop, first[core + 1])

    other = core
    if uniform(stream) > P[3]:
        cheapest = 1e300
        for _ in range(1 + below(stream, int(P[4]))):
            candidate = (core + 1 + below(stream, num_cores - 1)) % num_cores
            if prices[order[start], candidate] < cheapest:
                other, cheapest = candidate, prices[order[start], candidate]
    low, high = first[other], first[other + 1]
    room = 0.0
    for place in range(start, stop):
        room += latency[order[place], other]
    if other == core:
        if below(stream, high - low - (stop - start)) < start - low:
            high = start
        else:
            low = stop
        if uniform(stream) < P[5]:  # hop over neighbours
            hop = min(int((high - low + 1.0) ** uniform(stream)), high - low)
            place = high - hop if high == start else low + hop
            return core, start, stop, core, place, place
    elif uniform(stream) < P[6]:
        room += uniform(stream) * (
            _queue_end(queues, other, high) - _queue_end(queues, core, first[core + 1])
        )
    best_start = best_stop = low
    least = 1e300
    same_time = other != core and uniform(stream) < P[7]
    for _ in range(1 if same_time else 1 + below(stream, int(P[8]))):
        other_start = low + below(stream, high - low + 1)
        if same_time:
            time = _queue_end(queues, core, start)
            other_start = low
            while other_start < high and end[order[other_start]] - 0.5 * latency[order[other_start], other] < time:
                other_start += 1
        other_stop, left = other_start, room
        while other_stop < high and left > 0.5 * latency[order[other_stop], other]:
            left -= latency[order[other_stop], other]
            other_stop += 1
        if abs(left) < least:
            best_start, best_stop, least = other_start, other_stop, abs(left)
    return core, start, stop, other, best_start, best_stop
