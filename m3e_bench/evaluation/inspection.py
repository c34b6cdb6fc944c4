"""What `m3e inspect` shows of one chip: a group's costs on each type of core, or a scenario's jobs."""

import collections
from collections.abc import Sequence
from typing import Any

from m3e_bench.plain_text import format_table, printable
from m3e_bench.report.text import counted, duration
from m3e_env import Instance, Platform
from m3e_env.analysis.partition import TenantPlan
from m3e_env.base.arrays import Floats
from m3e_env.plots.gantt.layout import with_prefix


def costs_text(instance: Instance, platform: Platform) -> str:
    columns = {
        "job": [*map(str, range(instance.num_jobs)), "all"],
        "tenant": [*instance.tenants, ""],
        "name": [*instance.job_names, ""],
    }
    if instance.macs is not None:
        columns["MACs"] = [f"{macs:,.0f}" for macs in (*instance.macs, instance.macs.sum())]
    lines = [
        f"{instance.name} on {platform.name}: {instance.cost_model} costs, "
        f"{platform.bandwidth:g} GB/s shared, {instance.clock_ghz:g} GHz"
    ]
    for number, cores in enumerate(_core_types(platform), 1):
        lines.append(f"type {number}: {len(cores)} × {platform.cores[cores[0]].label}")
        latency, rate = instance.latency[:, cores[0]], instance.demand[:, cores[0]] * instance.clock_ghz
        runs = [_runs(instance, job, cores[0]) for job in range(instance.num_jobs)]
        for unit, values in (
            ("cycles", (*latency, latency.sum())),
            ("GB/s", (*rate, latency @ rate / latency.sum())),
        ):
            cells = zip(values, (*runs, all(runs)), strict=True)
            columns[f"{unit} on {number}"] = [_figure(value) if known else "-" for value, known in cells]
    rows = list(zip(*columns.values(), strict=True))
    return "\n".join(
        [*map(printable, lines), "", format_table(list(columns), rows, "><<".ljust(len(columns), ">"))]
    )


def costs_data(instance: Instance, platform: Platform) -> dict[str, Any]:
    types = _core_types(platform)

    def costs(table: Floats, job: int) -> list[float | None]:
        return [float(table[job, core]) if _runs(instance, job, core) else None for core, *_ in types]

    jobs = [
        {
            "job": job,
            "name": instance.job_names[job],
            "tenant": instance.tenants[job],
            "macs": None if instance.macs is None else int(instance.macs[job]),
            "latency_cycles": costs(instance.latency, job),
            "demand_bytes_per_cycle": costs(instance.demand, job),
            "energy_j": None if instance.energy is None else costs(instance.energy, job),
        }
        for job in range(instance.num_jobs)
    ]
    return {
        "name": instance.name,
        "platform": platform.name,
        "cost_model": instance.cost_model,
        "bandwidth_gb_per_s": platform.bandwidth,
        "clock_ghz": instance.clock_ghz,
        "notices": instance.notices,
        "core_types": [{"name": platform.cores[cores[0]].label, "cores": cores} for cores in types],
        "jobs": jobs,
    }


def _core_types(platform: Platform) -> list[list[int]]:
    """The cores that are alike, so that their costs are shown once."""
    alike: dict[object, list[int]] = {}
    for index, core in enumerate(platform.cores):
        alike.setdefault(core, []).append(index)
    return list(alike.values())


def _runs(instance: Instance, job: int, core: int) -> bool:
    """Where a job can't run, its tables hold stand-ins, which are no costs to show."""
    return instance.allowed is None or bool(instance.allowed[job, core])


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def plans_text(title: str, plans: Sequence[TenantPlan]) -> str:
    """Each tenant's jobs, and then the tenants side by side."""
    rows = [
        [
            plan.name,
            f"{sum(stage.parts for stage in plan.stages):,}",
            _bytes(plan.dram_bytes),
            _bytes(plan.floor_bytes),
            duration(plan.seconds_alone, 4),
            duration(plan.deadline_seconds, 4),
        ]
        for plan in plans
    ]
    summary = format_table(["tenant", "jobs", "DRAM", "floor", "alone", "deadline"], rows, "<>>>>>")
    key = (
        "Results stay on chip whole, or as a rolling stripe. The floor moves weights, input and output once."
    )
    return "\n\n".join([printable(title), *map(_jobs_text, plans), summary, key])


def _jobs_text(plan: TenantPlan) -> str:
    header = ["job", "side by side", "operators", "stay whole", "as stripes", "time", "DRAM"]
    rows = []
    for stage in plan.stages:
        outputs = collections.Counter(operator.output for operator in stage.operators)
        counts = stage.parts, len(stage.operators) or 1, outputs["whole"], outputs["stripe"]
        rows.append([stage.name, *map(str, counts), duration(stage.seconds, 4), _bytes(stage.dram_bytes)])
    where = f"on {plan.core}" if plan.core else "each on its fastest core"
    heading = f"{plan.name}: {counted(len(plan.stages), 'step')}, {where}"
    return f"{printable(heading)}\n{format_table(header, rows, '<>>>>>>')}"


def _bytes(amount: float | None) -> str:
    return "-" if amount is None else with_prefix(amount, "B")
