"""The extended observation: each legal pair's features, and as many more, which `online-policy` reads.

For an objective of the requests, the further ones tell of the requests to come and of what a delay costs. For
any other, they tell of the work that is left. docs/online-environment.md defines each.
"""

from typing import NamedTuple

import numpy as np

from m3e_env.base.compiled import inner
from m3e_env.envs.compression import write_compressed_row
from m3e_env.envs.online.arrival_model import (
    ArrivalModel,
    Kind,
    delay_cost,
    expect_arrivals,
    expected,
    learn_arrivals,
    new_arrival_model,
)
from m3e_env.envs.online.features import (
    WIDTH,
    Scene,
    against,
    clear,
    copy_to_twins,
    describe_pairs,
    has_idle_twin,
    pace_under,
    survey,
    urgency_of,
)
from m3e_env.envs.online.prices import Prices, cost_of, new_prices, set_prices
from m3e_env.envs.online.state import EpisodeView, JobRow, Pair, RequestState, RequestTerms
from m3e_env.problem.objectives import MISSES, is_of_deadlines, is_of_requests
from m3e_env.problem.sharing import share_with
from m3e_env.simulation.events import IDLE

STREAM_FEATURES = (
    # The job on this core
    *("pair_margin", "wait_ratio", "costly_drag", "threat", "core_threat", "chip_threat", "memory_threat"),
    *("delay_to_come", "next_frame", "costly_blocking", "queued_regret"),
    # The job and its request
    *("droppable", "margin", "tightness", "work_left", "job_share", "job_size", "siblings"),
    *("breadth", "hunger", "delay_cost", "density_lag", "work_to_come", "frame_slack"),
    # The chip and the stream
    *("regularity", "burstiness", "recent_load", "memory_load", "fair", "cores", "ready_jobs", "history"),
)
PLAN_FEATURES = (
    # The job on this core
    *("price_regret", "costly_regret", "regret_lag", "finish_delay", "span_share", "wait_ratio", "overflow"),
    *("slack_used", "core_price", "core_pressure", "core_lag", "core_queue"),
    # The job and its request
    *("path_share", "path_lag", "work_share", "work_lag", "transfer_share", "job_share", "job_size"),
    *("hunger", "job_hunger", "choices", "second_choice", "next_price", "next_free_in", "next_hunger"),
    # The chip
    *("memory_price", "memory_pressure", "longest_share", "fair", "ready_jobs", "horizon"),
)
EXTENDED_WIDTH = WIDTH + len(STREAM_FEATURES)
_LEAST_CLAIM = 0.05


class Estimates(NamedTuple):
    """Working memory, which is kept between one episode's decisions only to save time."""

    arrivals: ArrivalModel
    prices: Prices
    queued: np.ndarray  # for each core, the cycles until it would be free for the next slot's job
    regrets: np.ndarray  # cores × 2: the least price regret of any job on offer, and how many are near it


def new_estimates(cores: int) -> Estimates:
    return Estimates(new_arrival_model(cores), new_prices(cores), np.zeros(cores), np.zeros((cores, 2)))


@inner
def forget(estimates: Estimates) -> None:
    """Before another episode."""
    estimates.arrivals.pattern[0].seen = estimates.prices.priced[0].seen = 0


@inner
def observe_extended(view: EpisodeView, estimates: Estimates, observation: np.ndarray) -> None:
    """Write one episode's flat observation. All but the legal pairs is zero."""
    clear(view, observation)
    if view.episode.offered:
        scene = survey(view)
        describe_pairs(view, scene, observation, EXTENDED_WIDTH)
        forget(estimates)
        extend_pairs(view, scene, estimates, observation)
        copy_to_twins(view, observation, EXTENDED_WIDTH)


@inner
def extend_pairs(view: EpisodeView, scene: Scene, estimates: Estimates, observation: np.ndarray) -> None:
    """After `describe_pairs`, write the second half of the same rows."""
    if is_of_requests(view.setup.objective):
        _describe_stream(view, scene, estimates, observation)
    else:
        _describe_plan(view, scene, estimates, observation)


@inner
def _write(view: EpisodeView, observation: np.ndarray, slot: int, core: int, features: tuple) -> None:
    write_compressed_row(observation, (slot * len(view.idle) + core) * EXTENDED_WIDTH + WIDTH, features)


