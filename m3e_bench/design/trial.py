"""Trying one design, in a worker: by bounds, then on a few draws, and on many only if it may be the best."""

import contextlib
import functools
import logging
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from m3e_bench.design.space import Candidate
from m3e_bench.runner.task import one_pass
from m3e_bench.verdicts import FIRST_SEED, MOST_MISSED, Verdict, default_cap, judge
from m3e_env import InputError, Instance, Scenario, ScenarioGenerator, Schedule, Solver
from m3e_env.analysis import answers
from m3e_env.base.arrays import Floats
from m3e_env.problem.instance import request_tenants

SCHEDULER, OBJECTIVE = "online-policy", "misses"
_FEW_DRAWS, _MOST_DRAWS = 8, 200
_ENOUGH_REQUESTS = 2000  # of each tenant with deadlines, to trust a design that far
_MOST_JOBS = 500_000  # in all the draws of one design
_HOPELESS = 0.25  # a share of misses that two draws are enough to show
_MOST_STRAIN = 1000.0  # that of a dropped request
_COUNTED_SEEDS = 256


class Demand(NamedTuple):
    """What every design must serve."""

    scenario: Scenario  # with its deadlines in seconds
    cost_model: str
    usual: dict[str, float]  # each tenant's mean requests in a draw
    seeds: Sequence[int]  # the search's draws, none of them empty
    limit: float  # the share that a tenant may miss on those

    def source(self, design: Candidate) -> ScenarioGenerator:
        return ScenarioGenerator(design.applied_to(self.scenario), design.chip, cost_model=self.cost_model)


class Trial(NamedTuple):
    """How a design fared. One that a bound or a limit rules out has no draws."""

    draws: int
    missed: float  # the worst tenant's share
    strain: float  # the worst tenant's p99 of latency / time allowed; with no draws, its greatest load
    energy: float  # the mean joules of a draw
    refusal: str = ""  # why it can't be run at all


class Judgement(NamedTuple):
    """How a design fared on draws that the search never saw."""

    verdict: Verdict
    energy: float
    latency: dict[str, float]  # each tenant's 99th percentile, in seconds

    @property
    def missed(self) -> float:
        """The worst tenant's share."""
        return max(share.value for share in self.verdict.tenants.values())

    @classmethod
    def from_stored(cls, stored: list[Any]) -> "Judgement":
        verdict, energy, latency = stored
        return cls(Verdict.from_stored(verdict), float(energy), dict(latency))


def demand_of(source: ScenarioGenerator, cost_model: str) -> Demand:
    """From the scenario on any one design."""
    scenario, tenants = source.scenario, source.scenario.leaders_first
    seeds = range((_COUNTED_SEEDS if source.max_jobs < _MOST_JOBS else _FEW_DRAWS) if source.draws else 1)
    drawn = [np.bincount(source.draw(seed).tenant, minlength=len(tenants)) for seed in seeds]
    usual = dict(zip((tenant.name for tenant in tenants), np.mean(drawn, axis=0).tolist(), strict=True))
    busy = [seed for seed, count in enumerate(drawn) if count.any()]
    if not busy:
        raise InputError(f"{scenario.name}: hardly any request arrives; raise --duration, or a rate")
    rarest = min(
        usual[t.name] for t in tenants if t.token_deadline or source.deadline_seconds[t.name] < math.inf
    )
    wanted = min(math.ceil(_ENOUGH_REQUESTS / max(rarest, 1.0)), _MOST_DRAWS)
    # A design that misses nearly 1% would leave its verdict undecided.
    limit = MOST_MISSED / 2 if source.draws else MOST_MISSED * (1 + 1e-9)
    return Demand(scenario, cost_model, usual, busy[: max(wanted, 2 * _FEW_DRAWS)], limit)


class _DrawSums:
    """Sums over draws, for each tenant."""

    def __init__(self, demand: Demand) -> None:
        self.draws, self._usual, self._static = 0, demand.usual, 0.0
        self._requests: dict[str, list[Floats]] = {}

    def add(self, schedule: Schedule) -> Schedule:
        instance, served = schedule.instance, answers(schedule).requests
        self.draws += 1
        self._static += instance.static_power * schedule.seconds
        allowed = np.maximum(served.deadline - served.arrival, 1e-12)
        latency = np.nan_to_num(served.latency, nan=np.inf, posinf=np.inf)
        strain = np.where(allowed < np.inf, np.minimum(latency, _MOST_STRAIN * allowed), 0.0) / allowed
        table = np.array([served.missed, strain, latency, served.energy])
        for name in self._usual:
            if (own := table[:, served.tenant == name]).size:
                self._requests.setdefault(name, []).append(own)
        return schedule

    def tenants(self) -> dict[str, Floats]:
        """For each request: whether it missed, its strain, its seconds and its joules."""
        self._requests = {name: [np.concatenate(parts, axis=1)] for name, parts in self._requests.items()}
        return {name: table for name, (table,) in self._requests.items()}

    def trial(self) -> Trial:
        """Each tenant's energy counts by its usual requests, so few draws and many give nearly the same."""
        tenants = self.tenants()
        return Trial(
            self.draws,
            max(float(own[0].mean()) for own in tenants.values()),
            max(_p99(own[1]) for own in tenants.values()),
            self._static / self.draws
            + sum(self._usual[name] * float(own[3].mean()) for name, own in tenants.items()),
        )


