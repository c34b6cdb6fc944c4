"""What the figures of the report and of the studies share: colours, axes, legends and plain text."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from m3e_bench.plain_text import printable
from m3e_bench.report.text import duration

_MAGMA_COLOUR = "#d1361f"
_COLOURS = (
    "#0072b2", "#009e73", "#e69f00", "#7b4fb3", "#56b4e9", "#6b6b6b", "#cc79a7",
    "#8c5a2b", "#9aa51c", "#1b2a5c", "#0f5c4d", "#f2a48b", "#b3b3b3",
)  # fmt: skip
_MARKERS = "s^DvPX<>p"
_HATCHES = ("", "////", "....", "xxxx")
_LONGEST_LABEL = 32


class Style(NamedTuple):
    colour: str
    marker: str
    hatch: str
    note: str = ""  # a second line in the legend


def method_styles(labels: Iterable[str]) -> dict[str, Style]:
    """A look for each method, by its place in `labels`. MAGMA is always the red circle."""
    places = itertools.count()

    def next_style() -> Style:
        place = next(places)
        lap, colour = divmod(place, len(_COLOURS))
        return Style(_COLOURS[colour], _MARKERS[place % len(_MARKERS)], _HATCHES[lap % len(_HATCHES)])

    return {label: Style(_MAGMA_COLOUR, "o", "") if label == "magma" else next_style() for label in labels}


def plain(text: str, longest: int = _LONGEST_LABEL) -> str:
    """Users' text as Matplotlib must get it: one short line that is never read as mathematics."""
    line = printable(text)
    if len(line) > longest:
        line = f"{line[: longest // 2]}…{line[-(longest // 2 - 1) :]}"
    return line.replace("$", r"\$")


def new_figure(
    rows: int = 1, columns: int = 1, *, width: float = 9.0, height: float = 3.6, **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """A figure that needs no display, with its panels in reading order. Sizes are in inches."""
    figure = Figure((width, height), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e6e6e6", linewidth=0.6)
        axes.set_axisbelow(True)
        axes.tick_params(labelsize=9, length=2)
    return figure, panels


def add_legend(figure: Figure, styles: Mapping[str, Style], handles: Iterable[Any] | None = None) -> None:
    """One legend to the right of all panels: markers, unless `handles` are given."""
    markers = (Line2D([], [], color=style.colour, marker=style.marker) for style in styles.values())
    lines = sum(2 if style.note else 1 for style in styles.values())
    legend = figure.legend(
        list(handles or markers),
        ["?"] * len(styles),  # set below, as Matplotlib may drop a label that starts with "_"
        loc="outside right upper",
        frameon=False,
        fontsize=9,
        ncols=1 + (lines - 1) // int(5 * figure.get_figheight()),
    )
    for text, (label, style) in zip(legend.get_texts(), styles.items(), strict=True):
        text.set_text(f"{plain(label)}\n{style.note}" if style.note else plain(label))


def log_ticks(axis: Axis, *, seconds: bool = False) -> None:
    """Plain numbers on a logarithmic or linear axis, and enough of them however short. Call it last."""
    low, high = sorted(axis.get_view_interval())
    steps = (1.0,) if high > 60 * low else (1.0, 2.0, 5.0)
    wide = axis.get_scale() == "log" and high > 5 * low
    axis.set_major_locator(LogLocator(subs=steps, numticks=7) if wide else MaxNLocator(4))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: _seconds(value) if seconds else f"{value:,.12g}"))


def _seconds(value: float) -> str:
    return f"{value:,g} s" if value >= 1 else duration(value, 5)  # minutes would not be round
