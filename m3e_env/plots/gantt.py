"""Gantt charts of a schedule, as a figure or as text. matplotlib loads only when a figure is asked for."""

import io
import string
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from m3e_env.base.arrays import Floats
from m3e_env.base.errors import unknown_name
from m3e_env.files.storage import PathLike, write_atomic
from m3e_env.plots.timeline import core_bandwidths, step_edges, totals
from m3e_env.problem.instance import Instance
from m3e_env.problem.schedule import Schedule

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_WIDTH, _HEIGHT, _DPI = 1280, 720, 100  # fixed, because video frames must all have one size
_LEFT, _SPAN = 0.15, 0.69  # both panels, as shares of the width
_PIXELS = round(_WIDTH * _SPAN)
_NAMED_CORES = 32
_LISTED_TENANTS = 30
_TEXT_COLUMNS = 72
_SYMBOLS = string.ascii_uppercase + string.ascii_lowercase + string.digits
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_UNDATED: dict[str, dict[str, Any]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


def gantt_figure(
    schedule: Schedule | None, title: str | None = None, *, instance: Instance | None = None
) -> "Figure":
    """Jobs coloured by tenant, above each core's share of the bandwidth. Always 1280 × 720 pixels.

    For part of a schedule, or for none yet, pass the whole `instance`: its tenants then keep their colours.
    """
    from matplotlib.figure import Figure

    figure = Figure((_WIDTH / _DPI, _HEIGHT / _DPI), _DPI, facecolor="white")
    jobs = figure.add_axes((_LEFT, 0.37, _SPAN, 0.53))
    memory = figure.add_axes((_LEFT, 0.08, _SPAN, 0.25), sharex=jobs)
    jobs.tick_params(labelbottom=False)
    memory.set(xlabel="time (cycles)", ylabel="bandwidth (GB/s)")
    memory.xaxis.set_major_formatter(lambda cycles, _: _with_prefix(cycles, ""))
    if schedule is None:
        memory.set_xticks([0])
    instance = instance or (schedule.instance if schedule else None)
    if instance is not None:
        colours = _tenant_colours([*instance.tenants, *(schedule.instance.tenants if schedule else ())])
        _draw_cores(jobs, instance)
        _draw_legend(jobs, colours)
        _draw_limit(memory, instance)
        if schedule is not None:
            _draw_jobs(jobs, schedule, colours)
            _draw_bandwidth(memory, schedule)
    heading = title if title is not None else instance.name if instance else ""
    figure.text(_LEFT, 0.955, _label(heading, 100), size=13, weight="bold", **_LITERAL)
    figure.text(_LEFT, 0.92, _summary(schedule), size=10, **_LITERAL)
    return figure


def save_figure(figure: "Figure", path: PathLike) -> None:
    """Write a PNG, SVG or PDF, by the path's suffix. The same figure gives the same bytes."""
    import matplotlib

    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _UNDATED:
        raise unknown_name(f"picture format in {path}:", suffix, _UNDATED)
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "m3e", "pdf.fonttype": 42}):
        figure.savefig(content, format=suffix, metadata=_UNDATED[suffix])
    write_atomic(path, content.getvalue())


def figure_to_rgb(figure: "Figure") -> NDArray[np.uint8]:
    """The figure's pixels: height × width × 3."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()


def gantt_text(schedule: Schedule | None) -> str:
    """A line for each core, with a letter for the tenant that runs in the middle of each column of time."""
    if schedule is None:
        return _summary(None)
    instance = schedule.instance
    tenants = list(dict.fromkeys(instance.tenants))
    symbols = dict(zip(tenants, _SYMBOLS, strict=False))
    moments = (np.arange(_TEXT_COLUMNS) + 0.5) * (schedule.makespan / _TEXT_COLUMNS)
    intervals = np.searchsorted(schedule.times, moments, side="right") - 1
    rows = []
    for core, name in enumerate(instance.core_names):
        jobs = schedule.core_timeline(core)[0][intervals].tolist()
        marks = np.array(["." if job < 0 else symbols.get(instance.tenants[job], "?") for job in jobs])
        rows.append((_label(name, 40), marks))
    stalled = totals(schedule).lost_speed[intervals] > 0
    rows.append(("stalled", np.where(stalled, "#", " ")))
    width = max(len(name) for name, _ in rows)
    key = [f"{symbol} {_label(tenant, 40)}" for tenant, symbol in symbols.items()]
    key += ["? other tenants"] * (len(tenants) > len(symbols)) + [". idle"]
    lines = [f"{name:<{width}} |{''.join(marks)}|" for name, marks in rows]
    return "\n".join([_summary(schedule), *lines, ", ".join(key)])


def _draw_cores(axes: "Axes", instance: Instance) -> None:
    """Name the rows, and mark each with its core's colour in the bandwidth panel."""
    cores = instance.num_cores
    named = range(0, cores, -(-cores // _NAMED_CORES))
    axes.set_ylim(cores - 0.5, -0.5)
    axes.set_yticks(named, [_label(instance.core_names[core], 28) for core in named], size=8, **_LITERAL)
    axes.tick_params(axis="y", length=0, pad=12)
    key = _rectangles(np.full(cores, -0.014), np.full(cores, -0.004), np.arange(cores), 1.0)
    _fill(axes, key, _core_colours(cores), transform=axes.get_yaxis_transform(), clip_on=False)


def _draw_legend(axes: "Axes", colours: dict[str, Any]) -> None:
    from matplotlib.patches import Patch

    listed = list(colours)[:_LISTED_TENANTS]
    labels = [_label(tenant, 22) for tenant in listed]
    handles = [Patch(color=colours[tenant]) for tenant in listed]
    if len(colours) > len(listed):
        labels.append(f"and {len(colours) - len(listed):,} more")
        handles.append(Patch(color="none"))
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.005, 1.01), "alignment": "left"}
    style: dict[str, Any] = {"fontsize": 8, "frameon": False, "labelspacing": 0.2, "title": "tenant"}
    # Labels are set afterwards, because matplotlib drops one that starts with an underscore.
    legend = axes.legend(handles, ["tenant"] * len(handles), **place, **style)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **_LITERAL)


