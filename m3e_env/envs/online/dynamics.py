"""The compiled dynamics: start a job or wait, then go on to the next moment when one can start."""

import numpy as np

from m3e_env.base.compiled import inner, kernel
from m3e_env.base.records import widened
from m3e_env.envs.online.state import (
    BLOCKED,
    DONE,
    READY,
    RUNS,
    CoreStatus,
    Episode,
    EpisodeView,
    JobRow,
    JobState,
    Pair,
    RequestState,
    RequestTerms,
    State,
    Tables,
    view_of,
)
from m3e_env.problem.objectives import is_of_requests, objective_value
from m3e_env.simulation.events import IDLE, advance, make_idle, start_job
from m3e_env.simulation.ready_sets import NONE, Words, add_ready, first_ready, next_ready, remove_ready

_BLANK = np.zeros(1, Episode.dtype)
_CLEARLY_SOONER = 1.0 - 1e-10  # than rounding could make it
_OVERRUN = 0.05  # the share of its forecast that a job is still expected to need, once that has run out


@kernel
def begin(state: State, tables: Tables, number: int, table: int) -> None:
    """Set one of the episodes up to play a table. Any `act` then goes to its first choice."""
    state.episodes[number] = _BLANK[0]
    state.episodes[number].table = table
    view = view_of(state, tables, number)
    episode, setup = view.episode, view.setup
    episode.jobs, episode.cores, episode.requests = setup.jobs, setup.cores, setup.requests
    episode.scale, episode.to_come, episode.idle = setup.scale, setup.requests, setup.cores
    episode.last_job = episode.last_core = episode.oldest = episode.newest = episode.last_ready = NONE
    _time_next_drop(view)
    for index in range(setup.cores):
        make_idle(view.running, index)
        core: CoreStatus = view.cores[index]
        core.job, core.pace, view.idle[index] = IDLE, 1.0, index
        core.left = core.since = core.left_since = core.free_since = core.worth = 0.0
    for index in range(setup.jobs):
        job: JobState = view.jobs[index]
        job.start = job.end = job.ready_at = 0.0
        job.status, job.core, job.blockers = BLOCKED, NONE, view.rows[index].blockers
    for index in range(setup.requests):
        request: RequestState = view.requests[index]
        terms: RequestTerms = view.terms[index]
        request.end, request.work, request.transfer = np.inf, terms.work, terms.transfer
        request.jobs_left = terms.jobs
        request.known = request.active = request.rival = 0
        request.hopeless = request.missed = request.dropped = False
        episode.tokens_to_come += terms.is_token
    for index in range(1 + setup.cores * setup.restricted):
        for word in range(setup.words):
            view.ready[index, word] = 0


@inner
def act(view: EpisodeView, slot: int, core: int) -> float:
    """Start a slot's job on a core, or wait if that pair is not legal. Returns the reward."""
    episode = view.episode
    episode.last_job = episode.last_core = NONE
    begins, waits = episode.offered == 0, not _is_legal(view, slot, core)
    if waits and not _may_wait(view):
        slot, core, waits = 0, 0, False
        while view.pairs[view.offer[0], core].time == np.inf:
            core += 1
    if not waits:
        start(view, view.offer[slot], core)
    _next_choice(view, waits)
    if begins and episode.done < episode.jobs:
        return 0.0
    before, episode.value = episode.value, _value(view)
    reward = (before - episode.value) / episode.scale
    if episode.done == episode.jobs:
        episode.value, episode.scale = episode.value / view.setup.weights, episode.scale / view.setup.weights
    return reward


@inner
def _is_legal(view: EpisodeView, slot: int, core: int) -> bool:
    if not (0 <= slot < view.episode.offered and 0 <= core < view.episode.cores):
        return False
    return view.cores[core].job == IDLE and view.pairs[view.offer[slot], core].time < np.inf


