"""How a schedule served its requests: misses, latency and energy, for each tenant and overall."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from m3e_env.analysis.conversations import ConversationAnswers, conversation_answers
from m3e_env.analysis.explanation import as_placed
from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.base.errors import InputError
from m3e_env.problem.instance import request_tenants
from m3e_env.problem.objectives import DROP_COST
from m3e_env.simulation.schedule import Schedule


class ServedRequests(NamedTuple):
    """Arrays with an entry for each request. Times are in seconds."""

    tenant: np.ndarray  # of names
    arrival: Floats
    deadline: Floats  # infinite where there is none
    latency: Floats  # from its arrival to its end; infinite if it was dropped
    alone: Floats
    weight: Floats
    missed: Flags
    tardiness: Floats  # 0 with no deadline
    droppable: Flags
    dropped: Flags
    busy: Floats  # the time for which its jobs held cores
    energy: Floats  # the joules of its jobs, or NaN
    token: Ints  # its place in a conversation, from 1, or else 0

    @property
    def slowdown(self) -> Floats:
        return np.maximum(self.latency / self.alone, 1.0)


@dataclass(frozen=True, kw_only=True)
class TenantAnswers:
    """One tenant's requests. Latencies and slowdowns leave the dropped ones out, and are infinite if all are.

    Attributes:
        name: The tenant's.
        requests: How many it made.
        missed: The weighted share, of those with deadlines, that ended late or were dropped. None if none has
            a deadline.
        tardiness: Their weighted mean tardiness, or None likewise.
        dropped: How many were dropped.
        wasted: The seconds for which the jobs of those held cores.
        mean_latency: The mean of the seconds from a request's arrival to its end.
        p99_latency: The least seconds that 99% of them stay within. With under 100 requests, the longest.
        alone: The mean seconds that a request would take with the chip to itself.
        antt: The weighted mean of latency / time alone, each at least 1.
        p99_slowdown: The least latency / time alone that 99% of them stay within.
        progress: The mean of time alone / latency, from 0 to 1. A dropped request's is 0.
        energy: The joules of its jobs, without the chip's static power. None if the costs have no energy.
        conversations: A language model's time to first token and its pace. None for any other tenant.
    """

    name: str
    requests: int
    missed: float | None
    tardiness: float | None
    dropped: int
    wasted: float
    mean_latency: float
    p99_latency: float
    alone: float
    antt: float
    p99_slowdown: float
    progress: float
    energy: float | None
    conversations: ConversationAnswers | None = None


@dataclass(frozen=True, kw_only=True)
class Answers:
    """How all the requests fared.

    Attributes:
        tenants: Each tenant's figures, in the order of their first requests.
        misses: The objective `misses`, or None if no request has a deadline.
        tardiness: The objective `tardiness`, or None likewise.
        dropped: The share of the requests that were dropped.
        wasted: The share of the cores' busy time that went to those.
        antt: The objective `antt`. Like the next and `mean_latency`, it leaves dropped requests out.
        p99_slowdown: The tail: the least latency / time alone that 99% of the requests stay within.
        system_throughput: The sum of the tenants' `progress`: their number, if none ever waits.
        fairness: The least `progress` of a tenant over the greatest, from 0 to 1.
        mean_latency: The weighted mean of the seconds from a request's arrival to its end.
        energy: The joules of the whole schedule, static power included, or None.
        requests: Each request's `tenant`, `arrival`, `deadline`, `latency`, `alone`, `weight`, `missed`,
            `tardiness`, `dropped` and `energy`, as arrays in seconds and joules.
    """

    tenants: tuple[TenantAnswers, ...]
    misses: float | None
    tardiness: float | None
    dropped: float
    wasted: float
    antt: float
    p99_slowdown: float
    system_throughput: float
    fairness: float
    mean_latency: float
    energy: float | None
    requests: ServedRequests = field(repr=False, compare=False)

    @property
    def tie_break(self) -> float:
        """What orders equal misses: the ANTT or, where requests may be dropped, the tardiness."""
        return (self.tardiness or 0.0) if self.requests.droppable.any() else self.antt


def answers(schedule: Schedule) -> Answers:
    """The misses, latencies and energy of `schedule`. A request belongs to the tenant of its first job."""
    if not isinstance(schedule, Schedule):
        raise InputError(f"expected a Schedule, not {type(schedule).__name__}; see simulate")
    served = served_requests(schedule)
    tenants = _by_tenant(served)
    progress = [tenant.progress for tenant in tenants]
    return Answers(
        tenants=tenants,
        misses=schedule.value("misses") if np.isfinite(served.deadline).any() else None,
        tardiness=_mean_tardiness(served),
        dropped=float(served.dropped.mean()),
        wasted=float(served.busy[served.dropped].sum() / (served.busy.sum() or 1.0)),
        antt=schedule.value("antt"),
        p99_slowdown=_p99(served.slowdown, served),
        system_throughput=sum(progress),
        fairness=min(progress) / max(progress) if any(progress) else 1.0,
        mean_latency=_mean(served.latency, served.weight, served),
        energy=None if schedule.instance.energy is None else schedule.value("energy"),
        requests=served,
    )


def pooled_tenants(several: Iterable[Answers]) -> tuple[TenantAnswers, ...]:
    """Each tenant's figures over the requests of `several` schedules together, such as one for each seed."""
    columns = list(zip(*(each.requests for each in several), strict=True))
    return _by_tenant(ServedRequests(*map(np.concatenate, columns))) if columns else ()


