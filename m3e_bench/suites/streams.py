"""The realtime suite's streams: a few tenants with deadlines, at a load where `edf` misses some."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from m3e_env import Core, Instance, Platform, Scenario, ScenarioGenerator, Tenant
from m3e_env.base.random_stream import Stream, below, mix, uniform

# Released with the suite: a change to anything below changes its instances, or those of `realtime-v2`.
CHIPS = {
    chip.name: chip
    for chip in (
        Platform([Core("nvdla", 32, 32, buffer_kb=256)] * 4, 25.6, name="small"),
        Platform(
            [Core("nvdla", 64, 64, buffer_kb=1024)] * 2 + [Core("nvdla", 32, 32, buffer_kb=256)] * 4,
            136.5,
            name="big-little",
        ),
        Platform(
            [Core(flow, 32, 64, buffer_kb=512) for flow in ("nvdla", "shidiannao", "eyeriss", "systolic-ws")],
            68.3,
            name="mixed-dataflow",
        ),
    )
}
ARRIVALS = {"frames": "periodic", "serving": "poisson", "bursts": "bursty"}
# The share of the chip's throughput that is asked for, on each of `CHIPS`. Chosen by `edf`'s misses alone.
LOADS = {"frames": (0.75, 0.9, 1.0), "serving": (0.6, 0.8, 0.6), "bursts": (0.25, 0.3, 0.3)}
MODELS = (
    *("resnet50", "vgg16", "mobilenet_v2", "googlenet", "shufflenet", "squeezenet", "mnasnet"),
    *("bert", "bert:sequence_length=32", "gpt2:sequence_length=64", "reformer", "dlrm:batch=64"),
)
UNSEEN_MODELS = (
    *("inception_v4", "inception_v4:image_size=139", "vit", "vit:image_size=96"),
    *("bart", "bart:sequence_length=32", "dien:batch=128"),
)
_TENANTS = range(3, 7)
_REQUESTS = 80  # on average
_DEADLINES = (1.5, 4.0)  # in times alone
_BURST = 4.0
_WEIGHTS = (1, 2, 4)
_MOST_JOBS = 25_000  # bursts have no limit, but this is eight standard deviations above the largest mean


class StreamRecipe(NamedTuple):
    """The seed draws the tenants, and then their arrivals and noise."""

    workload: str  # one of `ARRIVALS`
    platform: str
    noise: float
    weighted: bool
    unseen: bool = False  # only models that training never draws
    seed: int = 0

    @property
    def name(self) -> str:
        options = ["noisy"] * (self.noise > 0) + ["weighted"] * self.weighted
        return " ".join([self.workload, self.platform, *options, f"#{self.seed}"])

    @property
    def max_size(self) -> tuple[int, int]:
        return _MOST_JOBS, len(CHIPS[self.platform].cores)

    def build(self) -> Instance:
        return ScenarioGenerator(self.scenario(), CHIPS[self.platform], cost_model="traffic-v2")(self.seed)

    def scenario(self) -> Scenario:
        stream = mix(np.array([self.seed]))
        costs = {model: _cost(model, self.platform) for model in drawn_models(stream, self.unseen)}
        load = LOADS[self.workload][list(CHIPS).index(self.platform)]
        tenants = drawn_tenants(stream, costs, self.workload, load, _DEADLINES, self.weighted, jobs="layers")
        duration = duration_of(tenants, _REQUESTS)
        return Scenario(tenants, duration=duration, noise=self.noise, name=self.workload)


def stream_settings(repeats: int, *, unseen: bool = False) -> list[StreamRecipe]:
    settings = itertools.product(range(repeats), (0.0, 0.2), (False, True), ARRIVALS, CHIPS)
    return [StreamRecipe(kind, chip, noise, weighted, unseen) for _, noise, weighted, kind, chip in settings]


class RequestCost(NamedTuple):
    alone: float  # seconds
    busy: float  # the seconds between requests that fill the cores or the memory, whichever is longer


def drawn_models(stream: Stream, unseen: bool) -> list[str]:
    pool = list(UNSEEN_MODELS if unseen else MODELS)
    return [pool.pop(below(stream, len(pool))) for _ in range(_TENANTS[below(stream, len(_TENANTS))])]


def drawn_tenants(
    stream: Stream,
    costs: dict[str, RequestCost],
    workload: str,
    load: float,
    deadlines: tuple[float, float],
    weighted: bool,
    **options: Any,
) -> list[Tenant]:
    """One for each model in `costs`. `deadlines` are the tightest and the loosest, in times alone."""
    # Between equal numbers of requests, where large models are all the load, and equal shares of it.
    rates = {model: (0.5 + uniform(stream)) / math.sqrt(cost.busy) for model, cost in costs.items()}
    factor = load / math.fsum(rates[model] * cost.busy for model, cost in costs.items())
    tenants, (tightest, loosest) = [], deadlines
    for model, cost in costs.items():
        rate = _rounded(rates[model] * factor)
        multiple, phase = tightest + (loosest - tightest) * uniform(stream), uniform(stream)
        weight = _WEIGHTS[below(stream, len(_WEIGHTS))]
        tenant = Tenant(
            model,
            model,
            rate=rate,
            arrivals=ARRIVALS[workload],
            offset=_rounded(phase / rate) if workload == "frames" else 0.0,
            deadline=_rounded(multiple * cost.alone),
            weight=weight if weighted else 1,
            **options,
        )
        tenants.append(tenant.changed(burst=_BURST) if workload == "bursts" else tenant)
    return tenants


def duration_of(tenants: list[Tenant], requests: int) -> float:
    """The seconds in which that many requests arrive on average."""
    return _rounded(requests / math.fsum(tenant.rate or 0.0 for tenant in tenants))


@functools.cache
def layer_run(platform: str, model: str) -> Instance:
    """One request, with a job for each layer."""
    return Scenario([Tenant(model, model, jobs="layers")]).instance(CHIPS[platform], cost_model="traffic-v2")


@functools.cache
def _cost(model: str, platform: str) -> RequestCost:
    run = layer_run(platform, model)
    compute = 1 / (1 / run.times_alone().sum(axis=0)).sum()  # with a request on every core
    transfer = (run.latency * run.demand).min(axis=1).sum() / run.bytes_per_cycle
    return RequestCost(run.to_seconds(run.graph.alone[0]), run.to_seconds(max(compute, transfer)))


def _rounded(value: float) -> float:
    """So that no machine's sums differ."""
    return float(f"{value:.4g}")
