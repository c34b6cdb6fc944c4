"""A draw's conversations: their lengths, and the chain of requests that each becomes.

A conversation is first drawn like any request, with one job that stands in for it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.random_stream import Stream
from m3e_env.generation import arrivals
from m3e_env.generation.conversation_costs import COSTS, Span
from m3e_env.generation.draw import Draw, joining_edges
from m3e_env.generation.tenant import Tenant
from m3e_env.generation.tenant_jobs import TenantJobs
from m3e_env.problem.graph import first_jobs
from m3e_env.problem.instance import Instance

_NO_SPAN = -1


class Chains(NamedTuple):
    """The requests of one tenant's conversations, in a row. Times are in seconds from the arrival."""

    owner: Ints  # its conversation
    token: Ints
    length: Ints  # of the prompt, or of a token's context
    span: Ints
    alone: Floats
    due: Floats

    def last_moments(self) -> Floats:
        """For each conversation, its last token's deadline or, without one, its end alone."""
        lasts = np.cumsum(np.bincount(self.owner)) - 1
        return np.where(np.isfinite(self.due), self.due, self.alone)[lasts]


class Conversations:
    """Of the `tenants` with a prompt. The pool holds each of the `spans`' runs, from `first_row` on."""

    def __init__(self, tenants: Sequence[Tenant], jobs: dict[str, TenantJobs], first_row: int) -> None:
        self._tenants, self._jobs = tenants, jobs
        self.spans: list[Span] = []
        self.speakers: list[int] = []  # each span's tenant
        for index, tenant in enumerate(tenants):
            if costs := jobs[tenant.name].conversation:
                self.spans += costs.spans
                self.speakers += [index] * len(costs.spans)
        self._sizes = np.array([span.run.num_jobs for span in self.spans], np.int64)
        self._first_rows = first_row + np.cumsum(self._sizes) - self._sizes

    def chains(self, index: int, kept: Ints, seed: int) -> Chains:
        """For those of the tenant's arrivals that were `kept`."""
        tenant = self._tenants[index]
        prompts, answers = (arrivals.lengths(tenant, key, kept, seed) for key in ("prompt", "tokens"))
        owner, token = _numbered(answers)
        length, span, seconds = prompts[owner] + token, np.empty_like(owner), np.empty(len(owner))
        for number, each in enumerate(self.spans):
            if self.speakers[number] == index:
                own = each.holds(length) & ((token > 0) == each.is_token)
                span[own], seconds[own] = number, each.seconds_at(length[own])
        if tenant.after:
            seconds[token == 0] += self._jobs[tenant.after].seconds_alone
        # Each is summed apart, so that another's length can't change how it rounds.
        alone = np.concatenate([np.cumsum(own) for own in np.split(seconds, np.cumsum(answers)[:-1])])
        first = self._jobs[tenant.name].deadline
        due = np.where(token == 0, first, np.inf)
        if tenant.token_deadline is not None:
            start = first if first < np.inf else alone[token == 0][owner]
            due = np.where(token == 0, due, start + token * tenant.token_deadline)
        return Chains(owner, token + 1, length, span, alone, due)

    def unfolded(self, draw: Draw, chains: dict[int, Chains], pool: Instance) -> Draw:
        """The draw with each stand-in replaced by its chain. `chains` are by tenant."""
        counts = np.ones(len(draw.tenant), np.int64)
        for index, own in chains.items():
            counts[draw.tenant == index] = np.bincount(own.owner)
        origin = np.repeat(np.arange(len(counts)), counts)
        each = Draw(
            *(table[origin] if name in _OF_REQUESTS else table for name, table in draw._asdict().items())
        )
        token, length, span = np.zeros_like(origin), np.zeros_like(origin), np.full(len(origin), _NO_SPAN)
        allowance, cycles = np.zeros(len(origin)), pool.clock_ghz * 1e9
        for index, own in chains.items():
            at, tenant = each.tenant == index, self._tenants[index]
            token[at], length[at], span[at] = own.token, own.length, own.span
            each.deadline[at] = each.arrival[at] + own.due * cycles
            each.alone[at] = own.alone * cycles * self._jobs[tenant.name].states_alone
            allowance[at] = (own.token > 1) * (tenant.token_deadline or 0.0) * cycles

        sizes = np.where(span == _NO_SPAN, np.diff(draw.starts)[origin], self._sizes[span])
        starts = np.concatenate([[0], np.cumsum(sizes)])
        request, place = _numbered(np.diff(draw.starts))
        moved = starts[np.cumsum(counts) - counts][request] + place  # where each job of the draw goes
        rows = np.empty(starts[-1], np.int64)
        rows[moved] = draw.rows
        costs = {name: np.empty((len(rows), *table.shape[1:])) for name, table in _tables(pool).items()}
        for name, table in _tables(pool).items():
            costs[name][moved] = table[draw.rows]
        for number in np.unique(span[span != _NO_SPAN]).tolist():
            within = np.arange(self._sizes[number])
            jobs = starts[:-1][span == number, None] + within
            rows[jobs] = self._first_rows[number] + within
            for name, table in self.spans[number].costs_at(length[span == number]).items():
                if name in costs:
                    costs[name][jobs] = table
        edges = self._edges(moved[draw.edges], starts, span, token)
        return each._replace(
            rows=rows, starts=starts, edges=edges, token=token, allowance=allowance, costs=costs
        )

    def _edges(self, drawn: Ints, starts: Ints, span: Ints, token: Ints) -> Ints:
        """`drawn` are the draw's own edges. Those from a leader end at a conversation's first job."""
        target = span[np.searchsorted(starts, drawn[:, 1], "right") - 1]
        edges = [drawn[target == _NO_SPAN]]
        for number in np.unique(span[span != _NO_SPAN]).tolist():
            run, own = self.spans[number].run, np.flatnonzero(span == number)
            edges.append(drawn[target == number, None] + np.outer(first_jobs(run.graph), [0, 1]))
            edges.append(starts[own, None, None] + run.edges)
            later = own[token[own] > 1]
            for before in np.unique(span[later - 1]).tolist():
                pairs = later[span[later - 1] == before, None] - np.array([1, 0])
                edges.append(starts[pairs][:, None] + joining_edges(self.spans[before].run, run))
        return np.concatenate([each.reshape(-1, 2) for each in edges])


_OF_REQUESTS = ("tenant", "arrival", "deadline", "weight", "alone")


def noise_streams(draw: Draw, streams: Stream) -> tuple[Stream, Ints]:
    """The tenants' `streams` and one for each conversation, and each request's among them."""
    assert draw.token is not None
    speakers, numbers = draw.tenant[draw.token == 1], np.cumsum(draw.token == 1) - 1
    own = np.empty((len(speakers), 1), streams.dtype)
    for index in np.unique(speakers).tolist():
        places = np.flatnonzero(speakers == index)
        own[places, 0] = arrivals.substreams(streams[index], len(places))
    return np.concatenate([streams, own]), np.where(draw.token > 0, len(streams) + numbers, draw.tenant)


def _tables(pool: Instance) -> dict[str, Floats]:
    return {name: table for name in COSTS if (table := getattr(pool, name)) is not None}


def _numbered(counts: Ints) -> tuple[Ints, Ints]:
    """For groups of these sizes in a row, each member's group and its place there."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]
