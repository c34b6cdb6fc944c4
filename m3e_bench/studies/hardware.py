"""The studies that compare designs on the same groups: S3, S4 and S5, and fixed against flexible arrays."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from m3e_bench.report.style import INK, add_legend, method_styles, new_figure
from m3e_bench.studies.bench import Bench, Findings, Record
from m3e_bench.studies.summaries import column, select, throughput_records
from m3e_env.platform import PRESETS, Platform

_SOLVERS = ("magma", "magma-plus")
_TASKS = ("vision", "mix")
_LARGE = ("S3", "S4", "S5")
_LARGE_BANDWIDTHS = (1, 4, 16, 256)
_RESHAPED = {"S1": (1, 16), "S3": (1, 256)}


def platforms(bench: Bench) -> Findings:
    cases = [
        case for task in _TASKS for name in _LARGE for case in bench.cases(task, name, _LARGE_BANDWIDTHS)
    ]
    records = throughput_records(bench.run(cases, _SOLVERS), "workload", "platform", "bandwidth")
    figure, panels = new_figure(1, len(_TASKS))
    for axes, task in zip(panels, _TASKS, strict=True):
        _draw_designs(axes, select(records, workload=task), _LARGE)
        axes.set_title(f"{task} ({bench.cost_model} costs)", fontsize=10)
    _explain(figure, _LARGE)
    return Findings(records, figure)


def flexible(bench: Bench) -> Findings:
    cases = [
        case
        for name, bandwidths in _RESHAPED.items()
        for task in _TASKS
        for platform in (PRESETS[name], _with_flexible_cores(PRESETS[name], bench.cost_model))
        for case in bench.cases(task, platform, bandwidths)
    ]
    records = throughput_records(bench.run(cases, _SOLVERS), "workload", "platform", "bandwidth")
    figure, panels = new_figure(len(_RESHAPED), len(_TASKS), height=5.6)
    for axes, (name, task) in zip(panels, [(n, t) for n in _RESHAPED for t in _TASKS], strict=True):
        _draw_designs(axes, select(records, workload=task), (name, f"{name} flexible"))
        axes.set_title(f"{task} on {name} ({bench.cost_model} costs)", fontsize=10)
    _explain(figure, ("fixed", "flexible"))
    return Findings(records, figure)


def _with_flexible_cores(platform: Platform, cost_model: str) -> Platform:
    cores = [dataclasses.replace(core, flexible=True) for core in platform.cores]
    if cost_model == "maestro":  # it ignores buffers, and would say so of any platform but a preset
        cores = [dataclasses.replace(core, buffer_kb=None) for core in cores]
    return dataclasses.replace(platform, cores=cores, name=f"{platform.name} flexible")


def _draw_designs(axes: Axes, records: Sequence[Record], designs: Sequence[str]) -> None:
    """MAGMA's throughput as bars. The marks above them show how much of a difference is the search's."""
    width = 0.8 / len(designs)
    for place, (design, style) in enumerate(method_styles(designs).items()):
        magma, plus = (select(records, platform=design, method=solver) for solver in _SOLVERS)
        middles = np.arange(len(magma)) - 0.4 + (place + 0.5) * width
        axes.bar(middles, column(magma, "gmacs_per_second"), 0.94 * width, color=style.colour)
        axes.plot(middles, column(plus, "gmacs_per_second"), "o", color=INK, markersize=3.5)
        ceilings = column(magma, "bound_gmacs_per_second")
        axes.hlines(ceilings, middles - 0.47 * width, middles + 0.47 * width, color=INK, linewidth=1)
    axes.set_xticks(range(len(magma)), [f"{rate:g} GB/s" for rate in column(magma, "bandwidth")])
    axes.grid(axis="x", visible=False)


def _explain(figure: Figure, designs: Sequence[str]) -> None:
    styles = method_styles([*(f"{design}, magma" for design in designs), "magma-plus", "bound"])
    bars = [Patch(facecolor=style.colour) for style in method_styles(designs).values()]
    marks = Line2D([], [], color=INK, marker="o", markersize=3.5, linewidth=0), Line2D([], [], color=INK)
    add_legend(figure, styles, [*bars, *marks])
    figure.supylabel("Throughput (GMAC/s)", fontsize=10)
