"""Tune the dispatcher's rule to one instance. Every run of the dispatcher is one sample.

First an evolution strategy fits a few dozen numbers. Then single requests' genes are mutated.
"""

import math
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import inner, kernel
from m3e_env.base.edges import neighbours
from m3e_env.base.random_stream import Stream, below, new_stream, uniform
from m3e_env.problem.graph import Graph, earliest_ends, longest_tails
from m3e_env.problem.objectives import is_of_requests, objective_named
from m3e_env.simulation.dispatch import EventProblem, EventScratch
from magma.plus.dispatcher import DispatchRule, DispatchRun, JobGenes, JobTables, RuleWeights, dispatch
from magma.plus.state import SampleLog, SearchState, guiding_cost, log_sample, request_cost

_OFFSPRING, _PARENTS = 32, 8
_FIRST_SPREAD, _SPREAD_MEMORY, _MEAN_MEMORY = 0.8, 0.85, 0.2
_MOST_FITTING = 3_000  # samples: by then the strategy has settled
_FARTHEST = 6.0  # from the defaults, in each number
_MOST_REQUESTS = 24  # that get numbers of their own; with more, one sample says too little about each
_LEAST_URGENCY = -60.0
_LEAST_WORTH = 1e-3  # under `tardiness`, as of a request with no deadline

_WEIGHTS_FOR_REQUESTS = RuleWeights(resource_worth=0.5, least_price=0.3, bandwidth_use=0.1)
_WEIGHT_SPREADS = np.array(RuleWeights(*[1.0] * len(RuleWeights._fields))._replace(work_power=0.6, hope=0.15))

_A_NEIGHBOUR, _WHOLE_REQUEST = 0.5, 0.4
_URGENCY, _SELECTIVITY = 0.5, 0.3  # the chances of these mutations; the rest favour a kind of core


class RuleSpace:
    """Turns a point, which is zero at the defaults, into a rule."""

    def __init__(self, state: SearchState) -> None:
        graph, self._prices = state.problem.graph, state.prices
        of_requests = objective_named(state.counter.objective).of_requests
        self._weights = np.array(_WEIGHTS_FOR_REQUESTS if of_requests else RuleWeights())
        features = _request_features(state) if of_requests else _path_features(state)
        self._features = np.stack([feature for feature, _, _ in features])
        self._powers, self._power_spreads = np.array([rest for _, *rest in features]).T
        requests = len(graph.arrival) if 1 < len(graph.arrival) <= _MOST_REQUESTS else 0
        self._request, self._path_left = graph.request, state.tables.tail / graph.alone[graph.request]
        sizes = len(self._weights), len(features), self._prices.core_kind.max() + 1, 3 * requests
        self._cuts, self.size = np.cumsum(sizes[:-1]), sum(sizes)

    def rule(self, point: Floats) -> DispatchRule:
        of_weights, of_features, of_kinds, of_requests = np.split(point, self._cuts)
        weights = RuleWeights(*(self._weights * np.exp(_WEIGHT_SPREADS * of_weights)).tolist())
        weights = weights._replace(work_power=min(weights.work_power, 20.0))
        genes = np.empty(len(self._request), JobGenes.dtype)
        urgency = (self._powers + self._power_spreads * of_features) @ self._features
        genes["selectivity"], genes["favoured_kind"], genes["favour"] = 1.0, 0, 1.0
        if len(of_requests):
            throughout, at_first, selectivity = of_requests.reshape(3, -1)[:, self._request]
            urgency += 0.6 * throughout + at_first * (np.minimum(self._path_left, 1.0) - 0.5)
            genes["selectivity"] = np.exp(0.7 * selectivity)
        genes["urgency"] = np.maximum(urgency - urgency.max(), _LEAST_URGENCY)
        of_cores, of_bandwidth, core_kind = self._prices
        core_prices = (of_cores + weights.least_price / len(of_cores)) * np.exp(0.2 * of_kinds)[core_kind]
        return DispatchRule(weights, core_prices, of_bandwidth * weights.bandwidth_price, genes)


def _path_features(state: SearchState) -> list[tuple[Floats, float, float]]:
    """Logarithms whose weighted sum is a job's urgency, each with a default weight and its spread."""
    graph, tables = state.problem.graph, state.tables
    # Hungry jobs at the ends of many paths would all wait for the memory, so those paths must run early.
    transfer = tables.transfer.min(axis=1)
    crowded_tail = longest_tails(
        graph, graph.shortest + np.minimum(transfer / graph.shortest, 1.0) * transfer
    )
    return [
        (np.log(tables.tail), 2.0, 1.0),
        (np.log(crowded_tail / tables.tail), 1.0, 1.5),
        (np.log(graph.shortest), 0.0, 0.1),
    ]


