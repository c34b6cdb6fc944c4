"""A finished comparison as text for a terminal, and as data for scripts."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import Any

from m3e_bench.evaluation.files import Best, best_of_each_case
from m3e_bench.gaps import proven_bounds
from m3e_bench.plain_text import format_table, printable
from m3e_bench.records import Case, Row, Run
from m3e_bench.report.designs import compare_designs
from m3e_bench.report.grid import Grid
from m3e_bench.report.result_tables import designs_table, ranking_table
from m3e_bench.report.statistics import standings
from m3e_bench.report.table import ReportTable
from m3e_bench.report.text import NOTHING, counted, duration, is_time, number, percent
from m3e_bench.runner.results_table import result_records
from m3e_env import Schedule
from m3e_env.analysis import explain

_MOST_LINES = 16  # of cores, tenants or instances; the files hold them all


def summary_text(run: Run) -> str:
    best = best_of_each_case(run)
    if len(run.cases) == 1:
        parts = [_one_case(run, run.cases[0])]
        parts += [
            f"Best mapping, by {printable(b.row.method)}: {explanation_text(b.schedule())}" for b in best
        ]
    else:
        parts = [_table_text(table) for table in _tables(run)]
        if 0 < len(best) <= _MOST_LINES:
            parts.append(_limits(best))
    return "\n\n".join([*parts, *map(printable, run.notes)])


def summary_data(run: Run) -> dict[str, Any]:
    tables = {table.name: table.records for table in _tables(run)}
    best = [
        {"instance": each.case.name, "solver": each.row.method, "seed": each.row.seed}
        | {"queues": each.row.queues, **dataclasses.asdict(explain(each.schedule()))}
        for each in best_of_each_case(run)
    ]
    return {
        "results": result_records(run),
        "ranking": [_finite(record) for record in tables["ranking"]],
        "designs": tables.get("designs", []),
        "best": best,
        "notes": run.notes,
    }


def explanation_text(schedule: Schedule) -> str:
    """The time, the limit, each core's use and each tenant's finish."""
    instance, found = schedule.instance, explain(schedule)
    shares = zip(
        instance.core_names, schedule.mapping.queues, found.utilisation, found.stall_share, strict=True
    )
    cores = [
        [name, f"{len(jobs):,}", f"{busy:.1%}", f"{stalled:.1%}"] for name, jobs, busy, stalled in shares
    ]
    tenants = [
        [name, number(cycles), duration(instance.to_seconds(cycles), 4)]
        for name, cycles in sorted(found.tenant_finish.items(), key=lambda tenant: -tenant[1])
    ]
    return "\n\n".join(
        [
            f"{number(found.makespan)} cycles, {duration(found.seconds, 4)}\n"
            f"The limit is {found.limit}: {printable(found.reason)}.",
            _short_table(["Core", "Jobs", "Busy", "Stalled"], cores, "<>>>"),
            _short_table(["Tenant", "Finish (cycles)", "Finish"], tenants, "<>>"),
        ]
    )


def _one_case(run: Run, case: Case) -> str:
    instance = case.instance
    by_method = {
        method.label: [row for row in run.rows if row.method == method.label] for method in run.methods
    }
    ordered = sorted(by_method.values(), key=lambda rows: (_mean(rows, "value"), _mean(rows, "seconds")))
    heading = (
        f"{case.name}: {counted(instance.num_jobs, 'job')}, {counted(instance.num_cores, 'core')}, "
        f"{instance.cost_model} costs."
    )
    if len(run.rows) > len(run.methods):
        heading += f" Means over {counted(len(run.seeds), 'seed')}."
    bound = proven_bounds(run)[case.name]
    if run.goal.bounded:
        heading += f" No mapping takes under {number(bound)} {run.goal.unit}."
    cells = [_method_cells(run, case, rows, bound) for rows in ordered]
    return _table_text(ReportTable("methods", heading, cells, (), left=("Method",)))


def _method_cells(run: Run, case: Case, rows: Sequence[Row], bound: float | None) -> dict[str, str]:
    good, instance = [row for row in rows if row.status == "ok"], case.instance
    makespan = _mean(rows, "makespan")
    seconds = instance.to_seconds(makespan)
    gaps = [gap for row in good if (gap := run.goal.proven_gap(row.value or 0.0, bound)) is not None]
    trained = [record.get("seconds") or math.nan for record in run.training.get(rows[0].method, ())]
    figures = {
        f"{run.objective} ({run.goal.unit})": "" if is_time(run.goal) else number(_mean(rows, "value")),
        "Makespan (cycles)": number(makespan),
        "Makespan": duration(seconds, 4),
        "Proven gap (%)": percent(statistics.fmean(gaps)) if gaps else "",
        "GMAC/s": "" if instance.macs is None else number(float(instance.macs.sum()) / seconds / 1e9),
        "Samples": number(_mean(rows, "samples")),
        "Search time": duration(_mean(rows, "seconds")),
        "Reads tables": "yes" if rows[0].reads_tables else "no",
        "Window": ", ".join(
            dict.fromkeys(str(row.details["window"]) for row in good if "window" in row.details)
        ),
        "Training": duration(sum(trained)) if trained else "",
    }
    if not good:
        figures = dict.fromkeys(figures, "") | {"Makespan (cycles)": NOTHING}
    missing = f"{len(rows) - len(good)} of {len(rows)}" if len(good) < len(rows) else ""
    return {"Method": rows[0].method, **figures, "No result": missing}


def _mean(rows: Sequence[Row], field: str) -> float:
    values = [getattr(row, field) for row in rows if row.status == "ok"]
    return statistics.fmean(values) if values else math.inf


def _tables(run: Run) -> list[ReportTable]:
    grid = Grid(run)
    tables = [ranking_table("ranking", grid, standings(grid, grid.baseline))]
    if designs := compare_designs(grid):
        tables.append(designs_table(grid, designs))
    return tables


def _limits(best: Sequence[Best]) -> str:
    rows = []
    for each in best:
        found = explain(each.schedule())
        rows.append([each.case.name, each.row.method, duration(found.seconds, 4), found.limit])
    return format_table(["Instance", "Best method", "Makespan", "Limit"], rows, "<<><")


def _table_text(table: ReportTable) -> str:
    align = "".join("<" if title in table.left else ">" for title in table.columns)
    rows = [[row[title] for title in table.columns] for row in table.cells]
    return f"{printable(table.caption)}\n\n{format_table(table.titles, rows, align)}"


def _short_table(header: list[str], rows: list[list[str]], align: str) -> str:
    more = f"\n... and {len(rows) - _MOST_LINES:,} more" if len(rows) > _MOST_LINES else ""
    return format_table(header, rows[:_MOST_LINES], align) + more


def _finite(record: Any) -> dict[str, Any]:
    """JSON has no infinity, which is the gap of a method with no result."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
