"""The figures that compare designs: tenants against bandwidth, and time against energy."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from m3e_bench.report.designs import Comparison, Design, pareto_front
from m3e_bench.report.figures import energy_ticks
from m3e_bench.report.style import (
    INK,
    SMALL,
    Style,
    add_legend,
    column_figure,
    method_styles,
    plain,
    time_axis,
)

MOST_TENANTS = 6
_MOST_TICKS, _MOST_FRONTS = 5, 6
_MARGIN = 1.25  # at each end of the axis of bandwidths
_DASHES = ("-", "--", "-.", ":")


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
    chip_of = {id(design): chip for chip, designs in comparison.chips.items() for design in designs}
    height = 2.2 if len(contests) == 1 else 0.4 + 1.15 * len(contests)
    figure, panels = column_figure(len(contests), height=height, sharex=True, sharey=True)
    for axes, contest in zip(panels, contests, strict=True):
        front = pareto_front(contest)
        one_bandwidth = len({f"{design.bandwidth:g}" for design in contest}) == 1
        for design in contest:
            colour, marker, *_ = styles[chip_of[id(design)]]
            fill = colour if any(design is each for each in front) else "none"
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
    energy_ticks(panels[0], "y", most=4)
    panels[0].set_ylim(0, 1.08 * panels[0].get_ylim()[1])
    for axes, contest in zip(panels, contests, strict=True):
        _draw_front(axes, pareto_front(contest))
    marks = [Line2D([], [], color=s.colour, marker=s.marker, markersize=4, lw=0) for s in styles.values()]
    front_line = Line2D([], [], color=INK, linewidth=0.8)
    add_legend(figure, {**styles, "Pareto front ": Style(INK, "", "")}, [*marks, front_line])
    return figure


def _draw_front(axes: Axes, front: Sequence[Design]) -> None:
    """The edge of all that the front beats, out to the panel's sides."""
    seconds, joules = [design.seconds for design in front], [design.energy or 0.0 for design in front]
    xs, ys = [seconds[0], *seconds, axes.get_xlim()[1]], [axes.get_ylim()[1], *joules, joules[-1]]
    axes.plot(xs, ys, color=INK, linewidth=0.8, drawstyle="steps-post", zorder=1.9)


def _request_panels(comparison: Comparison, styles: Mapping[str, Style]) -> Figure:
    every = [tenant for design in comparison.designs for tenant in design.tenants]
    worst_first = sorted(every, key=lambda tenant: (tenant.missed or 0.0, tenant.p99_latency), reverse=True)
    kept = list(dict.fromkeys(tenant.name for tenant in worst_first))[:MOST_TENANTS]
    places = [place for place, tenant in enumerate(comparison.designs[0].tenants) if tenant.name in kept]
    figure, panels = column_figure(len(places), 2, height=0.4 + 1.05 * len(places), sharex=True)
    for place, left, right in zip(places, panels[::2], panels[1::2], strict=True):
        tenant = comparison.designs[0].tenants[place]

        def reader(field: str, scale: float = 1.0, place: int = place) -> Callable[[Design], float]:
            return lambda design: scale * getattr(design.tenants[place], field)

        _draw_curves(left, comparison, styles, reader("p99_latency"))
        left.set_title(plain(tenant.name, 22), fontsize=SMALL, loc="left", weight="bold", pad=3)
        left.set_ylabel("p99 latency")
        time_axis(left, "y")
        if tenant.missed is None:
            _draw_curves(right, comparison, styles, reader("mean_latency"))
            right.set_ylabel("Mean latency")
            time_axis(right, "y")
        else:
            _draw_curves(right, comparison, styles, reader("missed", 100.0))
            right.set(ylabel="Missed (%)", ylim=(0, min(100.0, max(1.0, 1.08 * right.dataLim.y1))))
            right.locator_params(axis="y", nbins=3)
    return figure


def _group_panels(comparison: Comparison, styles: Mapping[str, Style]) -> Figure:
    finish = comparison.designs[0].tenant_finish
    tenants = sorted(finish, key=lambda name: -finish[name])[: MOST_TENANTS - 1] if len(finish) > 1 else []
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
