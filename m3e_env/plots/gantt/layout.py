"""What every Gantt chart shows, whatever it is drawn with: tenants' jobs, their requests, and its words."""

import functools
import math
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.base.checks import positive_number
from m3e_env.base.errors import InputError
from m3e_env.plots.fonts import drawable
from m3e_env.problem.instance import Instance, request_tenants
from m3e_env.simulation.schedule import Schedule

# The first six are Okabe and Ito's, which colour-blind readers can tell apart.
TENANT_COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7b4fb3", "#9aa51c",
    "#8c5a2b", "#1b2a5c", "#f2a48b", "#0f5c4d", "#a6cee3", "#fdd98a", "#a5dfc4", "#f3cde2",
    "#12a5b8", "#6b6b6b", "#c9b6ea", "#dde08c", "#d2b48c", "#7d8fd6", "#ff5c8a", "#5fbf3f",
)  # fmt: skip
OTHERS_COLOUR, LATE_COLOUR = "#aab1ba", "#a3001b"
_MOST_TENANT_ROWS = 10
_MOST_LEVELS = 4  # of overlapping requests in one row
_FARTHEST_DEADLINE = 1.5  # in makespans: the axis is not stretched for one beyond
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_PREFIXES = {3: "G", 2: "M", 1: "k", 0: "", -1: "m", -2: "µ", -3: "n"}
_MOST_LINES = 4  # if all are full

Span = float | tuple[float, float]


class RequestRow(NamedTuple):
    """One tenant's requests in the order of their arrival, or those of all the tenants that get no row."""

    name: str
    tenant: int | None
    request: Ints
    arrival: Floats
    deadline: Floats  # infinite where there is none
    end: Floats  # or how far the request has come
    missed: Flags
    dropped: Flags

    @property
    def overruns(self) -> Flags:
        """Whether each request was still under way after its deadline."""
        return self.missed & (self.end > self.deadline)

    @property
    def dropped_at(self) -> Floats:
        return np.minimum(self.deadline, self.end)[self.dropped]

    @property
    def deadlines(self) -> int:
        return int(np.isfinite(self.deadline).sum())

    @property
    def reach(self) -> Floats:
        """Each request's end, or its deadline if that is later."""
        return np.maximum(self.end, np.where(np.isfinite(self.deadline), self.deadline, 0.0))

    @property
    def colour(self) -> str:
        return OTHERS_COLOUR if self.tenant is None else TENANT_COLOURS[self.tenant % len(TENANT_COLOURS)]

    def levels(self) -> tuple[Floats, float]:
        """Each request's middle, from the row's, and their height. A few that overlap are staggered."""
        reach = self.reach - 1e-3 * (self.reach - self.arrival)  # a deadline is often the next arrival
        count = 1
        while count < _MOST_LEVELS and (reach[:-count] > self.arrival[count:]).any():
            count += 1
        height = 0.5 / count
        return (np.arange(len(reach)) % count + 0.5) * height - 0.12, height

    def bars(self, first: float, last: float, most: int) -> tuple[Floats, Ints, Ints]:
        """The edges of about `most` bars or fewer, the arrivals in each, and how many of those miss."""
        shown = self.arrival[(self.arrival >= first) & (self.arrival <= last)]
        # Whole gaps to a bar, with the edges between arrivals, or a steady stream would seem to flicker.
        width = (last - first) / most
        gap = float(np.median(np.diff(shown))) or width
        width = math.ceil(width / gap) * gap
        start = first - (first - shown[0] + gap / 2) % width
        edges = np.unique(np.clip(np.arange(start, last + width, width), first, last))
        return edges, np.histogram(shown, edges)[0], np.histogram(self.arrival[self.missed], edges)[0]


