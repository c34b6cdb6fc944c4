"""What the stages of a search on requests share: its tables, its samples and the cost that guides it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from m3e_env import SampleCounter
from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.checks import LARGEST_COST
from m3e_env.base.compiled import inner
from m3e_env.base.edges import neighbours
from m3e_env.problem.graph import Graph, longest_tails
from m3e_env.problem.objectives import is_of_requests, objective_named, penalty_of, request_value
from m3e_env.simulation.dispatch import EventProblem, EventScratch, new_event_scratch, value_and_rank
from m3e_env.simulation.mapping import mapping_in_order
from m3e_env.simulation.scorers import EventScorer
from magma.pacing import chunk_size, has_time, improvements_in, progress_of
from magma.plus.dispatcher import JobTables, new_run
from magma.plus.prices import ResourcePrices, price_energy, resource_prices

_JOBS_A_SECOND = 1.5e6  # of the dispatcher
_PRICING_SHARE = 0.1  # of a budget in seconds
_SLOWNESS = 0.03  # of a miss, for taking e times as long


class SampleLog(NamedTuple):
    """The best mapping so far, and the values of the samples that are not yet charged."""

    cores: Ints  # one a job, like the next two
    order: Ints
    holds: Floats
    rank: Floats  # one number, like the next
    samples: Ints
    values: Floats


class SearchState:
    """Make it once the counter has one mapping, whose time stands for that of any later step.

    Args:
        counter: The search's.
        target: A rank that nothing can beat.
    """

    def __init__(self, counter: SampleCounter, target: float) -> None:
        assert isinstance(counter.scorer, EventScorer)
        self.counter, self.problem = counter, counter.scorer.problem
        self._target, self._step_seconds = target, counter.seconds
        self.tables, self.prices = _tables_and_prices(counter)
        jobs, num_cores = counter.instance.latency.shape
        self.run = new_run(jobs, num_cores)
        # Not the scorer's scratch, which changes whenever the counter checks a mapping.
        self.scratch = new_event_scratch(jobs, num_cores, len(counter.instance.requests))
        (cores, order), values = np.empty((2, jobs), np.int64), np.empty(chunk_size(counter, _JOBS_A_SECOND))
        self.log = SampleLog(cores, order, np.zeros(jobs), np.array([np.inf]), np.zeros(1, np.int64), values)

    def has_time(self) -> bool:
        return has_time(self.counter, self._step_seconds)

    def chunks(self, until: float = 1.0) -> Iterator[tuple[float, int]]:
        """A stage's progress and the samples to take next, until that share of the budget is spent."""
        for progress in progress_of(self.counter, until, self._target, self._step_seconds):
            yield progress, min(len(self.log.values), self.counter.remaining)

    def charge(self) -> None:
        """Charge the logged samples, with the best mapping if it is among them."""
        log, counter = self.log, self.counter
        values, mapping = log.values[: log.samples[0]], None
        if len(values) and log.rank[0] < counter.best_rank:
            holds = np.minimum(log.holds, LARGEST_COST)
            mapping = mapping_in_order(log.cores, log.order, counter.instance.num_cores, holds)
        counter.charge(len(values), None, improvements_in(values, counter.best_value), best_mapping=mapping)
        log.samples[0] = 0


def _tables_and_prices(counter: SampleCounter) -> tuple[JobTables, ResourcePrices]:
    instance, goal = counter.instance, objective_named(counter.objective)
    graph = instance.graph
    alone, transfer = instance.times_alone(), instance.latency * (instance.demand / instance.bytes_per_cycle)
    prices = resource_prices(alone, transfer, _PRICING_SHARE * (counter.max_seconds or math.inf))
    if goal.of_requests:
        tail, priced = _tails_within_requests(graph, instance.edges), np.zeros(instance.num_jobs)
    else:
        tail, priced = longest_tails(graph, graph.shortest), prices.of_pairs(alone, transfer).min(axis=1)
    energy_price = price_energy(counter)[0] if goal.needs_energy else np.zeros(alone.shape)
    has_deadlines = goal.of_deadlines and graph.deadline.min() < np.inf
    due = graph.deadline[graph.request] if has_deadlines else np.empty(0)
    return JobTables(alone, transfer, energy_price, prices.core_kind, tail, due, priced), prices


def _tails_within_requests(graph: Graph, edges: np.ndarray) -> Floats:
    earlier, later = edges[graph.request[edges[:, 0]] == graph.request[edges[:, 1]]].T
    first, successors = neighbours(earlier, later, len(graph.request))
    first.flags.writeable = successors.flags.writeable = False
    return longest_tails(graph._replace(first_successor=first, successors=successors), graph.shortest)


@inner
def log_sample(
    log: SampleLog, problem: EventProblem, cores: Ints, holds: Floats, makespan: float, scratch: EventScratch
) -> float:
    """Note the run in `scratch` as a sample, and return its rank."""
    log.values[log.samples[0]], rank = guiding_rank(problem, cores, makespan, scratch)
    log.samples[0] += 1
    if rank < log.rank[0]:
        log.rank[0] = rank
        for job in range(len(cores)):
            log.cores[job], log.holds[job] = cores[job], holds[job]
            log.order[job] = scratch.started[job]
    return rank


@inner
def guiding_rank(
    problem: EventProblem, cores: Ints, makespan: float, scratch: EventScratch
) -> tuple[float, float]:
    """`value_and_rank`, which then gives each dropped request an end that costs as much as its drop."""
    graph, ends, scores = (
        problem.graph,
        scratch.request_end,
        value_and_rank(problem, cores, makespan, scratch),
    )
    for request in range(len(ends) if len(problem.expiring) else 0):
        if ends[request] == math.inf:
            end = graph.deadline[request] + (graph.allowance[request] or graph.alone[request])
            ends[request] = end if end < math.inf else graph.arrival[request] + graph.alone[request]
    return scores


@inner
def request_cost(problem: EventProblem, request: int, end: float) -> float:
    """What a request that ends at `end` costs more than alone. Slowness gives plateaus a slope."""
    graph, arrival, alone = problem.graph, problem.graph.arrival[request], problem.graph.alone[request]
    if end == math.inf:
        return end
    penalty = penalty_of(problem.objective, graph.allowance[request], alone)
    cost = penalty.counts * (
        request_value(problem.objective, graph, request, end) - alone / penalty.turnaround
    )
    if penalty.turnaround == math.inf:
        cost += _SLOWNESS * math.log(max((end - arrival) / alone, 1.0))
    return graph.weight[request] * cost


@inner
def only_misses_count(objective: int) -> bool:
    """Whether a request costs the same however early it ends, and however late."""
    penalty = penalty_of(objective, 1.0, 1.0)
    return penalty.turnaround == penalty.lateness == math.inf


@inner
def guiding_cost(problem: EventProblem, ends: Floats, rank: float) -> float:
    """What searches minimise: the requests' costs, or `rank` if the objective is not theirs."""
    if not is_of_requests(problem.objective) or rank == math.inf:
        return rank
    total = 0.0
    for request in range(len(ends)):
        total += request_cost(problem, request, ends[request])
    return total


@inner
def cost_of_a_cycle(problem: EventProblem, rank: float, makespan: float) -> float:
    """Roughly what `guiding_cost` rises by if one path takes a cycle longer."""
    if not is_of_requests(problem.objective):
        return rank / makespan
    weight = alone = 0.0
    for request in range(len(problem.graph.weight)):
        weight, alone = weight + problem.graph.weight[request], alone + problem.graph.alone[request]
    return weight / alone * (_SLOWNESS if only_misses_count(problem.objective) else 1.0)