@inner
def _value(view: EpisodeView) -> float:
    episode, setup = view.episode, view.setup
    if is_of_requests(setup.objective):
        return episode.missed + episode.accrued
    return objective_value(
        setup.objective, episode.now, episode.energy, setup.static_power, setup.cycle_seconds
    )


@inner
def start(view: EpisodeView, index: int, core_index: int) -> None:
    """Put a ready job on an idle core."""
    episode = view.episode
    job: JobState = view.jobs[index]
    core: CoreStatus = view.cores[core_index]
    pair: Pair = view.pairs[index, core_index]
    row: JobRow = view.rows[index]
    _withdraw(view, index)
    start_job(view.running, core_index, index, pair.latency, pair.demand, episode.now)
    job.status, job.core, job.start, job.step = RUNS, core_index, episode.now, episode.started
    job.held = episode.now > max(job.ready_at, core.free_since)
    core.job, core.pace, core.since = index, 1.0, episode.now
    core.left = core.left_since = pair.forecast
    view.requests[row.request].work -= row.best
    view.requests[row.request].transfer -= row.least_transfer
    episode.started += 1
    episode.ready -= 1
    episode.energy += pair.energy
    episode.last_job, episode.last_core = index, core_index
    _list_idle(view)


@inner
def _list_idle(view: EpisodeView) -> None:
    count = 0
    for core in range(view.episode.cores):
        view.idle[count] = core
        count += view.cores[core].job == IDLE
    view.episode.idle = count


@inner
def _may_wait(view: EpisodeView) -> bool:
    """Whether a job runs, or the chip may idle and an arrival will make one ready."""
    if view.episode.idle < view.episode.cores or not view.episode.offered:
        return True
    for place in range(view.episode.arrived, view.episode.requests * view.setup.may_idle):
        job = widened(view.terms[view.terms[place].by_arrival].first_entry)
        while job != NONE:
            if view.jobs[job].blockers == 1:
                return True
            job = widened(view.rows[job].next_entry)
    return False


@inner
def _next_choice(view: EpisodeView, waits: bool) -> None:
    """Go on until a job can start or all have ended, and at least past one event that shows if it `waits`."""
    while True:
        if not waits:
            fill_offer(view)
            if view.episode.offered or view.episode.done == view.episode.jobs:
                return
        waits = not _next_event(view)


@inner
def _next_event(view: EpisodeView) -> bool:
    """Go on to the next end, arrival or drop. Returns whether that shows in what is seen."""
    episode, setup, terms = view.episode, view.setup, view.terms
    until = terms[terms[episode.arrived].by_arrival].arrival if episode.arrived < setup.requests else np.inf
    before, until = episode.now, min(until, episode.next_drop)
    episode.now, ended = advance(view.running, before, until, setup.bandwidth, setup.sharing, view.idle)
    episode.accrued += episode.accrual * (episode.now - before)
    _follow_progress(view, before)
    for place in range(ended):  # `advance` has used the list of idle cores for those whose jobs end
        view.requests[view.rows[view.cores[view.idle[place]].job].request].active -= 1
    for place in range(ended):
        _end(view, view.idle[place])
    _list_idle(view)
    shows = take_arrivals(view) or ended > 0
    while episode.next_drop <= episode.now:
        shows |= _drop_expired(view)
    _charge_misses(view)
    return shows


@inner
def _follow_progress(view: EpisodeView, before: float) -> None:
    """Count down the forecasts, in a way that an arrival which is not seen leaves no trace in."""
    for index in range(view.episode.cores):
        core: CoreStatus = view.cores[index]
        if core.job != IDLE:
            if view.running[index].pace != core.pace:
                core.left_since -= (before - core.since) / core.pace
                core.pace, core.since = view.running[index].pace, before
            left = core.left_since - (view.episode.now - core.since) / core.pace
            core.left = left if left > 0.0 else _OVERRUN * view.pairs[core.job, index].forecast


