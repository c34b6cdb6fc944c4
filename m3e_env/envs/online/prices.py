"""What each core and the memory are worth to the work that is left, if all of it is to end soon.

Each job is shared among the cores by what it would cost there, and the prices of the busiest resources rise,
a few times over. That approaches the dual of the linear program which balances their loads.
"""

from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import inner
from m3e_env.base.records import Record, widened
from m3e_env.envs.online.arrival_model import REMEMBERED
from m3e_env.envs.online.state import RUNS, EpisodeView, Pair
from m3e_env.simulation.ready_sets import NONE

_MOST_JOBS = 4096  # that are looked at, from the latest request back
_ROUNDS = 8
_STALE = 8  # the prices hold until at most one in so many of the jobs left has started
_FIRST_MEMORY_PRICE = 0.25


class Priced(Record):
    """What the prices were set for."""

    seen: int
    started: int
    jobs: int


class Prices(NamedTuple):
    """The last entry of the first two is the memory's."""

    of_resources: Floats  # they add up to 1
    loads: Floats  # cycles
    priced: np.ndarray  # one record
    jobs: Ints
    shares: Floats  # working memory


def new_prices(cores: int) -> Prices:
    of_resources, loads, shares = np.zeros((3, cores + 1))
    return Prices(of_resources, loads, np.zeros(1, Priced.dtype), np.empty(_MOST_JOBS, np.int64), shares)


@inner
def set_prices(view: EpisodeView, prices: Prices) -> None:
    """They follow from the state alone, however often this was called before."""
    episode, stride = view.episode, 1
    priced: Priced = prices.priced[0]
    while 2 * stride * _STALE <= episode.seen_jobs - episode.started:
        stride *= 2
    started = episode.started - episode.started % stride
    if priced.seen == episode.seen and priced.started == started:
        return
    priced.seen, priced.started = episode.seen, started
    _list_jobs(view, prices)
    cores = episode.cores
    for core in range(cores):
        prices.of_resources[core] = (1.0 - _FIRST_MEMORY_PRICE) / cores
    prices.of_resources[cores] = _FIRST_MEMORY_PRICE
    for _ in range(_ROUNDS if priced.jobs else 0):
        _share_out(view, prices)
        mean = total = 0.0
        for index in range(cores + 1):
            mean += prices.of_resources[index] * prices.loads[index]
        for index in range(cores + 1):
            prices.of_resources[index] *= np.sqrt(np.sqrt(max(prices.loads[index] / mean, 0.05)))
            total += prices.of_resources[index]
        for index in range(cores + 1):
            prices.of_resources[index] /= total
    _share_out(view, prices)


@inner
def _list_jobs(view: EpisodeView, prices: Prices) -> None:
    priced: Priced = prices.priced[0]
    priced.jobs, left = 0, _MOST_JOBS
    for number in range(priced.seen - 1, max(priced.seen - REMEMBERED, 0) - 1, -1):
        job = widened(view.terms[view.requests[number].by_seen].first_job)
        while job != NONE and left:
            prices.jobs[priced.jobs] = job
            priced.jobs += view.jobs[job].status < RUNS or view.jobs[job].step >= priced.started
            job, left = widened(view.next_job[job]), left - 1


@inner
def _share_out(view: EpisodeView, prices: Prices) -> None:
    cores, moved = view.episode.cores, 0.0
    for core in range(cores):
        prices.loads[core] = 0.0
    for job in prices.jobs[: prices.priced[0].jobs]:
        best, total = view.rows[job].best, 0.0
        for core in range(cores):
            value = best / cost_of(view, prices, job, core)
            prices.shares[core] = (value * value) * (value * value)
            total += prices.shares[core]
        for core in range(cores):
            pair: Pair = view.pairs[job, core]
            share = prices.shares[core] / total
            if share > 0.0:
                prices.loads[core] += share * pair.time
                moved += share * pair.forecast * pair.demand
    prices.loads[cores] = moved / view.setup.bandwidth


@inner
def cost_of(view: EpisodeView, prices: Prices, job: int, core: int) -> float:
    """The cycles that a job adds to the time that all will take. Infinite where it is not allowed."""
    pair: Pair = view.pairs[job, core]
    transfer = pair.forecast * pair.demand / view.setup.bandwidth
    return float(prices.of_resources[core] * pair.time + prices.of_resources[view.episode.cores] * transfer)
