"""A small episode of what is known now: the live requests by their forecasts, and imagined ones to come.

The imagined requests are copies of those that were seen, at times drawn from the arrival model. Nothing here
reads the true latency of a job that has not ended, or a request that has not been seen.
"""

from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import inner, kernel
from m3e_env.base.random_stream import Stream, uniform
from m3e_env.base.records import widened
from m3e_env.envs.online.arrival_model import MOST_KINDS, REMEMBERED, ArrivalModel, Kind, drawn_gap
from m3e_env.envs.online.dynamics import begin, fill_offer, start, take_arrivals
from m3e_env.envs.online.episodes import OnlineEpisodes
from m3e_env.envs.online.state import (
    DONE,
    EpisodeView,
    JobRow,
    RequestState,
    RequestTerms,
    Room,
    State,
    Tables,
    allocated,
    view_of,
)
from m3e_env.envs.online.tables import write_places
from m3e_env.problem.objectives import is_of_requests
from m3e_env.simulation.events import IDLE, start_job
from m3e_env.simulation.ready_sets import NONE, first_leaf_for, words_for

ROOM = Room(jobs=2048, requests=256, edges=16_384)
_JOBS_REMEMBERED = 48


class Rehearsal(NamedTuple):
    state: State  # of one episode, like the tables
    tables: Tables
    copy_of: Ints  # each real job's latest copy
    origins: Ints  # each request's real one
    next_times: Floats  # each kind's next imagined arrival
    keys: Floats  # working memory, like the rest
    order: Ints


def new_rehearsal(episodes: OnlineEpisodes) -> Rehearsal:
    cores, room = episodes.max_cores, ROOM._replace(requests=ROOM.requests + REMEMBERED)
    state, tables = allocated(1, room, cores, episodes.slots)
    tables.setups["first_leaf"], tables.setups["words"] = (
        first_leaf_for(2 * ROOM.jobs),
        words_for(2 * ROOM.jobs),
    )
    return Rehearsal(
        state,
        tables,
        np.empty(episodes.state.jobs.shape[1], np.int64),
        np.empty(ROOM.requests, np.int64),
        np.empty(MOST_KINDS),
        np.empty(ROOM.jobs),
        np.empty(ROOM.jobs, np.int64),
    )


@kernel
def lay_out_known(real: EpisodeView, rehearsal: Rehearsal, most_jobs: int) -> int:
    """Copy the live requests' unfinished jobs. Returns how many, or 0 if they are too many."""
    setup = rehearsal.tables.setups[0]
    first_leaf, words = setup.first_leaf, setup.words
    rehearsal.tables.setups[0] = real.setup
    setup.first_leaf, setup.words, setup.jobs, setup.requests = first_leaf, words, 0, 0
    view = view_of(rehearsal.state, rehearsal.tables, 0)
    if real.episode.live > ROOM.requests // 2:
        return 0
    request = real.episode.oldest
    for _ in range(real.episode.live):
        if setup.jobs + real.requests[request].jobs_left > min(most_jobs, ROOM.jobs):
            return 0
        _copy_request(real, view, rehearsal, request, True)
        request = widened(real.requests[request].newer)
    for index in range(setup.requests):
        if not _copy_edges(real, view, rehearsal, index, True):
            return 0
    for index in range(setup.requests):
        _list_entries(view, index)
    return int(setup.jobs)


