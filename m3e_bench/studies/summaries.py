"""From a run to the lines of a study's CSV."""

import math
from collections.abc import Sequence

import numpy as np

from m3e_bench.records import Case, Run
from m3e_bench.report.grid import Axis, Grid
from m3e_bench.report.groups import group_by
from m3e_bench.report.statistics import gap_curve, geometric_mean, training_seconds
from m3e_bench.studies.bench import Record


def throughput_records(run: Run, *keys: str) -> list[Record]:
    """A line for each method on the cases that share the labels `keys`.

    Throughputs and gaps are geometric means over groups and seeds. A failed search empties them.
    """
    grid, records = Grid(run), []
    rates = np.array([gigamac_cycles(case) for case in grid.cases])
    bounds = grid.baselines["bound"]
    for indices in group_by(grid.cases, *keys).values():
        first = grid.cases[indices[0]]
        ceiling = geometric_mean(rates[indices] / bounds[indices])
        for searches in grid.methods:
            over_bound = geometric_mean(searches.values[indices] / bounds[indices, None, None])
            seconds = searches.spent["seconds"][indices]
            whole = math.isfinite(over_bound)
            record: Record = {
                **{key: first.labels[key] for key in keys},
                "cost_model": first.instance.cost_model,
                "method": searches.label,
                "searches": seconds.size,
                "failed": int(np.isnan(seconds).sum()),
                "gmacs_per_second": ceiling / over_bound if whole else None,
                "bound_gmacs_per_second": ceiling,
                "gap_to_bound": float(run.goal.gaps(over_bound, 1.0)) if whole else None,
                "median_seconds": float(np.median(seconds)) if whole else None,
                "reads_tables": any(row.reads_tables for row in searches.ok),
                "training_seconds": training_seconds(run, searches.label),
            }
            records.append(record)
    return records


def gigamac_cycles(case: Case) -> float:
    """Divided by a makespan in cycles, this is the case's throughput in GMAC/s."""
    assert case.instance.macs is not None
    return float(case.instance.macs.sum()) * case.instance.clock_ghz


def curve_records(setting: str, grid: Grid, axes: Sequence[Axis]) -> list[Record]:
    """The points of the curves that `draw_convergence` draws."""
    return [
        {
            "setting": setting,
            "cost_model": grid.cases[0].instance.cost_model,
            "method": searches.label,
            "axis": axis,
            "spent": spent,
            "gap_to_bound": gap if math.isfinite(gap) else None,
        }
        for searches in grid.methods
        if searches.ok
        for axis in axes
        for spent, gap in zip(*(each.tolist() for each in gap_curve(grid, searches, axis)), strict=True)
    ]


def select(records: Sequence[Record], **labels: object) -> list[Record]:
    return [record for record in records if all(record[key] == value for key, value in labels.items())]


def column(records: Sequence[Record], key: str) -> np.ndarray:
    """Numbers to plot. An empty cell is NaN, which leaves a gap."""
    return np.array([record[key] for record in records], float)
