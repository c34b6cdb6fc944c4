"""Annealing over genomes, for instances on which most orders of the queues would deadlock."""

import math

import numpy as np

from m3e_env import SampleCounter
from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.base.random_stream import Stream, below, new_stream, uniform
from m3e_env.simulation.dispatch import EventProblem, EventScratch, run_genome, value_and_rank
from m3e_env.simulation.event_scorer import EventScorer
from magma.annealing.walk import Best
from magma.genetic.core_choices import CoreChoices, core_choices, draw_core
from magma.pacing import EVENT_JOBS_A_SECOND, chunk_size, improvements_in, progress_of

_NEW_CORE, _NEW_PRIORITY = 0.45, 0.25  # the chances of these moves; the rest are swaps


def anneal_genome(
    counter: SampleCounter,
    rng: np.random.Generator,
    temperatures: tuple[float, float],
    genome: tuple[Ints, Floats],
) -> None:
    """Spend the budget, from `genome`. The first and last temperature are shares of the best value."""
    assert isinstance(counter.scorer, EventScorer)
    problem, scratch = counter.scorer.problem, counter.scorer.scratch
    cores, priorities = genome
    current = float(counter.rank_genomes(cores[None], priorities[None])[0])
    stream, choices = new_stream(int(rng.integers(2**63))), core_choices(counter.instance)
    chunk = chunk_size(counter, EVENT_JOBS_A_SECOND)
    best = Best(np.empty_like(cores), np.empty_like(priorities), np.empty(chunk))
    hot, cold = temperatures
    for progress in progress_of(counter):
        moves, record = min(chunk, counter.remaining), counter.best_rank
        temperature = record * hot * (cold / hot) ** progress
        current, lowest = _walk(
            problem, choices, genome, current, moves, temperature, record, best, scratch, stream
        )
        found = (best.cores, best.priorities) if lowest < record else None
        counter.charge(moves, found, improvements_in(best.values[:moves], counter.best_value))


@kernel
def _walk(
    problem: EventProblem,
    choices: CoreChoices,
    genome: tuple[Ints, Floats],
    current: float,
    moves: int,
    temperature: float,
    record: float,
    best: Best,
    scratch: EventScratch,
    stream: Stream,
) -> tuple[float, float]:
    """Take `moves` moves at one temperature. Returns the ranks of the last genome and of the record."""
    cores, priorities = genome
    for sample in range(moves):
        job, other, kind = below(stream, len(cores)), below(stream, len(cores)), uniform(stream)
        core, priority, other_core, other_priority = (
            cores[job],
            priorities[job],
            cores[other],
            priorities[other],
        )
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
            cores[job], priorities[job], cores[other], priorities[other] = (
                core,
                priority,
                other_core,
                other_priority,
            )
    return current, record