@kernel
def imagine(
    real: EpisodeView, rehearsal: Rehearsal, model: ArrivalModel, until: float, most: int, stream: Stream
) -> None:
    """After `lay_out_known`, put at most so many requests that come before `until` in place of the last."""
    view = view_of(rehearsal.state, rehearsal.tables, 0)
    setup, now, live = view.setup, real.episode.now, real.episode.live
    setup.requests, setup.jobs = live, view.terms[live - 1].first_job + view.terms[live - 1].jobs
    times = rehearsal.next_times[: model.pattern[0].kinds]
    for index in range(len(times)):
        times[index] = now + drawn_gap(
            model, index, now - model.kinds[index].last, uniform(stream), uniform(stream)
        )
    for _ in range(min(most, ROOM.requests - live)):
        first = 0
        for index in range(len(times)):
            first = index if times[index] < times[first] else first
        kind: Kind = model.kinds[first]
        jobs = real.terms[kind.example].jobs
        if times[first] > until or setup.jobs + jobs > ROOM.jobs:
            break
        _copy_request(real, view, rehearsal, kind.example, False)
        if not _copy_edges(real, view, rehearsal, setup.requests - 1, False):
            setup.requests, setup.jobs = setup.requests - 1, setup.jobs - jobs
            break
        _list_entries(view, setup.requests - 1)
        terms: RequestTerms = view.terms[setup.requests - 1]
        terms.arrival, terms.deadline = times[first], times[first] + max(kind.allowed, kind.need)
        terms.due = terms.deadline
        for row in view.rows[terms.first_job : setup.jobs]:
            row.latest_start = terms.due - row.tail
        times[first] += drawn_gap(model, first, 0.0, uniform(stream), uniform(stream))
    _put_in_order(view, rehearsal, now)


@inner
def noise_so_far(real: EpisodeView) -> float:
    """The spread of the logarithm of latency over forecast, among the last jobs that have ended."""
    job, count, squares = real.episode.last_ready, 0, 0.0
    for _ in range(_JOBS_REMEMBERED):
        if job == NONE:
            break
        if real.jobs[job].status == DONE and real.jobs[job].core != NONE:
            pair = real.pairs[job, real.jobs[job].core]
            count, squares = count + 1, squares + np.log(pair.latency / pair.forecast) ** 2
        job = widened(real.jobs[job].ready_before)
    return float(np.sqrt(squares / max(count, 1)))


@inner
def draw_latencies(rehearsal: Rehearsal, noise: float, stream: Stream) -> None:
    """After `imagine`, multiply each forecast by a factor that is about lognormal, with a mean of 1."""
    view = view_of(rehearsal.state, rehearsal.tables, 0)
    for job in range(view.setup.jobs if noise else 0):
        normal = 2.0 * (uniform(stream) + uniform(stream) + uniform(stream) - 1.5)
        factor = np.exp(noise * (normal - 0.5 * noise))
        for core in range(view.setup.cores):
            view.pairs[job, core].latency = factor * view.pairs[job, core].forecast


@inner
def _copy_request(
    real: EpisodeView, view: EpisodeView, rehearsal: Rehearsal, request: int, is_live: bool
) -> None:
    """Its jobs follow each other. Those of a live one leave out what is done."""
    setup, index = view.setup, view.setup.requests
    view.terms[index], rehearsal.origins[index] = real.terms[request], request
    terms: RequestTerms = view.terms[index]
    terms.first_job, terms.is_token, terms.alone = setup.jobs, False, max(terms.length, terms.transfer)
    job = widened(real.terms[request].first_job)
    while job != NONE:
        if not is_live or real.jobs[job].status != DONE:
            copy = rehearsal.copy_of[job] = setup.jobs
            view.rows[copy], view.next_job[copy] = real.rows[job], copy + 1
            view.rows[copy].request, view.rows[copy].blockers = index, 0
            for core in range(setup.cores):
                view.pairs[copy, core] = real.pairs[job, core]
                view.pairs[copy, core].latency = real.pairs[job, core].forecast
            setup.jobs += 1
        job = widened(real.next_job[job])
    terms.jobs, view.next_job[setup.jobs - 1] = setup.jobs - terms.first_job, NONE
    setup.requests += 1


