"""Designs compared on the same jobs: each is an interval from its bound to its best mapping."""

from dataclasses import dataclass

import numpy as np

from m3e_bench.records import Case
from m3e_bench.report.grid import Grid
from m3e_bench.report.groups import label_of
from m3e_bench.report.text import is_time


@dataclass(frozen=True, kw_only=True)
class Design:
    """One platform at one bandwidth on one workload, as means over the workload's groups of jobs."""

    workload: str
    name: str
    cost_model: str
    instances: int
    bound: float | None  # seconds; only for the makespan
    best: float  # seconds for the makespan, else the objective's own unit


def compare_designs(grid: Grid) -> list[list[Design]]:
    """Each set of two or more designs that ran the very same groups of jobs, best first."""
    by_jobs: dict[tuple[str, int], dict[tuple[str, str], list[int]]] = {}
    for index, case in enumerate(grid.cases):
        if np.isfinite(grid.best_found[index]):
            name = ", ".join(filter(None, (label_of(case, "platform"), label_of(case, "bandwidth"))))
            designs = by_jobs.setdefault((label_of(case, "workload") or "all", _jobs_key(case)), {})
            designs.setdefault((name, case.instance.cost_model), []).append(index)

    sets: dict[tuple[str, frozenset[tuple[str, str]]], dict[tuple[str, str], list[int]]] = {}
    for (workload, _), designs in by_jobs.items():
        # Different instances under one design's name cannot be told apart, so they are not compared.
        distinct = [{grid.cases[index].instance.fingerprint for index in at} for at in designs.values()]
        if len(designs) > 1 and max(map(len, distinct)) == 1:
            merged = sets.setdefault((workload, frozenset(designs)), {})
            for design, indices in designs.items():
                merged.setdefault(design, []).append(indices[0])
    return [
        sorted((_design(grid, workload, *key, at) for key, at in designs.items()), key=lambda d: d.best)
        for (workload, _), designs in sets.items()
    ]


def verdict(design: Design, leader: Design) -> str:
    if design is leader:
        return "best found"
    if design.cost_model != leader.cost_model:
        return "other cost model"
    if design.bound is None:
        return "no bound"
    return "proven slower" if design.bound > leader.best else "not separated"


def _jobs_key(case: Case) -> int:
    instance = case.instance
    sizes = None if instance.macs is None else instance.macs.tobytes()
    if sizes is None and instance.job_names[0] == "job0":  # bare tables: only their numbers identify the jobs
        sizes = instance.latency.tobytes()
    return hash((tuple(instance.job_names), tuple(instance.tenants), sizes))


def _design(grid: Grid, workload: str, name: str, cost_model: str, indices: list[int]) -> Design:
    timed = is_time(grid.run.goal)
    scale = np.array([grid.cases[index].instance.to_seconds(1.0) if timed else 1.0 for index in indices])
    bounds = grid.baselines.get("bound")
    return Design(
        workload=workload,
        name=name,
        cost_model=cost_model,
        instances=len(indices),
        bound=None if bounds is None else float((bounds[indices] * scale).mean()),
        best=float((grid.best_found[indices] * scale).mean()),
    )
