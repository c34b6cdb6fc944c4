"""The requests of some tenants on one chip: costed once, and then drawn for each seed."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from m3e_env.base.checks import MAX_EDGES, MAX_JOBS, MAX_SEED, whole_number
from m3e_env.base.errors import InputError, errors_at, notify
from m3e_env.base.random_stream import Stream, mix
from m3e_env.costs.custom import CostModel
from m3e_env.files.text import shown
from m3e_env.generation import arrivals
from m3e_env.generation.conversations import Chains, Conversations, noise_streams
from m3e_env.generation.draw import Draw, Templates, count_edges
from m3e_env.generation.tenant import Tenant
from m3e_env.generation.tenant_jobs import TenantJobs, most_jobs, tenant_jobs
from m3e_env.platform import Platform
from m3e_env.problem.instance import Instance, allowed_table
from m3e_env.problem.request import LATE, Request

_MOST_EMPTY_DRAWS = 1000
_LAST_CYCLE = 2.0**53  # past it, a float no longer tells one cycle from the next


class ScenarioTerms(NamedTuple):
    """All that a draw needs of a scenario. A suite with costed jobs makes its own, and so reads no model."""

    tenants: Sequence[Tenant]  # leaders first
    duration: float
    noise: float
    name: str


class RequestGenerator:
    """Draws the requests of a scenario.

    Jobs that are costed already, for each tenant's name, can stand in for the `chip` and the `cost_model`.
    """

    def __init__(
        self,
        terms: ScenarioTerms,
        chip: Platform | dict[str, TenantJobs],
        sharing: str,
        cost_model: str | CostModel | None = None,
    ) -> None:
        tenants, duration, noise, name = terms
        self._tenants, self._duration, self._noise = tenants, duration, noise
        self.draws = noise > 0 or any(map(arrivals.is_random, tenants))
        self._most = arrivals.most_requests(tenants, duration)
        self.tenant_jobs = jobs = (
            tenant_jobs(tenants, self._mean_rates(), chip, cost_model, sharing, self._most)
            if isinstance(chip, Platform)
            else chip
        )
        names, runs = [tenant.name for tenant in tenants], [each.run for each in jobs.values()]
        self._conversations = talk = Conversations(tenants, jobs, sum(run.num_jobs for run in runs))
        stand_ins = {
            tenant.name: run.select_jobs([0]) if tenant.prompt else run
            for tenant, run in zip(tenants, runs, strict=True)
        }
        self.max_cores, until = runs[0].num_cores, self._latest_conversation()
        with errors_at(name):
            self._set_limits(stand_ins, until)
        self.seconds_alone = {name: each.seconds_alone for name, each in jobs.items()}
        self.deadline_seconds = {name: each.deadline for name, each in jobs.items()}
        notices = [*(notice for run in runs for notice in run.notices), *self._tenant_notices()]
        self.notices = tuple(dict.fromkeys(notices))
        for notice in self.notices:
            notify(notice)
        owners = [*names, *(names[index] for index in talk.speakers)]
        runs += [span.labelled_run() for span in talk.spans]
        self.pool = _side_by_side(owners, runs, name=name, notices=self.notices, sharing=sharing)
        self._sources = arrivals.Sources(tenants, duration, until)
        self._outlasting = [names.index(name) for name in arrivals.outlasting(tenants)]
        self._templates = Templates(tenants, jobs, stand_ins, self._sources, self.pool.clock_ghz)
        drops = np.array([tenant.late == "drop" for tenant in tenants])
        self._drops = drops if drops.any() else None
        purposes = itertools.product(("arrivals", "noise"), tenants)
        self._keys = np.array([arrivals.stream_key(each, purpose) for purpose, each in purposes], np.uint64)

    def __call__(self, seed: int) -> Instance:
        """The instance of `seed`, for environments and frozen suites: an empty draw is drawn again."""
        return self._instance(self.draw(seed, again=True), seed)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # what it draws never changes, so the copies of an environment share it

    def first_draw(self, seed: int) -> Instance | None:
        """The instance of `seed`, or None if by chance it has no request. Rates are as stated."""
        draw = self.draw(seed)
        return self._instance(draw, seed) if len(draw.rows) else None

    def draw(self, seed: int, *, again: bool = False) -> Draw:
        """The requests of `seed` as bare arrays. There may be none, unless such draws are made `again`."""
        seed = whole_number("seed", seed, 0, MAX_SEED)
        streams = mix(self._keys ^ mix(np.array([seed]))).reshape(2, -1, 1)
        drawn, chains = self._arrivals(streams[0], seed, again)
        draw = self._templates.laid_out(drawn)
        if len(draw.arrival) and (last := draw.arrival[-1]) > _LAST_CYCLE:
            raise InputError(
                f"{self.pool.name}: a request arrives at {self.pool.to_seconds(last):g} s, too far from zero "
                "to count cycles precisely; shorten the duration or the offset, or give the trace a speedup"
            )
        if self._conversations.spans:
            draw = self._conversations.unfolded(draw, chains, self.pool)
        if self._drops is not None:
            draw = draw._replace(droppable=self._drops[draw.tenant] & (draw.deadline < np.inf))
        if not self._noise:
            return draw
        streams, owners = (streams[1], draw.tenant) if draw.token is None else noise_streams(draw, streams[1])
        noise = np.empty(len(draw.rows))
        arrivals.fill_noise(streams, owners.repeat(np.diff(draw.starts)), self._noise, noise)
        return draw._replace(noise=noise)

    def _instance(self, draw: Draw, seed: int) -> Instance:
        deadlines = [None if time == math.inf else time for time in draw.deadline.tolist()]
        jobs = itertools.starmap(range, itertools.pairwise(draw.starts.tolist()))
        terms = zip(
            jobs, draw.arrival.tolist(), deadlines, draw.weight.tolist(), draw.alone.tolist(), strict=True
        )
        optional = draw.droppable, draw.token, draw.allowance
        options = (itertools.repeat(0) if each is None else each.tolist() for each in optional)
        requests = [
            Request(
                own,
                at,
                due,
                weight,
                late=LATE[drop],
                alone=alone or None,
                token=token,
                allowance=span or None,
            )
            for (own, at, due, weight, alone), drop, token, span in zip(terms, *options, strict=False)
        ]
        name = f"{self.pool.name} #{seed}" if self.draws else self.pool.name
        costs = dict(draw.costs or {"latency": self.pool.latency[draw.rows]})
        forecast = latency = costs.pop("latency")
        if draw.noise is not None:
            latency = forecast * draw.noise[:, None]
        absent = np.flatnonzero(np.bincount(draw.tenant, minlength=len(self._tenants)) == 0)
        notices = [
            f"{name}: by chance, tenant {shown(self._tenants[index].name)} has no request; "
            "a longer duration or another seed may give it some"
            for index in absent.tolist()
        ]
        return self.pool.select_jobs(
            draw.rows,
            name=name,
            edges=draw.edges,
            requests=requests,
            latency=latency,
            forecast=forecast,
            notices=(*self.notices, *notices),
            **costs,
        )

    def _arrivals(
        self, streams: Stream, seed: int, again: bool
    ) -> tuple[arrivals.Arrivals, dict[int, Chains]]:
        """With the conversations of each tenant that has any."""
        for _ in range(_MOST_EMPTY_DRAWS):  # the streams go on from one draw to the next
            times, numbers, counts = drawn = self._sources.draw(streams)
            chains, until, firsts = {}, self._duration, self._sources.firsts
            for index in dict.fromkeys(self._conversations.speakers):
                if counts[index]:
                    own = slice(firsts[index], firsts[index] + counts[index])
                    chains[index] = self._conversations.chains(index, numbers[own], seed)
                    until = max(until, (times[own] + chains[index].last_moments()).max())
            for index in self._outlasting:
                theirs = times[firsts[index] : firsts[index + 1]]
                counts[index] = np.searchsorted(theirs, until * (1 - 1e-12))
                theirs[counts[index] :] = np.inf
            if np.count_nonzero(counts) or not again:
                return drawn, chains
        raise InputError(
            f"{self.pool.name}: hardly any request arrives in {self._duration:g} s; "
            "raise the duration, or a rate"
        )

    def _mean_rates(self) -> list[float]:
        """Each tenant's requests a second."""
        rates: dict[str, float] = {}
        for tenant in self._tenants:
            own = tenant.rate or self._most[tenant.name] / self._duration
            rates[tenant.name] = (rates[tenant.after] if tenant.after else own) * tenant.probability
        return list(rates.values())

    def _latest_conversation(self) -> float:
        """The seconds until which periodic tenants go on at most."""
        latest = self._duration
        for tenant in self._tenants:
            jobs = self.tenant_jobs[tenant.name]
            if jobs.conversation:
                later = tenant.length_bounds("tokens", self._most[tenant.name])[1].max() - 1
                first = jobs.deadline if jobs.deadline < math.inf else 0.0
                alone = jobs.conversation.most_seconds + (
                    self.tenant_jobs[tenant.after].seconds_alone if tenant.after else 0.0
                )
                latest = max(
                    latest, self._duration + max(first, alone) + later * (tenant.token_deadline or 0.0)
                )
        return latest

    def _set_limits(self, runs: dict[str, Instance], until: float) -> None:
        tenants, limit = self._tenants, most_jobs(self.max_cores)
        self.most_requests = arrivals.most_requests(tenants, self._duration, until)
        jobs = [tenant.repeats * runs[tenant.name].num_jobs for tenant in tenants]
        edges = [count_edges(tenant, runs) for tenant in tenants]
        for index, (name, each) in enumerate(self.tenant_jobs.items()):
            if costs := each.conversation:
                self.most_requests[name] = costs.most_requests
                jobs[index] = math.ceil(costs.most_jobs / self._most[name])
                edges[index] = edges[index] * self.max_cores + math.ceil(costs.most_edges / self._most[name])
        what = "jobs" if limit == MAX_JOBS else f"jobs on {self.max_cores} cores"
        self.max_requests = sum(self.most_requests.values())
        self.max_jobs = arrivals.checked_total(tenants, self._duration, jobs, limit, what, until)
        self.max_edges = arrivals.checked_total(tenants, self._duration, edges, MAX_EDGES, "edges", until)

    def _tenant_notices(self) -> list[str]:
        notices = []
        for tenant, most in zip(self._tenants, self._most.values(), strict=True):
            if isinstance(tenant.trace, tuple) and most < min(len(tenant.trace), tenant.count or MAX_JOBS):
                notices.append(
                    f"tenant {shown(tenant.name)}: only {most:,} of the trace's {len(tenant.trace):,} "
                    f"arrivals fall within the duration of {self._duration:g} s"
                )
            if tenant.prompt and (decoder := tenant.workload.decoder) and decoder.most_tokens:
                longest = sum(tenant.length_bounds(key, most)[1] for key in ("prompt", "tokens"))
                if (context := int(np.max(longest)) - 1) > decoder.most_tokens:
                    notices.append(
                        f"tenant {shown(tenant.name)}: a context can reach {context:,} tokens, and is costed "
                        f"whole, though the model was made for {decoder.most_tokens:,}"
                    )
            deadline, alone = self.deadline_seconds[tenant.name], self.seconds_alone[tenant.name]
            if tenant.after and tenant.deadline is None and deadline < alone:
                notices.append(
                    f"tenant {shown(tenant.name)} has its leader's deadline of {deadline:.3g} s, but ends "
                    f"{alone:.3g} s after the arrival even alone; give it a deadline if it may take longer"
                )
            elif tenant.deadline_multiple and deadline < alone:
                notices.append(
                    f"tenant {shown(tenant.name)} takes {alone:.3g} s even alone, and its deadline of "
                    f"{tenant.deadline} is {deadline:.3g} s; that counts from its fastest jobs and split"
                )
        return notices


def _side_by_side(names: Sequence[str], runs: Sequence[Instance], **changes: Any) -> Instance:
    """One instance of all the runs, each as a request. A table that any of them lacks is left out."""
    starts = np.cumsum([0, *(run.num_jobs for run in runs)]).tolist()
    tables: dict[str, Any] = {}
    for field in dataclasses.fields(Instance):
        parts = [getattr(run, field.name) for run in runs]
        if "declaration" in field.metadata and isinstance(parts[0], np.ndarray | None):
            tables[field.name] = None if any(part is None for part in parts) else np.concatenate(parts)
    tables["allowed"] = np.concatenate([allowed_table(run) for run in runs])
    return dataclasses.replace(
        runs[0],
        **tables,
        cost_model="+".join(dict.fromkeys(run.cost_model for run in runs)),
        job_names=[name for run in runs for name in run.job_names],
        tenants=[name for name, run in zip(names, runs, strict=True) for _ in run.job_names],
        edges=np.concatenate([run.edges + start for run, start in zip(runs, starts, strict=False)]),
        requests=[Request(range(*starts[index : index + 2])) for index in range(len(runs))],
        **changes,
    )
