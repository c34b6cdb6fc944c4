"""Training instances that range far more widely than any suite. They are not frozen, and have no test split.

They hold the models that `realtime` trains on, or random tables, on chips that are drawn around its own.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from m3e_bench.suites import streams
from m3e_bench.suites.fused_streams import PLATFORMS
from m3e_bench.suites.stored_jobs import COARSE, FINE, SPLIT, has_form, stored_run
from m3e_env import Instance, Request, Tenant, simulate
from m3e_env.generation.requests import RequestGenerator, ScenarioTerms
from m3e_env.generation.tenant_jobs import TenantJobs
from m3e_env.jobs.partition import edges_between_runs
from m3e_env.search.heft import heft_mapping

_MOST_CORES, _MOST_JOBS = 16, 20_000
_JOBS = 1500  # that a stream has on average, at most
_DEADLINES = ((1.02, 1.6), (1.25, 2.5), (1.5, 4.0), (2.5, 6.0), (4.0, 24.0))  # in times alone
_LOADS = {"periodic": (0.55, 1.7), "poisson": (0.4, 1.7), "bursty": (0.15, 2.2)}  # of the throughput
_SHOPS = 0.55  # of the batches


class BroadRecipe(NamedTuple):
    """The seed draws everything."""

    kind: str  # "streams", "dropping" or "batches"
    seed: int = 0

    @property
    def name(self) -> str:
        return f"broad {self.kind} #{self.seed}"

    @property
    def max_size(self) -> tuple[int, int]:
        return _MOST_JOBS, _MOST_CORES

    def build(self) -> Instance:
        rng = np.random.default_rng(self.seed)
        if self.kind == "batches" and rng.random() < _SHOPS:
            return _job_shop(rng)
        sharing = "proportional" if rng.random() < 0.2 else "fair"
        if self.kind == "batches":
            runs = _runs(rng, int(rng.integers(1, 17)), sharing, layers=0.4)
            tenants = [Tenant(name, "dlrm", count=int(rng.integers(1, 3))) for name in runs]
            duration = 1.0
        else:
            runs = _runs(rng, int(rng.choice([1, 1, 2, 3, 3, 4, 4, 5, 6, 8])), sharing, layers=0.15)
            tenants, duration = _tenants(rng, runs, self.kind == "dropping")
        jobs: dict[str, TenantJobs] = {}
        for tenant in tenants:
            run, leader = runs[tenant.name], jobs.get(tenant.after or "")
            alone = _seconds_alone(run) + (leader.seconds_alone if leader else 0.0)
            jobs[tenant.name] = TenantJobs(run, None, alone, True, tenant.deadline_seconds(alone), None)
        noise = float(rng.choice([0.0, 0.0, 0.1, 0.3]))
        return RequestGenerator(ScenarioTerms(tenants, duration, noise, "broad"), jobs, sharing)(self.seed)


def _between(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _runs(rng: np.random.Generator, count: int, sharing: str, layers: float) -> dict[str, Instance]:
    """One request of each tenant, on one chip."""
    source = rng.choice(["layers", "tables", "fused"], p=[layers, 0.25, 0.75 - layers])
    if source == "tables":
        originals = _random_runs(rng, count)
    else:
        platform = str(rng.choice(list(streams.CHIPS) if source == "layers" else PLATFORMS))
        models = rng.choice(streams.MODELS, count).tolist()
        pick = streams.layer_run if source == "layers" else functools.partial(_any_form, rng)
        originals = [pick(platform, model) for model in models]
    first = originals[0]
    cores = np.arange(first.num_cores)
    if source != "tables" and rng.random() < 0.5:
        cores = np.sort(rng.choice(cores, int(_between(rng, 1.0, 13.0))))
    bandwidth = first.bytes_per_cycle * len(cores) / first.num_cores * _between(rng, 0.35, 2.5)
    pinned, runs = rng.random() < 0.2, {}
    for place, run in enumerate(originals):
        allowed = run.allowed
        if pinned and allowed is None and rng.random() < 0.6:
            allowed = np.tile(_some_cores(rng, len(cores), 0.5), (run.num_jobs, 1))
        scale = _between(rng, 0.7, 1.4)  # so that tenants of one model differ
        runs[f"tenant {place}"] = Instance.from_tables(
            scale * run.latency[:, cores],
            run.demand[:, cores],
            bandwidth,
            energy=None if run.energy is None else scale * run.energy[:, cores],
            edges=run.edges,
            allowed=allowed,
            sharing=sharing,
        )
    return runs


def _any_form(rng: np.random.Generator, platform: str, model: str) -> Instance:
    form = str(rng.choice([COARSE, COARSE, FINE, SPLIT, SPLIT]))
    return stored_run(platform, model, form if has_form(platform, model, form) else COARSE)[0]


def _some_cores(rng: np.random.Generator, cores: int, share: float) -> np.ndarray:
    some: np.ndarray = rng.random(cores) < share
    some[rng.integers(cores)] = True
    return some


def _random_runs(rng: np.random.Generator, count: int) -> list[Instance]:
    """Chains of single or parallel jobs, on a few kinds of core, with a bandwidth of 1."""
    cores = int(_between(rng, 1.0, _MOST_CORES + 1.0))
    kinds = np.sort(rng.integers(rng.integers(1, 5), size=cores))
    slowness, affinity = np.exp(rng.normal(0, 0.6, 4)), rng.choice([0.0, 0.2, 0.7])
    restricted, spread, runs = rng.random() < 0.35, rng.uniform(0.2, 1.8), []
    for _ in range(count):
        steps = int(_between(rng, 1.0, 20.0))
        parts = np.where(rng.random(steps) < rng.choice([0.0, 0.5]), rng.integers(2, 5, steps), 1)
        size = 1e5 * np.exp(rng.normal(0, spread) + rng.normal(0, rng.uniform(0.1, 1.0), steps)) / steps
        latency = size[:, None] * (slowness * np.exp(rng.normal(0, affinity, (steps, 4))))[:, kinds]
        moved = latency.min(axis=1) * np.exp(rng.normal(0, 0.7) + rng.normal(0, 0.7, steps)) / cores
        allowed = np.array([_some_cores(rng, cores, 0.4) for _ in parts]) if restricted else None
        runs.append(
            Instance.from_tables(
                latency.repeat(parts, axis=0),
                (moved[:, None] / latency).repeat(parts, axis=0),
                1.0,
                edges=edges_between_runs(parts),
                allowed=None if allowed is None else allowed.repeat(parts, axis=0),
            )
        )
    return runs


@functools.lru_cache(maxsize=32)
def _seconds_alone(run: Instance) -> float:
    is_chain = len(run.edges) < run.num_jobs and np.diff(run.graph.first_successor).max() < 2
    return run.to_seconds(run.graph.alone[0] if is_chain else simulate(run, heft_mapping(run)).makespan)


def seconds_busy(run: Instance) -> float:
    """Between requests that fill the cores or the memory."""
    compute = (1 / (1 / run.times_alone()).sum(axis=1)).sum()
    return run.to_seconds(max(compute, (run.latency * run.demand).min(axis=1).sum() / run.bytes_per_cycle))


def _tenants(rng: np.random.Generator, runs: dict[str, Instance], drops: bool) -> tuple[list[Tenant], float]:
    """And the seconds for which they arrive."""
    alone, busy = (np.array(list(map(each, runs.values()))) for each in (_seconds_alone, seconds_busy))
    usual, mixed = str(rng.choice(list(_LOADS))), rng.random() < 0.15
    rates = rng.uniform(0.5, 1.5, len(runs)) / busy ** rng.uniform(0.0, 0.8)
    by_next_frame = usual == "periodic" and rng.random() < 0.5
    if by_next_frame:  # as sensors are: related rates, and the tightest tenant can just keep up, or not
        rates = rng.choice([1.0, 1.5, 2.0, 4.0]) ** np.round(np.log2(rates / rates.min()) / 2)
        rates *= min(_between(rng, 0.55, 1.15) / (rates * alone).max(), 1.8 / (rates @ busy))
    else:
        rates *= _between(rng, *_LOADS[usual]) / (rates @ busy)
    multiples, burst = _DEADLINES[rng.integers(len(_DEADLINES))], _between(rng, 2.0, 24.0)
    weighted, undated, dropped = rng.random() < 0.35, rng.random() < 0.15, rng.choice([0.5, 1.0, 1.0])
    in_phase, tenants = rng.random() < (0.7 if by_next_frame else 0.2), list[Tenant]()
    for place, (name, rate) in enumerate(zip(runs, rates.tolist(), strict=True)):
        arrivals = str(rng.choice(list(_LOADS))) if mixed else usual
        options: dict[str, Any] = {"rate": rate, "arrivals": arrivals}
        if arrivals == "bursty":
            options["burst"] = burst
        elif arrivals == "periodic" and not in_phase:
            options["offset"] = rng.random() / rate
        deadline: float | str = 1 / rate if by_next_frame else f"{_between(rng, *multiples):.3f}x"
        if place and rates[place - 1] < 2 * rate and not tenants[-1].after and rng.random() < 0.12:
            options = {"after": tenants[-1].name, "probability": float(rng.choice([0.3, 0.5, 1.0]))}
        if place and undated and rng.random() < 0.5:
            deadline = "none"
        late = "drop" if drops and deadline != "none" and rng.random() < dropped else "run"
        weight = int(rng.choice([1, 2, 4, 9])) if weighted else 1
        # The model only completes the tenant: its jobs are those of `runs`.
        tenants.append(Tenant(name, "dlrm", deadline=deadline, late=late, weight=weight, **options))
    mean_jobs = rates @ [run.num_jobs for run in runs.values()] / rates.sum()
    requests = min(max(_JOBS / mean_jobs, 24.0), 60.0 if usual != "bursty" else 40.0 + 6.0 * burst)
    return tenants, max(requests / rates.sum(), 1.01 / rates.max())


def _job_shop(rng: np.random.Generator) -> Instance:
    """Orders whose steps each have a few machines, of which some are in more demand than others."""
    machines, orders, steps = (int(rng.integers(*each)) for each in ((3, 17), (5, 31), (3, 16)))
    lengths = rng.integers(math.ceil(steps * rng.uniform(0.4, 1.0)), steps + 1, orders)
    jobs, most_choices = int(lengths.sum()), min(int(_between(rng, 1.5, 10.0)), machines)
    draws = rng.gumbel(size=(jobs, machines)) + rng.normal(0, rng.uniform(0.0, 1.2), machines)
    allowed = (-draws).argsort(axis=1).argsort(axis=1) < rng.integers(1, most_choices + 1, (jobs, 1))
    longest = int(_between(rng, 5.0, 100.0))
    times = rng.integers(max(int(longest * rng.uniform(-0.3, 0.5)), 1), longest + 1, (jobs, machines))
    if rng.random() < 0.25:  # a step takes about as long on any machine
        times = np.ceil(times[:, :1] * rng.uniform(0.8, 1.2, times.shape))
    ends = np.cumsum(lengths)
    earlier = np.setdiff1d(np.arange(jobs), ends - 1)
    return Instance.from_tables(
        times,
        0 * times,
        1.0,
        edges=np.column_stack([earlier, earlier + 1]),
        requests=[Request(range(end - length, end)) for end, length in zip(ends, lengths, strict=True)],
        allowed=allowed,
        name="job shop",
    )
