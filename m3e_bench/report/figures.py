"""The figures that compare methods. `draw_convergence` fills one panel, for the studies to arrange."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from m3e_bench.measures import ENERGY_PARTS
from m3e_bench.report.energy import MethodEnergy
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
from m3e_bench.report.style import (
    INK,
    SMALL,
    Style,
    add_legend,
    column_figure,
    log_ticks,
    method_styles,
    plain,
    time_axis,
)
from m3e_bench.report.text import duration, gap_unit, is_time

_CHARACTERS_ACROSS = 48  # of the labels under one panel that is a column wide


def styles_of(grid: Grid) -> dict[str, Style]:
    """Each method's look, in the order of the ranking. The legend says what a method had beforehand."""
    styles = method_styles(searches.label for searches in grid.methods)
    for label in styles.keys() & grid.run.training.keys():
        seconds = training_seconds(grid.run, label)
        note = "(trained beforehand)" if seconds is None else f"(trained for {duration(seconds)})"
        styles[label] = styles[label]._replace(note=note)
    for searches in filter(grid.is_clairvoyant_reference, grid.methods):
        styles[searches.label] = styles[searches.label]._replace(note="(clairvoyant)")
    return {searches.label: styles[searches.label] for searches in best_first(grid)}


def draw_convergence(axes: Axes, grid: Grid, axis: Axis, styles: Mapping[str, Style]) -> None:
    """Each method's gap against samples or seconds. A marker shows where its searches ended."""
    curves = {s.label: gap_curve(grid, s, axis) for s in reversed(best_first(grid)) if s.ok}
    right = max((limits[-1] for limits, _ in curves.values()), default=1.0)
    axes.set_xscale("log")
    for label, (limits, gaps) in curves.items():
        colour, marker, *_ = styles[label]
        end: dict[str, Any] = {"marker": marker, "markevery": [-1], "markersize": 4.5}
        axes.plot(limits, 100 * gaps, color=colour, linewidth=1.2, drawstyle="steps-post", **end)
        axes.plot([limits[-1], right], [100 * gaps[-1]] * 2, color=colour, linestyle=":", linewidth=0.8)
    axes.set_xlabel("Samples" if axis == "samples" else "Time")
    log_ticks(axes.xaxis, seconds=axis == "seconds")
    _gap_axis(axes, grid)


def convergence_figure(grid: Grid) -> Figure:
    figure, panels = column_figure(2, height=3.6, sharey=True)
    styles = styles_of(grid)
    for axes, axis in zip(panels, AXES, strict=True):
        draw_convergence(axes, grid, axis, styles)
    figure.supylabel(panels[0].get_ylabel(), fontsize=SMALL)
    for axes in panels:
        axes.set_ylabel("")
    add_legend(figure, styles)
    return figure


