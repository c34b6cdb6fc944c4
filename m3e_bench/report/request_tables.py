"""The tables of misses and latency: for each method, and for each of its tenants."""

from collections.abc import Sequence

import numpy as np

from m3e_bench.report.bootstrap import mean_estimate
from m3e_bench.report.energy import mean_of
from m3e_bench.report.grid import Grid, Searches
from m3e_bench.report.result_tables import scope, spread
from m3e_bench.report.statistics import Standing, paired_points, reference_of
from m3e_bench.report.table import ReportTable
from m3e_bench.report.tenants import TenantLine, worst_tenant
from m3e_bench.report.text import (
    NOTHING,
    duration,
    joules,
    number,
    percent,
    rank_text,
    signed_percent,
    with_interval,
)
from m3e_env.analysis import TenantAnswers
from m3e_env.base.arrays import Floats

_MEANS = ("antt", "mean_latency", "system_throughput", "fairness", "energy")


def answers_table(grid: Grid, lines: Sequence[Standing], tenants: Sequence[TenantLine]) -> ReportTable:
    reference, methods = reference_of(grid), {searches.label: searches for searches in grid.methods}
    draws = grid.draws[[case.has_deadlines for case in grid.cases]]
    cells, records = [], []
    for line in lines:
        searches, worst = methods[line.method], worst_tenant(tenants, line.method)
        found = searches.answers
        means = {name: mean_of(getattr(each, name, None) for each in found) for name in _MEANS}
        missed = behind = None
        if (shares := _misses(grid, searches)).size:
            missed = mean_estimate(shares, draws)
            if searches is not reference:
                behind = mean_estimate(paired_points(shares, _misses(grid, reference)), draws)
        cells.append(
            {
                "#": rank_text(line.rank),
                "Method": line.method,
                "Kind": NOTHING if not searches.ok else "online" if line.online else "clairvoyant",
                "Missed (%)": with_interval(missed) if missed else "",
                "Difference (points)": with_interval(behind, signed_percent) if behind else "",
                "ANTT": _fixed(means["antt"]),
                "Worst tenant": _worst_text(worst),
                "Mean latency": duration(means["mean_latency"]),
                "STP": _fixed(means["system_throughput"]),
                "Fairness": _fixed(means["fairness"]),
                "Energy": "" if means["energy"] is None else joules(means["energy"]),
                "No result": f"{line.failed:,} of {line.runs:,}" if line.failed else "",
            }
        )
        records.append(
            {"rank": line.rank, "method": line.method, "online": line.online}
            | spread("misses", missed)
            | {"reference": reference.label, **spread("difference", behind)}
            | {name: means[name] for name in ("antt", "system_throughput", "fairness")}
            | {"mean_latency_seconds": means["mean_latency"], "energy_j": means["energy"]}
            | {"worst_tenant": worst and worst.title, "worst_tenant_missed": worst and worst.tenant.missed}
            | {"worst_tenant_antt": worst and worst.tenant.antt, "runs": line.runs, "failed": line.failed}
        )
    order = grid.run.objective + " and then ANTT" * (grid.run.objective == "misses")
    caption = f"Ranked by {order}, with means over each method's searches. {scope(grid)}"
    if any(row["Difference (points)"] for row in cells):
        caption += f" The difference is from {reference.label}'s misses, paired by instance and seed."
    if any(line.rank is None for line in lines):
        caption += " A clairvoyant method knows the future, so it is a reference and has no rank."
    return ReportTable("answers", caption, cells, records, left=("Method", "Kind", "Worst tenant"))


def tenants_table(grid: Grid, lines: Sequence[TenantLine]) -> ReportTable:
    reference = reference_of(grid).label
    cells = [
        {"Tenant": line.title, "Method": grid.title_of(line.method)}
        | tenant_cells(line.tenant, line.repeats)
        | {"Difference (points)": with_interval(line.behind, signed_percent) if line.behind else ""}
        for line in lines
    ]
    records = [
        {"workload": line.workload, "method": line.method, **tenant_record(line.tenant, line.repeats)}
        | {"reference": reference, **spread("difference", line.behind)}
        for line in lines
    ]
    caption = f"Each tenant's requests, over all of a method's searches. {scope(grid)}"
    if any(line.behind for line in lines):
        caption += f" The difference is from its misses under {reference}, paired by instance and seed."
    return ReportTable("tenants", caption, cells, records, left=("Tenant", "Method"))


def tenant_cells(tenant: TenantAnswers, repeats: int = 1) -> dict[str, str]:
    return {
        "Requests": number(tenant.requests / repeats),
        "Missed (%)": "" if tenant.missed is None else percent(tenant.missed),
        "Mean latency": duration(tenant.mean_latency),
        "p99 latency": duration(tenant.p99_latency),
        "Alone": duration(tenant.alone),
        "ANTT": _fixed(tenant.antt),
        "Energy a request": "" if tenant.energy is None else joules(tenant.energy / tenant.requests),
    }


def tenant_record(tenant: TenantAnswers, repeats: int) -> dict[str, object]:
    """Requests and energy are totals over the instances, each of which was searched `repeats` times."""
    return {
        "tenant": tenant.name,
        "requests": tenant.requests / repeats,
        "missed": tenant.missed,
        "mean_latency_seconds": tenant.mean_latency,
        "p99_latency_seconds": tenant.p99_latency,
        "alone_seconds": tenant.alone,
        "antt": tenant.antt,
        "energy_j": None if tenant.energy is None else tenant.energy / repeats,
    }


def _misses(grid: Grid, searches: Searches) -> Floats:
    """On the instances with deadlines, as (instances, checkpoints, seeds). Infinite without a result."""
    shares = [np.inf if each is None else each.misses or 0.0 for each in searches.answers]
    return np.reshape(shares, searches.shape)[[case.has_deadlines for case in grid.cases]]


def _worst_text(worst: TenantLine | None) -> str:
    if worst is None:
        return NOTHING
    missed = worst.tenant.missed
    return f"{worst.title} ({f'{100 * missed:.3g}% missed' if missed else f'ANTT {worst.tenant.antt:.2f}'})"


def _fixed(value: float | None) -> str:
    return NOTHING if value is None else f"{value:,.2f}"
