"""When a tenant's requests come, in seconds, and how much its jobs' times vary.

Frozen suites rest on these draws: never change them. Each is rounded, so that the last bit of one
machine's logarithm cannot reach a fingerprint.
"""

import hashlib
import itertools
import math
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import inner, kernel
from m3e_env.base.errors import InputError, notify
from m3e_env.base.random_stream import Stream, mix, uniform
from m3e_env.base.records import Record
from m3e_env.files.text import shown
from m3e_env.files.trace import COUNTER, LONGEST_WAIT, Trace
from m3e_env.generation.tenant import LAYERS, Tenant

_GAP_IN_A_BURST = 0.1  # of the mean gap
_NO_LEADER = -1
_RARE = math.log(1e9)  # a draw passes `most_requests`, and is cut there, less than once in 10⁹


def stream_key(tenant: Tenant, purpose: str) -> int:
    """From the name, so that adding, removing or changing a tenant leaves the others' draws alone."""
    label = f"{purpose} {tenant.name}".encode(errors="backslashreplace")
    return int.from_bytes(hashlib.sha256(label).digest()[:8], "little")


def is_random(tenant: Tenant) -> bool:
    draws_lengths = isinstance(tenant.prompt, tuple) or isinstance(tenant.tokens, tuple)
    return tenant.arrivals != "periodic" or 0 < tenant.probability < 1 or draws_lengths


def outlasting(tenants: Sequence[Tenant]) -> set[str]:
    """The periodic tenants that go on while conversations do: all but those that start any."""
    sources: dict[str, Tenant] = {}
    for tenant in tenants:
        sources[tenant.name] = sources[tenant.after] if tenant.after else tenant
    starting = {sources[tenant.name].name for tenant in tenants if tenant.prompt}
    return {name for name, each in sources.items() if starting and each.period and each.name not in starting}


def most_requests(tenants: Sequence[Tenant], duration: float, until: float = 0.0) -> dict[str, int]:
    """The most arrivals that any seed gives, if conversations end by `until`. Leaders come first."""
    most: dict[str, int] = {}
    longer = outlasting(tenants)
    for tenant in tenants:
        own = max(duration, until * (tenant.name in longer))
        most[tenant.name] = most[tenant.after] if tenant.after else _most_arrivals(tenant, own)
    return most


def checked_total(
    tenants: Sequence[Tenant],
    duration: float,
    sizes: Sequence[int],
    limit: int,
    what: str,
    until: float = 0.0,
) -> int:
    """The most jobs or edges that any seed gives, where each tenant's arrivals have these `sizes`."""
    requests = list(most_requests(tenants, duration, until).values())
    totals = [count * size for count, size in zip(requests, sizes, strict=True)]
    if sum(totals) <= limit:
        return sum(totals)
    largest, by_name = totals.index(max(totals)), {tenant.name: tenant for tenant in tenants}
    tenant = source = tenants[largest]
    while source.after:
        source = by_name[source.after]
    pace = f"at a rate of {source.rate:g} Hz " if source.rate else ""
    knob = "the rate or the duration" if source.rate else "the duration" if source.trace else "count"
    span, kind = f"a duration of {duration:g} s", "conversations" if tenant.prompt else "requests"
    if tenant.prompt:
        knob = f"{tenant.conversation_knobs}, or its jobs and split"
    elif until > duration and tenant.name in outlasting(tenants):
        span, knob = (
            f"the {until:g} s that conversations last",
            "the rate, its jobs, or the conversations' tokens",
        )
    elif tenant.model is not None and tenant.jobs != LAYERS and sizes[largest] > tenant.repeats:
        knob += ", or its jobs and split"
    unit = what.split()[0]
    raise InputError(
        f"the scenario passes the limit of {limit:,} {what}: {pace}in {span}, "
        f"tenant {shown(tenant.name)} has up to {requests[largest]:,.10g} {kind}"
        f"{f' of {sizes[largest]:,} {unit}' * (sizes[largest] > 1)}; "
        f"lower {knob}{', or repeats' * (tenant.repeats > 1)}"
    )


