"""The observation: the same features, free of units, for each legal (slot, core) pair.

docs/online-environment.md defines each one. They are part of `M3EOnline-v0`: a change needs a new id, and a
new `OBSERVATION_VERSION` so that stored policies refuse it.
"""

from typing import NamedTuple

import numpy as np

from m3e_env.base.compiled import inner
from m3e_env.envs.groups.features import FEATURE_LIMIT, compress
from m3e_env.envs.online.outlook import expect_ends, find_rivals, pace_under, sharing_with, urgency_of
from m3e_env.envs.online.state import Core, Rival, View
from m3e_env.envs.online.tables import Pair, Row, Terms
from m3e_env.simulation.events import IDLE, total_demand

__all__ = ["FEATURES", "FEATURE_LIMIT", "OBSERVATION_VERSION"]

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
_FIRST_OF_JOB, _FIRST_OF_CHIP = FEATURES.index("on_time"), FEATURES.index("running_load")


class _Scene(NamedTuple):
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
def observe(view: View, observation: np.ndarray) -> None:
    """Write one episode's flat observation. All but the legal pairs is zero."""
    for place in range(len(observation)):
        observation[place] = 0.0
    describe_pairs(view, observation)


@inner
def describe_pairs(view: View, observation: np.ndarray) -> None:
    """Write the legal pairs' part of the flat observation."""
    view.episode.strain = 0.0
    if view.episode.offered:
        scene, stride = _survey(view), len(view.idle) * WIDTH
        of_chip = _describe_chip(view, scene)
        for slot in range(view.episode.offered):
            _describe_job(view, scene, of_chip, view.offer[slot], observation[slot * stride :])


