"""The observation: the same features, free of units, for each legal (slot, core) pair. They start from
what a scheduler can expect: when the cores come free, and who competes. The rules use those estimates too.

docs/online-environment.md defines each one. They are part of both versions: a change needs a new id, and a
new `OBSERVATION_VERSION` so that stored policies refuse it.
"""

from typing import NamedTuple

import numpy as np

from m3e_env.base.compiled import inner
from m3e_env.base.simd import VECTOR_LENGTH, Vector, any_of, at, counting, where
from m3e_env.envs.compression import write_compressed
from m3e_env.envs.online.state import (
    OFFERED_RIVALS,
    CoreStatus,
    EpisodeView,
    RequestState,
    Rival,
    TrialShare,
    more_to_come,
)
from m3e_env.problem.sharing import estimated_pace, share_among, share_with, total_demand
from m3e_env.simulation.events import IDLE

OBSERVATION_VERSION = 1
FEATURES = (
    "valid",
    # The job on this core
    *("time_regret", "finish_regret", "transfer_regret", "energy_regret", "load", "slowdown", "slack_spent"),
    *("drag", "blocking", "risk", "core_worth", "core_wanted"),
    # The job and its request
    *("on_time", "hopeless", "urgency", "wait_cost", "deadline_lag", "size", "size_lag", "weight"),
    *("side_branch", "waiting", "work_ahead", "transfer_ahead"),
    # The chip and the stream
    *("running_load", "idle_cores", "strain", "backlog", "to_come", "offered_load", "quiet"),
)
WIDTH = len(FEATURES)


class Scene(NamedTuple):
    """What all jobs are measured against. Times are in cycles."""

    sharing: tuple[float, float]
    demand: float  # of the running jobs
    capacity: float  # how many best cores the chip is worth
    top_worth: float
    next_end: float
    least_due: float
    least_path: float
    least_slack: float  # of the rivals that are on time; then whose it is, and the least of the others'
    tightest: int
    least_slack_else: float
    strain: float


@inner
def observe(view: EpisodeView, observation: np.ndarray) -> None:
    """Write one episode's flat observation. All but the legal pairs is zero."""
    clear(view, observation)
    if view.episode.offered:
        describe_pairs(view, survey(view), observation, WIDTH)
        copy_to_twins(view, observation, WIDTH)


@inner
def clear(view: EpisodeView, observation: np.ndarray) -> None:
    view.episode.strain = 0.0
    for place in range(len(observation)):
        observation[place] = 0.0


@inner
def describe_pairs(view: EpisodeView, scene: Scene, observation: np.ndarray, width: int) -> None:
    """Write the legal pairs' features in rows of that `width`, but for cores that have an idle twin."""
    of_chip = _describe_chip(view, scene)
    for first in range(0, view.episode.offered, VECTOR_LENGTH):
        _describe_jobs(view, scene, of_chip, first, observation, width)


@inner
def copy_to_twins(view: EpisodeView, observation: np.ndarray, width: int) -> None:
    for place in range(view.episode.idle):
        core = view.idle[place]
        for slot in range(view.episode.offered if has_idle_twin(view, core) else 0):
            row = np.uint64((slot * len(view.idle) + core) * width)
            twin = row - np.uint64(width)
            for feature in range(width):
                observation[row + np.uint64(feature)] = observation[twin + np.uint64(feature)]


@inner
def has_idle_twin(view: EpisodeView, core: int) -> bool:
    """Whether the core before this idle one is idle and has the same costs, and so the same features."""
    return view.setup.twins >> min(core, 63) & 1 == 1 and view.cores[core - 1].job == IDLE


