"""The words on a chart."""

import textwrap
import unicodedata
from typing import Any

import numpy as np

from m3e_env.plots.fonts import drawable
from m3e_env.plots.gantt.scene import Scene, TenantLane

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_PREFIXES = {3: "G", 2: "M", 1: "k", 0: "", -1: "m", -2: "µ", -3: "n"}
_MOST_LINES = 4  # if all are full


def summary_of(scene: Scene) -> str:
    schedule = scene.schedule
    if schedule is None:
        return "no job is placed yet"
    instance = schedule.instance
    cycles = f"{schedule.makespan:,.0f}" if 100 <= schedule.makespan < 1e15 else f"{schedule.makespan:.3g}"
    parts = [
        f"makespan {cycles} cycles ({with_prefix(schedule.seconds, 's')})",
        f"{instance.num_jobs:,} job{'s' * (instance.num_jobs > 1)}",
        f"{label(instance.cost_model, 40)} costs",
    ]
    if deadlines := sum(lane.deadlines for lane in scene.lanes):
        parts.append(f"{sum(lane.missed.sum() for lane in scene.lanes):,} of {deadlines:,} deadlines missed")
    return ", ".join(parts)


def outcome(lane: TenantLane) -> str:
    if lane.deadlines:
        return f"{lane.missed.sum():,} of {lane.deadlines:,} missed"
    return f"{len(lane.arrival):,} request{'s' * (len(lane.arrival) > 1)}"


def prefix_for(value: float) -> tuple[str, float]:
    """The SI prefix that suits `value`, and what it stands for."""
    power = int(np.clip(np.log10(abs(value) or 1) // 3, -3, 3))
    return _PREFIXES[power], 1000.0**power


def with_prefix(value: float, unit: str) -> str:
    prefix, size = prefix_for(value)
    return f"{value / size:.4g} {prefix}{unit}".strip()


def label(text: str, length: int) -> str:
    """A user's text on one line, with control characters spelled out."""
    line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[: length + 1])
    return line if len(line) <= length else line[: length - 1] + "…"


def drawn_label(text: str, length: int) -> str:
    """A `label` for a figure, as wide as `length` letters."""
    line = drawable(label(text, length))
    while width(line) > length:
        line = line[:-2] + "…"
    return line


def wrapped_label(text: str, length: int) -> str:
    """A `drawn_label` that takes further lines before it is cut."""
    whole = drawn_label(text, _MOST_LINES * length)
    for letters in range(length, 1, -1):  # fewer, if some are wide
        lines = textwrap.wrap(whole, letters)
        if all(width(line) <= length for line in lines):
            break
    return "\n".join(lines)


def width(text: str) -> int:
    """In letters. A Chinese character is as wide as two."""
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)