def _most_arrivals(tenant: Tenant, duration: float) -> int:
    if tenant.offset >= duration:
        return 0
    if tenant.trace is not None:
        most = int(np.searchsorted(trace_times(tenant), duration))
    elif tenant.rate is None:
        most = tenant.count or 1
    else:
        mean = (duration - tenant.offset) * tenant.rate
        if tenant.arrivals == "periodic":
            most = math.ceil(mean * (1 - 1e-12))  # 0.1 s at 30 Hz is three frames, however it rounds
        elif tenant.arrivals == "poisson":
            most = _most_poisson(mean)
        else:  # Chernoff's bound on a Poisson number of bursts of geometric size
            bursts = 1 + mean / _long_gap(tenant.burst)
            by_bursts = math.ceil(tenant.burst * (math.sqrt(bursts) + math.sqrt(_RARE)) ** 2)
            most = min(by_bursts, _most_poisson(mean / _GAP_IN_A_BURST))
    return min(most, tenant.count or most)


def aligned(tenants: Sequence[Tenant]) -> tuple[Tenant, ...]:
    """The tenants, with the traces that one clock recorded counted from one zero."""
    traces = {
        each.name: each.trace
        for each in tenants
        if isinstance(each.trace, Trace) and (each.align or (each.align is None and not each.offset))
    }
    insisted = {each.name for each in tenants if each.align}
    delays: dict[str, Decimal] = {}
    for is_counter in (False, True):  # bare numbers say nothing of the date
        if group := {name: trace for name, trace in traces.items() if (trace.clock == COUNTER) == is_counter}:
            delays |= _delays(group, insisted)
    return tuple(
        each.changed(trace=traces[each.name].delayed(delays[each.name])) if delays.get(each.name) else each
        for each in tenants
    )


def _delays(traces: dict[str, Trace], insisted: set[str]) -> dict[str, Decimal]:
    """The seconds from the earliest zero to each trace's."""
    fix = "set align = false to begin a trace at its own first row"
    names = " and ".join(map(shown, list(traces)[:5]))
    if len(clocks := sorted({trace.clock for trace in traces.values()})) > 1:
        raise InputError(f"the traces of {names} can't be aligned: they have {' and '.join(clocks)}; {fix}")
    readings = set()
    for order in set.intersection(*(set(trace.zeros) for trace in traces.values())):
        zeros = [trace.zeros[order] for trace in traces.values()]
        readings.add(tuple(zero - min(zeros) for zero in zeros))
    if len(readings) != 1:
        raise InputError(
            f"the dates in the traces of {names} can be read in several orders; give time_format, or {fix}"
        )
    delays = dict(zip(traces, readings.pop(), strict=True))
    end = 0.0
    for name in sorted(delays, key=delays.__getitem__):
        if (wait := float(delays[name]) - end) > LONGEST_WAIT and name not in insisted:
            raise InputError(
                f"tenant {shown(name)}: its trace begins {wait:,.0f} s after the earlier ones end; "
                f"{fix}, or align = true to keep that distance"
            )
        if delays[name]:
            notify(f"tenant {shown(name)}: its trace begins {float(delays[name]):g} s after the earliest one")
        end = max(end, float(delays[name]) + traces[name][-1])
    return delays


def trace_times(tenant: Tenant) -> Floats:
    return tenant.offset + np.array(tenant.trace) / tenant.speedup


class _Source(Record):
    """Where one tenant's arrivals come from."""

    first: int  # its places in the row of `Arrivals` are from here to `stop`
    stop: int
    leader: int  # or _NO_LEADER
    is_random: bool  # its times are; the next four are for those
    offset: float
    rate: float
    burst: float
    long_gap: float
    probability: float  # that an arrival brings a request


class Arrivals(NamedTuple):
    """One seed's requests in a row, in which each tenant has as many places as any seed needs."""

    times: Floats  # a tenant's are at the front of its places, and the rest are infinite
    numbers: Ints  # which of its tenant's arrivals each is, or which of its leader's requests it follows
    counts: Ints  # one a tenant


