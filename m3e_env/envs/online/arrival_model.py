"""What the latest requests say of those to come: which kinds there are, and when each is to be expected.

It follows from the requests that were seen alone, so it tells nothing of the true future.
"""

from typing import NamedTuple

import numpy as np

from m3e_env.base.compiled import inner
from m3e_env.base.records import Record, widened
from m3e_env.envs.online.state import EpisodeView, RequestTerms
from m3e_env.problem.objectives import is_of_deadlines
from m3e_env.simulation.ready_sets import NONE

REMEMBERED = 64  # requests
MOST_KINDS = 8  # any further one counts as the nearest of these
_ALIKE = 0.02  # the relative difference within a kind, in work and in the time allowed
_JITTER, _MOST_JITTER = 0.05, 0.3  # how far a periodic kind's gaps may differ: for each gap seen, and in all
_STOPPED = 3.5  # periods without an arrival
_SHORT_GAP, _SHORT_BY_CHANCE = 0.2, 0.2  # of the mean gap, and the share of Poisson gaps that are that short
_IN_A_BURST = 0.1  # a gap there, as a share of the mean one
_LATEST = 8  # the requests that the recent load is taken from


class Kind(Record):
    """Requests that look alike, as a tenant's do. Times are in cycles."""

    example: int  # the latest of them
    count: int
    first: float  # when the earliest and the latest were seen
    last: float
    least_gap: float
    most_gap: float
    gap: float  # the mean one; zero after a single request
    periodic: bool  # as far as its gaps tell, so also after a single request
    weight: float
    allowed: float  # from being seen to the deadline; infinite with none
    need: float  # the least time that one takes
    work: float
    transfer: float
    delay_cost: float
    # As of now: `next_count` are expected in `next_in` cycles, and from then on `rate` a cycle.
    usual: float  # the mean rate
    next_in: float
    next_count: float
    rate: float


class Pattern(Record):
    """Of all kinds together."""

    seen: int  # the requests that it was learnt from; it holds until another is seen
    kinds: int
    since: float  # when the earliest that is remembered was seen
    regularity: float  # the share of them that are of a periodic kind
    burstiness: float  # 0 for Poisson arrivals, and 1 if nearly all follow another closely
    recent_since: float
    recent_work: float


class ArrivalModel(NamedTuple):
    pattern: np.ndarray  # one record
    kinds: np.ndarray
    reliance: np.ndarray  # kinds × cores: the share of its speed that a kind loses without that core
    kind_of: np.ndarray  # for each remembered request, from the earliest


def new_arrival_model(cores: int) -> ArrivalModel:
    return ArrivalModel(
        np.zeros(1, Pattern.dtype),
        np.zeros(MOST_KINDS, Kind.dtype),
        np.zeros((MOST_KINDS, cores)),
        np.zeros(REMEMBERED, np.int64),
    )


@inner
def learn_arrivals(view: EpisodeView, model: ArrivalModel) -> None:
    pattern: Pattern = model.pattern[0]
    seen = view.episode.seen
    if pattern.seen == seen:
        return
    earliest = max(seen - REMEMBERED, 0)
    pattern.seen, pattern.kinds, pattern.recent_work = seen, 0, 0.0
    pattern.since = pattern.recent_since = view.requests[view.requests[earliest].by_seen].seen_at
    for number in range(earliest, seen):
        request = view.requests[number].by_seen
        model.kind_of[number - earliest] = _count_in(view, model, request)
        if number == seen - _LATEST:
            pattern.recent_since, pattern.recent_work = view.requests[request].seen_at, 0.0
        pattern.recent_work += view.terms[request].work
    regular = irregular = 0
    for index in range(pattern.kinds):
        kind: Kind = model.kinds[index]
        kind.gap = (kind.last - kind.first) / max(kind.count - 1, 1)
        jitter = min(_JITTER * (kind.count - 2), _MOST_JITTER)
        kind.periodic = kind.count == 1 or kind.most_gap - kind.least_gap < jitter * kind.gap
        regular += kind.count * kind.periodic
        irregular += kind.count * (kind.count > 2 and not kind.periodic)
        _measure_reliance(view, kind.example, model.reliance[index])
    for kind in model.kinds[: pattern.kinds]:  # beside periodic kinds, one gap is taken for a period
        kind.periodic |= kind.count == 2 and regular > irregular and kind.gap > 0.0
    pattern.regularity = regular / (seen - earliest)
    pattern.burstiness = _burstiness(view, model, earliest)


