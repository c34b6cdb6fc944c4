"""What became of each tenant's model on one chip: its jobs, what stays on chip, and the bytes that move."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from m3e_env.costs.built_in import buffer_bytes
from m3e_env.generation.scenario_generator import ScenarioGenerator
from m3e_env.generation.tenant_jobs import TenantJobs
from m3e_env.jobs.partition import Partition
from m3e_env.platform import Core, Platform
from m3e_env.problem.instance import allowed_table


@dataclass(frozen=True)
class PlacedOperator:
    name: str
    kind: str
    output: Literal["whole", "stripe", "memory"]  # how its result stays in the buffer, or that it leaves
    live_bytes: float  # written so far and still to be read, once it has run
    buffer_bytes: float  # taken meanwhile, on each core that shares it


@dataclass(frozen=True)
class Stage:
    """One job, or several equal ones side by side."""

    name: str
    parts: int
    seconds: float  # of one part, with the memory to itself
    dram_bytes: float  # of all the parts
    operators: list[PlacedOperator]  # none for layers and for measured jobs


@dataclass(frozen=True)
class TenantPlan:
    """One run of a tenant's model, on the core that suits it best. Its times are those of a whole request."""

    name: str
    core: str | None  # None where each job is shown on its own best core
    buffer_bytes: float | None
    seconds_alone: float
    deadline_seconds: float | None
    dram_bytes: float
    floor_bytes: float | None  # the inputs, outputs and weights outside the weight buffer, each moved once
    stages: list[Stage]


def tenant_plans(source: ScenarioGenerator, chip: Platform) -> list[TenantPlan]:
    """A language model has one for its longest prompt, and one for its tokens."""
    plans = []
    for tenant in source.scenario.leaders_first:
        jobs = source.tenant_jobs[tenant.name]
        spans = jobs.conversation.spans if jobs.conversation else ()
        plans.append(_plan(tenant.name + ", its longest prompt" * bool(spans), jobs, chip))
        for span in spans[:1] if spans and spans[0].is_token else ():
            due = tenant.token_deadline or math.inf
            token = TenantJobs(span.run, span.partition, float(span.seconds[-1]), True, due, None)
            plans.append(_plan(f"{tenant.name}, a token at {span.lengths[-1]:,}", token, chip))
    return plans


def _plan(name: str, jobs: TenantJobs, chip: Platform) -> TenantPlan:
    run, partition = jobs.run, jobs.partition
    latency = np.where(allowed_table(run), run.latency, np.inf)
    best = (
        latency.argmin(axis=1) if partition is None else np.full(run.num_jobs, latency.sum(axis=0).argmin())
    )
    cycles, demand = (table[np.arange(run.num_jobs), best].tolist() for table in (run.latency, run.demand))
    core, stages, job = chip.cores[best[0]], [], 0
    if partition is None:
        for title, time, rate in zip(run.job_names, cycles, demand, strict=True):
            stages.append(Stage(title, 1, run.to_seconds(time), time * rate, []))
    else:
        operators = _operators(partition, core)
        for each in partition.runs:
            costs = run.to_seconds(cycles[job]), each.parts * cycles[job] * demand[job]
            stages.append(
                Stage(partition.run_name(each), int(each.parts), *costs, operators[each.first : each.stop])
            )
            job += each.parts
    return TenantPlan(
        name,
        core.label if partition else None,
        float(buffer_bytes(core)) if partition else None,
        jobs.seconds_alone,
        None if math.isinf(jobs.deadline) else jobs.deadline,
        sum(stage.dram_bytes for stage in stages),
        partition.floor() if partition else None,
        stages,
    )


def _operators(partition: Partition, core: Core) -> list[PlacedOperator]:
    table, (decisions, kept) = partition.table, partition.on[core].plan
    live, operators = table.live_bytes()[1:].tolist(), []
    for at, (name, kind) in enumerate(zip(table.names, table.kinds, strict=True)):
        tensor, decision = partition.parts.tensors[at], decisions[at]
        in_cascade = tensor["last"] > at and decisions["cascade"][tensor["last"]] == decision["cascade"]
        output: Literal["whole", "stripe", "memory"] = "memory"
        if not tensor["leaves"] and (kept[at] or in_cascade):
            rolls = not kept[at] and 0 < decision["step"] < table.height[at]
            output = "stripe" if rolls else "whole"
        operators.append(PlacedOperator(name, kind, output, live[at], float(decision["room"])))
    return operators