@inner
def _survey(view: View) -> _Scene:
    episode = view.episode
    sharing = expect_ends(view)
    find_rivals(view)
    next_end = least_due = least_path = least_slack = least_slack_else = np.inf
    worth = top_worth = strain = 0.0
    for index in range(episode.cores):
        core: Core = view.cores[index]
        worth, top_worth = worth + core.worth, max(top_worth, core.worth)
        next_end = next_end if core.job == IDLE else min(next_end, core.free_in)
        core.wanted, core.wanted_by, core.wanted_else = 0.0, -1, 0.0
    tightest = -1
    for place in range(episode.rivals):
        rival: Rival = view.rivals[place]
        if not view.requests[rival.request].hopeless:
            least_path = min(least_path, rival.path)
        if rival.due_in == np.inf:
            continue
        urgency, slack = urgency_of(rival.path, rival.due_in), max(rival.due_in - rival.path, 0.0)
        strain += urgency
        episode.strain += view.terms[rival.request].miss_share * urgency * urgency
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
    return _Scene(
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
def _describe_chip(view: View, scene: _Scene) -> tuple[np.float32, ...]:
    episode = view.episode
    per_length = (episode.requests - episode.to_come) / episode.seen_length
    per_capacity, per_bandwidth = 1.0 / scene.capacity, 1.0 / view.setup.bandwidth
    stream = (episode.now - episode.first_seen) * per_length + 4.0  # in mean lengths, and never short
    return (
        np.float32(2.0 * scene.demand * per_bandwidth),
        np.float32(4.0 * (episode.idle - 1) / episode.cores),
        np.float32(4.0 * scene.strain * per_capacity),
        np.float32((episode.live - episode.on_time) / episode.cores),
        np.float32(episode.to_come > 0),
        np.float32(2.0 * episode.seen_work * per_length * per_capacity / stream),
        np.float32((episode.now - episode.last_seen) * per_length),
    )


@inner
def _describe_job(
    view: View, scene: _Scene, of_chip: tuple[np.float32, ...], job: int, features: np.ndarray
) -> None:
    episode, bandwidth = view.episode, view.setup.bandwidth
    row: Row = view.rows[job]
    terms: Terms = view.terms[row.request]
    request = view.requests[row.request]
    on_time = terms.deadline < np.inf and not request.hopeless
    due_in = max(terms.deadline - episode.now, row.tail) if on_time else np.inf
    slack, path, per_best = due_in - row.tail, row.tail, 1.0 / row.best
    work_ahead, transfer_ahead = request.work, request.transfer
    if request.rival < episode.rivals and view.rivals[request.rival].request == row.request:
        path = max(path, view.rivals[request.rival].path)
    for place in range(episode.rivals if on_time else 0):
        rival: Rival = view.rivals[place]
        if rival.due_in < due_in and rival.request != row.request:
            work_ahead += view.requests[rival.request].work
            transfer_ahead += view.requests[rival.request].transfer
    first_finish = np.inf
    for index in range(episode.cores):
        first_finish = min(first_finish, view.cores[index].free_in + view.pairs[job, index].time)
    others_slack = scene.least_slack_else if scene.tightest == row.request else scene.least_slack
    seen = episode.requests - episode.to_come
    per_length, per_horizon = seen / episode.seen_length, 1.0 / (due_in if on_time else path)
    per_capacity, per_bandwidth = 1.0 / scene.capacity, 1.0 / bandwidth
    of_job = (  # the compiler would work these out again for each core
        np.float32(on_time),
        np.float32(request.hopeless),
        np.float32(0.0 if not on_time else row.tail / (slack + 0.03125 * row.tail) * 2.0),
        np.float32(_against(scene.next_end, slack) if scene.next_end < np.inf else 0.0),
        np.float32(max(due_in / scene.least_due - 1.0, 0.0) if on_time else 0.0),
        np.float32(2.0 * path * per_length),
        np.float32(max(path / scene.least_path - 1.0, 0.0)),
        np.float32(terms.weight * seen / episode.seen_weight),
        np.float32((path - row.tail) * per_best),
        np.float32((episode.now - terms.arrival) / terms.length),
        np.float32(4.0 * work_ahead * per_horizon * per_capacity),
        np.float32(4.0 * transfer_ahead * per_horizon),
    )

    for index in view.idle[: episode.idle]:
        pair: Pair = view.pairs[job, index]
        if pair.time == np.inf:
            continue
        core: Core = view.cores[index]
        time, drag = pair.time, 0.0
        if scene.demand + pair.demand > bandwidth:
            sharing = sharing_with(view.running, bandwidth, view.setup.fair, index, pair.demand)
            time = pair.forecast * pace_under(sharing, pair.demand)
            drag = drag_on_rivals(view, scene.sharing, sharing) if episode.idle < episode.cores else 0.0
        load = pair.demand * per_bandwidth
        out = features[index * WIDTH : (index + 1) * WIDTH]
        out[0] = 1.0
        out[1] = 2.0 * (pair.time - row.best) * per_best
        out[2] = 2.0 * (pair.time - first_finish) * per_best
        out[3] = 4.0 * (pair.forecast * load - row.least_transfer) * per_best
        out[4] = (pair.energy - row.least_energy) / max(row.least_energy, 1e-60)
        out[5] = 2.0 * load
        out[6] = 4.0 * (time - pair.time) / pair.time
        out[7] = _against(time - row.best, slack)
        out[8] = 16.0 * drag
        out[9] = _against(time, others_slack)
        out[10] = 16.0 * time * episode.seen_haste / seen
        out[11] = 3.0 * core.worth / scene.top_worth
        out[12] = 4.0 * (core.wanted_else if core.wanted_by == row.request else core.wanted)
        for place in range(len(of_job)):
            out[_FIRST_OF_JOB + place] = of_job[place]
        for place in range(len(of_chip)):
            out[_FIRST_OF_CHIP + place] = of_chip[place]
    for index in view.idle[: episode.idle]:  # afterwards, since reading what was just written stalls the CPU
        if view.pairs[job, index].time < np.inf:
            compress(features[index * WIDTH : (index + 1) * WIDTH])


@inner
def drag_on_rivals(view: View, before: tuple[float, float], after: tuple[float, float]) -> float:
    """The shares of their speeds that running jobs lose by a change of sharing, each times its urgency."""
    drag = 0.0
    for index in range(view.episode.cores):
        job, demand = view.cores[index].job, view.running[index].demand
        if job != IDLE:
            rival: Rival = view.rivals[view.requests[view.rows[job].request].rival]
            lost = 1.0 - pace_under(before, demand) / pace_under(after, demand)
            drag += lost * urgency_of(rival.path, rival.due_in)
    return drag


@inner
def _against(time: float, slack: float) -> float:
    """From 0 to 32, and 16 where the time would use up the slack."""
    return 32.0 * time / (time + slack) if time > 0.0 else 0.0
