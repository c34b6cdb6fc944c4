"""What the figures of the report and of the studies share: sizes, colours, axes, legends and plain text."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from m3e_bench.plain_text import printable
from m3e_bench.report.text import duration
from m3e_env.plots.fonts import drawable

COLUMN_INCHES = 3.4  # of a paper in two columns
SMALL = 7.0  # points: the text of a figure that wide
INK = "#222222"
_COLUMN_DPI = 200

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers and hatches differ as well.
_MAGMA_COLOUR = "#d55e00"
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#000000", "#999999")
_MARKERS = "s^DvPX<>p"
_HATCHES = ("", "////", "....", "xxxx")
_LONGEST_LINE, _MOST_LINES = 32, 4
_LEGEND_CHARACTERS = 58  # across a column, counting six for each entry's marker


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


def plain(text: str, longest: int = _LONGEST_LINE) -> str:
    """Users' text as Matplotlib must get it: in short lines, broken between words, and never mathematics."""
    lines = [""]
    for piece in re.findall(rf".{{1,{longest}}}?(?:[ :_=+/-]|$)|.{{{longest}}}", drawable(printable(text))):
        if lines[-1] and len(lines[-1] + piece.rstrip()) > longest:
            lines.append("")
        lines[-1] += piece
    shown = "\n".join(line.strip() for line in lines[:_MOST_LINES]) + "…" * (len(lines) > _MOST_LINES)
    return shown.replace("$", r"\$")


def new_figure(
    rows: int = 1,
    columns: int = 1,
    *,
    width: float = 9.0,
    height: float = 3.6,
    dpi: int = 100,
    **sharing: Any,
) -> tuple[Figure, list[Axes]]:
    """A figure that needs no display, with its panels in reading order. Sizes are in inches."""
    figure = Figure((width, height), dpi, layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e6e6e6", linewidth=0.6)
        axes.set_axisbelow(True)
        axes.tick_params(labelsize=9, length=2)
    return figure, panels


def column_figure(
    rows: int = 1, columns: int = 1, *, height: float = 2.1, **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """A figure for one column of a paper. `add_legend` makes it taller by what the legend needs."""
    figure, panels = new_figure(rows, columns, width=COLUMN_INCHES, height=height, dpi=_COLUMN_DPI, **sharing)
    for axes in panels:
        axes.tick_params(which="both", labelsize=SMALL, pad=2)
        for axis in (axes.xaxis, axes.yaxis):
            axis.label.set_fontsize(SMALL)
            axis.get_offset_text().set_fontsize(SMALL)
    return figure, panels


def add_legend(figure: Figure, styles: Mapping[str, Style], handles: Iterable[Any] | None = None) -> None:
    """One legend for all panels, below a column's figure and beside a wider one.

    It shows markers, unless `handles` are given.
    """
    texts = [f"{plain(label)}\n{style.note}".rstrip() for label, style in styles.items()]
    heights = [text.count("\n") + 1 for text in texts]
    narrow = figure.get_figwidth() <= COLUMN_INCHES
    place: dict[str, Any]
    if narrow:
        widest = max(len(line) for text in texts for line in text.split("\n"))
        rows = math.ceil(len(texts) / max(1, _LEGEND_CHARACTERS // (widest + 6)))
        place = {"loc": "outside lower center", "fontsize": SMALL, "ncols": math.ceil(len(texts) / rows)}
        place |= {"handlelength": 1.8, "handletextpad": 0.5, "columnspacing": 1.0, "borderpad": 0.1}
        figure.set_figheight(figure.get_figheight() + 0.14 * sum(sorted(heights)[-rows:]) + 0.1)
    else:
        columns = 1 + (sum(heights) - 1) // int(5 * figure.get_figheight())
        place = {"loc": "outside right upper", "fontsize": 9, "ncols": columns}
    markers = (
        Line2D([], [], color=style.colour, marker=style.marker, markersize=4 if narrow else 6)
        for style in styles.values()
    )
    # The texts are set afterwards, as Matplotlib may drop a label that starts with "_".
    legend = figure.legend(list(handles or markers), ["?"] * len(styles), frameon=False, **place)
    for shown, text in zip(legend.get_texts(), texts, strict=True):
        shown.set_text(text)


def add_marker_legend(figure: Figure, styles: Mapping[str, Style], name: str, symbol: Line2D) -> None:
    """Each style's marker with no line, and then one more `symbol`, which `name` explains."""
    marks = [Line2D([], [], color=s.colour, marker=s.marker, markersize=4, lw=0) for s in styles.values()]
    apart = f"{name} "  # from any method of that name
    add_legend(figure, {**styles, apart: Style(INK, "", "")}, [*marks, symbol])


def log_ticks(axis: Axis, *, seconds: bool = False, most: int = 5) -> None:
    """Plain numbers on a logarithmic or linear axis, and enough of them however short. Call it last."""
    low, high = sorted(axis.get_view_interval())
    steps = (1.0,) if high > 12 * most * low else (1.0, 2.0, 5.0) if most > 4 else (1.0, 3.0)
    wide = axis.get_scale() == "log" and high > (5 if most > 4 else 10) * low
    linear = MaxNLocator(most - 1, steps=[1, 2, 2.5, 5, 10])
    axis.set_major_locator(LogLocator(subs=steps, numticks=most + 2 * (most > 4)) if wide else linear)
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: _seconds(value) if seconds else f"{value:,.12g}"))


def time_axis(axes: Axes, side: str, *, most: int = 5) -> None:
    """Seconds along `side`, "x" or "y": from zero, so that no difference looks larger than it is.

    Where that would flatten the smaller values, the axis is logarithmic. Call it last.
    """
    low, high = getattr(axes.dataLim, f"interval{side}")
    if 0 < 20 * low < high:
        axes.set(**{f"{side}scale": "log", f"{side}lim": (low / 1.4, high * 1.4)})
    elif high > 0:
        axes.set(**{f"{side}lim": (0, 1.08 * high)})
    log_ticks(getattr(axes, f"{side}axis"), seconds=True, most=most)


def _seconds(value: float) -> str:
    if value <= 0:
        return "0"
    return f"{value:,g} s" if value >= 1 else duration(value, 5)  # minutes would not be round