@inner
def survey(view: EpisodeView) -> Scene:
    """Some job must be on offer."""
    episode = view.episode
    episode.strain = 0.0
    sharing = expect_ends(view)
    find_rivals(view)
    next_end = least_due = least_path = least_slack = least_slack_else = np.inf
    worth = top_worth = strain = 0.0
    for index in range(episode.cores):
        core: CoreStatus = view.cores[index]
        worth, top_worth = worth + core.worth, max(top_worth, core.worth)
        next_end = next_end if core.job == IDLE else min(next_end, core.free_in)
        core.wanted, core.wanted_by, core.wanted_else, core.urgency = 0.0, -1, 0.0, 0.0
        if core.job != IDLE:
            its: Rival = view.rivals[view.requests[view.rows[core.job].request].rival]
            core.urgency = urgency_of(its.path, its.due_in)
    tightest = -1
    for place in range(episode.rivals):
        rival: Rival = view.rivals[place]
        if not view.requests[rival.request].hopeless:
            least_path = min(least_path, rival.path)
        if rival.due_in == np.inf:
            continue
        urgency, slack = urgency_of(rival.path, rival.due_in), max(rival.due_in - rival.path, 0.0)
        strain += urgency
        episode.strain += view.terms[rival.request].miss_cost * urgency * urgency
        least_due = min(least_due, rival.due_in)
        least_slack_else = min(least_slack_else, max(slack, least_slack))
        if slack < least_slack:
            least_slack, tightest = slack, rival.request
        for index in view.idle[: episode.idle]:
            core = view.cores[index]
            wanted = urgency * view.rows[rival.job].best / view.pairs[rival.job, index].time
            core.wanted_else = max(core.wanted_else, min(wanted, core.wanted))
            if wanted > core.wanted:
                core.wanted, core.wanted_by = wanted, rival.request
    return Scene(
        sharing,
        total_demand(view.running),
        worth / episode.ready_work,
        top_worth,
        next_end,
        least_due,
        least_path,
        least_slack,
        tightest,
        least_slack_else,
        strain,
    )


@inner
def _describe_chip(view: EpisodeView, scene: Scene) -> tuple[float, ...]:
    episode = view.episode
    per_length = episode.seen / episode.seen_length
    per_capacity, per_bandwidth = 1.0 / scene.capacity, 1.0 / view.setup.bandwidth
    stream = (episode.now - episode.first_seen) * per_length + 4.0  # in mean lengths, and never short
    return (
        2.0 * scene.demand * per_bandwidth,
        4.0 * (episode.idle - 1) / episode.cores,
        4.0 * scene.strain * per_capacity,
        (episode.live - episode.on_time) / episode.cores,
        1.0 * (more_to_come(episode) | view.setup.hides_end),
        2.0 * episode.seen_work * per_length * per_capacity / stream,
        (episode.now - episode.last_seen) * per_length,
    )


@inner
def _describe_jobs(
    view: EpisodeView,
    scene: Scene,
    of_chip: tuple[float, ...],
    first: int,
    observation: np.ndarray,
    width: int,
) -> None:
    """Four slots at once, from `first` on."""
    episode, bandwidth = view.episode, view.setup.bandwidth
    slot = counting(first, episode.offered)
    job = at(view.offer, slot)
    row = at(view.rows, job)
    owner, tail, best = row.request, row.tail, row.best
    terms, request = at(view.terms, owner), at(view.requests, owner)
    on_time = (terms.deadline < np.inf) & ~request.hopeless
    due_in = where(on_time, max(terms.deadline - episode.now, tail), np.inf)
    slack, per_best = due_in - tail, 1.0 / best
    as_rival = at(view.rivals, request.rival)
    path = where(
        (request.rival < episode.rivals) & (as_rival.request == owner), max(tail, as_rival.path), tail
    )
    work_ahead, transfer_ahead = request.work, request.transfer
    for place in range(episode.rivals if any_of(on_time) else 0):
        rival: Rival = view.rivals[place]
        ahead = on_time & (rival.due_in < due_in) & (rival.request != owner)
        work_ahead += where(ahead, view.requests[rival.request].work, 0.0)
        transfer_ahead += where(ahead, view.requests[rival.request].transfer, 0.0)
    first_finish = tail + np.inf
    for index in range(episode.cores):
        first_finish = min(first_finish, view.cores[index].free_in + at(view.pairs, job, index).time)
    others_slack = where(scene.tightest == owner, scene.least_slack_else, scene.least_slack)
    seen = episode.seen
    per_length, per_horizon = seen / episode.seen_length, 1.0 / where(on_time, due_in, path)
    per_capacity, per_bandwidth = 1.0 / scene.capacity, 1.0 / bandwidth
    least_transfer, least_energy = row.least_transfer, row.least_energy
    of_job = (
        on_time,
        request.hopeless,
        where(on_time, tail / (slack + 0.03125 * tail) * 2.0, 0.0),
        where(scene.next_end < np.inf, against(scene.next_end, slack), 0.0),
        where(on_time, max(due_in / scene.least_due - 1.0, 0.0), 0.0),
        2.0 * path * per_length,
        max(path / scene.least_path - 1.0, 0.0),
        terms.weight * seen / episode.seen_weight,
        (path - tail) * per_best,
        (episode.now - terms.arrival) / terms.length,
        4.0 * work_ahead * per_horizon * per_capacity,
        4.0 * transfer_ahead * per_horizon,
    )

    for place in range(episode.idle):
        index = view.idle[place]
        if has_idle_twin(view, index):
            continue
        pair = at(view.pairs, job, index)
        core: CoreStatus = view.cores[index]
        time, drag = _under_sharing(view, scene, first, index, pair)
        load = pair.demand * per_bandwidth
        of_pair = (
            1.0,
            2.0 * (pair.time - best) * per_best,
            2.0 * (pair.time - first_finish) * per_best,
            4.0 * (pair.forecast * load - least_transfer) * per_best,
            (pair.energy - least_energy) / max(least_energy, 1e-60),
            2.0 * load,
            4.0 * (time - pair.time) / pair.time,
            against(time - best, slack),
            16.0 * drag,
            against(time, others_slack),
            16.0 * time * episode.seen_haste / seen,
            3.0 * core.worth / scene.top_worth,
            4.0 * where(core.wanted_by == owner, core.wanted_else, core.wanted),
        )
        starts = (slot * len(view.idle) + index) * width
        write_compressed(observation, starts, pair.time < np.inf, of_pair + of_job + of_chip)