class Sources:
    """Draws the `Arrivals` of tenants, which come leaders first, beside conversations that end by `until`."""

    def __init__(self, tenants: Sequence[Tenant], duration: float, until: float) -> None:
        rooms = list(most_requests(tenants, duration, until).values())
        names = [tenant.name for tenant in tenants]
        self.firsts = [0, *itertools.accumulate(rooms)]  # each tenant's first place
        self.tenant_at = np.arange(len(tenants)).repeat(rooms)  # each place's
        self._duration, self._fixed_times = duration, np.full(sum(rooms), np.inf)
        self._sources = np.zeros(len(tenants), _Source.dtype)
        for index, (tenant, first, room) in enumerate(zip(tenants, self.firsts, rooms, strict=False)):
            leader = names.index(tenant.after) if tenant.after else _NO_LEADER
            burst = tenant.burst if tenant.arrivals == "bursty" else 1.0
            gaps = tenant.arrivals != "periodic", tenant.offset, tenant.rate or 0.0, burst, _long_gap(burst)
            self._sources[index] = first, first + room, leader, *gaps, tenant.probability
            if tenant.arrivals == "periodic" and not tenant.after:
                self._fixed_times[first : first + room] = _fixed_times(tenant, room)

    def draw(self, streams: Stream) -> Arrivals:
        """`streams` has a row for each tenant."""
        times = self._fixed_times.copy()
        drawn = Arrivals(times, np.empty(len(times), np.int64), np.zeros(len(streams), np.int64))
        _fill_arrivals(self._sources, self._duration, streams, *drawn)
        return drawn


def _fixed_times(tenant: Tenant, count: int) -> Floats:
    if tenant.trace is not None:
        return trace_times(tenant)[:count]
    return tenant.offset + np.arange(count) / (tenant.rate or math.inf)


def lengths(tenant: Tenant, key: str, kept: Ints, seed: int) -> Ints:
    """The "prompt" or the "tokens" of those of the tenant's arrivals that were `kept`."""
    low, high = tenant.length_bounds(key, int(kept.max(initial=-1)) + 1)
    chances = np.empty(len(low))
    _fill_uniform(mix(np.uint64(stream_key(tenant, key)) ^ mix(np.array([seed]))), chances)
    return (low + (chances * (high - low + 1)).astype(np.int64))[kept]


def substreams(stream: Stream, count: int) -> Stream:
    """The states of that many streams, each the same whatever the others are used for."""
    return mix(stream ^ mix(np.arange(count)))


def _most_poisson(mean: float) -> int:
    return math.ceil(mean + math.sqrt(2 * mean * _RARE) + 2 * _RARE / 3)  # Bernstein's inequality


def _long_gap(burst: float) -> float:
    """The mean gap before a burst that makes the mean of all gaps 1."""
    return burst - (burst - 1) * _GAP_IN_A_BURST


@kernel
def _fill_arrivals(
    sources: np.ndarray, end: float, streams: Stream, times: Floats, numbers: Ints, counts: Ints
) -> None:
    """`times` comes with the fixed ones in it."""
    for index in range(len(sources)):
        source: _Source = sources[index]
        own, offered = times[source.first : source.stop], source.stop - source.first
        if source.leader != _NO_LEADER:
            offered = counts[source.leader]
            for number in range(offered):
                own[number] = times[sources[source.leader].first + number]
        elif source.is_random:
            offered = _fill_times(streams[index], own, source, end)
        for number in range(offered):
            if source.probability == 1.0 or uniform(streams[index]) < source.probability:
                own[counts[index]], numbers[source.first + counts[index]] = own[number], number
                counts[index] += 1
        for number in range(counts[index], len(own)):
            own[number] = np.inf


@inner
def _fill_times(stream: Stream, times: Floats, source: _Source, end: float) -> int:
    """Exponential gaps, one in `burst` of them long. With a `burst` of 1 they are Poisson's."""
    # The start falls in a long gap as often as any moment does, so short runs have the full rate too.
    chance_of_long = source.long_gap / source.burst
    gaps = 0.0
    for index in range(len(times)):
        mean = source.long_gap if uniform(stream) < chance_of_long else _GAP_IN_A_BURST
        gaps -= mean * math.log(1.0 - uniform(stream))
        times[index] = source.offset + np.floor(gaps / source.rate * 1e9) / 1e9
        if times[index] >= end:
            return index
        chance_of_long = 1.0 / source.burst
    return len(times)


@kernel
def _fill_uniform(stream: Stream, numbers: Floats) -> None:
    for index in range(len(numbers)):
        numbers[index] = uniform(stream)


@kernel
def fill_noise(streams: Stream, tenants: Ints, sigma: float, factors: Floats) -> None:
    """Lognormal factors with mean 1, by Box and Muller's method, each from its tenant's stream."""
    for index in range(len(factors)):
        stream = streams[tenants[index]]
        radius = math.sqrt(-2.0 * math.log(1.0 - uniform(stream)))
        normal = radius * math.cos(2.0 * math.pi * uniform(stream))
        factors[index] = np.float32(math.exp(sigma * normal - sigma * sigma / 2.0))
