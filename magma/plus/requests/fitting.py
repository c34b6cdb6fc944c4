"""Fit the dispatcher's policy to one instance, by an evolution strategy over a few dozen numbers."""

import numpy as np

from m3e_env import SampleCounter
from m3e_env.base.arrays import Floats
from m3e_env.problem.graph import Graph, earliest_ends, longest_tails
from magma.plus.requests.dispatcher import dispatch
from magma.plus.requests.lateness import smoothed
from magma.plus.requests.ledger import enter, settle
from magma.plus.requests.policy import Genes, Policy, Weights
from magma.plus.requests.workshop import Workshop

_OFFSPRING, _PARENTS = 32, 8
_FIRST_SPREAD, _SPREAD_MEMORY, _MEAN_MEMORY = 0.8, 0.85, 0.2
_FARTHEST = 6.0  # from the defaults, in each number
_MOST_REQUESTS = 24  # that get numbers of their own; with more, one sample says too little about each
_LEAST_URGENCY = -60.0

_WEIGHTS_FOR_REQUESTS = Weights(resource_worth=0.5, least_price=0.3, bandwidth_use=0.1)
_WEIGHT_SPREADS = np.array(Weights(*[1.0] * len(Weights._fields))._replace(work_power=0.6, hope=0.15))


class PolicySpace:
    """Turns a point, which is zero at the defaults, into a policy."""

    def __init__(self, shop: Workshop, objective: str) -> None:
        graph, self._prices = shop.problem.graph, shop.prices
        of_requests = objective in ("antt", "misses")
        self._weights = np.array(_WEIGHTS_FOR_REQUESTS if of_requests else Weights())
        features = _request_features(shop, objective) if of_requests else _path_features(shop)
        self._features = np.stack([feature for feature, _, _ in features])
        self._powers, self._power_spreads = np.array([rest for _, *rest in features]).T
        requests = len(graph.arrival) if 1 < len(graph.arrival) <= _MOST_REQUESTS else 0
        self._request, self._path_left = graph.request, shop.tables.tail / graph.alone[graph.request]
        sizes = len(self._weights), len(features), self._prices.core_kind.max() + 1, 3 * requests
        self._cuts, self.size = np.cumsum(sizes[:-1]), sum(sizes)

    def policy(self, point: Floats) -> Policy:
        of_weights, of_features, of_kinds, of_requests = np.split(point, self._cuts)
        weights = Weights(*(self._weights * np.exp(_WEIGHT_SPREADS * of_weights)).tolist())
        weights = weights._replace(work_power=min(weights.work_power, 20.0))
        genes = np.empty(len(self._request), Genes.dtype)
        urgency = (self._powers + self._power_spreads * of_features) @ self._features
        genes["fussiness"], genes["favoured_kind"], genes["favour"] = 1.0, 0, 1.0
        if len(of_requests):
            throughout, at_first, fussiness = of_requests.reshape(3, -1)[:, self._request]
            urgency += 0.6 * throughout + at_first * (np.minimum(self._path_left, 1.0) - 0.5)
            genes["fussiness"] = np.exp(0.7 * fussiness)
        genes["urgency"] = np.maximum(urgency - urgency.max(), _LEAST_URGENCY)
        of_cores, of_bandwidth, core_kind = self._prices
        core_prices = (of_cores + weights.least_price / len(of_cores)) * np.exp(0.2 * of_kinds)[core_kind]
        return Policy(weights, core_prices, of_bandwidth * weights.bandwidth_price, genes)


def _path_features(shop: Workshop) -> list[tuple[Floats, float, float]]:
    """Logarithms whose weighted sum is a job's urgency, each with a default weight and its spread."""
    graph, tables = shop.problem.graph, shop.tables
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


def _request_features(shop: Workshop, objective: str) -> list[tuple[Floats, float, float]]:
    graph, tail = shop.problem.graph, shop.tables.tail
    head = earliest_ends(graph, graph.shortest) - graph.shortest
    alone = graph.alone[graph.request]
    path_left = np.maximum(alone - head, tail)
    return [
        (np.log(graph.weight[graph.request]), 1.0, 0.3),
        (np.log(alone), -1.0 if objective == "antt" else -0.3, 0.3),
        (np.log(path_left), -0.5, 0.3),
        (np.log(_width(graph)[graph.request]), -0.5, 0.5),
        (np.log(tail / path_left), 2.0, 1.5),
        (np.log(graph.shortest), 0.0, 0.1),
    ]


def _width(graph: Graph) -> Floats:
    """The cores that each request keeps busy when it runs alone."""
    widths: Floats = np.bincount(graph.request, graph.shortest) / graph.alone
    return widths


def fit_policy(
    shop: Workshop, counter: SampleCounter, rng: np.random.Generator, until: float, most_samples: int
) -> Policy:
    """The best policy found before that share of the budget, or that many samples, are spent."""
    space = PolicySpace(shop, counter.objective)
    mean, spread = np.zeros(space.size), np.full(space.size, _FIRST_SPREAD)
    points, costs = np.zeros((_OFFSPRING, space.size)), np.empty(_OFFSPRING)
    best, least = mean, np.inf
    sample = 0
    for _ in shop.progress(counter, until):
        for _ in range(min(shop.chunk, counter.remaining)):
            child = sample % _OFFSPRING
            if sample:
                points[child] = rng.normal(mean, spread).clip(-_FARTHEST, _FARTHEST)
            makespan = dispatch(
                shop.problem, shop.tables, space.policy(points[child]), shop.desk, shop.scratch
            )
            rank = enter(shop.ledger, shop.problem, shop.desk.cores, shop.desk.holds, makespan, shop.scratch)
            costs[child] = smoothed(shop.problem, shop.scratch.request_end, rank)
            if costs[child] < least:
                best, least = points[child].copy(), costs[child]
            sample += 1
            if sample % _OFFSPRING == 0:
                parents = points[costs.argsort(kind="stable")[:_PARENTS]]
                spread = np.sqrt(_SPREAD_MEMORY * spread**2 + (1.0 - _SPREAD_MEMORY) * parents.var(0, ddof=1))
                mean = _MEAN_MEMORY * mean + (1.0 - _MEAN_MEMORY) * parents.mean(axis=0)
        settle(shop.ledger, counter)
        if sample >= most_samples:
            break
    return space.policy(best)
