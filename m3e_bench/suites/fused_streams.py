"""The streams of `realtime-v2`: drawn like `realtime`'s, but of stored jobs, which are fused or split."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from m3e_bench.suites import streams
from m3e_bench.suites.stored_jobs import COARSE, FINE, SPLIT, core_count, has_form, stored_run
from m3e_env import Instance
from m3e_env.base.random_stream import Stream, below, mix
from m3e_env.generation.requests import RequestGenerator, ScenarioTerms
from m3e_env.generation.tenant_jobs import TenantJobs
from m3e_env.problem.request import LATE

# Released with the suite: a change to anything below changes its instances.
BOARDS = ("zcu102", "zcu104")
PLATFORMS = (*streams.CHIPS, *BOARDS)
DEADLINES = {"tight": (1.25, 2.5), "loose": (2.5, 5.0)}  # in times alone
# The share of the chip's throughput that is asked for, with each of `DEADLINES`. Chosen by `edf` alone.
LOADS = {"frames": (0.75, 1.2), "serving": (0.65, 1.1), "bursts": (0.3, 0.7)}
BOARD_LOADS = {"frames": (1.1, 1.3), "serving": (1.0, 1.2), "bursts": (0.4, 0.9)}
_REQUESTS = 60  # on average
_NOISE = 0.2
_LONG = 4.0  # times the quickest tenant's time alone: a longer model is cut finely, so that it blocks less
_MOST_JOBS = (
    8_000  # bursts have no limit, but this is 250 requests of the most jobs: nine standard deviations
)


class FusedStreamRecipe(NamedTuple):
    """The seed draws whether there are weights and noise, the tenants, and then their arrivals."""

    workload: str  # one of `streams.ARRIVALS`
    platform: str
    deadlines: str
    late: str
    unseen: bool = False  # only models that training never draws
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.workload} {self.platform} {self.deadlines} {self.late} #{self.seed}"

    @property
    def max_size(self) -> tuple[int, int]:
        return _MOST_JOBS, core_count(self.platform)

    def build(self) -> Instance:
        stream = mix(np.array([self.seed]))
        weighted, noise = bool(below(stream, 2)), _NOISE * below(stream, 2)
        forms = self._forms(stream, streams.drawn_models(stream, self.unseen))
        costs = {model: _cost(self.platform, model, form) for model, form in forms.items()}
        loads = BOARD_LOADS if self.platform in BOARDS else LOADS
        load = loads[self.workload][list(DEADLINES).index(self.deadlines)]
        tenants = streams.drawn_tenants(
            stream, costs, self.workload, load, DEADLINES[self.deadlines], weighted, late=self.late
        )
        jobs = {}
        for tenant in tenants:
            run, alone = stored_run(self.platform, tenant.name, forms[tenant.name])
            jobs[tenant.name] = TenantJobs(run, None, alone, True, tenant.deadline_seconds(alone), None)
        terms = ScenarioTerms(tenants, streams.duration_of(tenants, _REQUESTS), noise, self.workload)
        return RequestGenerator(terms, jobs, "fair")(self.seed)

    def _forms(self, stream: Stream, models: list[str]) -> dict[str, str]:
        alone = {model: stored_run(self.platform, model, COARSE)[1] for model in models}
        forms = {}
        for model in models:
            whole = FINE if alone[model] > _LONG * min(alone.values()) else COARSE
            forms[model] = SPLIT if below(stream, 2) and has_form(self.platform, model, SPLIT) else whole
        return forms


def fused_settings(repeats: int, *, unseen: bool = False) -> list[FusedStreamRecipe]:
    settings = itertools.product(range(repeats), LATE, DEADLINES, streams.ARRIVALS, PLATFORMS)
    return [FusedStreamRecipe(kind, chip, due, late, unseen) for _, late, due, kind, chip in settings]


@functools.cache
def _cost(platform: str, model: str, form: str) -> streams.RequestCost:
    """From exact sums, which are the same on every machine."""
    run, alone = stored_run(platform, model, form)
    compute = 1 / math.fsum(1 / math.fsum(on_core) for on_core in run.latency.T)
    transfer = math.fsum((run.latency * run.demand).min(axis=1)) / run.bytes_per_cycle
    return streams.RequestCost(alone, run.to_seconds(max(compute, transfer)))