@inner
def _copy_edges(
    real: EpisodeView, view: EpisodeView, rehearsal: Rehearsal, index: int, is_live: bool
) -> bool:
    """Those within a request, and those between live ones. Returns whether they fit."""
    request, copy = rehearsal.origins[index], widened(view.terms[index].first_job)
    count = widened(view.rows[copy - 1].stop_edge) if copy else 0
    for row in view.rows[copy : copy + view.terms[index].jobs]:
        first, stop, row.first_edge = row.first_edge, row.stop_edge, count
        for successor in real.successors[first:stop]:
            owner = real.rows[successor].request
            if (
                real.requests[owner].known and real.jobs[successor].status != DONE
                if is_live
                else owner == request
            ):
                if count == ROOM.edges:
                    return False
                later = view.successors[count] = rehearsal.copy_of[widened(successor)]
                view.rows[later].blockers += 1
                count += 1
        row.stop_edge = count
    return True


@inner
def _list_entries(view: EpisodeView, index: int) -> None:
    terms: RequestTerms = view.terms[index]
    terms.first_entry = NONE
    for job in range(terms.first_job + terms.jobs - 1, terms.first_job - 1, -1):
        row: JobRow = view.rows[job]
        if row.blockers == 0:
            row.blockers, row.next_entry, terms.first_entry = 1, terms.first_entry, job


@inner
def _put_in_order(view: EpisodeView, rehearsal: Rehearsal, now: float) -> None:
    setup, keys, order = view.setup, rehearsal.keys, rehearsal.order
    for job in range(setup.jobs):
        keys[job] = view.rows[job].latest_start
    _sort(keys, order, setup.jobs)
    write_places(view.rows, view.by_place, order[: setup.jobs])
    setup.droppable = 0
    for index in range(setup.requests):
        terms: RequestTerms = view.terms[index]
        drops = terms.droppable and terms.deadline > now
        terms.by_arrival, keys[index] = index, terms.deadline if drops else np.inf
        setup.droppable += drops
    _sort(keys, order, setup.requests)
    for place in range(setup.requests):
        view.terms[place].by_drop = order[place]


@kernel
def _sort(keys: Floats, order: Ints, count: int) -> None:
    """By insertion, since the keys are few and come nearly in order."""
    for index in range(count):
        place = index
        while place and keys[order[place - 1]] > keys[index]:
            order[place], place = order[place - 1], place - 1
        order[place] = index


@kernel
def rewind(real: EpisodeView, rehearsal: Rehearsal, running: Ints) -> None:
    """Bring the rehearsal to the real episode's moment. `running` has each core's job there, or IDLE."""
    begin(rehearsal.state, rehearsal.tables, 0, 0)
    view = view_of(rehearsal.state, rehearsal.tables, 0)
    episode, actual = view.episode, real.episode
    episode.now, episode.due = actual.now, episode.requests  # no reward is asked for
    for index in range(actual.live):
        view.requests[index].hopeless = real.requests[rehearsal.origins[index]].hopeless
    take_arrivals(view)
    for core in range(episode.cores):
        if running[core] != IDLE:
            pair, left = view.pairs[running[core], core], real.cores[core].left
            start(view, running[core], core)
            start_job(
                view.running,
                core,
                running[core],
                left * pair.latency / pair.forecast,
                pair.demand,
                episode.now,
            )
            view.cores[core].left = view.cores[core].left_since = left
        view.cores[core].worth = real.cores[core].worth
    for index in range(actual.live):
        request: RequestState = view.requests[index]
        theirs: RequestState = real.requests[rehearsal.origins[index]]
        request.work, request.transfer, request.dropped = theirs.work, theirs.transfer, theirs.dropped
    if is_of_requests(view.setup.objective):
        episode.seen = max(min(actual.seen, REMEMBERED), episode.seen)
    share = episode.seen / actual.seen  # the sums keep their means
    episode.seen_weight, episode.seen_length = share * actual.seen_weight, share * actual.seen_length
    episode.seen_work, episode.seen_haste = share * actual.seen_work, share * actual.seen_haste
    episode.first_seen = actual.now - share * (actual.now - actual.first_seen)
    episode.last_seen, episode.on_time = actual.last_seen, actual.on_time
    episode.ready_work, episode.energy = actual.ready_work, actual.energy
    fill_offer(view)