@inner
def _sharing_with(view: EpisodeView, scene: Scene, core: int, demand: float) -> tuple[float, float]:
    if scene.demand + demand <= view.setup.bandwidth:
        return 0.0, 1.0
    share = share_with(view.running, view.setup.bandwidth, view.setup.sharing, core, demand)
    return 1.0 / share.level, share.slowdown


@inner
def _describe_stream(view: EpisodeView, scene: Scene, estimates: Estimates, observation: np.ndarray) -> None:
    episode, now, model = view.episode, view.episode.now, estimates.arrivals
    for index in range(episode.cores):
        estimates.queued[index] = view.cores[index].free_in
    learn_arrivals(view, model)
    expect_arrivals(view, model)
    pattern, kinds = model.pattern[0], model.kinds[: model.pattern[0].kinds]
    length, weight = episode.seen_length / episode.seen, episode.seen_weight / episode.seen
    next_frame, transfer, top_density, claims = np.inf, 0.0, 0.0, 0.0
    for kind in kinds:
        next_frame = min(next_frame, kind.next_in) if kind.next_count else next_frame
        transfer += kind.count * kind.transfer
    for job in view.offer[: episode.offered]:
        top_density = max(top_density, _density(view, job))
    for rival in view.rivals[: episode.rivals]:
        claims += _claim(view, rival.request, rival.path)
    of_chip = (
        4.0 * pattern.regularity,
        8.0 * pattern.burstiness,
        2.0 * pattern.recent_work / (scene.capacity * (now - pattern.recent_since + 2.0 * length)),
        4.0 * transfer / (now - pattern.since + 4.0 * length),
        1.0 * view.setup.sharing,
        scene.capacity - 1.0,
        episode.ready / episode.cores,
        0.25 * min(episode.seen, 28),
    )
    for slot in range(episode.offered):
        job = view.offer[slot]
        row: JobRow = view.rows[job]
        request: RequestState = view.requests[row.request]
        terms: RequestTerms = view.terms[row.request]
        due_in, is_timed = terms.deadline - now, terms.deadline < np.inf
        need = max(row.tail, request.transfer, request.work / scene.capacity)
        horizon, to_come = due_in if is_timed and due_in > need else need, 0.0
        for kind in kinds:
            to_come += kind.work * expected(kind, horizon - min(kind.allowed, 3.0 * kind.need))
        of_job = (
            1.0 * terms.droppable,
            8.0 * (due_in - need) / need if is_timed else 0.0,
            8.0 * terms.length / max(terms.allowance, 0.01 * terms.length),
            4.0 * request.work / terms.work,
            4.0 * row.best / row.tail,
            8.0 * row.best / length,
            request.active - 1.0,
            2.0 * request.work / row.tail,
            4.0 * request.transfer / need,
            4.0 * delay_cost(view, terms) * length / weight,
            top_density / _density(view, job) - 1.0,
            8.0 * to_come / (scene.capacity * horizon),
            0.25 * against(max(due_in - need, 0.0), next_frame) if is_timed else 0.0,
        )
        earliest = _queue_up(view, estimates.queued, job)
        for core in view.idle[: episode.idle]:
            pair: Pair = view.pairs[job][core]
            if pair.time < np.inf and not has_idle_twin(view, core):
                queued_regret = (2.0 * (pair.time - earliest) / row.best,)
                of_pair = _in_stream(view, scene, model, job, core, next_frame, claims) + queued_regret
                _write(view, observation, slot, core, of_pair + of_job + of_chip)


@inner
def _queue_up(view: EpisodeView, queued: np.ndarray, job: int) -> float:
    """Put a job where it would end earliest behind those of the slots before, and return when that is."""
    chosen, earliest = 0, np.inf
    for core in range(view.episode.cores):
        end = queued[core] + view.pairs[job, core].time
        chosen, earliest = core if end < earliest else chosen, min(end, earliest)
    queued[chosen] = earliest
    return earliest


@inner
def _density(view: EpisodeView, job: int) -> float:
    """What a cycle of delay costs its request, over the work that is left: Smith's ratio."""
    row: JobRow = view.rows[job]
    cost = delay_cost(view, view.terms[row.request]) * (_LEAST_CLAIM if _is_lost(view, row.request) else 1.0)
    return float(cost / max(view.requests[row.request].work, row.tail))