@inner
def _under_sharing(
    view: EpisodeView, scene: Scene, first: int, core: int, pair: Vector
) -> tuple[Vector, Vector]:
    """A job's time beside the running jobs, and the shares of speed that they lose, times their urgencies."""
    binds, drag = scene.demand + pair.demand > view.setup.bandwidth, 0.0 * pair.demand
    if not any_of(binds):
        return pair.time, drag
    count = min(view.episode.offered - first, VECTOR_LENGTH)
    for place in range(count):
        trial: TrialShare = view.trials[place]
        demand = view.pairs[view.offer[first + place], core].demand
        trial.level, trial.slowdown = share_with(
            view.running, view.setup.bandwidth, view.setup.sharing, core, demand
        )
    trials = at(view.trials, counting(0, count))
    sharing = 1.0 / trials.level, trials.slowdown
    for index in range(view.episode.cores):
        urgency, demand = view.cores[index].urgency, view.running[index].demand
        if urgency > 0.0:
            drag += (1.0 - pace_under(scene.sharing, demand) / pace_under(sharing, demand)) * urgency
    return where(binds, pair.forecast * pace_under(sharing, pair.demand), pair.time), where(binds, drag, 0.0)


@inner
def against(time: Vector, slack: Vector) -> Vector:
    """From 0 to 32, and 16 where the time would use up the slack."""
    return where(time > 0.0, 32.0 * time / (time + slack), 0.0)


@inner
def pace_under(sharing: tuple[Vector, Vector], demand: Vector) -> Vector:
    """`sharing` is 1 / the level, and the slowdown."""
    return estimated_pace(sharing[0], sharing[1], demand)


@inner
def expect_ends(view: EpisodeView) -> tuple[float, float]:
    """Set each core's `free_in`, and return the sharing that it assumes to last."""
    share = share_among(view.running, view.setup.bandwidth, view.setup.sharing)
    sharing = 1.0 / share.level, share.slowdown
    for index in range(view.episode.cores):
        core: CoreStatus = view.cores[index]
        core.free_in = core.left * pace_under(sharing, view.running[index].demand)
    return sharing


@inner
def find_rivals(view: EpisodeView) -> None:
    """List the requests that run or are among the first on offer. `expect_ends` comes first."""
    episode, count = view.episode, 0
    for place in range(episode.cores + min(episode.offered, OFFERED_RIVALS)):
        job = view.cores[place].job if place < episode.cores else view.offer[place - episode.cores]
        if job == IDLE:
            continue
        row = view.rows[job]
        path = row.tail - row.best + view.cores[place].free_in if place < episode.cores else row.tail
        request: RequestState = view.requests[row.request]
        if request.rival >= count or view.rivals[request.rival].request != row.request:
            request.rival = count
            view.rivals[count].request, view.rivals[count].path = row.request, -1.0
            count += 1
        rival: Rival = view.rivals[request.rival]
        if path > rival.path:
            rival.job, rival.path = job, path
            due_in = view.terms[row.request].deadline - episode.now
            rival.due_in = np.inf if request.hopeless or due_in <= 0.0 else due_in
    episode.rivals = count


@inner
def urgency_of(path: float, due_in: float) -> float:
    """From 0 with no deadline to 1 with no slack."""
    return path / max(due_in, path)
