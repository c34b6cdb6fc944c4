"""The report's figures: of methods, of tenants and their conversations, and of designs."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from m3e_bench.measures import ENERGY_PARTS
from m3e_bench.report.conversations import ConversationLine
from m3e_bench.report.designs import Comparison, Design, pareto_front
from m3e_bench.report.energy import MethodEnergy
from m3e_bench.report.grid import AXES, Axis, Grid
from m3e_bench.report.groups import panels_of
from m3e_bench.report.requests import TenantLine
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
    add_marker_legend,
    column_figure,
    log_ticks,
    method_styles,
    plain,
    time_axis,
)
from m3e_bench.report.text import duration, gap_unit, is_time

_CHARACTERS_ACROSS = 48  # of the labels under one panel that is a column wide
_MOST_INCHES = 5.0  # of tenants' bands, so that the figure and its legend fit on a page
_MOST_CONVERSATIONS = 8
_MOST_TENANTS, _MOST_TICKS, _MOST_FRONTS = 6, 5, 6  # in the figures of designs
_MARGIN = 1.25  # at each end of the axis of bandwidths
_DASHES = ("-", "--", "-.", ":")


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
    left.barh(places, np.nan_to_num([line.seconds for line in lines], posinf=0.0), 0.7, color="#777777")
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
    _energy_ticks(right, "x", most=3)
    for axes in (left, right):
        axes.grid(axis="y", visible=False)
    add_legend(figure, styles, _patches(styles))
    return figure


def _energy_ticks(axes: Axes, side: str, *, most: int) -> None:
    """Joules from zero along `side`, "x" or "y"."""
    axes.set(**{f"{side}lim": (0, 1.08 * max(getattr(axes.dataLim, f"{side}1"), 0.0) or 1.0)})
    axis = getattr(axes, f"{side}axis")
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda joules, _: EngFormatter("J")(joules) if joules else "0")


def _draw_throughput(
    axes: Axes, grid: Grid, groups: Mapping[str, Sequence[int]], styles: Mapping[str, Style]
) -> None:
    """A bar for each method in each group of `grid.cases` (see `group_by`), with MAGMA at 1."""
    reference = reference_of(grid)
    width = 0.84 / len(styles)
    for place, (label, style) in enumerate(styles.items()):
        bars = []
        for group, indices in enumerate(groups.values()):
            left = group - 0.42 + place * width
            top = np.nan_to_num(relative_throughput(grid.by_label[label], reference, indices), posinf=0.0)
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


def tenants_figure(lines: Sequence[TenantLine], styles: Mapping[str, Style]) -> Figure:
    """A band for each tenant, with a line in it for each method. Of many, those that fare worst."""
    worst_first = sorted(lines, key=lambda line: line.hardship, reverse=True)
    band = 0.1 + 0.06 * len(styles)  # inches
    kept = list(dict.fromkeys(line.title for line in worst_first))[: max(3, int(_MOST_INCHES / band))]
    titles = [title for title in dict.fromkeys(line.title for line in lines) if title in kept]
    styles = {label: style for label, style in styles.items() if any(line.method == label for line in lines)}
    labels = [plain(title, 14) for title in titles]
    band = max(band, _label_inches(labels))
    has_deadlines = any(line.tenant.missed is not None for line in lines)
    figure, panels = column_figure(1, 1 + has_deadlines, height=0.5 + band * len(titles), sharey=True)
    misses, latency = panels[0], panels[-1]
    for line in (line for line in lines if line.title in kept):
        middle, style = titles.index(line.title), styles[line.method]
        place = _place_in_band(middle, line.method, styles)
        for axes, value in ((misses, line.tenant.missed), (latency, line.tenant.p99_latency)):
            if value is not None and value < np.inf:  # all its requests may be dropped
                value *= 1 if axes is latency else 100
                axes.plot([value], [place], style.marker, color=style.colour, markersize=3.5, clip_on=False)
        latency.plot([line.tenant.alone] * 2, [middle - 0.4, middle + 0.4], color=INK, linewidth=0.8)
    _draw_bands(panels, labels)
    if has_deadlines:
        misses.set(xlabel="Missed (%)", xlim=(0, min(100.0, max(1.0, 1.08 * misses.dataLim.x1))))
        misses.locator_params(axis="x", nbins=4)
    latency.set_xlabel("p99 latency")
    time_axis(latency, "x", most=3 if has_deadlines else 5)
    add_marker_legend(figure, styles, "time alone", Line2D([], [], color=INK, marker="|", ms=7, lw=0))
    return figure


def conversations_figure(lines: Sequence[ConversationLine], styles: Mapping[str, Style]) -> Figure:
    """A band for each tenant on each design. A line runs from each method's mean to its tail."""
    titles = list(dict.fromkeys(line.title for line in lines))[:_MOST_CONVERSATIONS]
    styles = {label: style for label, style in styles.items() if any(line.method == label for line in lines)}
    labels = ["\n".join(plain(part, 14) for part in title.split(", ", 3)) for title in titles]
    band = max(0.15 + 0.07 * len(styles), _label_inches(labels))
    figure, panels = column_figure(2, 2, height=2 * (0.45 + band * len(titles)), sharey=True)
    for line in (line for line in lines if line.title in titles):
        served, style = line.served, styles[line.method]
        place = _place_in_band(titles.index(line.title), line.method, styles)
        spans = (
            (served.ttft, served.p99_ttft),
            (served.token_seconds, served.p99_token_seconds),
            (served.tokens_per_second, served.p1_tokens_per_second),
            (100 * (line.other.missed or 0.0) if line.other else None, None),
        )
        for axes, (mean, tail) in zip(panels, spans, strict=True):
            if mean is not None:
                axes.plot([mean], [place], style.marker, color=style.colour, markersize=3.5, clip_on=False)
            if mean is not None and tail is not None:
                axes.plot([mean, tail], [place] * 2, "-|", color=style.colour, lw=0.8, ms=3, markevery=[1])
    names = "Time to first token", "Time a token", "Tokens a second", "Others missed (%)"
    for index, (axes, name) in enumerate(zip(panels, names, strict=True)):
        axes.set(xlabel=name, visible=bool(axes.lines))
        if axes.lines and index < 2:
            time_axis(axes, "x", most=3)
        else:
            axes.set_xlim(0, max(1.0, 1.08 * axes.dataLim.x1))
            axes.locator_params(axis="x", nbins=4)
    _draw_bands(panels, labels)
    add_marker_legend(figure, styles, "what 99% meet", Line2D([], [], color=INK, marker="|", ms=4, lw=0))
    return figure


