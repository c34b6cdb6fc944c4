"""The group-size study: the same stream of jobs, cut into groups of each size and run one after another."""

import math

import numpy as np

from m3e_bench.records import Case
from m3e_bench.report.figures import styles_of
from m3e_bench.report.grid import Grid
from m3e_bench.report.statistics import geometric_mean
from m3e_bench.report.style import INK, Style, add_legend, log_ticks, new_figure
from m3e_bench.studies.bench import FIRST_SEED, Bench, Findings, Record
from m3e_bench.studies.summaries import column, gigamac_cycles, select

_STREAM = 1000
_SIZES = (10, 20, 50, 100, 200, 500, 1000)  # each divides the stream
_TASK, _PLATFORM, _BANDWIDTH = "mix", "S2", 16


def group_size(bench: Bench) -> Findings:
    streams = bench.groups(_TASK, _PLATFORM, _BANDWIDTH, jobs=_STREAM)
    seeds = range(FIRST_SEED, FIRST_SEED + bench.instances)
    cases = [
        Case(
            f"{stream.name} jobs {first} to {first + size - 1}",
            stream.select_jobs(np.arange(first, first + size)),
            labels={"workload": _TASK, "platform": _PLATFORM, "bandwidth": _BANDWIDTH, "jobs": size},
        )
        for size in _SIZES
        for stream in map(streams, seeds)
        for first in range(0, _STREAM, size)
    ]
    grid = Grid(bench.run(cases, bench.rivals(("lpt", "magma"))))
    rivals = [searches.label for searches in grid.methods]
    records = [record for size in _SIZES for record in _records(grid, size, bench.instances)]

    styles = {**styles_of(grid), "bound": Style(INK, "_", "")}
    figure, (axes,) = new_figure(width=7)
    curves = {label: column(select(records, method=label), "gmacs_per_second") for label in rivals}
    curves["bound"] = column(select(records, method=rivals[0]), "bound_gmacs_per_second")
    for label, curve in reversed(curves.items()):
        axes.plot(_SIZES, curve, color=styles[label].colour, marker=styles[label].marker, markersize=5)
    axes.set(xscale="log", xlabel="Jobs a group", ylabel="Throughput (GMAC/s)")
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    log_ticks(axes.xaxis)
    axes.set_xticks(_SIZES)
    axes.set_title(f"{_TASK} on {_PLATFORM} at {_BANDWIDTH} GB/s ({bench.cost_model} costs)", fontsize=10)
    add_legend(figure, styles)
    return Findings(records, figure)


def _records(grid: Grid, size: int, streams: int) -> list[Record]:
    """A stream's throughput is all its MACs over the sum of its groups' makespans."""
    indices = [index for index, case in enumerate(grid.cases) if case.instance.num_jobs == size]

    def throughput(makespans: np.ndarray) -> float:
        work = np.reshape([gigamac_cycles(grid.cases[index]) for index in indices], (streams, -1, 1))
        cycles = makespans[indices].reshape(streams, _STREAM // size, -1)
        return geometric_mean(work.sum(axis=1) / cycles.sum(axis=1))

    first = grid.cases[indices[0]]
    ceiling = throughput(grid.baselines["bound"])
    records: list[Record] = []
    for searches in grid.methods:
        failed = int(np.isinf(searches.values[indices]).sum())
        reached = math.nan if failed else throughput(searches.values)
        records.append(
            {
                **first.labels,
                "cost_model": first.instance.cost_model,
                "method": searches.label,
                "searches": searches.values[indices].size,
                "failed": failed,
                "gmacs_per_second": None if failed else reached,
                "bound_gmacs_per_second": ceiling,
                "gap_to_bound": None if failed else float(grid.run.goal.gaps(ceiling, reached)),
            }
        )
    return records