def _draw_limit(axes: "Axes", instance: Instance) -> None:
    limit = instance.bandwidth
    axes.set_ylim(0, 1.12 * limit)
    axes.axhline(limit, color="firebrick", linestyle="--", linewidth=1.2)
    place = axes.get_yaxis_transform()
    axes.text(1.01, limit, f"limit, {limit:g} GB/s", color="firebrick", size=9, va="center", transform=place)


def _draw_jobs(axes: "Axes", schedule: Schedule, colours: dict[str, Any]) -> None:
    instance = schedule.instance
    axes.set_xlim(0, schedule.makespan)
    roomy = instance.num_cores <= _NAMED_CORES
    pixels = (schedule.end - schedule.start) * (_PIXELS / schedule.makespan)
    bars = _rectangles(schedule.start, schedule.end, schedule.core, 0.8 if roomy else 1.0)
    faces = np.array([colours[tenant] for tenant in instance.tenants])
    _fill(axes, bars, faces, antialiased=False)
    if not roomy:
        return
    # A white line would hide a narrow job, so only the wide ones get one.
    wide = pixels >= 5
    for edges in (schedule.start[wide], schedule.end[wide]):
        axes.vlines(edges, schedule.core[wide] - 0.4, schedule.core[wide] + 0.4, "white", linewidth=0.5)
    for job in np.flatnonzero(pixels >= 50).tolist():
        name = _label(instance.job_names[job], int(pixels[job] / 7))
        ink = "black" if faces[job] @ (0.3, 0.59, 0.11) > 0.5 else "white"
        middle = (schedule.start[job] + schedule.end[job]) / 2
        axes.text(middle, schedule.core[job], name, size=7, color=ink, ha="center", va="center", **_LITERAL)


def _draw_bandwidth(axes: "Axes", schedule: Schedule) -> None:
    edges = step_edges(schedule.times, _PIXELS)
    rates = core_bandwidths(schedule, edges) * schedule.instance.clock_ghz
    levels = np.vstack([np.zeros(len(edges) - 1), np.cumsum(rates, axis=0)]).repeat(2, axis=1)
    lines = np.stack(np.broadcast_arrays(edges.repeat(2)[1:-1], levels), axis=-1)
    bands = np.concatenate([lines[:-1], lines[1:, ::-1]], axis=1)
    _fill(axes, bands, _core_colours(len(rates)), antialiased=False)


def _rectangles(left: Floats, right: Floats, row: NDArray[np.int64], height: float) -> Floats:
    low, high = row - height / 2, row + height / 2
    return np.array([(left, low), (left, high), (right, high), (right, low)]).transpose(2, 0, 1)


def _fill(axes: "Axes", polygons: Any, colours: Floats, **style: Any) -> None:
    from matplotlib.collections import PolyCollection

    axes.add_collection(PolyCollection(polygons, facecolors=colours, linewidths=0, **style), autolim=False)


def _tenant_colours(tenants: Sequence[str]) -> dict[str, Any]:
    from matplotlib import colormaps

    # Strong colours first, then their pale partners, then darker ones.
    order = [*range(0, 20, 2), *range(1, 20, 2)]
    palette = np.vstack([colormaps["tab20"](order), colormaps["tab20b"](order[:10])])[:, :3]
    return {tenant: palette[index % len(palette)] for index, tenant in enumerate(dict.fromkeys(tenants))}


def _core_colours(cores: int) -> Floats:
    from matplotlib import colormaps

    return colormaps["cividis"](np.linspace(0.1, 0.9, cores))


def _summary(schedule: Schedule | None) -> str:
    if schedule is None:
        return "no job is placed yet"
    instance = schedule.instance
    cycles = f"{schedule.makespan:,.0f}" if 100 <= schedule.makespan < 1e15 else f"{schedule.makespan:.3g}"
    return (
        f"makespan {cycles} cycles ({_with_prefix(schedule.seconds, 's')}), "
        f"{instance.num_jobs:,} job{'s' * (instance.num_jobs > 1)}, {_label(instance.cost_model, 40)} costs"
    )


def _with_prefix(value: float, unit: str) -> str:
    prefixes = {3: "G", 2: "M", 1: "k", 0: "", -1: "m", -2: "µ", -3: "n"}
    power = int(np.clip(np.log10(abs(value) or 1) // 3, -3, 3))
    return f"{value / 1000**power:.4g} {prefixes[power]}{unit}".strip()


def _label(text: str, length: int) -> str:
    """A user's text on one line, with control characters spelled out."""
    line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[: length + 1])
    return line if len(line) <= length else line[: length - 1] + "…"