def _label_inches(labels: Sequence[str]) -> float:
    """The height of a band that holds the tallest of them."""
    return 0.05 + 0.11 * max(label.count("\n") + 1 for label in labels)


def _place_in_band(band: int, method: str, styles: Mapping[str, Style]) -> float:
    return band - 0.4 + 0.8 / len(styles) * (list(styles).index(method) + 0.5)


def _draw_bands(panels: Sequence[Axes], labels: Sequence[str]) -> None:
    """From the top down, with every other one shaded. The panels share their y axis."""
    panels[0].set_yticks(range(len(labels)), labels)
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    for axes in panels:
        axes.grid(axis="y", visible=False)
        for odd in range(1, len(labels), 2):
            axes.axhspan(odd - 0.5, odd + 0.5, color="#f2f2f2", linewidth=0, zorder=0)


def bandwidth_figure(comparison: Comparison) -> Figure:
    """A curve for each chip: with requests a row of panels a tenant, and on a group a panel a tenant."""
    styles = _chip_styles(comparison)
    draw = _request_panels if comparison.designs[0].tenants else _group_panels
    figure = draw(comparison, styles)
    bandwidths = sorted({float(f"{design.bandwidth:g}") for design in comparison.designs})
    ticks = bandwidths[:: math.ceil(len(bandwidths) / _MOST_TICKS)]
    for axes in figure.axes:
        axes.set(xscale="log", xlim=(bandwidths[0] / _MARGIN, bandwidths[-1] * _MARGIN))
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        if axes.get_subplotspec().is_last_row():  # type: ignore[union-attr]
            axes.set_xlabel("Bandwidth (GB/s)")
    figure.align_ylabels()
    add_legend(figure, styles, [Line2D([], [], **_look(styles, chip)) for chip in styles])
    return figure


