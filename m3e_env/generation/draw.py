"""One seed's requests as bare arrays, which are laid out from a template for each tenant."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.base.compiled import kernel, of_fixed_types
from m3e_env.base.edges import NO_EDGES
from m3e_env.base.records import Record
from m3e_env.generation.arrivals import Arrivals, Sources
from m3e_env.generation.tenant import Tenant
from m3e_env.generation.tenant_jobs import TenantJobs
from m3e_env.problem.graph import first_jobs, last_jobs
from m3e_env.problem.instance import Instance


class Draw(NamedTuple):
    """In order of arrival. Times are in cycles."""

    rows: Ints  # each job's row in the generator's `pool`
    starts: Ints  # request r is the jobs from starts[r] up to starts[r + 1]
    tenant: Ints  # one a request, like the next four: its tenant's request in the pool
    arrival: Floats
    deadline: Floats  # infinite where there is none
    weight: Floats
    alone: Floats  # or 0 where it is the longest path
    edges: Ints  # (earlier, later) pairs of jobs, in no particular order
    noise: Floats | None = None  # each job's true latency over the pool's
    droppable: Flags | None = None  # one a request; None where no tenant drops any
    # The rest is None in a scenario without conversations.
    token: Ints | None = None  # one a request, like the next
    allowance: Floats | None = None  # or 0 where none is stated
    costs: dict[str, Floats] | None = None  # the jobs' tables, in place of the pool's


class _Template(Record):
    """What all requests of one tenant have in common."""

    first_row: int  # where its jobs begin among those of all the templates
    jobs: int
    first_edge: int  # likewise
    edges: int
    from_leader: int  # how many of its edges, the first ones, start in its leader's request
    leaders_place: int  # where that tenant's arrivals begin
    deadline: float  # seconds from the arrival
    weight: float
    alone: float  # cycles


class Templates:
    """A request of each tenant: its run `repeats` times in a chain, behind the request of any leader.

    The `runs` are those of the tenants' `jobs`, but for a conversation's stand-in.
    """

    def __init__(
        self,
        tenants: Sequence[Tenant],
        jobs: dict[str, TenantJobs],
        runs: dict[str, Instance],
        sources: Sources,
        clock_ghz: float,
    ) -> None:
        by_name = {tenant.name: tenant for tenant in tenants}
        places = dict(zip(by_name, sources.firsts, strict=False))
        self._templates = np.zeros(len(tenants), _Template.dtype)
        rows, edges, pool_row = [], [], 0
        for template, tenant in zip(self._templates, tenants, strict=True):
            run, own, inward = runs[tenant.name], jobs[tenant.name], NO_EDGES
            if tenant.after:
                last_run = (by_name[tenant.after].repeats - 1) * runs[tenant.after].num_jobs
                inward = joining_edges(runs[tenant.after], run) + np.array([last_run, 0])
                template["from_leader"], template["leaders_place"] = len(inward), places[tenant.after]
            rows.append(pool_row + np.tile(np.arange(run.num_jobs), tenant.repeats))
            edges.append(np.concatenate([inward, _chained_edges(run, tenant.repeats)]))
            pool_row += own.run.num_jobs
            template["deadline"], template["weight"] = own.deadline, tenant.weight
            template["alone"] = own.seconds_alone * own.states_alone * clock_ghz * 1e9
        self._sizes = np.array([[1] * len(tenants), list(map(len, rows)), list(map(len, edges))])
        self._templates["jobs"], self._templates["edges"] = sizes = self._sizes[1:]
        self._templates["first_row"], self._templates["first_edge"] = sizes.cumsum(axis=1) - sizes
        self._rows, self._edges = np.concatenate(rows), np.ascontiguousarray(np.concatenate(edges))
        self._tenant_at, self._cycles_a_second = sources.tenant_at, clock_ghz * 1e9

    def laid_out(self, arrivals: Arrivals) -> Draw:
        """A request for each of the `arrivals`, whose `numbers` are overwritten."""
        times, numbers, counts = arrivals
        requests, jobs, edges = self._sizes.dot(counts).tolist()
        order = times.argsort(kind="stable")[:requests]  # a leader stays before its follower
        draw = Draw(
            rows=np.empty(jobs, np.int64),
            starts=np.zeros(requests + 1, np.int64),
            tenant=self._tenant_at[order],
            arrival=times[order],
            deadline=np.empty(requests),
            weight=np.empty(requests),
            alone=np.empty(requests),
            edges=np.empty((edges, 2), np.int64),
        )
        _lay_out(self._templates, self._rows, self._edges, order, numbers, self._cycles_a_second, draw)
        return draw


def count_edges(tenant: Tenant, runs: dict[str, Instance]) -> int:
    """Those in and into one request of the tenant, counted before any is made."""
    run = runs[tenant.name]
    joined = (tenant.repeats - 1) * len(last_jobs(run.graph))
    if tenant.after:
        joined += len(last_jobs(runs[tenant.after].graph))
    return tenant.repeats * len(run.edges) + joined * len(first_jobs(run.graph))


def joining_edges(earlier: Instance, later: Instance) -> Ints:
    """One run follows another by an edge from each last job of the one to each first job of the other."""
    lasts, firsts = last_jobs(earlier.graph), first_jobs(later.graph)
    return np.column_stack([np.repeat(lasts, len(firsts)), np.tile(firsts, len(lasts))])


def _chained_edges(run: Instance, repeats: int) -> Ints:
    if repeats == 1:
        return run.edges
    offsets = run.num_jobs * np.arange(repeats)[:, None, None]
    between = joining_edges(run, run) + np.array([0, run.num_jobs]) + offsets[:-1]
    return np.concatenate([(run.edges + offsets).reshape(-1, 2), between.reshape(-1, 2)])


@of_fixed_types
@kernel
def _lay_out(
    templates: np.ndarray,
    rows: Ints,
    edges: Ints,
    order: Ints,
    numbers: Ints,
    cycles_a_second: float,
    draw: Draw,
) -> None:
    """Complete a draw of which only the tenants and the arrivals, in seconds, are known.

    The templates' `rows` are in the pool, and their `edges` number jobs within their requests. `order` has
    each request's place among the `Arrivals`. In their `numbers`, its first job replaces its own.
    """
    count = 0
    for request in range(len(order)):
        template: _Template = templates[draw.tenant[request]]
        start, place, seconds = draw.starts[request], order[request], draw.arrival[request]
        leaders_start = numbers[template.leaders_place + numbers[place]] if template.from_leader else 0
        numbers[place], draw.starts[request + 1] = start, start + template.jobs
        draw.arrival[request] = seconds * cycles_a_second
        draw.deadline[request] = (seconds + template.deadline) * cycles_a_second
        draw.weight[request], draw.alone[request] = template.weight, template.alone
        for job in range(template.jobs):
            draw.rows[start + job] = rows[template.first_row + job]
        for number in range(template.edges):
            edge = edges[template.first_edge + number]
            draw.edges[count, 0] = edge[0] + (leaders_start if number < template.from_leader else start)
            draw.edges[count, 1] = edge[1] + start
            count += 1
