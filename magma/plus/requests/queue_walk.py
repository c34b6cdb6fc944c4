"""Annealing over the queues themselves, which can leave a core idle on purpose. Every move is one sample.

It aims at the critical path: of the makespan, or of one late request at a time.
"""

import math

import numpy as np

from m3e_env import SampleCounter
from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.base.random_stream import Stream, uniform
from m3e_env.problem.objectives import ANTT, MISSES
from m3e_env.simulation.dispatch import EventProblem, EventScratch, run_queues, value_and_rank
from magma.annealing.moves import exchange
from magma.annealing.walk import best_queues
from magma.plus.requests.critical_path import aim, new_timing, take_times
from magma.plus.requests.lateness import cost_of_a_cycle, smoothed
from magma.plus.requests.ledger import Ledger, enter, settle
from magma.plus.requests.queue_moves import Board, promising_move
from magma.plus.requests.workshop import Workshop

_HOT, _COOLING = 0.35, 0.2  # the first temperature in mean jobs, and the last as a share of that
_MOVES_FOR_HEAT = 100.0  # for each job; with fewer, the walk could not cool down again, and is colder
_MOVES_A_TARGET = 4
_RELEASE = 0.1  # the chance of freeing the held job with which a critical path begins


def edit_queues(shop: Workshop, counter: SampleCounter, stream: Stream) -> None:
    """Spend the rest of the budget, from the counter's best mapping."""
    problem, tables, mapping = shop.problem, shop.tables, counter.best_mapping
    assert mapping is not None
    jobs, holds = len(tables.alone), mapping.holds()
    prices = shop.prices.of_pairs(tables.alone, tables.transfer) + tables.energy_price
    timing = new_timing(jobs, len(problem.graph.arrival))
    board = Board(problem.graph, tables.alone, prices, best_queues(counter), timing)
    earliest, path = np.maximum(holds, problem.graph.release), np.empty(jobs, np.int64)
    hottest, samples_before = _HOT * float(problem.graph.shortest.mean()), counter.samples
    for progress in shop.progress(counter):
        moves_a_job = (counter.samples - samples_before) / (progress or 1.0) / jobs
        temperature = hottest * min(moves_a_job / _MOVES_FOR_HEAT, 1.0) * _COOLING**progress
        moves = min(shop.chunk, counter.remaining)
        _walk(problem, board, holds, earliest, path, moves, temperature, shop.ledger, shop.scratch, stream)
        settle(shop.ledger, counter)


@kernel
def _walk(
    problem: EventProblem,
    board: Board,
    holds: Floats,
    earliest: Floats,
    path: Ints,
    moves: int,
    temperature: float,
    ledger: Ledger,
    scratch: EventScratch,
    stream: Stream,
) -> None:
    """Take `moves` moves at one `temperature`, in cycles. A move also frees one job from its hold."""
    graph, _, _, queues, timing = board
    makespan = run_queues(
        problem, queues.cores, queues.order, earliest, scratch
    )  # no sample: where it stands
    rank = value_and_rank(problem, queues.cores, makespan, scratch)[1]
    current = smoothed(problem, scratch.request_end, rank)
    heat = temperature * cost_of_a_cycle(problem, rank, makespan)
    accepted, length = True, 0
    for sample in range(moves):
        if accepted:
            take_times(graph, queues, timing, scratch)
        if accepted or (problem.objective in (ANTT, MISSES) and sample % _MOVES_A_TARGET == 0):
            length = aim(problem, queues, timing, path, stream)
        move, freed = (0, 0, 0, 0, 0, 0), path[length - 1]
        if holds[freed] == 0.0 or uniform(stream) >= _RELEASE:
            move, freed = promising_move(board, path[:length], temperature, stream)
        hold, holds[freed], earliest[freed] = holds[freed], 0.0, graph.release[freed]
        undo = exchange(queues, move)
        makespan = run_queues(problem, queues.cores, queues.order, earliest, scratch)
        cost = smoothed(
            problem, scratch.request_end, enter(ledger, problem, queues.cores, holds, makespan, scratch)
        )
        accepted = cost <= current - heat * math.log(1.0 - uniform(stream))
        if accepted:
            current = cost
        else:
            exchange(queues, undo)
            holds[freed], earliest[freed] = hold, max(hold, graph.release[freed])