def _request_features(state: SearchState) -> list[tuple[Floats, float, float]]:
    graph, tail = state.problem.graph, state.tables.tail
    head = earliest_ends(graph, graph.shortest) - graph.shortest
    alone = graph.alone[graph.request]
    path_left = np.maximum(alone - head, tail)
    worth = graph.weight
    if state.counter.objective == "tardiness":  # a cycle late costs 1 / the allowance, not 1 / the time alone
        worth = worth * np.maximum(graph.alone / graph.allowance, _LEAST_WORTH)
    return [
        (np.log(worth[graph.request]), 1.0, 0.3),
        (np.log(alone), -0.3 if state.counter.objective == "misses" else -1.0, 0.3),
        (np.log(path_left), -0.5, 0.3),
        (np.log(_width(graph)[graph.request]), -0.5, 0.5),
        (np.log(tail / path_left), 2.0, 1.5),
        (np.log(graph.shortest), 0.0, 0.1),
    ]


def _width(graph: Graph) -> Floats:
    """The cores that each request keeps busy when it runs alone."""
    widths: Floats = np.bincount(graph.request, graph.shortest) / graph.alone
    return widths


def fit_rule(state: SearchState, rng: np.random.Generator, until: float) -> DispatchRule:
    """The best rule found before that share of the budget is spent, or the strategy has settled."""
    space = RuleSpace(state)
    mean, spread = np.zeros(space.size), np.full(space.size, _FIRST_SPREAD)
    points, costs = np.zeros((_OFFSPRING, space.size)), np.empty(_OFFSPRING)
    best, least = mean, np.inf
    sample = 0
    for _, samples in state.chunks(until):
        for _ in range(samples):
            child = sample % _OFFSPRING
            if sample:
                points[child] = rng.normal(mean, spread).clip(-_FARTHEST, _FARTHEST)
            costs[child] = sample_rule(state, space.rule(points[child]))
            if costs[child] < least:
                best, least = points[child].copy(), costs[child]
            sample += 1
            if sample % _OFFSPRING == 0:
                parents = points[costs.argsort(kind="stable")[:_PARENTS]]
                spread = np.sqrt(_SPREAD_MEMORY * spread**2 + (1.0 - _SPREAD_MEMORY) * parents.var(0, ddof=1))
                mean = _MEAN_MEMORY * mean + (1.0 - _MEAN_MEMORY) * parents.mean(axis=0)
        state.charge()
        if sample >= _MOST_FITTING:
            break
    return space.rule(best)


class Incumbent(NamedTuple):
    """The genes that are kept, and how they did."""

    genes: np.ndarray
    ends: Floats  # one a request, like the next two
    by_arrival: Ints
    first_job: Ints  # request r's jobs, in topological order, are jobs[first_job[r] : first_job[r + 1]]
    jobs: Ints
    rank: Floats  # one number


def mutate_genes(state: SearchState, rule: DispatchRule, stream: Stream, until: float) -> None:
    """Mutate the genes of a late request, or of one that runs beside it, and dispatch again.

    Requests in different busy periods hardly affect each other. So one sample tries a mutation in every
    period, and keeps each by what it did there.
    """
    graph = state.problem.graph
    requests = len(graph.arrival)
    kept = Incumbent(
        rule.genes.copy(),
        np.full(requests, np.inf),
        np.argsort(graph.arrival, kind="stable"),
        *neighbours(graph.request[graph.order], graph.order, requests),
        np.array([np.inf]),
    )
    for _, samples in state.chunks(until):
        _sample(state, rule, kept, samples, stream)
        state.charge()


def sample_rule(state: SearchState, rule: DispatchRule) -> float:
    """Log one run of the dispatcher, and return its guiding cost.

    With no requests to keep, the kernel mutates nothing. So the dispatcher is compiled once for both stages.
    """
    nobody = np.empty(0, np.int64)
    kept = Incumbent(rule.genes, np.empty(0), nobody, nobody, nobody, np.array([np.inf]))
    return _sample(state, rule, kept, 1, new_stream(0))


def _sample(state: SearchState, rule: DispatchRule, kept: Incumbent, samples: int, stream: Stream) -> float:
    problem, tables = state.problem, state.tables
    return _dispatch_samples(
        problem, tables, rule, kept, samples, state.run, state.log, state.scratch, stream
    )


