"""Every set of queues for a small instance with edges, arrivals or fair sharing, each scored once."""

from typing import NamedTuple

import numpy as np

from m3e_env import SampleCounter, lower_bound
from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.bound.paths import bandwidth_can_bind
from m3e_env.problem.objectives import objective_named
from m3e_env.simulation.dispatch import EventProblem, EventScratch, run_queues, value_and_rank
from m3e_env.simulation.event_scorer import EventScorer, mapping_in_order

MAX_JOBS = 8
_SAMPLES_A_CHUNK = 20_000


class Sequence(NamedTuple):
    """The jobs placed so far, so that the search can pause."""

    length: Ints  # one number; −1 once every sequence was tried
    choice: Ints  # at each place, job × cores + core, or −1
    order: Ints  # at each place, the job
    cores: Ints  # one a job; −1 while it is not placed
    follows: Flags  # jobs × jobs: whether an edge leads to the first from the second


def search_requests(counter: SampleCounter, scorer: EventScorer) -> None:
    instance, jobs = counter.instance, counter.instance.num_jobs
    follows = np.zeros((jobs, jobs), bool)
    follows[instance.edges[:, 1], instance.edges[:, 0]] = True
    sequence = Sequence(
        np.zeros(1, np.int64), np.full(jobs, -1), np.full(jobs, -1), np.full(jobs, -1), follows
    )
    release = instance.graph.release.copy()
    while sequence.length[0] >= 0 and (allowed := min(counter.remaining, _SAMPLES_A_CHUNK)):
        samples, improved = _explore(
            scorer.problem, sequence, release, allowed, counter.best_rank, scorer.scratch
        )
        best = mapping_in_order(sequence.cores, sequence.order, instance.num_cores) if improved else None
        counter.charge(samples, best_mapping=best)
    counter.details["tried_all_queues"] = tried_all = bool(sequence.length[0] < 0)
    # Where jobs can slow each other, holding one back may beat every set of queues that holds none.
    counter.proven_optimal = tried_all and not bandwidth_can_bind(instance)
    if tried_all and not counter.proven_optimal and objective_named(counter.objective).bounded:
        counter.proven_optimal = counter.best_value <= lower_bound(instance, counter.objective) * (1 + 1e-9)


@kernel
def _explore(
    problem: EventProblem,
    sequence: Sequence,
    release: Floats,
    allowed: int,
    best: float,
    scratch: EventScratch,
) -> tuple[int, bool]:
    """Go on until the samples are spent, all is tried, or `sequence` holds a mapping ranked before `best`."""
    length, choice, order, cores, _ = sequence
    jobs, num_cores = problem.latency.shape
    samples = 0
    while length[0] >= 0 and samples < allowed:
        place = length[0]
        if choice[place] >= 0:
            cores[order[place]] = -1
        tried = choice[place] + 1
        while tried < jobs * num_cores and not _may_come_next(problem, sequence, *divmod(tried, num_cores)):
            tried += 1
        if tried == jobs * num_cores:
            choice[place] = -1
            length[0] -= 1
            continue
        choice[place], order[place] = tried, tried // num_cores
        cores[order[place]] = tried % num_cores
        if place + 1 < jobs:
            length[0] += 1
            continue
        samples += 1
        makespan = run_queues(problem, cores, order, release, scratch)
        if value_and_rank(problem, cores, makespan, scratch)[1] < best:
            return samples, True
    return samples, False


@kernel
def _may_come_next(problem: EventProblem, sequence: Sequence, job: int, core: int) -> bool:
    """Of the sequences that give the same queues, only the first in dictionary order is let through."""
    if sequence.cores[job] >= 0 or not problem.allowed[job, core]:
        return False
    for other in range(len(sequence.cores)):
        if sequence.follows[job, other] and sequence.cores[other] < 0:
            return False
    for place in range(sequence.length[0] - 1, -1, -1):
        other = sequence.order[place]
        if sequence.cores[other] == core or sequence.follows[job, other]:
            break
        if other > job:
            return False
    return True