def served_requests(schedule: Schedule) -> ServedRequests:
    instance, graph = schedule.instance, schedule.instance.graph
    cycle = instance.to_seconds(1.0)
    energy = np.full(len(graph.arrival), np.nan)
    if instance.energy is not None:
        energy = np.bincount(graph.request, as_placed(schedule, instance.energy))
    late, tardiness = schedule.missed, np.zeros(len(energy))
    with np.errstate(divide="ignore"):  # a deadline may be at the arrival
        tardiness[late] = (schedule.request_end[late] - graph.deadline[late]) / graph.allowance[late]
    return ServedRequests(
        tenant=np.array(request_tenants(instance), object),
        arrival=graph.arrival * cycle,
        deadline=graph.deadline * cycle,
        # A late arrival's rounding can take more from a short request than it waited.
        latency=np.maximum(schedule.request_end - graph.arrival, graph.path) * cycle,
        alone=graph.alone * cycle,
        weight=graph.weight,
        missed=late,
        tardiness=np.where(graph.droppable | schedule.dropped, np.minimum(tardiness, DROP_COST), tardiness),
        droppable=graph.droppable,
        dropped=schedule.dropped,
        busy=np.bincount(graph.request, schedule.end - schedule.start).astype(float) * cycle,
        energy=energy,
        token=graph.token,
    )


def _by_tenant(served: ServedRequests) -> tuple[TenantAnswers, ...]:
    members: dict[str, list[int]] = {}
    for request, name in enumerate(served.tenant.tolist()):
        members.setdefault(name, []).append(request)
    return tuple(
        _tenant(name, ServedRequests._make(column[own] for column in served)) for name, own in members.items()
    )


def _tenant(name: str, own: ServedRequests) -> TenantAnswers:
    due, energy = np.isfinite(own.deadline), float(own.energy.sum())
    return TenantAnswers(
        name=name,
        requests=len(own.latency),
        missed=float(own.weight[own.missed].sum() / own.weight[due].sum()) if due.any() else None,
        tardiness=_mean_tardiness(own),
        dropped=int(own.dropped.sum()),
        wasted=float(own.busy[own.dropped].sum()),
        mean_latency=_mean(own.latency, np.ones(len(due)), own),
        p99_latency=_p99(own.latency, own),
        alone=float(own.alone.mean()),
        antt=_mean(own.slowdown, own.weight, own),
        p99_slowdown=_p99(own.slowdown, own),
        progress=float(np.minimum(own.alone / own.latency, 1.0).mean()),
        energy=None if np.isnan(energy) else energy,
        conversations=conversation_answers(own.token, own.latency, own.missed, due),
    )


def _mean_tardiness(served: ServedRequests) -> float | None:
    due = np.isfinite(served.deadline)
    return float(np.average(served.tardiness[due], weights=served.weight[due])) if due.any() else None


def _mean(values: Floats, weights: Floats, served: ServedRequests) -> float:
    ended = ~served.dropped
    return float(np.average(values[ended], weights=weights[ended])) if ended.any() else np.inf


def _p99(values: Floats, served: ServedRequests) -> float:
    ended = np.sort(values[~served.dropped])
    return float(ended[-(len(ended) // 100) - 1]) if len(ended) else np.inf
