"""Look-ahead: play the policy's few best choices forward in a rehearsal, and take the one that does best.

Costs are in requests of the mean weight, or in percent of an objective that is not of the requests.
"""

from typing import NamedTuple

import numpy as np

from agents.online.network import Choice, Floats32, Scoring, best_of, new_scoring, score_choices
from agents.online.rehearsal import (
    Rehearsal,
    draw_latencies,
    imagine,
    lay_out_known,
    new_rehearsal,
    noise_so_far,
    rewind,
)
from agents.online.smooth_costs import PATIENCE, smooth_cost
from m3e_env.base.arrays import Ints
from m3e_env.base.compiled import inner, kernel
from m3e_env.base.random_stream import Stream, new_stream
from m3e_env.base.records import Record
from m3e_env.envs.online.arrival_model import expect_arrivals, learn_arrivals
from m3e_env.envs.online.dynamics import act
from m3e_env.envs.online.episodes import OnlineEpisodes
from m3e_env.envs.online.extended import forget
from m3e_env.envs.online.state import EpisodeView, RequestTerms, State, Tables, view_of
from m3e_env.problem.objectives import is_of_requests
from m3e_env.simulation.events import IDLE


class _Reach(NamedTuple):
    """How much is rehearsed."""

    choices: int
    margin: float  # how far a choice's score may be below the best
    arrivals: int  # the most that are imagined
    horizon: float  # for how long, in the paths of the jobs in question


# One future is enough where arrivals are periodic and latencies exact, which leaves time for the rest.
_IF_CERTAIN, _IF_RANDOM = _Reach(4, 6.0, 6, 1.5), _Reach(3, 4.0, 4, 1.0)
# Before any rehearsal, a choice is expected to cost this much more than the first for each unit of score that
# it has less, give or take the spread. A part of that stays, since a rehearsal is not the truth.
_COST_A_SCORE, _SPREAD, _LASTING = 0.03, 0.1, 0.2
_UNSEEN_VARIANCE = 0.01  # what futures not yet drawn may add, over the number that were
_CERTAIN_ERROR = 0.005  # a variance too: even then, the imagined arrivals end and the true ones do not
_SETTLED = 0.028  # the doubt that is not worth another future


class Contender(Record):
    """One of the choices that are tried. Its costs are counted from those of the first."""

    slot: int
    core: int
    copy: int  # its job in the rehearsal
    prior: float
    excess: float  # the best guess, from the prior and the futures so far
    total: float  # over those futures
    squares: float
    futures: int
    is_open: bool  # it is still played


class Search(NamedTuple):
    scoring: Scoring
    rehearsal: Rehearsal
    contenders: np.ndarray
    running: Ints  # each core's job in the rehearsal
    stream: Stream


