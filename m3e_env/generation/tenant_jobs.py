"""From a tenant's model and a chip to the jobs of one run, and to the time that a request takes alone."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Flags
from m3e_env.base.checks import MAX_JOBS, MAX_TABLE_CELLS
from m3e_env.base.errors import InputError, errors_at, unknown_name
from m3e_env.costs.built_in import COST_MODELS, DEFAULT_COST_MODEL
from m3e_env.costs.custom import CostModel
from m3e_env.costs.tables import cost_tables
from m3e_env.files.text import shown
from m3e_env.generation.conversation_costs import (
    USUAL_CONTEXT,
    ConversationCosts,
    context_spans,
    conversation_costs,
)
from m3e_env.generation.selection import allowed_cores, measured_jobs, own_layers
from m3e_env.generation.tenant import AUTO, LAYERS, Tenant, deadline_setters
from m3e_env.jobs.partition import PARTITIONED_COST_MODELS, Partition, Partitioner
from m3e_env.platform import Platform
from m3e_env.problem.instance import Instance, allowed_table
from m3e_env.search.heft import heft_mapping
from m3e_env.simulation.simulator import simulate
from m3e_env.workloads import Workload
from m3e_env.workloads.language import at_length

_MOST_CACHED_PAIRS = 2**13
_LONGEST_JOB = 0.2  # under jobs="auto", of the scenario's tightest deadline
# A long job's demand is a mean, which hides the bursts in which cores contend. Without fusion a cut is free.
_FEWEST_UNFUSED_JOBS = 8
_WORTH_SPLITTING = 2 / 3  # of a token's time: a split makes hundreds of jobs of each, so it must save much
_PATIENCE = 10  # times its time alone: what stands in for the deadline of a tenant with none


class TenantJobs(NamedTuple):
    """What a tenant runs on one chip. Times are in seconds from an arrival, and include its leaders'."""

    run: Instance  # one run of its model, which in a conversation is the longest prompt
    partition: Partition | None  # None for layers and for measured jobs
    seconds_alone: float
    states_alone: bool  # whether that is a real schedule's, and not the longest path
    deadline: float  # or infinity
    conversation: ConversationCosts | None


class _ModelOnChip:
    """One model on one chip. It keeps every partition that it has made, with its instance."""

    def __init__(
        self,
        workload: Workload,
        chip: Platform,
        cost_model: str,
        allowed: tuple[bool, ...],
        weight_room: float,
    ) -> None:
        cores = list(itertools.compress(chip.cores, allowed))
        self.partitioner = Partitioner(workload, chip, cost_model, cores, weight_room)
        self.most_parts = len(cores) if chip.splitting else 1
        self._notices, self._allowed = workload.notices, np.array(allowed)
        self.splits = functools.cache(self._splits)
        self.cut = functools.lru_cache(maxsize=32)(self.partitioner.cut)
        self.cut_into = functools.lru_cache(maxsize=32)(lambda runs: self.partitioner.partitions([runs])[0])
        self.run = functools.lru_cache(maxsize=64)(self._run)

    def fastest(self, most: int | None = None) -> tuple[Partition, float]:
        """The fastest partition with at most that many parallel jobs, and its seconds alone.

        Under a limit every split is priced, so that a wrong estimate can't make a larger limit slower.
        """
        parts = min(most or self.most_parts, self.most_parts)
        choices = self.splits(parts, most is None and parts > 1)  # unsplit is one choice, and one cache entry
        return min(choices, key=lambda choice: choice[1])

    def least_within(self, seconds: float) -> tuple[Partition, float]:
        """The least split that takes no longer, or else the fastest."""
        if (unsplit := self.fastest(1))[1] <= seconds:
            return unsplit
        choices = self.splits(self.most_parts, False)
        least = max(seconds, min(time for _, time in choices))
        return next(choice for choice in choices if choice[1] <= least)

    def _splits(self, most: int, only_fastest: bool) -> list[tuple[Partition, float]]:
        partitions = self.partitioner.splits(most, only_fastest=only_fastest)
        return [(partition, self.run(partition, "fair")[1]) for partition in partitions]

    def _run(self, partition: Partition, sharing: str) -> tuple[Instance, float]:
        """A request, and the seconds of HEFT's schedule for it. The longest path can be out of reach."""
        fields = partition.instance_fields()
        fields["notices"] = (*self._notices, *fields["notices"])
        run = Instance(**fields, allowed=np.tile(self._allowed, (len(fields["macs"]), 1)), sharing=sharing)
        return run, run.to_seconds(simulate(run, heft_mapping(run)).makespan)


_Source = Instance | _ModelOnChip  # jobs that are given, or a model to cut into jobs


