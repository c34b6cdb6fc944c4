"""Simulated annealing: over queues on a group, and over genomes on the rest. Every move is one sample."""

import functools
import math
from typing import NamedTuple

import numpy as np

from m3e_env import Instance, SampleCounter
from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.base.random_stream import Stream, below, new_stream, uniform
from m3e_env.search.heft import heft_plan
from m3e_env.search.list_scheduling import heuristic_genome, priorities_of
from m3e_env.search.solver import GeneralSolver
from m3e_env.simulation.closed_form import GroupProblem, Scratch, score
from m3e_env.simulation.dispatch import EventProblem, EventScratch, run_genome, value_and_rank
from m3e_env.simulation.mapping import mapping_in_order
from m3e_env.simulation.scorers import ClosedFormScorer, EventScorer, Scorer
from magma.genomes import CoreChoices, core_choices, draw_core
from magma.moves import Queues, best_queues, blind_move, exchange, guided_move
from magma.pacing import (
    CLOSED_FORM_JOBS_A_SECOND,
    EVENT_JOBS_A_SECOND,
    chunk_size,
    improvements_in,
    progress_of,
)

_TEMPERATURES = 3e-3, 1e-5  # the first and the last, as shares of the best value
_GENOME_TEMPERATURES = 3e-4, 1e-5

_NEW_CORE, _NEW_PRIORITY = 0.45, 0.25  # the chances of these moves; the rest are swaps


class Anneal(GeneralSolver):
    """Each sample moves a random job, or swaps two. It starts from `lpt` on a group, and else from `heft`."""

    name = "anneal"

    def warm_up(self) -> None:
        _search_one_job("makespan")

    def _warm_up_for(self, scorer: Scorer) -> None:
        _search_one_job("antt") if isinstance(scorer, EventScorer) else self.warm_up()

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        if isinstance(counter.scorer, EventScorer):
            cores, order = heft_plan(instance)
            counter.score(mapping_in_order(cores, order, instance.num_cores))  # its genome can be worse
            _anneal_genome(counter, rng, _GENOME_TEMPERATURES, (cores, priorities_of(order)))
        else:
            cores, priorities = heuristic_genome(instance, "lpt")
            counter.score_genomes(cores[None], priorities[None])
            anneal_queues(counter, rng, _TEMPERATURES)


@functools.cache
def _search_one_job(objective: str) -> None:
    tiny = Instance.from_tables([[1.0]], [[1.0]], 1.0)
    Anneal().search(tiny, SampleCounter(tiny, samples=3, objective=objective), np.random.default_rng(0))


class ChunkBest(NamedTuple):
    """The best mapping of a chunk, and the value of each of its samples."""

    cores: Ints
    priorities: Floats
    values: Floats


def anneal_queues(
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
    best = ChunkBest(np.empty(jobs, np.int64), np.empty(jobs), np.empty(chunk))
    guide = np.empty((0, 0)) if prices is None else prices
    hot, cold = temperatures
    for progress in progress_of(counter, until, target):
        moves = min(chunk, counter.remaining)
        temperature = counter.best_value * hot * (cold / hot) ** progress
        _walk_queues(problem, queues, guide, moves, temperature, counter.best_value, best, scratch, stream)
        improvements = improvements_in(best.values[:moves], counter.best_value)
        counter.charge(moves, (best.cores, best.priorities) if improvements else None, improvements)


@kernel
def _walk_queues(
    problem: GroupProblem,
    queues: Queues,
    prices: Floats,
    moves: int,
    temperature: float,
    record: float,
    best: ChunkBest,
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


def _anneal_genome(
    counter: SampleCounter,
    rng: np.random.Generator,
    temperatures: tuple[float, float],
    genome: tuple[Ints, Floats],
) -> None:
    """Spend the budget, from `genome`. With edges, most orders of the queues themselves would deadlock."""
    assert isinstance(counter.scorer, EventScorer)
    problem, scratch = counter.scorer.problem, counter.scorer.scratch
    cores, priorities = genome
    current = float(counter.rank_genomes(cores[None], priorities[None])[0])
    stream, choices = new_stream(int(rng.integers(2**63))), core_choices(counter.instance)
    chunk = chunk_size(counter, EVENT_JOBS_A_SECOND)
    best = ChunkBest(np.empty_like(cores), np.empty_like(priorities), np.empty(chunk))
    hot, cold = temperatures
    idle = _idle_cycles(counter.instance) if counter.objective == "makespan" else 0.0
    for progress in progress_of(counter):
        moves, record = min(chunk, counter.remaining), counter.best_rank
        temperature = (record - idle) * hot * (cold / hot) ** progress
        current, lowest = _walk_genomes(
            problem, choices, genome, current, moves, temperature, record, best, scratch, stream
        )
        found = (best.cores, best.priorities) if lowest < record else None
        counter.charge(moves, found, improvements_in(best.values[:moves], counter.best_value))


def _idle_cycles(instance: Instance) -> float:
    """The last arrival, if the chip is idle for most of the time until then. It is no measure of a move."""
    last_arrival = float(instance.graph.arrival.max())
    return last_arrival if last_arrival > 2 * instance.graph.shortest.sum() else 0.0


@kernel
def _walk_genomes(
    problem: EventProblem,
    choices: CoreChoices,
    genome: tuple[Ints, Floats],
    current: float,
    moves: int,
    temperature: float,
    record: float,
    best: ChunkBest,
    scratch: EventScratch,
    stream: Stream,
) -> tuple[float, float]:
    """Take `moves` moves at one temperature. Returns the ranks of the last genome and of the record."""
    cores, priorities = genome
    for sample in range(moves):
        job, other, kind = below(stream, len(cores)), below(stream, len(cores)), uniform(stream)
        core, other_core = cores[job], cores[other]
        priority, other_priority = priorities[job], priorities[other]
        if kind < _NEW_CORE:
            cores[job] = draw_core(choices, job, stream)
        elif kind < _NEW_CORE + _NEW_PRIORITY:
            priorities[job] = uniform(stream)
        else:
            priorities[job], priorities[other] = other_priority, priority
            if problem.allowed[job, other_core] and problem.allowed[other, core]:
                cores[job], cores[other] = other_core, core
        makespan = run_genome(problem, cores, priorities, scratch)
        best.values[sample], rank = value_and_rank(problem, cores, makespan, scratch)
        if rank < record:
            record = rank
            for each in range(len(cores)):
                best.cores[each], best.priorities[each] = cores[each], priorities[each]
        if rank <= current - temperature * math.log(1.0 - uniform(stream)):
            current = rank
        else:
            cores[job], cores[other] = core, other_core
            priorities[job], priorities[other] = priority, other_priority
    return current, record
