"""Edges, each of which says that one job ends before another starts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from m3e_env.base.arrays import Ints
from m3e_env.base.checks import MAX_EDGES, whole_number
from m3e_env.base.compiled import kernel
from m3e_env.base.errors import InputError

NO_EDGES: Ints = np.empty((0, 2), np.int64)
NO_EDGES.flags.writeable = False
_LONGEST_CIRCLE_SHOWN = 12


def checked_edges(edges: Any, names: Sequence[str], noun: str = "job") -> Ints:
    """A read-only (n, 2) array of distinct, sorted edges between the things that have these `names`."""
    if edges is None or edges is NO_EDGES:
        return NO_EDGES
    advice = f"edges must be pairs of {noun} indices, such as [(0, 1), (0, 2)]"
    try:
        given = np.asarray(edges if isinstance(edges, np.ndarray) else list(edges))
    except (TypeError, ValueError) as error:
        raise InputError(advice) from error
    if given.shape in ((0,), (0, 2)):
        return NO_EDGES
    if given.ndim != 2 or given.shape[1] != 2 or given.dtype.kind not in "iu":
        raise InputError(advice)
    whole_number("the number of edges", len(given), high=MAX_EDGES)
    count = len(names)
    if not 0 <= given.min() <= given.max() < count:
        edge = tuple(given[((given < 0) | (given >= count)).any(axis=1)][0].tolist())
        raise InputError(f"the edge {edge} names a {noun} that is not there; they are 0 to {count - 1}")
    pairs = np.array(given, np.int64, order="C")
    codes = pairs[:, 0] * count + pairs[:, 1]
    if (codes[1:] <= codes[:-1]).any():
        pairs = np.column_stack(np.divmod(np.unique(codes), count))
    if (pairs[:, 0] >= pairs[:, 1]).any() and (circle := find_circle(pairs, count)):
        raise InputError(f"the edges form a circle: {shown_circle(circle, names, noun)}; remove one of them")
    pairs.flags.writeable = False
    return pairs


def edges_among(edges: Ints, rows: Ints, count: int) -> Ints:
    """The edges between those `rows` of `count` jobs, numbered by their places in `rows`."""
    place = np.full(count, -1)
    place[rows] = np.arange(len(rows))
    if np.count_nonzero(place >= 0) < len(rows):
        raise InputError("a job of an instance with edges can be selected only once")
    renumbered = place[edges]
    return renumbered[(renumbered >= 0).all(axis=1)]


def neighbours(sources: Ints, targets: Ints, count: int) -> tuple[Ints, Ints]:
    """`first` and `listed`, such that the targets of `s` are `listed[first[s] : first[s + 1]]`."""
    first, listed = np.zeros(count + 1, np.int64), np.empty(len(targets), np.int64)
    list_by_source(np.array(sources, np.int64), np.array(targets, np.int64), first, listed)
    return first, listed


def topological_order(edges: Ints, count: int) -> Ints:
    """The jobs, each after its predecessors. Those in a circle or after one are left out."""
    order = np.arange(count)
    if not np.count_nonzero(edges[:, 0] >= edges[:, 1]):
        return order
    first, successors = neighbours(edges[:, 0], edges[:, 1], count)
    return order[: _sort(first, successors, np.bincount(edges[:, 1], minlength=count), order)]


def find_circle(edges: Ints, count: int) -> list[int]:
    """The jobs of one circle in order, from its lowest, or nothing if there is none."""
    stuck = np.ones(count, bool)
    stuck[topological_order(edges, count)] = False
    if not stuck.any():
        return []
    before = {after: earlier for earlier, after in edges[stuck[edges].all(axis=1)].tolist()}
    job = int(stuck.argmax())
    visited: dict[int, int] = {}
    while job not in visited:
        visited[job] = len(visited)
        job = before[job]
    circle = list(visited)[visited[job] :][::-1]
    lowest = circle.index(min(circle))
    return circle[lowest:] + circle[:lowest]


def shown_circle(circle: list[int], names: Sequence[str], noun: str = "job") -> str:
    def shown(index: int) -> str:
        return f"{noun} {index}" + ("" if names[index] in ("", f"job{index}") else f" ({names[index]!r:.60})")

    steps = [shown(index) for index in circle[:_LONGEST_CIRCLE_SHOWN]]
    if len(circle) > len(steps):
        steps.append(f"{len(circle) - len(steps):,} more")
    return " -> ".join([*steps, shown(circle[0])])


@kernel
def list_by_source(sources: Ints, targets: Ints, first: Ints, listed: Ints) -> None:
    """A counting sort, which keeps each source's targets in their order."""
    for source in sources:
        first[source] += 1
    for source in range(1, len(first)):
        first[source] += first[source - 1]
    for edge in range(len(sources) - 1, -1, -1):
        first[sources[edge]] -= 1
        listed[first[sources[edge]]] = targets[edge]


@kernel
def _sort(first: Ints, successors: Ints, waiting: Ints, order: Ints) -> int:
    placed = 0
    for job in range(len(waiting)):
        if waiting[job] == 0:
            order[placed] = job
            placed += 1
    done = 0
    while done < placed:
        for successor in successors[first[order[done]] : first[order[done] + 1]]:
            waiting[successor] -= 1
            if waiting[successor] == 0:
                order[placed] = successor
                placed += 1
        done += 1
    return placed
