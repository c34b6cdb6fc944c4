"""The named rules. Each orders the ready jobs, and puts them in turn where they would end earliest."""

import math

import numpy as np

from agents.online.scheduler import WAIT, OnlineSolver, Player
from m3e_env import InputError, Instance
from m3e_env.base.compiled import inner, kernel
from m3e_env.base.errors import unknown_name
from m3e_env.base.records import Record
from m3e_env.envs.online.dynamics import act
from m3e_env.envs.online.episodes import OnlineEpisodes
from m3e_env.envs.online.outlook import expect_ends
from m3e_env.envs.online.state import State, View, view_of
from m3e_env.envs.online.tables import Tables
from m3e_env.simulation.events import IDLE

RULES = ("online-fcfs", "edf", "srpt", "least-slack", "prema", "moca")
_FCFS, _EDF, _SRPT, _LEAST_SLACK, _PREMA, _MOCA = range(len(RULES))
_TOKEN_BAND = 3.0  # each of prema's bands holds up to this many times the tokens of the one below
_MEMORY_HEAVY = 0.5  # for moca, the share of the bandwidth that makes a job so
_LAST = 2**20  # a tier below that of any tokens


class Turn(Record):
    """An offered job's place in a rule's order: by these fields, the least first."""

    tier: int
    key: float
    known: int  # the order in which the requests were seen
    slot: int  # so within a request, the least slack, or without a deadline the lowest index


class Rule(OnlineSolver):
    """A dispatching rule.

    Args:
        rule: `online-fcfs`, `edf`, `srpt`, `least-slack`, `prema` or `moca`.
        hopeless_last: Put the requests that can no longer be on time after all others.
    """

    def __init__(self, rule: str, /, *, hopeless_last: bool = False) -> None:
        if rule not in RULES:
            raise unknown_name("rule", rule, RULES)
        if not isinstance(hopeless_last, bool):
            raise InputError(f"hopeless_last must be true or false, not {hopeless_last!r:.80}")
        self.name, self._settings = rule, (RULES.index(rule), hopeless_last)

    def player(self, instance: Instance, objective: str, rng: np.random.Generator) -> Player:
        return self._play

    def _play(self, episodes: OnlineEpisodes, limit: int) -> int:
        turns = np.empty(episodes.slots, Turn.dtype)
        return _play(episodes.state, episodes.tables, *self._settings, turns, limit)


@kernel
def _play(state: State, tables: Tables, rule: int, hopeless_last: bool, turns: np.ndarray, limit: int) -> int:
    view, decisions = view_of(state, tables, 0), 0
    while decisions < limit and view.episode.done < view.episode.jobs:
        expect_ends(view)
        _order(view, rule, hopeless_last, turns)
        slot, core = _place(view, turns)
        act(view, slot, core)
        decisions += 1
    return decisions


@inner
def _order(view: View, rule: int, hopeless_last: bool, turns: np.ndarray) -> None:
    heavy, a_heavy_job_runs = _MEMORY_HEAVY * view.setup.bandwidth, False
    for core in range(view.episode.cores):
        a_heavy_job_runs |= view.running[core].demand > heavy
    for slot in range(view.episode.offered):
        row = view.rows[view.offer[slot]]
        terms, request = view.terms[row.request], view.requests[row.request]
        turn: Turn = turns[slot]
        turn.slot, turn.known, turn.tier = slot, request.known, _LAST * (hopeless_last and request.hopeless)
        if rule == _FCFS:
            turn.key = terms.arrival
        elif rule == _EDF:
            turn.key = terms.deadline
        elif rule == _SRPT:
            turn.key = request.work
        elif rule == _LEAST_SLACK:
            turn.key = row.latest_start
        else:
            served = 1.0 - request.work / terms.work
            waited = max((view.episode.now - terms.arrival) / terms.length - served, 0.0)  # in times alone
            if rule == _PREMA:
                turn.tier -= math.floor(math.log(terms.weight * (1.0 + waited)) / math.log(_TOKEN_BAND))
                turn.key = request.work
            else:
                turn.tier += a_heavy_job_runs and row.least_transfer > _MEMORY_HEAVY * row.best
                turn.key = -(terms.weight + waited)


@inner
def _place(view: View, turns: np.ndarray) -> tuple[int, int]:
    """The first job that would end earliest on an idle core. Those before it queue for busy ones."""
    for left in range(view.episode.offered, 0, -1):
        slot = take_first(turns, left)
        job, chosen, earliest = view.offer[slot], 0, np.inf
        for core in range(view.episode.cores):
            end = view.cores[core].free_in + view.pairs[job, core].time
            if end < earliest or (end == earliest and view.cores[chosen].job != IDLE):
                chosen, earliest = core, end
        if view.cores[chosen].job == IDLE:
            return slot, chosen
        view.cores[chosen].free_in = earliest
    return WAIT


@inner
def take_first(turns: np.ndarray, count: int) -> int:
    """Take the first of `count` turns out, and return its slot. Few are taken, so none are sorted."""
    first: Turn = turns[0]
    for place in range(1, count):
        turn: Turn = turns[place]
        if (turn.tier, turn.key, turn.known, turn.slot) < (first.tier, first.key, first.known, first.slot):
            first = turn
    slot, last = first.slot, turns[count - 1]
    first.tier, first.key, first.known, first.slot = last.tier, last.key, last.known, last.slot
    return slot