class GanttLayout:
    """A schedule, or the part of one that is known at the time `now`. `gantt_figure` has the arguments."""

    def __init__(
        self,
        schedule: Schedule | None,
        instance: Instance | None = None,
        span: Span | None = None,
        now: float | None = None,
        jobs: Sequence[int] | Ints | None = None,
    ) -> None:
        self.schedule, self.instance = schedule, instance or (schedule.instance if schedule else None)
        self.now = None if now is None else positive_number("now", now, or_zero=True)
        labels = [each.tenants for each in (self.instance, schedule and schedule.instance) if each]
        names = dict.fromkeys(name for some in labels for name in some)
        self.tenants = {name: index for index, name in enumerate(names)}
        self.request_rows: list[RequestRow] = []
        self.wasted = np.zeros(len(schedule.end) if schedule else 0, bool)  # the jobs of dropped requests
        if self.instance is not None and "requests" in self.instance.features:
            self.request_rows = self._request_rows(self.instance, jobs)
        self.has_drops = any(row.dropped.any() for row in self.request_rows)
        self.first, self.last = (0.0, self._natural_end()) if span is None else _checked_span(span)
        self.span = self.last - self.first

    def slices(self, count: int) -> Floats:
        """The edges of that many equal slices of the time axis."""
        return np.linspace(self.first, self.last, count + 1)

    def shows(self, moments: Floats) -> Flags:
        return (moments >= self.first) & (moments <= self.last)

    @functools.cached_property
    def job_tenant(self) -> Ints:
        """For each job of the schedule, its tenant's place in `tenants`."""
        names = self.schedule.instance.tenants if self.schedule else ()
        return np.fromiter(map(self.tenants.__getitem__, names), np.int64, len(names))

    def _fates(self, instance: Instance, jobs: Sequence[int] | Ints | None) -> tuple[Floats, Flags]:
        """The whole instance's jobs' ends, infinite where yet to come, and its dropped requests."""
        graph, rows = instance.graph, np.empty(0, np.int64)
        ends, skipped = np.full(instance.num_jobs, np.inf), np.zeros(instance.num_jobs, bool)
        if self.schedule is not None:
            rows = np.arange(instance.num_jobs) if jobs is None else np.asarray(jobs)
            inside = rows.dtype.kind in "iu" and ((rows >= 0) & (rows < instance.num_jobs)).all()
            if rows.shape != self.schedule.end.shape or not inside:
                raise InputError("jobs must give the index in the whole instance of each job of the schedule")
            ends[rows], skipped[rows] = self.schedule.end, self.schedule.skipped
        if self.now is not None and "dropping" in instance.features:
            expiry = np.where(graph.droppable, graph.deadline, np.inf)[graph.request]
            for job in graph.order[ends[graph.order] == np.inf].tolist():
                before = graph.predecessors[graph.first_predecessor[job] : graph.first_predecessor[job + 1]]
                if (at := ends[before[skipped[before]]].min(initial=expiry[job])) <= self.now:
                    ends[job], skipped[job] = at, True
        dropped = np.bincount(graph.request, skipped) > 0
        self.wasted = dropped[graph.request[rows]] & ~skipped[rows]
        return ends, dropped

    def _request_rows(self, instance: Instance, jobs: Sequence[int] | Ints | None) -> list[RequestRow]:
        graph, (job_ends, dropped) = instance.graph, self._fates(instance, jobs)
        end = np.zeros(len(instance.requests))
        np.maximum.at(end, graph.request, job_ends)
        reached = self.now if self.now is not None else self.schedule.makespan if self.schedule else 0.0
        end = np.maximum(np.minimum(end, reached), graph.arrival)
        missed = (end > graph.due) | (dropped & (graph.deadline < np.inf))

        owner = np.array([self.tenants[name] for name in request_tenants(instance)])
        owners, names = np.unique(owner).tolist(), list(self.tenants)
        named = owners if len(owners) <= _MOST_TENANT_ROWS else owners[: _MOST_TENANT_ROWS - 1]

        def row(name: str, tenant: int | None, members: Flags) -> RequestRow:
            requests = np.flatnonzero(members)[np.argsort(graph.arrival[members], kind="stable")]
            times = graph.arrival[requests], graph.deadline[requests], end[requests]
            return RequestRow(name, tenant, requests, *times, missed[requests], dropped[requests])

        rows = [row(names[tenant], tenant, owner == tenant) for tenant in named]
        if others := len(owners) - len(named):
            rows.append(row(f"{others:,} others", None, owner > named[-1]))
        return rows

    def _natural_end(self) -> float:
        """Zero where nothing sets a scale."""
        last = max(self.schedule.makespan if self.schedule else 0.0, self.now or 0.0)
        near = (row.deadline[row.deadline <= _FARTHEST_DEADLINE * last] for row in self.request_rows)
        return max([last, *(float(deadlines.max(initial=0.0)) for deadlines in near)])


def _checked_span(span: Span) -> tuple[float, float]:
    first, last = span if isinstance(span, tuple | list) and len(span) == 2 else (0.0, span)
    first, last = positive_number("span's start", first, or_zero=True), positive_number("span", last)
    if last <= first:
        raise InputError(f"span must end after it starts, not run from {first:g} to {last:g} cycles")
    return first, last


def busy_shares(start: Floats, end: Floats, kind: Ints, kinds: int, edges: Floats) -> Floats:
    """The share of the time between each two `edges` that some jobs of one core take: kinds × steps."""
    cuts = np.union1d(edges, np.clip(np.append(start, end), edges[0], edges[-1]))
    job = np.searchsorted(end, cuts[:-1], side="right")
    running = np.append(start, np.inf)[job] <= cuts[:-1]
    steps = len(edges) - 1
    step = np.searchsorted(edges, cuts[:-1][running], side="right") - 1
    time = np.bincount(kind[job[running]] * steps + step, np.diff(cuts)[running], kinds * steps)
    return time.reshape(kinds, steps) / np.diff(edges)


def summary_of(layout: GanttLayout) -> str:
    schedule = layout.schedule
    if schedule is None:
        return "no job is placed yet"
    instance = schedule.instance
    cycles = f"{schedule.makespan:,.0f}" if 100 <= schedule.makespan < 1e15 else f"{schedule.makespan:.3g}"
    parts = [
        f"makespan {cycles} cycles ({with_prefix(schedule.seconds, 's')})",
        f"{instance.num_jobs:,} job{'s' * (instance.num_jobs > 1)}",
        f"{label(instance.cost_model, 40)} costs",
    ]
    if deadlines := sum(row.deadlines for row in layout.request_rows):
        parts.append(
            f"{sum(row.missed.sum() for row in layout.request_rows):,} of {deadlines:,} deadlines missed"
        )
    if layout.has_drops:
        busy = schedule.end - schedule.start
        parts.append(
            f"{sum(row.dropped.sum() for row in layout.request_rows):,} dropped "
            f"with {busy[layout.wasted].sum() / (busy.sum() or 1.0):.0%} of the work"
        )
    return ", ".join(parts)


def outcome(row: RequestRow) -> str:
    dropped = f", {row.dropped.sum():,} dropped" * bool(row.dropped.any())
    if row.deadlines:
        return f"{row.missed.sum():,} of {row.deadlines:,} missed{dropped}"
    return f"{len(row.arrival):,} request{'s' * (len(row.arrival) > 1)}{dropped}"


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
