"""The jobs and edges of one request of each tenant, and of many such requests in a row."""

from collections.abc import Sequence

import numpy as np

from m3e_env.base.arrays import Ints
from m3e_env.problem.instance import Instance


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
            from_leader.append(np.arange(len(edges[-1])) < len(inward))
        self._edge_counts = np.array([len(each) for each in edges])
        self._rows, self._edges = np.concatenate(rows), np.concatenate(edges)
        self._from_leader = np.concatenate(from_leader)

    def laid_out(self, tenants: Ints, followed: Ints) -> tuple[Ints, Ints, Ints]:
        """The rows, starts and edges of requests of these tenants, each behind the request in `followed`."""
        starts = np.concatenate([[0], np.cumsum(self.jobs[tenants])])
        rows = self._rows[_blocks(self.jobs, tenants)]
        picked, counts = _blocks(self._edge_counts, tenants), self._edge_counts[tenants]
        edges = self._edges.take(picked, axis=0)
        own_start, leader_start = np.repeat(starts[:-1], counts), np.repeat(starts[followed], counts)
        edges[:, 0] += np.where(self._from_leader[picked], leader_start, own_start)
        edges[:, 1] += own_start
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


def _blocks(sizes: Ints, chosen: Ints) -> Ints:
    """The indices of the `chosen` blocks, in an array of blocks of those `sizes`."""
    lengths = sizes[chosen]
    ends = np.cumsum(lengths)
    return np.repeat(np.cumsum(sizes)[chosen] - ends, lengths) + np.arange(ends[-1])