@inner
def _end(view: EpisodeView, core_index: int) -> None:
    episode = view.episode
    core: CoreStatus = view.cores[core_index]
    job: JobState = view.jobs[core.job]
    row: JobRow = view.rows[core.job]
    make_idle(view.running, core_index)
    core.job, core.left, core.pace, core.free_since = IDLE, 0.0, 1.0, episode.now
    job.status, job.end = DONE, episode.now
    episode.done += 1
    for successor in view.successors[row.first_edge : row.stop_edge]:
        _unblock(view, successor)
    request: RequestState = view.requests[row.request]
    terms: RequestTerms = view.terms[row.request]
    request.jobs_left -= 1
    if request.jobs_left == 0:
        if not request.dropped:
            request.end = episode.now
        if terms.due < request.end < np.inf:
            episode.missed += min(terms.overrun_cost * (episode.now - terms.deadline), terms.drop_cost)
        _retire(view, request, terms)
        if request.hopeless and request.end <= terms.due:
            request.hopeless = False
            episode.doomed -= terms.miss_cost
        _settle(view.episode, terms, request.missed and not request.dropped)


@inner
def _settle(episode: Episode, terms: RequestTerms, is_late: bool) -> None:
    """A request has ended, so its costs stop growing."""
    taken = episode.now - terms.arrival
    if taken < terms.alone * _CLEARLY_SOONER:  # only a stated time alone can be beaten
        episode.accrued += terms.turnaround_cost * (terms.alone - taken)
        taken = terms.alone
    episode.settled += terms.turnaround_cost * taken
    episode.accrual -= terms.turnaround_cost
    if is_late:
        episode.settled += terms.lateness_cost * (episode.now - terms.deadline)
        episode.accrual -= terms.lateness_cost
    episode.unfinished -= 1
    if episode.unfinished == 0:  # so that rounding does not build up
        episode.accrued, episode.accrual = episode.settled, 0.0


@inner
def _unblock(view: EpisodeView, job: int) -> bool:
    view.jobs[job].blockers -= 1
    if view.jobs[job].blockers == 0:
        _make_ready(view, job)
    return view.jobs[job].blockers == 0


@inner
def take_arrivals(view: EpisodeView) -> bool:
    """Whether a job has become ready."""
    episode, noticed = view.episode, False
    while episode.arrived < episode.requests:
        terms: RequestTerms = view.terms[view.terms[episode.arrived].by_arrival]
        if terms.arrival > episode.now:
            break
        episode.arrived += 1
        if not terms.is_token:
            episode.unfinished += view.requests[view.terms[episode.arrived - 1].by_arrival].jobs_left > 0
            episode.accrual += terms.turnaround_cost
        job = widened(terms.first_entry)
        while job != NONE:
            noticed |= _unblock(view, job)
            job = widened(view.rows[job].next_entry)
    return noticed


@inner
def _charge_misses(view: EpisodeView) -> None:
    """A miss counts when its deadline passes, so that putting a late request off gains nothing."""
    episode = view.episode
    while episode.due < episode.requests:
        index = view.terms[episode.due].by_deadline
        terms: RequestTerms = view.terms[index]
        request: RequestState = view.requests[index]
        if episode.now <= terms.due:
            break
        episode.due += 1
        if request.end > terms.due and not request.missed and (request.known or not terms.is_token):
            _charge_miss(episode, terms, request)


@inner
def _charge_miss(episode: Episode, terms: RequestTerms, request: RequestState) -> None:
    request.missed = True
    episode.missed += terms.miss_cost
    episode.doomed += 0.0 if request.hopeless else terms.miss_cost
    so_far = terms.lateness_cost * (episode.now - terms.deadline)
    episode.accrued += so_far
    if request.jobs_left:
        episode.accrual += terms.lateness_cost
    else:  # it has only just ended
        episode.settled += so_far


@inner
def _open_accounts(episode: Episode, terms: RequestTerms, request: RequestState) -> None:
    """A token is charged only once it is seen, or the rewards would tell how long its answer is."""
    episode.tokens_to_come -= 1
    episode.unfinished += 1
    episode.accrual += terms.turnaround_cost
    episode.accrued += terms.turnaround_cost * (episode.now - terms.arrival)
    if episode.now > terms.due and not request.missed:
        _charge_miss(episode, terms, request)


