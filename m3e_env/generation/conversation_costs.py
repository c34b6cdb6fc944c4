"""The jobs of a tenant's prompts and tokens at every length that it can have, from a few that are costed.

Lengths fall into spans. All in one span share their cuts, and their costs lie on a curve through its costed
lengths: a line for tokens, whose cache grows evenly, and a parabola for prompts, whose attention grows as a
square. The tokens' spans are fixed, so that no token's jobs tell how long its answer will be.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.errors import InputError
from m3e_env.costs.built_in import TABLES
from m3e_env.generation.tenant import Tenant
from m3e_env.jobs.partition import Partition
from m3e_env.problem.graph import first_jobs
from m3e_env.problem.instance import Instance
from m3e_env.workloads import Workload
from m3e_env.workloads.language import at_length

COSTS = (*TABLES, "macs")  # the fields of an instance that change with the length
_ENERGY_PARTS = ("mac_energy", "buffer_energy", "memory_energy")
USUAL_CONTEXT = 1024
_CONTEXTS = (1, *(USUAL_CONTEXT * 8**step for step in range(5)))

# The cuts that suit the last workload, and each one's run and seconds alone. The flag says they are tokens.
Pricing = Callable[[Sequence[Workload], bool], tuple[Partition | None, list[tuple[Instance, float]]]]


class Span(NamedTuple):
    """The prompts, or the tokens' contexts, from `low` to the last of the costed `lengths`."""

    is_token: bool
    low: int
    lengths: tuple[int, ...]
    runs: tuple[Instance, ...]
    seconds: Floats  # alone, at each of the lengths
    partition: Partition | None  # of the last; None for layers

    @property
    def run(self) -> Instance:
        return self.runs[-1]

    def labelled_run(self) -> Instance:
        kind = "token" if self.is_token else "prompt"
        return dataclasses.replace(self.run, job_names=[f"{kind}: {name}" for name in self.run.job_names])

    def holds(self, lengths: Ints) -> np.ndarray:
        return (self.low <= lengths) & (lengths <= self.lengths[-1])

    def seconds_at(self, lengths: Ints) -> Floats:
        return self._curve(self.seconds, lengths)

    def costs_at(self, lengths: Ints) -> dict[str, Floats]:
        """Those of the `COSTS` that the runs have, with a first axis for the lengths."""
        known = {
            name: np.array([getattr(run, name) for run in self.runs])
            for name in COSTS
            if getattr(self.run, name) is not None
        }
        demands = known.pop("demand")
        costs = {name: self._curve(table, lengths) for name, table in known.items()}
        if costs.keys() >= {*_ENERGY_PARTS}:  # each is held within its own values
            costs["energy"] = np.sum([costs[name] for name in _ENERGY_PARTS], axis=0)
        moved = self._curve(known["latency"] * demands, lengths)
        return costs | {"demand": np.minimum(moved / costs["latency"], demands.max(axis=0))}

    def _curve(self, values: Floats, lengths: Ints) -> Floats:
        """Lagrange's polynomial. Where a tensor begins to spill it could swing out, so it is held within."""
        total = np.zeros((len(lengths), *values.shape[1:]))
        for length, value in zip(self.lengths, values, strict=True):
            weight = np.ones(len(lengths))
            for other in self.lengths:
                if other != length:
                    weight *= (lengths - other) / (length - other)
            total += np.multiply.outer(weight, value)
        return np.clip(total, values.min(axis=0), values.max(axis=0))


class ConversationCosts(NamedTuple):
    """One tenant's spans, and the most that its conversations can hold together."""

    spans: tuple[Span, ...]
    most_requests: int
    most_jobs: int
    most_edges: int
    most_seconds: float  # that one takes alone


def conversation_costs(tenant: Tenant, count: int, price: Pricing, most_jobs: int) -> ConversationCosts:
    """For the tenant's first `count` conversations. They are refused as soon as they pass `most_jobs`."""
    (shortest, longest), answers = (
        tenant.length_bounds("prompt", count),
        tenant.length_bounds("tokens", count)[1],
    )
    model, spans = tenant.workload, list[Span]()
    sizes = np.zeros((2, 2, count))  # of each conversation: prompt and tokens × jobs and edges
    seconds = np.zeros((2, count))
    is_drawn = bool((shortest < longest).any())

    def add(is_token: bool, low: int, lengths: tuple[int, ...], runs_each: Ints) -> None:
        workloads = [at_length(model, *((1, n - 1) if is_token else (n, 0))) for n in lengths]
        partition, priced = price(workloads, is_token)
        runs, alone = zip(*priced, strict=True)
        spans.append(span := Span(is_token, low, lengths, runs, np.array(alone), partition))
        # Before a run come the last jobs of another, which are no more than the cores or its own.
        entries = len(first_jobs(span.run.graph))
        size = np.outer([span.run.num_jobs, len(span.run.edges) + entries * span.run.num_cores], runs_each)
        join = np.maximum if is_drawn else np.add
        join(sizes[int(is_token)], size, out=sizes[int(is_token)])
        join(seconds[int(is_token)], max(alone) * runs_each, out=seconds[int(is_token)])
        if sizes[:, 0].sum() > most_jobs:
            raise InputError(_too_many(tenant, count, answers, spans, most_jobs))

    for low, high in context_spans(model):
        reach = np.minimum(longest + answers - 1, high) - np.maximum(shortest, low)
        if (within := np.where(answers > 1, np.maximum(reach, 0), 0)).any():
            add(True, low + 1, tuple(dict.fromkeys((max(low, 2), high))), answers - 1 if is_drawn else within)
    possible = np.arange(shortest.min(), longest.max() + 1) if is_drawn else np.unique(longest)
    octaves = np.ceil(np.log2(possible))
    for octave in np.unique(octaves)[::-1]:  # the longest have the most jobs
        own = possible[octaves == octave].tolist()
        lengths = tuple(own) if len(own) <= 3 else (own[0], (own[0] + own[-1]) // 2, own[-1])
        add(False, own[0], lengths, ((own[0] <= longest) & (shortest <= own[-1])).astype(np.int64))
    jobs, edges = sizes.sum(axis=(0, 2)).astype(int).tolist()
    return ConversationCosts(tuple(spans), int(answers.sum()), jobs, edges, float(seconds.sum(axis=0).max()))


def context_spans(model: Workload) -> list[tuple[int, int]]:
    """Past a sliding window a block's cache stops growing, so a span ends there."""
    assert model.decoder is not None
    windows = {stack.window for stack in model.decoder.stacks if stack.window}
    return list(itertools.pairwise(sorted({*_CONTEXTS, *windows})))


def _too_many(tenant: Tenant, count: int, answers: Ints, spans: Sequence[Span], most_jobs: int) -> str:
    sizes = [
        f"a {kind} has up to {max(jobs):,}"
        for kind in ("prompt", "token")
        if (jobs := [span.run.num_jobs for span in spans if span.is_token == (kind == "token")])
    ]
    conversations = f"{count:,} conversation{'s' * (count > 1)}"
    return (
        f"it passes the limit of {most_jobs:,} jobs, with up to {conversations} and "
        f"{answers.sum():,} tokens, where {' and '.join(sizes)}; lower {tenant.conversation_knobs}, "
        "or take fewer jobs for each with jobs = 1 and split = 1"
    )