def tenant_jobs(
    tenants: Sequence[Tenant],
    rates: Sequence[float],
    chip: Platform,
    cost_model: str | CostModel | None,
    sharing: str,
    counts: dict[str, int] | None = None,
) -> dict[str, TenantJobs]:
    """For each tenant's name, its jobs. Leaders come first.

    `rates` are the mean arrivals a second, and `counts` the most arrivals, by default one each.
    """
    counts = counts or {tenant.name: 1 for tenant in tenants}
    cost_model = DEFAULT_COST_MODEL if cost_model is None else cost_model
    sources, makers = _sources(tenants, rates, counts, chip, cost_model)
    targets: dict[str, float] = {}
    setters, deadlines, uncut = deadline_setters(tenants), {}, {}
    fastest: dict[str | None, float] = {None: 0.0}
    alone: dict[str | None, float] = {None: 0.0}
    has_multiples = any(tenant.deadline_multiple for tenant in tenants)
    for tenant in tenants:
        name, source, setter = tenant.name, sources[tenant.name], setters[tenant.name]
        in_seconds = math.inf if setter.deadline_multiple else setter.deadline_seconds(0.0)
        targets[name] = (in_seconds / 2 - alone[tenant.after]) / tenant.repeats
        if isinstance(source, Instance):
            seconds = least = _path_seconds(source)
        else:
            uncut[name], seconds = _split(source, tenant, targets[name])
            least = source.fastest()[1] if has_multiples else seconds
        fastest[name] = fastest[tenant.after] + tenant.repeats * least
        alone[name] = alone[tenant.after] + tenant.repeats * seconds
        deadlines[name] = setter.deadline_seconds(fastest[name])

    tightest = min(_PATIENCE * alone[name] if time == math.inf else time for name, time in deadlines.items())
    tightest = min(tightest, *(tenant.token_deadline or math.inf for tenant in tenants))
    longest = _LONGEST_JOB * tightest * chip.clock_ghz * 1e9
    fewest = _FEWEST_UNFUSED_JOBS if len(chip.cores) > 1 and not chip.fusion else 1
    jobs: dict[str, TenantJobs] = {}
    for tenant in tenants:
        source, partition = sources[tenant.name], None
        cuts = (tenant.jobs, math.inf) if isinstance(tenant.jobs, int) else (fewest, longest)
        conversation = None
        if tenant.prompt:
            price = functools.partial(
                _cut_alike, tenant, makers[tenant.name], targets[tenant.name], cuts, sharing
            )
            with errors_at(f"tenant {shown(tenant.name)}"):
                conversation = conversation_costs(
                    tenant, counts[tenant.name], price, most_jobs(len(chip.cores))
                )
        if isinstance(source, Instance):
            run, seconds = source, _path_seconds(source)
        else:
            partition = source.cut(uncut[tenant.name], *cuts)
            run, seconds = source.run(partition, sharing)
            if notices := _nearest_notices(tenant, source, chip):
                run = dataclasses.replace(run, notices=(*run.notices, *notices))
        leader = jobs[tenant.after] if tenant.after else None
        seconds = tenant.repeats * seconds + (leader.seconds_alone if leader else 0.0)
        is_stated = partition is not None or bool(leader and leader.states_alone)
        jobs[tenant.name] = TenantJobs(
            run, partition, seconds, is_stated, deadlines[tenant.name], conversation
        )
    return jobs


