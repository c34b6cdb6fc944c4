"""The compiled annealing loop that `anneal` and `magma-plus` share. Every move is one sample."""

import math
from typing import NamedTuple

import numpy as np

from m3e_env.compiled import kernel
from m3e_env.counter import SampleCounter
from m3e_env.random_stream import Stream, new_stream, uniform
from m3e_env.scoring import Floats, Ints, Problem, Scratch, new_scratch, problem_of, score
from magma.moves import Queues, blind_move, exchange, guided_move

_JOBS_A_CHUNK = 2_000_000  # some tens of milliseconds between two looks at the clock
_COOLING_STEPS = 100
P = np.array([0.2, 0.3, 0.3, 0.4, 3, 0.5, 0.7, 0.4, 8, 0.3, 0])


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
    problem = problem_of(counter.instance, counter.objective)
    jobs, num_cores = problem.latency.shape
    queues, scratch = _best_queues(counter), new_scratch(jobs, num_cores)
    stream = new_stream(int(rng.integers(2**63)))
    chunk = min(_JOBS_A_CHUNK // jobs, (counter.max_samples or _JOBS_A_CHUNK) // _COOLING_STEPS, 2_000) + 1
    best = Best(np.empty(jobs, np.int64), np.empty(jobs), np.empty(chunk))
    guide = np.empty((0, 0)) if prices is None else prices
    hot, cold = temperatures
    began = counter.fraction_spent
    while counter.best_value > target and (spent := counter.fraction_spent) < until:
        moves = min(chunk, counter.remaining)
        if moves == 0:
            return
        temperature = counter.best_value * hot * (cold / hot) ** ((spent - began) / (until - began))
        _walk(problem, queues, guide, moves, temperature, counter.best_value, best, scratch, stream, P)
        lows = np.minimum.accumulate(np.append(counter.best_value, best.values[:moves]))
        improvements = [(sample, lows[sample]) for sample in np.flatnonzero(np.diff(lows)) + 1]
        counter.charge(moves, (best.cores, best.priorities) if improvements else None, improvements)


def _best_queues(counter: SampleCounter) -> Queues:
    assert counter.best_mapping is not None
    lists = counter.best_mapping.queues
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
    P: Floats,
) -> None:
    """Take `moves` moves at one temperature. Mappings that beat `record` go to `best`."""
    order, _, cores, end, _ = queues
    jobs, guided = len(order), len(prices) > 0
    current = np.inf
    undo = (0, 0, 0, 0, 0, 0)
    for sample in range(-1, moves):  # the first turn only recalls the mapping that the walk stands on
        if sample >= 0:
            move = guided_move(queues, problem.latency, prices, stream, P) if guided else blind_move(queues, stream)
            undo = exchange(queues, move)
        value = score(problem, cores, order, scratch)
        if sample >= 0:
            best.values[sample] = value
            if value < record:
                record = value
                for place in range(jobs):
                    best.cores[place] = cores[place]
                    best.priorities[order[place]] = place / jobs
        if guided:
            longest = total = 0.0
            for finish in scratch.core_time:
                longest = max(longest, finish)
            for finish in scratch.core_time:
                total += (finish / longest) ** 8
            value *= 1.0 + P[9] * ((total / len(scratch.core_time)) ** 0.125 - 1.0) * longest / value
        if value <= current - temperature * math.log(1.0 - uniform(stream)):
            current = value
            for job in range(jobs):
                end[job] = scratch.end[job]
        else:
            exchange(queues, undo)