def pareto_figure(comparison: Comparison, time_title: str) -> Figure:
    """A panel for each bandwidth, in which designs off the front have hollow markers."""
    contests, styles = comparison.contests, _chip_styles(comparison)
    if max(map(len, contests)) == 1:  # one chip: its bandwidths share a panel
        contests = [list(comparison.designs)]
    contests = contests[:: math.ceil(len(contests) / _MOST_FRONTS)]
    chip_of = {design: chip for chip, designs in comparison.chips.items() for design in designs}
    height = 2.2 if len(contests) == 1 else 0.4 + 1.15 * len(contests)
    figure, panels = column_figure(len(contests), height=height, sharex=True, sharey=True)
    for axes, contest in zip(panels, contests, strict=True):
        front = pareto_front(contest)
        one_bandwidth = len({f"{design.bandwidth:g}" for design in contest}) == 1
        for design in (each for each in contest if each.seconds < math.inf):  # else all was dropped
            colour, marker, *_ = styles[chip_of[design]]
            fill = colour if design in front else "none"
            point = design.seconds, design.energy or 0.0
            axes.plot(*point, marker, color=colour, markerfacecolor=fill, markersize=5)
            if not one_bandwidth:
                below: dict[str, Any] = {"xytext": (0, -10), "textcoords": "offset points", "ha": "center"}
                axes.annotate(f"{design.bandwidth:g}", point, fontsize=SMALL - 1, **below)
        axes.set_ylabel("Energy")
        title = f"{contest[0].bandwidth:g} GB/s" if one_bandwidth else "Each point's label is its GB/s"
        axes.set_title(title, fontsize=SMALL, loc="left", pad=3)
    for axes in panels[1:]:
        panels[0].update_datalim(axes.dataLim.get_points())
    panels[-1].set_xlabel(time_title)
    time_axis(panels[0], "x")
    _energy_ticks(panels[0], "y", most=4)
    panels[0].set_ylim(0, 1.08 * panels[0].get_ylim()[1])
    for axes, contest in zip(panels, contests, strict=True):
        _draw_front(axes, pareto_front(contest))
    add_marker_legend(figure, styles, "Pareto front", Line2D([], [], color=INK, linewidth=0.8))
    return figure


def _draw_front(axes: Axes, front: Sequence[Design]) -> None:
    """The edge of all that the front beats, out to the panel's sides."""
    seconds, joules = [design.seconds for design in front], [design.energy or 0.0 for design in front]
    xs, ys = [seconds[0], *seconds, axes.get_xlim()[1]], [axes.get_ylim()[1], *joules, joules[-1]]
    axes.plot(xs, ys, color=INK, linewidth=0.8, drawstyle="steps-post", zorder=1.9)