@inner
def _time_next_drop(view: EpisodeView) -> None:
    view.episode.next_drop = np.inf
    if view.episode.expired < view.setup.droppable:
        view.episode.next_drop = view.terms[view.terms[view.episode.expired].by_drop].deadline


@inner
def _drop_expired(view: EpisodeView) -> bool:
    """Drop the next droppable request's unstarted jobs, and their descendants. Returns whether that shows."""
    own = widened(view.terms[view.terms[view.episode.expired].by_drop].first_job)
    view.episode.expired += 1
    _time_next_drop(view)
    pending, shows = widened(NONE), False
    while own != NONE:
        pending, own = _skip(view, own, pending), widened(view.next_job[own])
    while pending != NONE:
        row: JobRow = view.rows[pending]
        pending = widened(view.jobs[pending].place)
        for edge in range(row.first_edge, row.stop_edge):
            pending = _skip(view, widened(view.successors[edge]), pending)
        shows |= view.requests[row.request].known > 0
        _lose_a_job(view, view.requests[row.request], view.terms[row.request])
    return shows or view.episode.done == view.episode.jobs


@inner
def _skip(view: EpisodeView, index: int, pending: int) -> int:
    """Drop a job unless it has started. Returns the first dropped job whose successors are still to go."""
    job: JobState = view.jobs[index]
    if job.status >= RUNS:
        return pending
    if job.status == READY:
        _withdraw(view, index)
        view.episode.ready -= 1
        view.requests[view.rows[index].request].active -= 1
    job.status, job.blockers, job.held, job.place = DONE, NONE, True, pending
    job.step = view.episode.started
    job.start = job.end = view.episode.now
    view.episode.done += 1
    return index


@inner
def _lose_a_job(view: EpisodeView, request: RequestState, terms: RequestTerms) -> None:
    """With its first, a request costs what a drop does, in place of all that it was charged."""
    episode = view.episode
    if not request.dropped:
        episode.missed += terms.drop_cost
        if request.missed:
            episode.missed -= terms.miss_cost
            episode.accrued -= terms.lateness_cost * (episode.now - terms.deadline)
            episode.accrual -= terms.lateness_cost
        elif not request.hopeless:
            episode.doomed += terms.miss_cost
        request.dropped = request.missed = True
    request.jobs_left -= 1
    if request.jobs_left == 0:
        episode.unfinished -= request.known > 0 if terms.is_token else terms.arrival <= episode.now
        if request.known:
            _retire(view, request, terms)
        else:
            episode.to_come -= 1
            episode.tokens_to_come -= terms.is_token


@inner
def _make_ready(view: EpisodeView, job: int) -> None:
    """A job's last blocker is gone. Its request is seen now, if it was not before."""
    episode = view.episode
    row: JobRow = view.rows[job]
    request: RequestState = view.requests[row.request]
    terms: RequestTerms = view.terms[row.request]
    if not request.known:
        if not episode.seen:
            episode.first_seen = episode.now
        episode.to_come -= 1
        view.requests[episode.seen].by_seen, request.seen_at = row.request, episode.now
        request.known = episode.seen = episode.seen + 1
        _enlist(view, row.request)
        if terms.is_token:
            _open_accounts(episode, terms, request)
        episode.on_time += terms.deadline < np.inf
        episode.last_seen = episode.now
        episode.seen_weight += terms.weight
        episode.seen_length += terms.length
        episode.seen_work += terms.work
        episode.seen_jobs += terms.jobs
        episode.seen_haste += 1.0 / max(terms.deadline - episode.now, terms.length)
    if request.hopeless and not request.active and row.latest_start >= episode.now:
        _flip_hopeless(view, row.request)  # its jobs have been quicker than their forecast
    request.active += 1
    episode.ready += 1
    episode.ready_work += row.best
    for core in range(episode.cores):
        view.cores[core].worth += row.best * (row.best / view.pairs[job, core].time)
    its: JobState = view.jobs[job]
    its.status, its.ready_at = READY, episode.now
    its.ready_before, episode.last_ready = episode.last_ready, job
    _enter(view, job, row.place + episode.jobs * request.hopeless)


