"""The report's figures. The `draw_` functions fill one panel, so that the studies can arrange their own."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from m3e_bench.report.designs import Design
from m3e_bench.report.grid import AXES, Axis, Grid
from m3e_bench.report.groups import panels_of
from m3e_bench.report.statistics import (
    Standing,
    best_first,
    gap_curve,
    reference_of,
    relative_throughput,
    training_seconds,
)
from m3e_bench.report.style import Style, add_legend, log_ticks, method_styles, new_figure, plain
from m3e_bench.report.text import duration, is_time
from m3e_env.problem.objectives import Objective

_MOST_DESIGN_PANELS, _MOST_DESIGNS = 8, 40


def styles_of(grid: Grid) -> dict[str, Style]:
    """Each method's look, in the order of the ranking. A trained policy's legend says what it cost."""
    styles = method_styles(searches.label for searches in grid.methods)
    for label in styles.keys() & grid.run.training.keys():
        seconds = training_seconds(grid.run, label)
        note = "(trained beforehand)" if seconds is None else f"(trained for {duration(seconds)})"
        styles[label] = styles[label]._replace(note=note)
    return {searches.label: styles[searches.label] for searches in best_first(grid)}


def draw_convergence(axes: Axes, grid: Grid, axis: Axis, styles: Mapping[str, Style]) -> None:
    """Each method's gap against samples or seconds. A marker shows where its searches ended."""
    curves = {s.label: gap_curve(grid, s, axis) for s in reversed(best_first(grid)) if s.ok}
    right = max((limits[-1] for limits, _ in curves.values()), default=1.0)
    axes.set_xscale("log")
    for label, (limits, gaps) in curves.items():
        colour, marker, *_ = styles[label]
        axes.plot(limits, 100 * gaps, color=colour, marker=marker, markevery=[-1], drawstyle="steps-post")
        axes.plot([limits[-1], right], [100 * gaps[-1]] * 2, color=colour, linestyle=":", linewidth=1)
    axes.set_xlabel("Samples" if axis == "samples" else "Time")
    log_ticks(axes.xaxis, seconds=axis == "seconds")
    _gap_axis(axes, grid.baseline)


def convergence_figure(grid: Grid) -> Figure:
    figure, panels = new_figure(1, 2, height=_legend_height(grid), sharey=True)
    styles = styles_of(grid)
    for axes, axis in zip(panels, AXES, strict=True):
        draw_convergence(axes, grid, axis, styles)
    panels[1].set_ylabel("")
    add_legend(figure, styles)
    return figure


