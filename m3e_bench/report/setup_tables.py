"""The tables that say how a run was made, and what in it gave no result."""

import itertools
from collections import Counter
from collections.abc import Iterable

from m3e_bench.intervals import BOOTSTRAP_SEED, RESAMPLES
from m3e_bench.records import Run
from m3e_bench.report.grid import Grid
from m3e_bench.report.groups import label_of
from m3e_bench.report.table import ReportTable
from m3e_bench.report.text import NOTHING, counted, duration, first_few, number

_MOST_LISTED = 12
_LONGEST_ERROR = 300


def methods_table(grid: Grid) -> ReportTable:
    cells = []
    records: list[dict[str, object]] = []
    for searches in grid.methods:
        method, (samples, seconds) = searches.method, searches.budget
        limits = [counted(samples, "sample") if samples else "", duration(seconds) if seconds else ""]
        solvers = ", ".join(method.solvers)
        options = ", ".join(f"{name}={value}" for name, value in method.options.items())
        optimal = sum(row.proven_optimal for row in searches.ok)
        cells.append(
            {
                "Method": method.label,
                "Solver or checkpoints": solvers,
                "Options": options,
                "Budget": "one pass"
                if searches.online
                else " or ".join(filter(None, limits)) or "the solver's default",
                "Proven optimal": f"{optimal:,} of {len(searches.rows):,}" if optimal else "",
            }
        )
        named = {"method": method.label, "solvers": solvers, "options": options}
        records.append(named | {"samples": samples, "seconds": seconds, "proven_optimal": optimal})
    left = ("Method", "Solver or checkpoints", "Options", "Budget")
    return ReportTable(
        "methods", "Each method, and the budget of each of its searches.", cells, records, left
    )


def training_table(run: Run) -> ReportTable:
    records = [
        {"method": label, "checkpoint": index}
        | {key: record.get(key) for key in ("algo", "steps", "episodes", "seconds", "start")}
        for label, checkpoints in run.training.items()
        for index, record in enumerate(checkpoints)
    ]
    cells = [
        {
            "Method": str(record["method"]),
            "Checkpoint": str(record["checkpoint"]),
            "Algorithm": str(record["algo"] or NOTHING),
            "First weights": str(record["start"] or NOTHING),
            "Steps": number(_numeric(record["steps"])),
            "Episodes (samples)": number(_numeric(record["episodes"])),
            "Time": duration(_numeric(record["seconds"])),
        }
        for record in records
    ]
    caption = "What each trained policy cost before this run. No search's samples or time include it."
    return ReportTable("training", caption, cells, records, ("Method", "Algorithm", "First weights"))


def failures_table(run: Run) -> ReportTable:
    """The searches without a result, gathered by cause. The CSV lists each one."""
    stored = {(row.case, row.method, row.checkpoint, row.seed): row for row in run.rows}
    fields = ("method", "status", "error", "case", "checkpoint", "seed")
    absent = []
    for method in run.methods:
        for case, checkpoint, seed in itertools.product(run.cases, range(len(method.solvers)), run.seeds):
            row = stored.get((case.name, method.label, checkpoint, seed))
            if row is None or row.status != "ok":
                cause = ("missing", "") if row is None else (row.status, row.error)
                absent.append((method.label, *cause, case.name, checkpoint, seed))
    counts = Counter(search[:2] for search in absent)
    first = {search[:2]: search for search in reversed(absent)}
    cells = [
        {
            "Method": label,
            "Status": status,
            "Searches": f"{count:,}",
            "First on": first[label, status][3],
            "Its error": first[label, status][2][:_LONGEST_ERROR],
        }
        for (label, status), count in counts.items()
    ]
    records = [dict(zip(fields, search, strict=True)) for search in absent]
    left = ("Method", "Status", "First on", "Its error")
    return ReportTable("failures", "Searches that gave no result.", cells, records, left)


def setup_table(run: Run) -> ReportTable:
    cases = run.cases
    facts = {
        "Suite": _listed(case.suite for case in cases) or "none",
        "Split": _listed(case.split for case in cases),
        "Instances": f"{len(cases):,}",
        "Workloads": _listed(label_of(case, "workload") for case in cases),
        "Platforms": _listed(label_of(case, "platform") for case in cases),
        "Bandwidth (GB/s)": _span(case.instance.bandwidth for case in cases),
        "Jobs": _span(case.instance.num_jobs for case in cases),
        "Cores": _span(case.instance.num_cores for case in cases),
        "Requests": _span(len(case.instance.requests) for case in cases) if run.has_requests else "",
        "Sharing": _listed(case.instance.sharing for case in cases),
        "Cost model": _listed(case.instance.cost_model for case in cases),
        "Objective": f"{run.objective} ({run.goal.unit})",
        "Bound": _listed(case.bound_method for case in cases) if run.goal.bounded else "",
        "Solver seeds": ", ".join(map(str, run.seeds)),
        "Bootstrap": f"{RESAMPLES:,} resamples, seed {BOOTSTRAP_SEED}",
        "Hardware": ", ".join(f"{name}: {value}" for name, value in run.hardware.items()),
        "Versions": ", ".join(f"{name} {version}" for name, version in run.versions.items()),
    }
    cells = [{"Setting": name, "Value": value} for name, value in facts.items() if value]
    records = [{title.lower(): text for title, text in row.items()} for row in cells]
    return ReportTable("setup", "What the run was made with.", cells, records, ("Setting", "Value"))


def _listed(names: Iterable[str]) -> str:
    return first_few([name for name in dict.fromkeys(names) if name], _MOST_LISTED)


def _span(values: Iterable[float]) -> str:
    ascending = sorted(set(values))
    return " to ".join(dict.fromkeys((number(ascending[0]), number(ascending[-1]))))


def _numeric(value: object) -> float | None:
    return value if isinstance(value, int | float) else None