def _request_panels(comparison: Comparison, styles: Mapping[str, Style]) -> Figure:
    every = [tenant for design in comparison.designs for tenant in design.tenants]
    worst_first = sorted(every, key=lambda tenant: (tenant.missed or 0.0, tenant.p99_latency), reverse=True)
    kept = list(dict.fromkeys(tenant.name for tenant in worst_first))[:_MOST_TENANTS]
    places = [place for place, tenant in enumerate(comparison.designs[0].tenants) if tenant.name in kept]
    figure, panels = column_figure(len(places), 2, height=0.4 + 1.05 * len(places), sharex=True)
    for place, left, right in zip(places, panels[::2], panels[1::2], strict=True):
        tenant = comparison.designs[0].tenants[place]

        def reader(field: str, place: int = place) -> Callable[[Design], float]:
            return lambda design: getattr(design.tenants[place], field)

        def missed(design: Design, name: str = tenant.name) -> float:
            return 100 * design.verdict.tenants[name].value if design.verdict else math.nan

        _draw_curves(left, comparison, styles, reader("p99_latency"))
        left.set_title(plain(tenant.name, 22), fontsize=SMALL, loc="left", weight="bold", pad=3)
        left.set_ylabel("p99 latency")
        time_axis(left, "y")
        if tenant.missed is None:
            _draw_curves(right, comparison, styles, reader("mean_latency"))
            right.set_ylabel("Mean latency")
            time_axis(right, "y")
        else:
            _draw_curves(right, comparison, styles, missed)
            right.set(ylabel="Missed (%)", ylim=(0, min(100.0, max(1.0, 1.08 * right.dataLim.y1))))
            right.locator_params(axis="y", nbins=3)
    return figure


def _group_panels(comparison: Comparison, styles: Mapping[str, Style]) -> Figure:
    finish = comparison.designs[0].tenant_finish
    tenants = sorted(finish, key=lambda name: -finish[name])[: _MOST_TENANTS - 1] if len(finish) > 1 else []
    columns = 1 + bool(tenants)
    rows = math.ceil((1 + len(tenants)) / columns)
    figure, panels = column_figure(rows, columns, height=0.4 + 1.05 * rows if tenants else 2.1)
    for axes, name in zip(panels, [None, *tenants], strict=False):

        def seconds(design: Design, name: str | None = name) -> float:
            return design.seconds if name is None else design.tenant_finish[name]

        _draw_curves(axes, comparison, styles, seconds)
        axes.set_title(plain(name or "all jobs", 20), fontsize=SMALL, loc="left", weight="bold", pad=3)
        axes.set_ylabel("Makespan" if name is None else "Finish")
        time_axis(axes, "y")
    if len(panels) > 1 + len(tenants):
        panels[-1].remove()
        panels[-3].set_xlabel("Bandwidth (GB/s)")
    return figure


def _draw_curves(
    axes: Axes, comparison: Comparison, styles: Mapping[str, Style], read: Callable[[Design], float]
) -> None:
    chips = comparison.chips
    one_bandwidth = len({f"{design.bandwidth:g}" for design in comparison.designs}) == 1
    for place, (chip, designs) in enumerate(chips.items()):
        aside = _MARGIN ** ((2 * place + 1) / len(chips) - 1) if one_bandwidth else 1.0  # side by side
        bandwidths = [aside * design.bandwidth for design in designs]
        axes.plot(bandwidths, list(map(read, designs)), clip_on=False, **_look(styles, chip))


def _look(styles: Mapping[str, Style], chip: str) -> dict[str, Any]:
    """Hollow markers and unlike dashes, so that curves which coincide all show."""
    colour, marker, *_ = styles[chip]
    dashes = _DASHES[list(styles).index(chip) % len(_DASHES)]
    return {"color": colour, "marker": marker, "ls": dashes, "lw": 1.0, "ms": 4, "mfc": "none", "mew": 0.9}


def _chip_styles(comparison: Comparison) -> dict[str, Style]:
    """The legend names the schedulers behind each chip's points. The table says which is behind which."""
    styles = method_styles(comparison.chips)
    for chip, designs in comparison.chips.items():
        names = dict.fromkeys(name for design in designs for name in design.scheduler.split(", "))
        note = ", ".join(names) + "; clairvoyant" * all(design.clairvoyant for design in designs)
        styles[chip] = styles[chip]._replace(note=plain(f"({note})", 24))
    return styles