@inner
def _count_in(view: EpisodeView, model: ArrivalModel, request: int) -> int:
    """Add a request to its kind, and return which that is."""
    pattern: Pattern = model.pattern[0]
    terms: RequestTerms = view.terms[request]
    seen_at, index, least = view.requests[request].seen_at, 0, np.inf
    for other in range(pattern.kinds):
        theirs: RequestTerms = view.terms[model.kinds[other].example]
        distance = _apart(terms.work, theirs.work) + _apart(terms.weight, theirs.weight)
        distance += _apart(terms.allowance, theirs.allowance)
        if distance < least:
            index, least = other, distance
    is_new = least > _ALIKE and pattern.kinds < MOST_KINDS
    kind: Kind = model.kinds[pattern.kinds if is_new else index]
    if is_new:
        index, pattern.kinds = pattern.kinds, pattern.kinds + 1
        kind.count, kind.first, kind.least_gap, kind.most_gap = 0, seen_at, np.inf, 0.0
    else:
        gap = seen_at - kind.last
        kind.least_gap, kind.most_gap = min(kind.least_gap, gap), max(kind.most_gap, gap)
    kind.example, kind.count, kind.last = request, kind.count + 1, seen_at
    kind.weight, kind.work, kind.transfer = terms.weight, terms.work, terms.transfer
    kind.allowed, kind.delay_cost = terms.deadline - seen_at, delay_cost(view, terms)
    kind.need = max(terms.length, terms.transfer, terms.work / view.episode.cores)
    return index


@inner
def _apart(one: float, other: float) -> float:
    return 0.0 if one == other else 1.0 - min(one, other) / max(one, other)


@inner
def _measure_reliance(view: EpisodeView, request: int, reliance: np.ndarray) -> None:
    """From a few of the request's jobs: its time on each core, against that on the best two."""
    cores, job, left = view.episode.cores, widened(view.terms[request].first_job), 4
    for core in range(cores):
        reliance[core] = 0.0
    while job != NONE and left:
        best = second = np.inf
        for core in range(cores):
            time = view.pairs[job, core].time
            best, second = min(best, time), min(second, max(best, time))
        for core in range(cores):
            speed = best / view.pairs[job, core].time
            reliance[core] += speed * (1.0 - 0.5 * best / second)
        job, left = widened(view.next_job[job]), left - 1
    for core in range(cores):
        reliance[core] /= 4 - left


@inner
def _burstiness(view: EpisodeView, model: ArrivalModel, earliest: int) -> float:
    kinds, short, gaps = model.kinds[: model.pattern[0].kinds], 0, 0
    for kind in kinds:
        kind.next_in = -np.inf  # for now, when the one before was seen
    span = view.episode.last_seen - model.pattern[0].since
    for number in range(earliest, view.episode.seen):
        kind = kinds[model.kind_of[number - earliest]]
        seen_at = view.requests[view.requests[number].by_seen].seen_at
        gaps += kind.next_in > -np.inf
        short += (seen_at - kind.next_in) * kind.count < _SHORT_GAP * span
        kind.next_in = seen_at
    return max(short - _SHORT_BY_CHANCE * gaps, 0.0) / ((1.0 - _SHORT_BY_CHANCE) * gaps + 3.0)


@inner
def expect_arrivals(view: EpisodeView, model: ArrivalModel) -> None:
    """Bring each kind's expectation up to now."""
    pattern: Pattern = model.pattern[0]
    now = view.episode.now
    span = now - pattern.since + 2.0 * view.episode.seen_length / view.episode.seen
    for index in range(pattern.kinds):
        kind: Kind = model.kinds[index]
        quiet, kind.usual = now - kind.last, kind.count / span
        if kind.periodic and quiet < _STOPPED * kind.gap:
            periods = np.int64(quiet / kind.gap + 1e-6) + 1
            kind.next_in, kind.next_count, kind.rate = periods * kind.gap - quiet, 1.0, 0.5 / kind.gap
        else:
            usual, bursts = kind.usual, pattern.burstiness
            kind.next_in = kind.next_count = 0.0
            kind.rate = (1.0 - bursts) * usual + bursts * usual / (quiet * usual + _SHORT_GAP)


@inner
def expected(kind: Kind, cycles: float) -> float:
    """How many of a kind will come in that time."""
    return kind.next_count + kind.rate * (cycles - kind.next_in) if cycles > kind.next_in else 0.0


@inner
def drawn_gap(model: ArrivalModel, index: int, quiet: float, first: float, second: float) -> float:
    """The cycles to a kind's next arrival, after `quiet` ones without any. The draws are from 0 to 1."""
    kind: Kind = model.kinds[index]
    if kind.next_count:
        return kind.next_in if quiet else kind.gap
    bursts = model.pattern[0].burstiness
    in_burst = bursts * np.exp(-quiet * kind.usual / _IN_A_BURST)
    is_short = first * (in_burst + (1.0 - bursts) * np.exp(-quiet * kind.usual * (1.0 - bursts))) < in_burst
    mean = _IN_A_BURST if is_short else (1.0 - _IN_A_BURST * bursts) / (1.0 - bursts)
    return float(-np.log(1.0 - second) * mean / kind.usual)


@inner
def delay_cost(view: EpisodeView, terms: RequestTerms) -> float:
    """What a cycle of a request's delay costs: its weight over the time allowed, or over its length."""
    is_timed = terms.deadline < np.inf and is_of_deadlines(view.setup.objective)
    return terms.weight / (max(terms.allowance, 0.01 * terms.length) if is_timed else terms.length)