@kernel
def _dispatch_samples(
    problem: EventProblem,
    tables: JobTables,
    rule: DispatchRule,
    kept: Incumbent,
    samples: int,
    run: DispatchRun,
    log: SampleLog,
    scratch: EventScratch,
    stream: Stream,
) -> float:
    rank = np.inf
    for _ in range(samples):
        if kept.rank[0] < np.inf:  # the first sample is of the genes as they came
            _mutate_each_period(problem, tables, rule.genes, kept, stream)
        makespan = dispatch(problem, tables, rule, run, scratch)
        rank = log_sample(log, problem, run.cores, run.holds, makespan, scratch)
        _keep_the_better(problem, rule.genes, kept, scratch.request_end, rank)
    return guiding_cost(problem, scratch.request_end, rank)


@inner
def _mutate_each_period(
    problem: EventProblem, tables: JobTables, genes: np.ndarray, kept: Incumbent, stream: Stream
) -> None:
    start = 0
    while start < len(kept.ends):
        if is_of_requests(problem.objective):
            stop = _end_of_period(problem, kept, kept.ends, start)
            request = _draw_request(problem, kept, start, stop, stream)
        else:  # the makespan cannot be split among periods
            stop, request = len(kept.ends), problem.graph.request[below(stream, len(kept.jobs))]
        _mutate(tables, genes, kept.jobs[kept.first_job[request] : kept.first_job[request + 1]], stream)
        start = stop


@inner
def _keep_the_better(
    problem: EventProblem, genes: np.ndarray, kept: Incumbent, ends: Floats, rank: float
) -> None:
    """Make the tried `genes` and the kept ones the same again, in each period those that did better."""
    start = 0
    while start < len(kept.ends):
        stop, better = len(kept.ends), rank <= kept.rank[0]
        if is_of_requests(problem.objective):
            stop, change = _end_of_period(problem, kept, ends, start), 0.0
            for request in kept.by_arrival[start:stop]:
                change += request_cost(problem, request, ends[request])
                change -= request_cost(problem, request, kept.ends[request])
            better = change <= 0.0
        source, copy = (genes, kept.genes) if better else (kept.genes, genes)
        for request in kept.by_arrival[start:stop]:
            kept.ends[request] = ends[request] if better else kept.ends[request]
            for job in kept.jobs[kept.first_job[request] : kept.first_job[request + 1]]:
                copy[job] = source[job]
        start = stop
    kept.rank[0] = min(kept.rank[0], rank)


@inner
def _end_of_period(problem: EventProblem, kept: Incumbent, ends: Floats, start: int) -> int:
    """The place by arrival of the next request that finds the chip empty, both as kept and by `ends`."""
    busy_until = 0.0
    for place in range(start, len(ends)):
        request = kept.by_arrival[place]
        if place > start and problem.graph.arrival[request] >= busy_until:
            return place
        busy_until = max(busy_until, max(ends[request], kept.ends[request]))
    return len(ends)


@inner
def _draw_request(problem: EventProblem, kept: Incumbent, start: int, stop: int, stream: Stream) -> int:
    """One of a busy period's requests, by its cost, or one that overlaps it."""
    arrival, ends = problem.graph.arrival, kept.ends
    chosen, total = start, 0.0
    for place in range(start, stop):
        cost = math.sqrt(request_cost(problem, kept.by_arrival[place], ends[kept.by_arrival[place]]))
        total += cost
        if uniform(stream) * total < cost:
            chosen = place
    late = request = kept.by_arrival[chosen]
    if uniform(stream) < _A_NEIGHBOUR:
        overlapping = 0
        for other in kept.by_arrival[start:stop]:
            if other != late and arrival[other] < ends[late] and arrival[late] < ends[other]:
                overlapping += 1
                request = other if below(stream, overlapping) == 0 else request
    return request


@inner
def _mutate(tables: JobTables, genes: np.ndarray, jobs: Ints, stream: Stream) -> None:
    """Change one gene alike in all of `jobs`, or in a run of them."""
    if uniform(stream) >= _WHOLE_REQUEST:
        length = int((len(jobs) + 1.0) ** uniform(stream))
        middle = below(stream, len(jobs))
        jobs = jobs[max(middle - length // 2, 0) : middle + (length + 1) // 2]
    kind, step = uniform(stream), 4.0 * (uniform(stream) - uniform(stream))
    core_kind = tables.core_kind[below(stream, len(tables.core_kind))]
    for job in jobs:
        its = genes[job]
        if kind < _URGENCY:
            its.urgency = min(max(its.urgency + step, -100.0), 100.0)
        elif kind < _URGENCY + _SELECTIVITY:
            its.selectivity = min(max(its.selectivity * math.exp(step), 1e-4), 1e4)
        else:
            its.favoured_kind, its.favour = core_kind, math.exp(0.3 * step)