@inner
def _is_lost(view: EpisodeView, request: int) -> bool:
    """Whether the objective no longer cares when it ends."""
    if view.terms[request].deadline == np.inf:
        return is_of_deadlines(view.setup.objective)
    return bool(view.requests[request].hopeless and view.setup.objective == MISSES)


@inner
def _claim(view: EpisodeView, request: int, path: float) -> float:
    """Its delay cost, less as it has more slack."""
    terms: RequestTerms = view.terms[request]
    if not is_of_deadlines(view.setup.objective):
        return delay_cost(view, terms)
    urgency = 0.0 if _is_lost(view, request) else urgency_of(path, terms.deadline - view.episode.now)
    return delay_cost(view, terms) * max(urgency, _LEAST_CLAIM)


@inner
def _in_stream(
    view: EpisodeView,
    scene: Scene,
    model: ArrivalModel,
    job: int,
    core: int,
    next_frame: float,
    claims: float,
) -> tuple[float, ...]:
    episode = view.episode
    pair: Pair = view.pairs[job, core]
    row: JobRow = view.rows[job]
    terms: RequestTerms = view.terms[row.request]
    sharing = _sharing_with(view, scene, core, pair.demand)
    time, claim, drag = (
        pair.forecast * pace_under(sharing, pair.demand),
        _claim(view, row.request, row.tail),
        0.0,
    )
    for index in range(episode.cores if sharing[0] > 0.0 or sharing[1] > 1.0 else 0):
        other, demand = view.cores[index].job, view.running[index].demand
        if other != IDLE and view.rows[other].request != row.request:
            rival = view.rivals[view.requests[view.rows[other].request].rival]
            lost = 1.0 - pace_under(scene.sharing, demand) / pace_under(sharing, demand)
            drag += lost * _claim(view, rival.request, rival.path)
    no_core_for = 0.0 if episode.idle > 1 else min(time, scene.next_end)
    threat = of_core = of_chip = of_memory = delay = 0.0
    for index in range(model.pattern[0].kinds):
        kind: Kind = model.kinds[index]
        slack, coming = max(kind.allowed - kind.need, 0.0), expected(kind, time)
        blocked = kind.weight * expected(kind, time - slack)
        threat, of_core = threat + blocked, of_core + blocked * model.reliance[index, core]
        of_chip += kind.weight * expected(kind, no_core_for - slack)
        of_memory += kind.weight * coming * kind.transfer / (kind.need + slack)
        delay += kind.delay_cost * coming
    at_this_pace = time * row.tail / row.best
    return (
        8.0 * (terms.deadline - episode.now - at_this_pace) / at_this_pace
        if terms.deadline < np.inf
        else 0.0,
        4.0 * scene.next_end / time if scene.next_end < np.inf else 0.0,
        16.0 * drag / claim,
        8.0 * threat / terms.weight,
        16.0 * of_core / terms.weight,
        32.0 * of_chip / terms.weight,
        32.0 * of_memory * pair.demand / (view.setup.bandwidth * terms.weight),
        4.0 * delay / claim,
        0.25 * against(time, next_frame),
        max(claims / claim - 1.0, 0.0),
    )


class _Plan(NamedTuple):
    """What is left. Times are in cycles."""

    horizon: float  # the least time that it will take
    longest: float  # of the paths that run or are on offer
    most_work: float  # of the requests on offer
    busiest: float  # a core's load, with its running job


