"""The moves of annealing. Each exchanges two runs of jobs, either of which may be empty."""

from typing import NamedTuple

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.base.random_stream import Stream, below, uniform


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
