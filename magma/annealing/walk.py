"""The compiled annealing loop that `anneal` and `magma-plus` share. Every move is one sample."""

import math
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.base.random_stream import Stream, new_stream, uniform
from m3e_env.search.counter import SampleCounter
from m3e_env.simulation.closed_form import Problem, Scratch, score
from m3e_env.simulation.closed_form_scorer import ClosedFormScorer
from magma.annealing.guided_moves import guided_move
from magma.annealing.moves import Queues, blind_move, exchange
from magma.pacing import CLOSED_FORM_JOBS_A_SECOND, chunk_size, improvements_in, progress_of


class Best(NamedTuple):
    """The best mapping of a chunk, and the value of each of its samples."""

    cores: Ints
    priorities: Floats
    values: Floats


def anneal(
    counter: SampleCounter,
    rng: np.random.Generator,
    temperatures: tuple[float, float],
    *,
    prices: Floats | None = None,
    until: float = 1.0,
    target: float = 0.0,
) -> None:
    """Anneal from the counter's best mapping, until that share of the budget is spent or `target` is met.

    The first and last temperature are shares of the value. With `prices` the moves are guided.
    """
    if counter.exhausted:
        return
    assert isinstance(counter.scorer, ClosedFormScorer)
    problem, scratch = counter.scorer.problem, counter.scorer.scratch
    jobs = counter.instance.num_jobs
    queues = best_queues(counter)
    stream = new_stream(int(rng.integers(2**63)))
    chunk = chunk_size(counter, CLOSED_FORM_JOBS_A_SECOND)
    best = Best(np.empty(jobs, np.int64), np.empty(jobs), np.empty(chunk))
    guide = np.empty((0, 0)) if prices is None else prices
    hot, cold = temperatures
    for progress in progress_of(counter, until, target):
        moves = min(chunk, counter.remaining)
        temperature = counter.best_value * hot * (cold / hot) ** progress
        _walk(problem, queues, guide, moves, temperature, counter.best_value, best, scratch, stream)
        improvements = improvements_in(best.values[:moves], counter.best_value)
        counter.charge(moves, (best.cores, best.priorities) if improvements else None, improvements)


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
def _walk(
    problem: Problem,
    queues: Queues,
    prices: Floats,
    moves: int,
    temperature: float,
    record: float,
    best: Best,
    scratch: Scratch,
    stream: Stream,
) -> None:
    """Take `moves` moves at one temperature. Mappings that beat `record` go to `best`."""
    order, _, cores, end, _ = queues
    jobs = len(order)
    current = score(problem, cores, order, scratch)  # no sample: the mapping that the walk stands on
    accepted = True
    for sample in range(moves):
        if accepted:
            for job in range(jobs):
                end[job] = scratch.end[job]
        if len(prices):
            move, run_share = guided_move(problem, queues, prices, stream)
            heat = temperature * (100.0 * run_share) ** 0.25  # or the many small jobs would never settle
        else:
            move, heat = blind_move(queues, stream), temperature
        undo = exchange(queues, move)
        value = best.values[sample] = score(problem, cores, order, scratch)
        if value < record:
            record = value
            for place in range(jobs):
                best.cores[place] = cores[place]
                best.priorities[order[place]] = place / jobs
        accepted = value <= current - heat * math.log(1.0 - uniform(stream))
        if accepted:
            current = value
        else:
            exchange(queues, undo)