@inner
def _describe_plan(view: EpisodeView, scene: Scene, estimates: Estimates, observation: np.ndarray) -> None:
    episode, prices = view.episode, estimates.prices
    set_prices(view, prices)
    plan, memory = _survey_plan(view, estimates), episode.cores
    of_chip = (
        8.0 * prices.of_resources[memory],
        8.0 * prices.loads[memory] / plan.horizon,
        8.0 * plan.longest / plan.horizon,
        1.0 * view.setup.sharing,
        episode.ready / episode.cores,
        plan.horizon * episode.seen / episode.seen_length,
    )
    for slot in range(episode.offered):
        job = view.offer[slot]
        row: JobRow = view.rows[job]
        request: RequestState = view.requests[row.request]
        least, second, cheapest, choices = _cheapest_two(view, prices, job)
        soonest = np.inf
        for core in range(episode.cores):
            soonest = min(soonest, view.cores[core].free_in + view.pairs[job, core].time)
        of_job = (
            8.0 * row.tail / plan.horizon,
            16.0 * (1.0 - row.tail / plan.longest),
            8.0 * request.work / plan.horizon,
            8.0 * (1.0 - request.work / plan.most_work),
            8.0 * request.transfer / plan.horizon,
            4.0 * row.best / row.tail,
            64.0 * row.best / plan.horizon,
            8.0 * request.transfer / max(request.work, row.best),
            8.0 * row.least_transfer / row.best,
            4.0 * (choices - 1) / episode.cores,
            8.0 * (1.0 - least / second),
            *_describe_next(view, prices, job),
        )
        for core in view.idle[: episode.idle]:
            pair: Pair = view.pairs[job, core]
            if pair.time == np.inf or has_idle_twin(view, core):
                continue
            time = pair.forecast * pace_under(_sharing_with(view, scene, core, pair.demand), pair.demand)
            waste = cost_of(view, prices, job, core) - least
            of_pair = (
                8.0 * waste / least,
                256.0 * waste / plan.horizon,
                8.0 * (waste / least - estimates.regrets[core, 0]),
                64.0 * (pair.time - soonest) / plan.horizon,
                64.0 * time / plan.horizon,
                4.0 * scene.next_end / time if scene.next_end < np.inf else 0.0,
                8.0 * ((scene.demand + pair.demand) / view.setup.bandwidth - 1.0),
                0.25 * against(time - row.best, plan.horizon - row.tail),
                2.0 * episode.cores * prices.of_resources[core],
                8.0 * prices.loads[core] / plan.horizon,
                16.0
                * (prices.loads[cheapest] + view.cores[cheapest].free_in - prices.loads[core])
                / plan.busiest,
                estimates.regrets[core, 1],
            )
            _write(view, observation, slot, core, of_pair + of_job + of_chip)


@inner
def _survey_plan(view: EpisodeView, estimates: Estimates) -> _Plan:
    episode, prices, regrets = view.episode, estimates.prices, estimates.regrets
    longest = most_work = busiest = 0.0
    balanced = prices.of_resources[episode.cores] * prices.loads[episode.cores]
    for core in range(episode.cores):
        load = prices.loads[core] + view.cores[core].free_in
        busiest, balanced = max(busiest, load), balanced + prices.of_resources[core] * load
        regrets[core, 0], regrets[core, 1] = np.inf, 0.0
    for rival in view.rivals[: episode.rivals]:
        longest = max(longest, rival.path)
    for job in view.offer[: episode.offered]:
        row: JobRow = view.rows[job]
        longest, most_work = max(longest, row.tail), max(most_work, view.requests[row.request].work, row.best)
        least = _cheapest_two(view, prices, job)[0]
        for core in view.idle[: episode.idle]:
            fit = least / cost_of(view, prices, job, core)
            regrets[core, 0] = min(regrets[core, 0], 1.0 / fit - 1.0)
            regrets[core, 1] += (fit * fit) * (fit * fit)
    horizon = max(longest, balanced, prices.loads[episode.cores])
    return _Plan(horizon, longest, most_work, max(busiest, longest))


@inner
def _cheapest_two(view: EpisodeView, prices: Prices, job: int) -> tuple[float, float, int, int]:
    """A job's two least costs, the core of the first, and how many cores are allowed."""
    least, second, cheapest, choices = np.inf, np.inf, 0, 0
    for core in range(view.episode.cores):
        cost = cost_of(view, prices, job, core)
        cheapest, choices = core if cost < least else cheapest, choices + (cost < np.inf)
        least, second = min(least, cost), min(second, max(least, cost))
    return least, second, cheapest, choices


@inner
def _describe_next(view: EpisodeView, prices: Prices, job: int) -> tuple[float, float, float]:
    """Of the first job of the same request that follows this one."""
    row: JobRow = view.rows[job]
    for edge in range(row.first_edge, row.stop_edge):
        following = view.successors[edge]
        after: JobRow = view.rows[following]
        if after.request == row.request:
            core = _cheapest_two(view, prices, following)[2]
            return (
                2.0 * view.episode.cores * prices.of_resources[core],
                2.0 * view.cores[core].free_in / row.best,
                8.0 * after.least_transfer / after.best,
            )
    return 0.0, 0.0, 0.0