def most_jobs(cores: int) -> int:
    return min(MAX_JOBS, MAX_TABLE_CELLS // cores)


def _split(model: _ModelOnChip, tenant: Tenant, target: float) -> tuple[Partition, float]:
    """`target` is the seconds alone that are fast enough for "auto", or infinity with no such deadline."""
    if tenant.split == AUTO and target < math.inf:
        return model.least_within(target)
    return model.fastest(tenant.split if isinstance(tenant.split, int) else None)


def _token_split(model: _ModelOnChip, tenant: Tenant, make: Callable[[Workload], _Source]) -> Partition:
    """Whether "auto" splits tokens at all is decided at one context, so long answers have few jobs too."""
    target = (tenant.token_deadline or math.inf) / 2
    if tenant.split == AUTO:
        usual = make(at_length(tenant.workload, 1, USUAL_CONTEXT - 1))
        assert isinstance(usual, _ModelOnChip)
        if _split(usual, tenant, target)[1] > _WORTH_SPLITTING * usual.fastest(1)[1]:
            return model.fastest(1)[0]
    return _split(model, tenant, target)[0]


def lone_token(model: Workload, context: int, chip: Platform) -> tuple[Partition, float]:
    """A token at that context, split as in a conversation with no deadlines, and its seconds alone."""

    def make(token: Workload) -> _ModelOnChip:
        allowed = (True,) * len(chip.cores)
        return _cached_model(token, chip, DEFAULT_COST_MODEL, allowed, 1024 * chip.weight_buffer_kb)

    longest = next(high for _, high in context_spans(model) if context <= high)
    own, last = (make(at_length(model, 1, length - 1)) for length in (context, longest))
    partition = own.cut_into(tuple(_token_split(last, Tenant("token", model), make).runs))
    return partition, own.run(partition, "fair")[1]


def _cut_alike(
    tenant: Tenant,
    make: Callable[[Workload], _Source],
    prompt_target: float,
    cuts: tuple[int, float],
    sharing: str,
    workloads: Sequence[Workload],
    are_tokens: bool,
) -> tuple[Partition | None, list[tuple[Instance, float]]]:
    """A conversation's `Pricing`."""
    sources = [make(workload) for workload in workloads]
    models = [source for source in sources if isinstance(source, _ModelOnChip)]
    if not models:
        return None, [(run, _path_seconds(run)) for run in sources if isinstance(run, Instance)]
    whole = (
        _token_split(models[-1], tenant, make) if are_tokens else _split(models[-1], tenant, prompt_target)[0]
    )
    last = models[-1].cut(whole, *cuts)
    partitions = [*(model.cut_into(tuple(last.runs)) for model in models[:-1]), last]
    return last, [model.run(partition, sharing) for model, partition in zip(models, partitions, strict=True)]


def _sources(
    tenants: Sequence[Tenant],
    rates: Sequence[float],
    counts: dict[str, int],
    chip: Platform,
    cost_model: str | CostModel,
) -> tuple[dict[str, _Source], dict[str, Callable[[Workload], _Source]]]:
    """Each tenant's source, and what makes one for its other lengths. The busiest fill the weight buffer."""
    leaders: dict[str, set[str]] = {}
    for tenant in tenants:
        leaders[tenant.name] = {tenant.after, *leaders[tenant.after]} if tenant.after else set()
    sources: dict[str, _Source] = {}
    makers: dict[str, Callable[[Workload], _Source]] = {}
    weight_room = 1024 * chip.weight_buffer_kb
    for _, tenant in sorted(zip(rates, tenants, strict=True), key=lambda pair: -pair[0]):
        with errors_at(f"tenant {shown(tenant.name)}"):
            allowed = allowed_cores(tenant, chip)
            if tenant.costs is not None:
                run = measured_jobs(tenant, tenant.costs, chip, leaders[tenant.name])
                sources[tenant.name] = _restricted(run, allowed)
                continue
            workload = own_layers(tenant, tenants, leaders[tenant.name])
            if tenant.prompt:
                workload = at_length(
                    workload, int(tenant.length_bounds("prompt", counts[tenant.name])[1].max()), 0
                )
            make = makers[tenant.name] = functools.partial(
                _source, tenant, chip, cost_model, allowed, weight_room
            )
            source = sources[tenant.name] = make(workload)
            if isinstance(source, _ModelOnChip):
                weight_room -= source.partitioner.kept_weights
    return sources, makers


def _source(
    tenant: Tenant,
    chip: Platform,
    cost_model: str | CostModel,
    allowed: Flags,
    weight_room: float,
    workload: Workload,
) -> _Source:
    # Training makes thousands of scenarios from the same few models and chips.
    is_small = len(workload.layers) * len(chip.cores) <= _MOST_CACHED_PAIRS
    if tenant.jobs != LAYERS and cost_model in PARTITIONED_COST_MODELS:
        make = _cached_model if is_small else _ModelOnChip
        return make(workload, chip, str(cost_model), tuple(allowed), weight_room)
    _check_layers_will_do(tenant, cost_model)
    layer_jobs = _cached_layer_jobs if is_small and isinstance(cost_model, str) else _layer_jobs
    return _restricted(layer_jobs(workload, chip, cost_model), allowed)


def _restricted(run: Instance, allowed: Flags) -> Instance:
    return run if allowed.all() else dataclasses.replace(run, allowed=allowed & allowed_table(run))


def _layer_jobs(workload: Workload, chip: Platform, cost_model: str | CostModel) -> Instance:
    tables = cost_tables(workload.layers, chip, cost_model, name=workload.name, own_models=True)
    tables["notices"] = (*workload.notices, *tables["notices"])
    return Instance(**tables, edges=np.array(workload.edges, np.int64).reshape(-1, 2))


_cached_model = functools.lru_cache(maxsize=128)(_ModelOnChip)
_cached_layer_jobs = functools.lru_cache(maxsize=256)(_layer_jobs)


def _check_layers_will_do(tenant: Tenant, cost_model: str | CostModel) -> None:
    if isinstance(tenant.jobs, int) or (isinstance(tenant.split, int) and tenant.split > 1):
        if isinstance(cost_model, str) and cost_model not in COST_MODELS:
            raise unknown_name("cost model", cost_model, COST_MODELS)
        raise InputError(
            f"jobs and split need a cost model that counts real bytes, such as {DEFAULT_COST_MODEL}; "
            "under any other, each layer is a job"
        )


def _nearest_notices(tenant: Tenant, model: _ModelOnChip, chip: Platform) -> list[str]:
    notices, operators = [], len(model.partitioner.table.work)
    if isinstance(tenant.jobs, int) and tenant.jobs > operators:
        notices.append(
            f"its model has {operators:,} operators, so it gets that many jobs, not {tenant.jobs:,}"
        )
    if isinstance(tenant.split, int) and tenant.split > model.most_parts:
        cause = (
            f"it may use {model.most_parts} of the cores"
            if chip.splitting
            else f"{chip.name} has no splitting"
        )
        notices.append(f"{cause}, so its split is {model.most_parts}, not {tenant.split}")
    return [f"tenant {shown(tenant.name)}: {notice}" for notice in notices]


def _path_seconds(run: Instance) -> float:
    return run.to_seconds(float(run.graph.path[0]))
