"""The tables of results. Each caption says enough for the table to be quoted alone."""

import statistics
from collections.abc import Sequence
from typing import Any

from m3e_bench.intervals import Estimate
from m3e_bench.report.grid import AXES, Grid, Searches
from m3e_bench.report.groups import group_by, panels_of
from m3e_bench.report.statistics import (
    Difference,
    Standing,
    best_first,
    difference,
    reference_of,
    relative_throughput,
    training_seconds,
)
from m3e_bench.report.table import ReportTable
from m3e_bench.report.text import (
    NOTHING,
    counted,
    duration,
    gap_unit,
    is_time,
    number,
    percent,
    rank_text,
    signed_percent,
    with_interval,
)


def ranking_table(name: str, grid: Grid, lines: Sequence[Standing]) -> ReportTable:
    goal, by_mean = grid.run.goal, grid.ranks_by_mean
    unit, apart = goal.unit, gap_unit(goal)
    jobs = {line.method: _median_job(grid.by_label[line.method]) for line in lines if line.decision_seconds}
    cells = [
        {
            "#": rank_text(line.rank, line.tied),
            "Method": line.method,
            "IQM gap (%)": "" if by_mean else with_interval(line.iqm),
            f"Mean gap ({apart})": with_interval(line.mean),
            f"Worst ({apart})": percent(line.worst),
            f"{unit[0].upper()}{unit[1:]} (geomean)": "" if by_mean else number(line.value),
            "Samples": number(line.samples),
            "Time": duration(line.seconds),
            "A decision": duration(line.decision_seconds) if line.decision_seconds else "",
            "Median job": duration(jobs[line.method]) if line.decision_seconds else "",
            "Reads tables": {True: "yes", False: "no", None: NOTHING}[line.reads_tables],
            "Window": line.window,
            "Training": _training(grid, line.method),
            "No result": f"{line.failed:,} of {line.runs:,}" if line.failed else "",
        }
        for line in lines
    ]
    records = []
    for line in lines:
        record: dict[str, object] = {}
        for key, value in vars(line).items():
            record |= spread(key, value) if isinstance(value, Estimate) else {key: value}
        records.append(record | {"instances": len(grid.cases), "median_job_seconds": jobs.get(line.method)})
    baseline = "proven lower bound on the" if lines[0].baseline == "bound" else lines[0].baseline
    caption = f"Gap to the {baseline} {grid.run.objective}; lower is better. {scope(grid)}"
    return ReportTable(name, caption, cells, records, left=("Method",))


def differences_table(grid: Grid, lines: Sequence[Standing]) -> ReportTable:
    reference = reference_of(grid)
    cells, records = [], []
    for line in lines:
        if line.method == reference.label:
            continue
        row = {"Method": grid.title_of(line.method)}
        for axis in (None, *AXES):
            found = difference(grid.by_label[line.method], reference, axis, grid.draws)
            title = f"Equal {axis}" if axis else "As run"
            row[f"{title} ({gap_unit(grid.run.goal)})"] = _difference(found)
            row[f"W/T/L\t{axis}"] = f"{found.wins}/{found.ties}/{found.losses}"
            if axis:
                row[f"At\t{axis}"] = number(found.cut) if axis == "samples" else duration(found.cut)
            counts = {key: value for key, value in vars(found).items() if key != "estimate"}
            names = {"method": line.method, "reference": reference.label, "comparison": title.lower()}
            records.append(names | spread("difference", found.estimate) | counts)
        cells.append(row | {"Training": _training(grid, line.method)})
    caption = (
        f"Mean paired difference from {reference.label}; below zero, the method is better. "
        f"W/T/L counts the instances that it wins, ties and loses. {scope(grid)}"
    )
    if any(record["absent"] for record in records):
        caption += " † Some of its searches had no result by then, and count as the worst possible."
    if any(record["reference_absent"] for record in records):
        caption += f" ‡ Some of {reference.label}'s searches gave no result, and count as the worst possible."
    return ReportTable("differences", caption, cells, records, left=("Method",))


def throughput_table(grid: Grid) -> ReportTable:
    reference, methods = reference_of(grid), best_first(grid)
    groups = [(p, w, at) for p, panel in panels_of(grid.cases).items() for w, at in panel.items()]
    if len(groups) > 1:
        groups.append(("all", "all", list(range(len(grid.cases)))))
    cells = []
    records: list[dict[str, object]] = []
    for platform, workload, indices in groups:
        shares = {s.label: relative_throughput(s, reference, indices) for s in methods}
        shown = {
            f"{label}\tmethod": f"{share:.3f}".replace("nan", NOTHING) for label, share in shares.items()
        }
        cells.append({"Platform": platform, "Workload": workload, "Instances": str(len(indices))} | shown)
        group = {"platform": platform, "workload": workload, "instances": len(indices)}
        records += [
            group | {"method": label, "reference": reference.label, "relative_throughput": share}
            for label, share in shares.items()
        ]
    quantity = "Throughput" if is_time(grid.run.goal) else f"Efficiency (1 / {grid.run.objective})"
    caption = f"{quantity} relative to {reference.label}; higher is better. {scope(grid)}"
    for label in grid.run.training:
        caption += f" Training {label}: {_training(grid, label)}."
    return ReportTable("throughput", caption, cells, records, left=("Platform", "Workload"))


def spread(name: str, estimate: Estimate | None) -> dict[str, Any]:
    """An estimate as three columns of a CSV."""
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or (None,) * 3, strict=True))


def scope(grid: Grid) -> str:
    """What a table's figures rest on, in one sentence."""
    suites = dict.fromkeys(
        f"{case.suite} suite" + (f", {case.split} split" if case.split else "")
        for case in grid.cases
        if case.suite
    )
    source = f" ({'; '.join(suites)})" if suites else ""
    instances, seeds = counted(len(grid.cases), "instance"), counted(len(grid.run.seeds), "seed")
    if grid.num_draws < len(grid.cases):
        work = "requests" if grid.has_requests else "jobs"
        source += f" ({counted(grid.num_draws, 'draw')} of {work}, over all designs)"
    rules = " and ".join(dict.fromkeys(case.instance.sharing for case in grid.cases))
    sharing = f", {rules} sharing" if grid.has_requests or rules != "proportional" else ""
    partitions = "".join(f", {name}" for name in group_by(grid.cases, "partition") if name != "all")
    return f"{instances}{source}, {seeds}, {grid.cost_model} costs{sharing}{partitions}."


def _training(grid: Grid, label: str) -> str:
    if label not in grid.run.training:
        return ""
    seconds = training_seconds(grid.run, label)
    return "not recorded" if seconds is None else duration(seconds)


def _difference(found: Difference) -> str:
    shown = (
        "no result"
        if found.estimate.value == 1 and found.absent
        else with_interval(found.estimate, signed_percent)
    )
    return f"{shown} {'†' if found.absent else ''}{'‡' if found.reference_absent else ''}".rstrip()


def _median_job(searches: Searches) -> float | None:
    seconds = [measures.median_job_seconds for measures in searches.measures if measures]
    return statistics.median(seconds) if seconds else None
