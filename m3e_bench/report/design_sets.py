"""From a run to its sets of designs that ran the same jobs, arrivals, deadlines and noise."""

import statistics
from collections.abc import Sequence

import numpy as np

from m3e_bench.measures import Measures
from m3e_bench.records import Case, Row
from m3e_bench.report.designs import Comparison, Design
from m3e_bench.report.energy import mean_of, mean_split, time_of
from m3e_bench.report.grid import Grid, Searches
from m3e_bench.report.groups import label_of
from m3e_bench.report.same_work import DesignName, by_design, same_work
from m3e_bench.report.tenants import all_on_time, mean_misses
from m3e_bench.report.text import is_time
from m3e_env import simulate
from m3e_env.analysis import explain, pooled_tenants


def compare_designs(grid: Grid) -> list[Comparison]:
    """Each set of two or more designs that ran the very same work."""
    sets: dict[tuple[str, frozenset[DesignName]], dict[DesignName, list[int]]] = {}
    solved = np.flatnonzero(np.isfinite(grid.best_found)).tolist()
    for workload, indices in same_work(grid.cases, solved):
        designs = by_design(grid.cases, indices)
        # Different instances under one design's name cannot be told apart, so they are not compared.
        distinct = [{grid.cases[index].instance.fingerprint for index in at} for at in designs.values()]
        if len(designs) > 1 and max(map(len, distinct)) == 1:
            merged = sets.setdefault((workload, frozenset(designs)), {})
            for name, at in designs.items():
                merged.setdefault(name, []).append(at[0])
    found = [
        [design for at in designs.values() if (design := _design(grid, workload, at))]
        for (workload, _), designs in sets.items()
    ]
    return [Comparison(designs) for designs in found if len(designs) > 1]


def _design(grid: Grid, workload: str, indices: list[int]) -> Design | None:
    case = grid.cases[indices[0]]
    rows = _best_scheduler(grid, indices) if grid.has_requests else _best_mappings(grid, indices)
    found = _measured(grid, rows)
    if not found:
        return None
    served = [each.answers for each in found if each.answers]
    seconds = best = statistics.fmean(map(time_of, found))
    bound = None
    if not served:
        timed = is_time(grid.run.goal)
        scale = np.array([grid.cases[index].instance.to_seconds(1.0) if timed else 1.0 for index in indices])
        best = float((grid.best_found[indices] * scale).mean())
        if "bound" in grid.baselines:
            bound = float((grid.baselines["bound"][indices] * scale).mean())
    return Design(
        workload=workload,
        name=", ".join(filter(None, (label_of(case, "platform"), label_of(case, "bandwidth")))),
        platform=label_of(case, "platform"),
        bandwidth=case.instance.bandwidth,
        cost_model=case.instance.cost_model,
        case=case,
        instances=len(indices),
        scheduler=", ".join(dict.fromkeys(row.method for row in rows)),
        clairvoyant=bool(served) and not rows[0].online,
        repeats=len(rows) // len(indices),
        bound=bound,
        best=best,
        seconds=seconds,
        traffic_seconds=mean_of(each.traffic_seconds for each in found),
        misses=mean_misses(served),
        energy_split=mean_split(found),
        tenants=pooled_tenants(served) if served else (),
        tenant_finish={} if served else _tenant_finish([grid.cases[index] for index in indices], rows),
    )


def _best_mappings(grid: Grid, indices: list[int]) -> list[Row]:
    """Of each group, the best mapping of any method."""
    return [
        min(
            (row for s in grid.methods for row in s.rows_on([index]) if row), key=lambda row: row.value or 0.0
        )
        for index in indices
    ]


def _best_scheduler(grid: Grid, indices: list[int]) -> list[Row]:
    """All the searches of one method, as a chip has one scheduler. An online one, if the run has any."""

    def complete(searches: Searches) -> list[Row]:
        rows = searches.rows_on(indices)
        return [row for row in rows if row] if all(rows) else []

    def merit(rows: list[Row]) -> tuple[bool, float, float]:
        served = [each.answers for each in _measured(grid, rows) if each.answers]
        late = all_on_time(pooled_tenants(served)) is False
        return late, mean_misses(served) or 0.0, statistics.fmean(each.mean_latency for each in served)

    rivals = [complete(searches) for searches in grid.methods if not grid.is_clairvoyant_reference(searches)]
    return min(filter(None, rivals), key=merit, default=[])


def _measured(grid: Grid, rows: Sequence[Row]) -> list[Measures]:
    return [measures for measures in map(grid.measures_of, rows) if measures]


def _tenant_finish(cases: Sequence[Case], rows: Sequence[Row]) -> dict[str, float]:
    finishes: dict[str, list[float]] = {}
    for case, row in zip(cases, rows, strict=True):
        for tenant, cycles in explain(simulate(case.instance, row.mapping)).tenant_finish.items():
            finishes.setdefault(tenant, []).append(case.instance.to_seconds(cycles))
    return {tenant: statistics.fmean(seconds) for tenant, seconds in finishes.items()}
