"""The jobs and edges of one request of each tenant, and of many such requests in a row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Ints
from m3e_env.base.compiled import kernel
from m3e_env.problem.instance import Instance


class _Shapes(NamedTuple):
    """One request of each tenant, in a row."""

    rows: Ints
    first_row: Ints  # of each tenant, and then the end
    edges: Ints  # with jobs numbered within their requests
    first_edge: Ints
    from_leader: Ints  # how many of a tenant's edges, the first ones, start in its leader's request


class RequestShapes:
    """A request is `repeats` runs in a chain, behind the request of its leader if it has one.

    One run follows another by an edge from each last layer of the one to each first layer of the other.
    """

    def __init__(
        self, runs: Sequence[Instance], repeats: Sequence[int], leaders: Sequence[int | None]
    ) -> None:
        self.jobs = np.array([run.num_jobs for run in runs]) * repeats
        rows, edges, from_leader, first_row = [], [], [], 0
        for run, times, leader in zip(runs, repeats, leaders, strict=True):
            rows.append(first_row + np.arange(run.num_jobs * times) % run.num_jobs)
            first_row += run.num_jobs
            offsets = run.num_jobs * np.arange(times)[:, None, None]
            own = [(run.edges + offsets).reshape(-1, 2)]
            if times > 1:
                own.append((_joints(run, run) + np.array([0, run.num_jobs]) + offsets[:-1]).reshape(-1, 2))
            inward = run.edges[:0]
            if leader is not None:
                last_run = self.jobs[leader] - runs[leader].num_jobs
                inward = _joints(runs[leader], run) + np.array([last_run, 0])
            edges.append(np.concatenate([inward, *own]))
            from_leader.append(len(inward))
        self._edge_counts = np.array([len(each) for each in edges])
        self._shapes = _Shapes(
            np.concatenate(rows),
            np.cumsum([0, *self.jobs]),
            np.concatenate(edges),
            np.cumsum([0, *self._edge_counts]),
            np.array(from_leader),
        )

    def laid_out(self, tenants: Ints, followed: Ints) -> tuple[Ints, Ints, Ints]:
        """The rows, starts and edges of requests of these tenants, each behind the request in `followed`."""
        starts = np.zeros(len(tenants) + 1, np.int64)
        np.add.accumulate(self.jobs[tenants], out=starts[1:])
        rows, edges = (
            np.empty(starts[-1], np.int64),
            np.empty((self._edge_counts[tenants].sum(), 2), np.int64),
        )
        _lay_out(self._shapes, tenants, followed, starts, rows, edges)
        return rows, starts, edges


def count_edges(runs: Sequence[Instance], repeats: Sequence[int], leaders: Sequence[int | None]) -> list[int]:
    """The edges in and into one request of each tenant, counted before any is made."""
    counts = []
    for run, times, leader in zip(runs, repeats, leaders, strict=True):
        earlier = (times - 1) * len(_last_layers(run)) + (
            0 if leader is None else len(_last_layers(runs[leader]))
        )
        counts.append(times * len(run.edges) + earlier * len(_first_layers(run)))
    return counts


def _joints(earlier: Instance, later: Instance) -> Ints:
    lasts, firsts = _last_layers(earlier), _first_layers(later)
    return np.column_stack([np.repeat(lasts, len(firsts)), np.tile(firsts, len(lasts))])


def _first_layers(run: Instance) -> Ints:
    return np.flatnonzero(np.diff(run.graph.first_predecessor) == 0)


def _last_layers(run: Instance) -> Ints:
    return np.flatnonzero(np.diff(run.graph.first_successor) == 0)


@kernel
def _lay_out(shapes: _Shapes, tenants: Ints, followed: Ints, starts: Ints, rows: Ints, edges: Ints) -> None:
    count = 0
    for request, tenant in enumerate(tenants):
        start, first = starts[request], shapes.first_edge[tenant]
        for job in range(starts[request + 1] - start):
            rows[start + job] = shapes.rows[shapes.first_row[tenant] + job]
        for edge in range(first, shapes.first_edge[tenant + 1]):
            inward = edge < first + shapes.from_leader[tenant]
            edges[count, 0] = shapes.edges[edge, 0] + (starts[followed[request]] if inward else start)
            edges[count, 1] = shapes.edges[edge, 1] + start
            count += 1
