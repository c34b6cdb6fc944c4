"""Edits of the queues, with an estimate of what each does to the critical path. None is scored here.

The estimate holds every job's stall fixed. It is the lateness of the longest path through the moved jobs:
from when their predecessors end now, to their successors' tails.
"""

from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import inner
from m3e_env.base.random_stream import Stream, below, uniform
from m3e_env.problem.graph import Graph
from magma.annealing.guided_moves import place_at, time_at
from magma.annealing.moves import Move, Queues
from magma.plus.requests.critical_path import Timing

_CANDIDATES = 32.0  # at most, and at least the square root of it
_DRAWS_A_CANDIDATE = 4
_LONGEST_RUN = 16

# How often each choice is made.
_OFF_THE_PATH = 0.1
_SEVERAL_JOBS = 0.25
_SAME_CORE = 0.35
_SWAP = 0.35  # between cores: the jobs that the run displaces take its place

_NO_MOVE = 0, 0, 0, 0, 0, 0


class Board(NamedTuple):
    """What an estimate reads."""

    graph: Graph
    alone: Floats  # jobs × cores, like the next; infinite where forbidden
    prices: Floats
    queues: Queues
    timing: Timing


@inner
def promising_move(board: Board, path: Ints, noise: float, stream: Stream) -> tuple[Move, int]:
    """The best of some random moves, by estimates with `noise` cycles added, and a job that it moves."""
    wanted, off_the_path = int(_CANDIDATES ** (0.5 + 0.5 * uniform(stream))), uniform(stream) < _OFF_THE_PATH
    best, best_job, least = _NO_MOVE, path[0], np.inf
    for _ in range(_DRAWS_A_CANDIDATE * wanted):
        job = below(stream, len(board.alone)) if off_the_path else path[below(stream, len(path))]
        core, other = board.queues.cores[job], _draw_core(board, job, stream)
        start, stop = _draw_run(board, job, stream)
        if other == core:
            move, guess = _reorder(board, core, start, stop, stream)
        else:
            move, guess = _transfer(board, core, start, stop, other, stream)
        if guess < np.inf:
            guess += noise * np.log(-np.log(1.0 - uniform(stream)))
            if guess < least:
                best, best_job, least = move, job, guess
            wanted -= 1
            if wanted == 0:
                break
    return best, best_job


@inner
def _draw_core(board: Board, job: int, stream: Stream) -> int:
    core = board.queues.cores[job]
    if uniform(stream) < _SAME_CORE:
        return core
    chosen, seen = core, 0
    for other in range(board.alone.shape[1]):
        if other != core and board.alone[job, other] < np.inf:
            seen += 1
            chosen = other if below(stream, seen) == 0 else chosen
    return chosen


@inner
def _draw_run(board: Board, job: int, stream: Stream) -> tuple[int, int]:
    """The places of `job` and, at times, of its neighbours in the queue that are of the same request."""
    (order, first, cores, _, _), request = board.queues, board.graph.request
    start = board.timing.place[job]
    stop = start + 1
    if uniform(stream) < _SEVERAL_JOBS:
        length = 1 + int(_LONGEST_RUN ** uniform(stream))
        while stop < min(start + length, first[cores[job] + 1]) and request[order[stop]] == request[job]:
            stop += 1
        while start > max(stop - length, first[cores[job]]) and request[order[start - 1]] == request[job]:
            start -= 1
    return start, stop


@inner
def _reorder(board: Board, core: int, start: int, stop: int, stream: Stream) -> tuple[Move, float]:
    """Let a run hop over some jobs of its own queue. The estimate is infinite if it cannot."""
    low, high = _window(board, start, stop, core)
    earlier, later = max(start - low, 0), max(high - stop, 0)
    if earlier + later == 0:
        return _NO_MOVE, np.inf
    hop = below(stream, earlier + later) - earlier
    left, middle, right = (start + hop, start, stop) if hop < 0 else (start, stop, stop + hop + 1)
    time, guess, _ = _run(board, (middle, right), (left, right), core, time_at(board.queues, core, left))
    time, other_guess, _ = _run(board, (left, middle), (left, right), core, time)
    guess = max(guess, other_guess, time + _tail_at(board, core, right))
    return (core, left, middle, core, middle, right), guess