def draw_throughput(
    axes: Axes, grid: Grid, groups: Mapping[str, Sequence[int]], styles: Mapping[str, Style]
) -> None:
    """A bar for each method in each group of `grid.cases` (see `group_by`), with MAGMA at 1."""
    reference, methods = reference_of(grid), {searches.label: searches for searches in grid.methods}
    width = 0.84 / len(styles)
    for place, (label, style) in enumerate(styles.items()):
        bars = []
        for group, indices in enumerate(groups.values()):
            left = group - 0.42 + place * width
            top = np.nan_to_num(relative_throughput(methods[label], reference, indices), posinf=0.0)
            bars.append([(left, 0), (left, top), (left + width, top), (left + width, 0)])
        # One collection a method draws many times faster than one patch a bar.
        axes.add_collection(
            PolyCollection(bars, facecolor=style.colour, hatch=style.hatch, edgecolor="white", linewidth=0.4)
        )
    axes.axhline(1.0, color="#222222", linewidth=0.7, linestyle="--")
    axes.set_xticks(range(len(groups)), [plain(name, max(12, 64 // len(groups))) for name in groups])
    axes.tick_params(axis="x", labelsize=8)
    axes.set_xlim(-0.5, len(groups) - 0.5)
    axes.set_ylim(0, 1.06 * max(1.0, *(shared.dataLim.y1 for shared in _sharing_y(axes))))
    axes.locator_params(axis="y", nbins=4, steps=[1, 2.5, 5, 10])
    axes.grid(axis="x", visible=False)


def throughput_figure(grid: Grid, panels: Mapping[str, Mapping[str, Sequence[int]]] | None = None) -> Figure:
    """Throughput relative to MAGMA: by default, a panel for each platform and a group for each workload."""
    panels = panels or panels_of(grid.cases)
    styles = styles_of(grid)
    bars = len(styles) * max(map(len, panels.values()))
    columns = 2 if len(panels) > 1 and bars <= 40 else 1
    rows = math.ceil(len(panels) / columns)
    figure, all_axes = new_figure(rows, columns, height=max(1.7 * rows, _legend_height(grid)), sharey=True)
    for axes, (title, groups) in zip(all_axes, panels.items(), strict=False):
        draw_throughput(axes, grid, groups, styles)
        axes.set_title(plain(title, 48), fontsize=10)
    for axes in all_axes[len(panels) :]:
        axes.remove()
    quantity = "Throughput" if is_time(grid.run.goal) else "Efficiency"
    figure.supylabel(f"{quantity} relative to {plain(reference_of(grid).label, 16)}", fontsize=10)
    patches = [Patch(facecolor=s.colour, hatch=s.hatch, edgecolor="white") for s in styles.values()]
    add_legend(figure, styles, patches)
    return figure


def quality_figure(grid: Grid, lines: Sequence[Standing]) -> Figure:
    """Each method's final gap, with its interval, against the seconds that a search took."""
    figure, (axes,) = new_figure(height=_legend_height(grid))
    styles = styles_of(grid)
    axes.set_xscale("log")
    for line in lines:
        if line.seconds is None or math.isinf(line.iqm.value):
            continue
        colour, marker, *_ = styles[line.method]
        seconds, gap = max(line.seconds, 1e-9), 100 * line.iqm.value
        if line.iqm.low is not None and line.iqm.high is not None:
            ends = [100 * line.iqm.low, 100 * min(line.iqm.high, 100.0)]
            axes.plot([seconds] * 2, ends, color=colour, linewidth=1.2)
        axes.plot([seconds], [gap], color=colour, marker=marker, markersize=7)
    axes.set_xlabel("Time of one search (median)")
    log_ticks(axes.xaxis, seconds=True)
    _gap_axis(axes, grid.baseline)
    add_legend(figure, styles)
    return figure


def designs_figure(comparisons: Sequence[Sequence[Design]], goal: Objective) -> Figure:
    """A bar for each design from its bound to its best mapping, with a panel for each workload."""
    shown = [designs[:_MOST_DESIGNS] for designs in comparisons[:_MOST_DESIGN_PANELS]]
    columns = min(2, len(shown))
    rows = math.ceil(len(shown) / columns)
    figure, panels = new_figure(rows, columns, height=rows * (0.95 + 0.19 * max(map(len, shown))))
    for axes, designs in zip(panels, shown, strict=False):
        places, bests = range(len(designs)), [design.best for design in designs]
        bounds = [design.bound or design.best for design in designs]
        axes.hlines(places, bounds, bests, color="#9ecae9", linewidth=6)
        if designs[0].bound is not None:
            axes.plot(bounds, places, "|", color="#0b4a75", markersize=10)
        axes.plot(bests, places, "o", color="#0b4a75", markersize=4)
        axes.set_yticks(places, [plain(design.name) for design in designs])
        axes.set_ylim(len(designs) - 0.5, -0.5)
        axes.set_title(plain(designs[0].workload, 48), fontsize=10)
        if 0 < 5 * min(bounds) < max(bests):
            axes.set_xscale("log")
        log_ticks(axes.xaxis, seconds=is_time(goal))
        axes.set_xlabel("Bound | to best mapping ●" if is_time(goal) else goal.unit, fontsize=9)
    for axes in panels[len(shown) :]:
        axes.remove()
    return figure


def _legend_height(grid: Grid) -> float:
    return min(6.0, max(3.2, 0.21 * (len(grid.methods) + len(grid.run.training)) + 0.2))


def _sharing_y(axes: Axes) -> list[Axes]:
    return list(axes.get_shared_y_axes().get_siblings(axes))


def _gap_axis(axes: Axes, baseline: str) -> None:
    """Linear up to 1% and logarithmic above, since gaps run from nothing to hundreds of percent."""
    axes.set_ylabel(f"IQM gap to the {baseline} (%)")
    low = min(shared.dataLim.y0 for shared in _sharing_y(axes))
    high = max(shared.dataLim.y1 for shared in _sharing_y(axes))
    if 0 <= high - low < 0.1:  # or rounding noise would fill the panel
        axes.set_ylim(low - 0.05, high + 0.05)
    if not 5 * max(low, 1.0) < high < math.inf:
        return
    axes.set_yscale("symlog", linthresh=1.0, linscale=0.5)
    steps = (1,) if high > 3000 * max(low, 1.0) else (1, 2, 5)
    ticks = [step * 10.0**power for power in range(math.ceil(math.log10(high)) + 1) for step in steps]
    axes.yaxis.set_major_locator(FixedLocator([*(-tick for tick in reversed(ticks)), 0, *ticks]))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.set_ylim(low - max(0.1, 0.15 * abs(low)), 1.2 * high)
