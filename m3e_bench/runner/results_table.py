"""`results.csv`: one line for each search."""

from typing import Any

from m3e_bench.gaps import proven_bounds
from m3e_bench.records import Case, Method, Row, Run

RESULTS_NAME = "results.csv"
FORMAT_VERSION = 1


def result_records(run: Run) -> list[dict[str, Any]]:
    cases = {case.name: case for case in run.cases}
    methods = {method.label: method for method in run.methods}
    bounds = proven_bounds(run)
    return [_record(run, cases[row.case], methods[row.method], row, bounds[row.case]) for row in run.rows]


def _record(run: Run, case: Case, method: Method, row: Row, bound: float | None) -> dict[str, Any]:
    instance = case.instance
    seconds = None if row.makespan is None else instance.to_seconds(row.makespan)
    macs = None if instance.macs is None else float(instance.macs.sum())
    return {
        "instance": row.case,
        "solver": row.method,
        "seed": row.seed,
        "makespan": row.makespan,
        "samples": row.samples,
        "seconds": row.seconds,
        "status": row.status,
        "checkpoint": method.solvers[row.checkpoint] if len(method.solvers) > 1 else None,
        "objective": run.objective,
        "value": row.value,
        "makespan_seconds": seconds,
        "macs_per_second": macs / seconds if macs is not None and seconds else None,
        "lower_bound": bound,
        "gap": None if row.value is None else run.goal.proven_gap(row.value, bound),
        "best_known": case.best_known,
        "proven_optimal": row.proven_optimal,
        "reads_tables": row.reads_tables,
        "window": row.details.get("window"),
        "suite": case.suite,
        "split": case.split,
        "workload": case.labels.get("workload"),
        "platform": case.labels.get("platform"),
        "bandwidth_gbps": instance.bandwidth,
        "jobs": instance.num_jobs,
        "cost_model": instance.cost_model,
        "fingerprint": instance.fingerprint,
        "error": row.error,
        "format_version": FORMAT_VERSION,
    }