@inner
def _enlist(view: EpisodeView, index: int) -> None:
    episode = view.episode
    view.requests[index].older, view.requests[index].newer = episode.newest, NONE
    if episode.live:
        view.requests[episode.newest].newer = index
    else:
        episode.oldest = index
    episode.newest, episode.live = index, episode.live + 1


@inner
def _retire(view: EpisodeView, request: RequestState, terms: RequestTerms) -> None:
    """Take a request that has no job left out of the live ones."""
    view.episode.on_time -= terms.deadline < np.inf and not request.hopeless
    if request.older == NONE:
        view.episode.oldest = request.newer
    else:
        view.requests[request.older].newer = request.newer
    if request.newer == NONE:
        view.episode.newest = request.older
    else:
        view.requests[request.newer].older = request.older
    view.episode.live -= 1


@inner
def _flip_hopeless(view: EpisodeView, index: int) -> None:
    request: RequestState = view.requests[index]
    request.hopeless = not request.hopeless
    change = 1 if request.hopeless else -1
    view.episode.on_time -= change
    if not request.missed:
        view.episode.doomed += change * view.terms[index].miss_cost


@inner
def _enter(view: EpisodeView, job: int, place: int) -> None:
    view.jobs[job].place = place
    add_ready(view.ready[0], view.setup.first_leaf, place)
    if view.setup.restricted:
        for core in range(view.episode.cores):
            if view.pairs[job, core].time < np.inf:
                add_ready(view.ready[1 + core], view.setup.first_leaf, place)


@inner
def _withdraw(view: EpisodeView, job: int) -> None:
    """Take a job out of the ready ones."""
    for index in range(1 + view.episode.cores * view.setup.restricted):
        remove_ready(view.ready[index], view.setup.first_leaf, view.jobs[job].place)


@inner
def fill_offer(view: EpisodeView) -> None:
    """List the first ready jobs that have an idle allowed core, with hopeless requests last."""
    episode = view.episode
    jobs = episode.jobs
    while episode.ready:
        place = first_ready(view.ready[0], view.setup.first_leaf)
        if place >= jobs:
            break
        job = widened(view.by_place[place])
        if view.rows[job].latest_start >= episode.now:
            break
        if not view.requests[view.rows[job].request].hopeless:
            _flip_hopeless(view, view.rows[job].request)
        _withdraw(view, job)
        _enter(view, job, jobs + place)

    offered, place = 0, widened(NONE)
    while episode.idle and offered < min(len(view.offer), episode.ready):
        place = _next_startable(view, place)
        if place == NONE:
            break
        job = widened(view.by_place[place if place < jobs else place - jobs])
        if place < jobs and view.requests[view.rows[job].request].hopeless:  # through another of its jobs
            _withdraw(view, job)
            _enter(view, job, jobs + place)
        else:
            view.offer[offered] = job
            offered += 1
    episode.offered = offered


@inner
def _next_startable(view: EpisodeView, after: int) -> int:
    """The least place of a ready job that has an idle allowed core, above `after` unless that is NONE."""
    if not view.setup.restricted:
        return _next_in(view.ready[0], view.setup.first_leaf, after)
    place = NONE
    for core in view.idle[: view.episode.idle]:
        found = _next_in(view.ready[1 + core], view.setup.first_leaf, after)
        place = found if found != NONE and (place == NONE or found < place) else place
    return place


@inner
def _next_in(words: Words, first_leaf: int, after: int) -> int:
    return first_ready(words, first_leaf) if after == NONE else next_ready(words, first_leaf, after)