@inner
def _transfer(
    board: Board, core: int, start: int, stop: int, other: int, stream: Stream
) -> tuple[Move, float]:
    """Take a run to the `other` core, at times in exchange for one of about its length."""
    (order, first, _, end, _), starts = board.queues, board.timing.start
    low, high = _window(board, start, stop, other)
    if low > high:
        return _NO_MOVE, np.inf
    other_start = other_stop = low + below(stream, high - low + 1)
    if uniform(stream) < _SWAP and other_start < first[other + 1]:
        until = starts[order[other_start]] + end[order[stop - 1]] - starts[order[start]]
        other_stop = min(
            max(place_at(board.queues, other, until), other_start + 1), other_start + _LONGEST_RUN
        )
        low, high = _window(board, other_start, other_stop, core)
        if low > start or high < stop:
            return _NO_MOVE, np.inf
    run, partner = (start, stop), (other_start, other_stop)
    there, guess, price = _run(board, run, run, other, time_at(board.queues, other, other_start))
    here, other_guess, other_price = _run(board, partner, partner, core, time_at(board.queues, core, start))
    if max(there, here) == np.inf:
        return _NO_MOVE, np.inf
    guess = max(
        guess, other_guess, there + _tail_at(board, other, other_stop), here + _tail_at(board, core, stop)
    )
    return (core, start, stop, other, other_start, other_stop), guess + price + other_price


@inner
def _tail_at(board: Board, core: int, place: int) -> float:
    return board.timing.tail[board.queues.order[place]] if place < board.queues.first[core + 1] else -np.inf


@inner
def _window(board: Board, start: int, stop: int, core: int) -> tuple[int, int]:
    """The first and the last place on `core` before which a run can go with no deadlock.

    A job that ends after all the run's predecessors start cannot lead to any of them, and likewise after.
    """
    graph, _, _, queues, timing = board
    low, high = queues.first[core], queues.first[core + 1]
    latest_start, earliest_end = 0.0, np.inf
    for place in range(start, stop):
        job = queues.order[place]
        latest_start = max(latest_start, graph.release[job])
        for edge in range(graph.first_predecessor[job], graph.first_predecessor[job + 1]):
            before = graph.predecessors[edge]
            if not start <= timing.place[before] < stop:
                latest_start = max(latest_start, timing.start[before])
                low = max(low, timing.place[before] + 1) if queues.cores[before] == core else low
        for edge in range(graph.first_successor[job], graph.first_successor[job + 1]):
            after = graph.successors[edge]
            if not start <= timing.place[after] < stop:
                earliest_end = min(earliest_end, queues.end[after])
                high = min(high, timing.place[after]) if queues.cores[after] == core else high
    last = place_at(queues, core, earliest_end)
    if last < high and timing.start[queues.order[last]] < earliest_end:
        last += 1
    return max(low, place_at(queues, core, latest_start * (1.0 + 1e-15))), min(high, last)


@inner
def _run(
    board: Board, places: tuple[int, int], moved: tuple[int, int], core: int, time: float
) -> tuple[float, float, float]:
    """Run the jobs at `places` on `core` from `time`: their end, the latest path out, and the extra price.

    The queue keeps the edges among the `moved` places, whose old times do not count.
    """
    graph, alone, prices, queues, timing = board
    latest, price = -np.inf, 0.0
    for place in range(places[0], places[1]):
        job = queues.order[place]
        time = max(time, graph.release[job])
        for edge in range(graph.first_predecessor[job], graph.first_predecessor[job + 1]):
            if not moved[0] <= timing.place[graph.predecessors[edge]] < moved[1]:
                time = max(time, queues.end[graph.predecessors[edge]])
        time += alone[job, core] - alone[job, queues.cores[job]] + (queues.end[job] - timing.start[job])
        price += prices[job, core] - prices[job, queues.cores[job]]
        latest = max(latest, time - timing.due[job])
        for edge in range(graph.first_successor[job], graph.first_successor[job + 1]):
            if not moved[0] <= timing.place[graph.successors[edge]] < moved[1]:
                latest = max(latest, time + timing.tail[graph.successors[edge]])
    return time, latest, price