def throughput_figure(grid: Grid) -> Figure:
    """Throughput relative to MAGMA, with a panel for each platform and a group of bars for each workload."""
    panels, styles = panels_of(grid.cases), styles_of(grid)
    groups = max(map(len, panels.values()))
    columns = 2 if len(panels) > 1 and groups == 1 else 1
    rows = math.ceil(len(panels) / columns)
    figure, all_axes = column_figure(
        rows, columns, height=1.0 + rows * (1.0 + 0.2 * (groups > 4)), sharey=True
    )
    for axes, (title, members) in zip(all_axes, panels.items(), strict=False):
        _draw_throughput(axes, grid, members, styles)
        labels = [plain(name, max(6, _CHARACTERS_ACROSS // (columns * len(members)) + 2)) for name in members]
        axes.set_xticks(range(len(members)), labels, fontsize=SMALL - (groups > 2))
        axes.set_title(plain(title, _CHARACTERS_ACROSS // columns), fontsize=SMALL)
    for axes in all_axes[len(panels) :]:
        axes.remove()
    quantity = "Throughput" if is_time(grid.run.goal) else "Efficiency"
    figure.supylabel(plain(f"{quantity} relative to {reference_of(grid).label}", 36), fontsize=SMALL)
    add_legend(figure, styles, _patches(styles))
    return figure


def quality_figure(grid: Grid, lines: Sequence[Standing]) -> Figure:
    """Each method's final gap, with its interval, against the seconds that a search took."""
    figure, (axes,) = column_figure(height=2.3)
    styles = styles_of(grid)
    axes.set_xscale("log")
    for line in lines:
        gap = line.mean if grid.ranks_by_mean else line.iqm
        if line.seconds is None or math.isinf(gap.value):
            continue
        colour, marker, *_ = styles[line.method]
        seconds = max(line.seconds, 1e-9)
        if gap.low is not None and gap.high is not None:
            axes.plot([seconds] * 2, [100 * gap.low, 100 * min(gap.high, 100.0)], color=colour, linewidth=1)
        axes.plot([seconds], [100 * gap.value], color=colour, marker=marker, markersize=5)
    axes.set_xlabel("Time of one search (median)")
    log_ticks(axes.xaxis, seconds=True)
    _gap_axis(axes, grid)
    add_legend(figure, styles)
    return figure


def energy_figure(lines: Sequence[MethodEnergy], time_title: str) -> Figure:
    """Each method's time, and beside it its energy in parts."""
    labels = [plain(line.method, 16) for line in lines]
    height = 0.55 + len(lines) * (0.08 + 0.11 * max(label.count("\n") + 1 for label in labels))
    figure, (left, right) = column_figure(1, 2, height=height, sharey=True, width_ratios=(2, 3))
    places, start = range(len(lines)), np.zeros(len(lines))
    left.barh(places, [line.seconds for line in lines], 0.7, color="#777777")
    parts = [part for part in ENERGY_PARTS if any(part in line.split for line in lines)]
    styles = method_styles(ENERGY_PARTS[part] for part in parts)
    styles = {name: s._replace(hatch="////" * (at % 2)) for at, (name, s) in enumerate(styles.items())}
    for part, style in zip(parts, styles.values(), strict=True):
        joules = np.array([line.split.get(part, 0.0) for line in lines])
        right.barh(places, joules, 0.7, start, color=style.colour, hatch=style.hatch, ec="white", lw=0)
        start = start + joules
    left.set_yticks(places, labels)
    left.set(ylim=(len(lines) - 0.5, -0.5), xlabel=time_title)
    time_axis(left, "x", most=3)
    right.set_xlabel("Energy")
    energy_ticks(right, "x", most=3)
    for axes in (left, right):
        axes.grid(axis="y", visible=False)
    add_legend(figure, styles, _patches(styles))
    return figure


def energy_ticks(axes: Axes, side: str, *, most: int) -> None:
    """Joules from zero along `side`, "x" or "y"."""
    axes.set(**{f"{side}lim": (0, 1.08 * getattr(axes.dataLim, f"{side}1") or 1.0)})
    axis = getattr(axes, f"{side}axis")
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda joules, _: EngFormatter("J")(joules) if joules else "0")


def _draw_throughput(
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
            PolyCollection(bars, facecolor=style.colour, hatch=style.hatch, edgecolor="white", linewidth=0.3)
        )
    axes.axhline(1.0, color=INK, linewidth=0.7, linestyle="--")
    axes.set_xlim(-0.5, len(groups) - 0.5)
    axes.set_ylim(0, 1.06 * max(1.0, *(shared.dataLim.y1 for shared in _sharing_y(axes))))
    axes.locator_params(axis="y", nbins=4, steps=[1, 2.5, 5, 10])
    axes.grid(axis="x", visible=False)


def _patches(styles: Mapping[str, Style]) -> list[Patch]:
    return [Patch(facecolor=style.colour, hatch=style.hatch, edgecolor="white") for style in styles.values()]


def _sharing_y(axes: Axes) -> list[Axes]:
    return list(axes.get_shared_y_axes().get_siblings(axes))


def _gap_axis(axes: Axes, grid: Grid) -> None:
    """Linear up to 1% and logarithmic above, since gaps run from nothing to hundreds of percent."""
    centre = "Mean" if grid.ranks_by_mean else "IQM"
    axes.set_ylabel(f"{centre} gap to the {grid.baseline} ({gap_unit(grid.run.goal)})")
    low = min(shared.dataLim.y0 for shared in _sharing_y(axes))
    high = max(shared.dataLim.y1 for shared in _sharing_y(axes))
    if 0 <= high - low < 0.1:  # or rounding noise would fill the panel
        axes.set_ylim(low - 0.005, high + 0.1)
    if grid.run.goal.compared_by == "points" or not 5 * max(low, 1.0) < high < math.inf:
        return
    axes.set_yscale("symlog", linthresh=1.0, linscale=0.5)
    steps = (1,) if high > 300 * max(low, 1.0) else (1, 2, 5)
    ticks = [step * 10.0**power for power in range(math.ceil(math.log10(high)) + 1) for step in steps]
    axes.yaxis.set_major_locator(FixedLocator([*(-tick for tick in reversed(ticks)), 0, *ticks]))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.set_ylim(low - max(0.1, 0.15 * abs(low)), 1.2 * high)
