"""The stages of `magma-plus` on requests."""

import functools

import numpy as np

from m3e_env import Instance, SampleCounter
from m3e_env.base.random_stream import new_stream
from m3e_env.bound.paths import closed_form
from m3e_env.search.heft import heft_plan
from m3e_env.simulation.event_scorer import mapping_in_order
from magma.pacing import has_time
from magma.plus.requests.fitting import fit_policy
from magma.plus.requests.nudging import nudge_genes
from magma.plus.requests.queue_walk import edit_queues
from magma.plus.requests.workshop import open_workshop

_PROVEN = 1.0 + 1e-9  # this near the bound, only rounding is left
_FITTING_END = 0.3  # a share of the budget, like the next
_NUDGING_END = {"antt": 0.65, "misses": 0.85}  # one edit of the queues seldom saves a request
_NUDGING_BESIDE_FITTING = 0.5  # for the other objectives, where queue edits make more of a long budget
_MOST_FITTING = 3_000  # samples: by then the strategy has settled


def search_requests(counter: SampleCounter, rng: np.random.Generator) -> None:
    instance = counter.instance
    counter.score(mapping_in_order(*heft_plan(instance), instance.num_cores))
    bound = closed_form(instance) if counter.objective == "makespan" else float(counter.objective == "antt")
    if counter.best_rank > bound * _PROVEN and has_time(counter, counter.seconds):
        _improve(counter, rng, bound * _PROVEN)
    counter.proven_optimal = counter.best_value <= bound * _PROVEN


def _improve(counter: SampleCounter, rng: np.random.Generator, target: float) -> None:
    shop, stream = open_workshop(counter, target), new_stream(int(rng.integers(2**63)))
    began = counter.fraction_spent
    policy = fit_policy(shop, counter, rng, began + (1.0 - began) * _FITTING_END, _MOST_FITTING)
    until = min((1.0 + _NUDGING_BESIDE_FITTING) * counter.fraction_spent, 1.0)
    if counter.objective in _NUDGING_END:
        until = began + (1.0 - began) * _NUDGING_END[counter.objective]
    if has_time(counter, shop.step_seconds):
        nudge_genes(shop, counter, policy, stream, until)
    if has_time(counter, shop.step_seconds):
        edit_queues(shop, counter, stream)


@functools.cache
def load_kernels() -> None:
    tiny = Instance.from_tables([[2.0, 3.0], [3.0, 5.0], [5.0, 7.0]], [[0.7, 0.9]] * 3, 1.0, sharing="fair")
    search_requests(SampleCounter(tiny, samples=20), np.random.default_rng(0))