def play_ahead(blocks: Floats32, budget: int, seed: int, episodes: OnlineEpisodes, limit: int) -> int:
    """Take up to `limit` decisions in the first episode, each after rehearsing about `budget` at most."""
    search = Search(
        new_scoring(blocks, episodes.slots, episodes.max_cores),
        new_rehearsal(episodes),
        np.empty(_IF_CERTAIN.choices, Contender.dtype),
        np.empty(episodes.max_cores, np.int64),
        new_stream(0),
    )
    return _play(episodes.state, episodes.tables, search, budget, seed, max(limit // budget, 1))


@kernel
def _play(state: State, tables: Tables, search: Search, budget: int, seed: int, limit: int) -> int:
    view, decisions = view_of(state, tables, 0), 0
    while decisions < limit and view.episode.done < view.episode.jobs:
        forget(search.scoring.estimates)
        noise = noise_so_far(view)
        is_certain = _arrivals_are_certain(view, search) and noise == 0.0
        reach = _IF_CERTAIN if is_certain else _IF_RANDOM
        contenders = search.contenders[: _shortlist(view, search, reach)]
        if len(contenders) > 1 and lay_out_known(view, search.rehearsal, budget // (2 * len(contenders))):
            search.stream[0] = seed + (view.episode.started << 32)  # so that `act` draws as a whole pass does
            _compare(view, search, contenders, budget, reach, noise, is_certain)
        chosen = 0
        for place in range(1, len(contenders)):
            chosen = place if contenders[place].excess < contenders[chosen].excess else chosen
        act(view, contenders[chosen].slot, contenders[chosen].core)
        decisions += 1
    return decisions


@inner
def _arrivals_are_certain(view: EpisodeView, search: Search) -> bool:
    """None is imagined unless the objective is of the requests."""
    model, is_periodic = search.scoring.estimates.arrivals, True
    learn_arrivals(view, model)
    expect_arrivals(view, model)
    for kind in model.kinds[: model.pattern[0].kinds]:
        is_periodic &= kind.next_count > 0.0
    return is_periodic or not is_of_requests(view.setup.objective)


@inner
def _shortlist(view: EpisodeView, search: Search, reach: _Reach) -> int:
    """The best choices first. Those of one score are taken for the same."""
    choices = search.scoring.choices[: score_choices(view, search.scoring)]
    top = choices[best_of(choices)].score
    for count in range(reach.choices):
        best: Choice = choices[best_of(choices)]
        score, contender = best.score, search.contenders[count]
        if count and not top - score < reach.margin:
            return count
        contender.slot, contender.core = best.slot, best.core
        contender.prior = contender.excess = _COST_A_SCORE * (top - score + 0.5) if count else 0.0
        contender.total, contender.squares, contender.futures, contender.is_open = 0.0, 0.0, 0, True
        for choice in choices:
            choice.score = -np.inf if choice.score == score else choice.score
    return reach.choices


@inner
def _compare(
    view: EpisodeView,
    search: Search,
    contenders: np.ndarray,
    budget: int,
    reach: _Reach,
    noise: float,
    is_certain: bool,
) -> None:
    """Play each in the same futures, until the budget ends or none is in doubt."""
    episode, rehearsal, model = view.episode, search.rehearsal, search.scoring.estimates.arrivals
    path = episode.seen_length / episode.seen
    for core in range(episode.cores):
        job = view.cores[core].job
        search.running[core] = IDLE if job == IDLE else rehearsal.copy_of[job]
    for contender in contenders:
        if contender.slot >= 0:
            job = view.offer[contender.slot]
            contender.copy, row = rehearsal.copy_of[job], view.rows[job]
            path = max(path, view.pairs[job, contender.core].time + row.tail - row.best)
    arrivals = reach.arrivals * is_of_requests(view.setup.objective)
    spent, still_open = 0, len(contenders) - 1
    while still_open and spent < budget:
        expect_arrivals(view, model)
        imagine(view, rehearsal, model, episode.now + reach.horizon * path, arrivals, search.stream)
        draw_latencies(rehearsal, noise, search.stream)
        first_cost = 0.0
        for place in range(len(contenders)):
            if contenders[place].is_open:
                cost, decisions = _rehearse(view, search, contenders[place])
                first_cost, spent = first_cost if place else cost, spent + decisions
                if place:
                    still_open -= _weigh(contenders[place], cost - first_cost, is_certain)


@inner
def _weigh(contender: Contender, excess: float, is_certain: bool) -> bool:
    """Add one future to the guess, as for normal errors. Returns whether that settles it."""
    count = contender.futures = contender.futures + 1
    contender.total, contender.squares = contender.total + excess, contender.squares + excess * excess
    mean = contender.total / count
    variance = (contender.squares - count * mean * mean) / (count - 1) if count > 1 else excess * excess
    error = _CERTAIN_ERROR if is_certain else (max(variance, 0.0) + _UNSEEN_VARIANCE / count) / count
    doubt = error / (error + _SPREAD**2)
    contender.excess = (1.0 - doubt) * (mean + _LASTING * contender.prior) + doubt * contender.prior
    contender.is_open = not is_certain and _SPREAD * np.sqrt(doubt) - 0.5 * abs(contender.excess) > _SETTLED
    return not contender.is_open


@inner
def _rehearse(real: EpisodeView, search: Search, contender: Contender) -> tuple[float, int]:
    """What the rehearsal costs if it begins with that choice, and its decisions."""
    scoring, rehearsal, decisions = search.scoring, search.rehearsal, 0
    rewind(real, rehearsal, search.running)
    view = view_of(rehearsal.state, rehearsal.tables, 0)
    episode, slot, core = view.episode, min(contender.slot, 0), contender.core
    if slot == 0:
        view.offer[0] = contender.copy
    scoring.estimates.prices.priced[0].seen = 0
    while True:
        act(view, slot, core)
        decisions += 1
        if episode.done == episode.jobs:
            break
        scoring.estimates.arrivals.pattern[0].seen = episode.seen  # nothing is learnt from imagined requests
        choices = scoring.choices[: score_choices(view, scoring)]
        best: Choice = choices[best_of(choices)]
        slot, core = best.slot, best.core
    if not is_of_requests(view.setup.objective):
        return 100.0 * np.log(max(episode.value, 1e-300)), decisions
    cost = 0.0
    for index in range(episode.requests):
        terms: RequestTerms = view.terms[index]
        taken, allowed = view.requests[index].end - terms.arrival, terms.due - terms.arrival
        missed, rest = smooth_cost(
            view.setup.objective, taken, allowed, terms.allowance, terms.alone, terms.droppable, PATIENCE
        )
        cost += terms.weight * (missed + rest)
    return cost * real.episode.seen / real.episode.seen_weight, decisions