def try_design(
    design: Candidate, to_beat: float, packed: bytes, solver: Solver, on_draw: Callable[[], None]
) -> Trial:
    """`to_beat` is the least energy of those that are on time with no more bandwidth."""
    demand = _unpacked(packed)
    try:
        with without_notices():
            source = demand.source(design)
    except InputError as error:
        return Trial(0, 1.0, _MOST_STRAIN, 0.0, str(error))
    first = source(demand.seeds[0])
    if (load := max(loads(first, demand).values())) > 1:
        return Trial(0, 1.0, load, 0.0)
    tally, seeds = _DrawSums(demand), demand.seeds[: max(_MOST_JOBS // first.num_jobs, 2)]
    for count, seed in enumerate(seeds, 1):
        on_draw()
        tally.add(one_pass(solver, first if count == 1 else source(seed), OBJECTIVE))
        if count == 2 and tally.trial().missed > _HOPELESS:
            break
        if count % _FEW_DRAWS == 0:
            so_far = tally.trial()
            # It is late even if no further request misses, or it could be on time and still not be chosen.
            if so_far.missed * count > demand.limit * len(seeds) or so_far.energy >= to_beat:
                break
    return tally.trial()


def judge_design(
    design: Candidate,
    most_draws: int | None,
    risk: float,
    packed: bytes,
    solver: Solver,
    on_draw: Callable[[], None],
) -> Judgement:
    demand = _unpacked(packed)
    with without_notices():
        source, tally = demand.source(design), _DrawSums(demand)

    def schedule(instance: Instance) -> Schedule:
        on_draw()
        return tally.add(one_pass(solver, instance, OBJECTIVE))

    verdict = judge(source, schedule, most_draws or max(default_cap(source(0)), 1), FIRST_SEED, risk)
    if verdict is None:
        raise InputError(f"{demand.scenario.name}: hardly any request arrives; raise --duration, or a rate")
    latency = {name: _p99(own[2]) for name, own in tally.tenants().items()}
    finite = {name: seconds for name, seconds in latency.items() if seconds < math.inf}
    return Judgement(verdict, tally.trial().energy, finite)


def loads(instance: Instance, demand: Demand) -> dict[str, float]:
    """What being on time takes at the least, over what there is: of the cores, the memory and each deadline.

    The work is that of a usual draw, with each job on the core that suits it and with no noise.
    """
    if instance.forecast is not None:
        instance = instance.select_jobs(range(instance.num_jobs), latency=instance.forecast)
    graph = instance.graph
    owner = np.array(request_tenants(instance), object)
    due = graph.deadline < np.inf
    allowed = np.maximum(graph.deadline - graph.arrival, 1.0)
    cycles = demand.scenario.duration / instance.to_seconds(1.0)
    span = max(cycles + allowed[due].max(initial=0.0), graph.deadline[due].max(initial=0.0))
    work = np.array(
        [
            np.bincount(graph.request, graph.shortest) / instance.num_cores,
            np.bincount(graph.request, (instance.latency * instance.demand).min(axis=1))
            / instance.bytes_per_cycle,
        ]
    )
    needed, found = np.zeros(2), {}
    for name, usual in demand.usual.items():
        if (own := due & (owner == name)).any():
            needed += (1 - MOST_MISSED) * usual * work[:, own].mean(axis=1)
            found[f"alone {name}"] = float(np.median(graph.path[own] / allowed[own]))
    return {"compute": float(needed[0] / span), "memory": float(needed[1] / span), **found}


@contextlib.contextmanager
def without_notices() -> Iterator[None]:
    """Hundreds of designs would each have their own. The winner's are in the report."""
    logger = logging.getLogger("m3e")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@functools.lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> Demand:
    return pickle.loads(packed)


def _p99(values: Floats) -> float:
    return float(np.sort(values)[-(len(values) // 100) - 1])
