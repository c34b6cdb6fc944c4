"""`rolling-magma`: MAGMA plans the known jobs again whenever a request is seen, from the forecast."""

import functools
from typing import Any, NamedTuple

import numpy as np

from agents.online.rules import Rule
from agents.online.scheduler import WAIT, OnlineSolver, Player, started
from m3e_env import Instance, Request, SampleCounter
from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.checks import MAX_SEED, SMALLEST_COST, whole_number
from m3e_env.base.compiled import kernel
from m3e_env.base.random_stream import new_stream
from m3e_env.envs.online.dynamics import act
from m3e_env.envs.online.episodes import OnlineEpisodes
from m3e_env.envs.online.state import RUNS, State, Tables, view_of
from m3e_env.simulation.events import IDLE
from magma.genetic.evolution import evolve
from magma.genetic.operators import Rates, breed
from magma.genomes import Genomes, core_choices, random_genomes

# A plan's time starts now, but a cycle of delay still costs 1 / the whole request's time alone. Those times
# are all scaled down by this, so that no slowdown in a plan falls below 1, where it would stop counting.
_FROM_NOW = 1e-9


class KnownJobs(NamedTuple):
    instance: Instance  # its time starts now, and its requests are in the order of their deadlines
    jobs: Ints  # each one's index in the episode
    is_all: bool  # no known request is left out


def known_jobs(whole: Instance, episodes: OnlineEpisodes, most_requests: int) -> KnownJobs:
    """The running jobs, and those to start of the first `most_requests` requests, with forecast costs."""
    state, graph = episodes.state, whole.graph
    now, progress, cores = state.episodes["now"][0], state.requests[0], state.cores[0, : whole.num_cores]
    live = np.flatnonzero((progress["known"] > 0) & (progress["jobs_left"] > 0))
    live = live[np.lexsort((progress["known"][live], graph.deadline[live], progress["hopeless"][live]))]
    busy = np.flatnonzero(cores["job"] != IDLE)
    # The running jobs are a request that comes an instant before the others, so that they keep their cores.
    jobs, requests = (
        [cores["job"][busy]],
        [Request(range(len(busy)), weight=SMALLEST_COST)] if len(busy) else [],
    )
    count, lengths = len(busy), episodes.tables.terms["length"][0]
    for index in live[:most_requests].tolist():
        request = whole.requests[index]
        members = np.sort(request.jobs)
        jobs.append(members[state.jobs["status"][0][members] < RUNS])
        if len(jobs[-1]):
            due_in = None if request.deadline is None else max(request.deadline - now, SMALLEST_COST)
            alone = max(_FROM_NOW * lengths[index], SMALLEST_COST) if episodes.objective == "antt" else None
            allowance = None if due_in is None else max(graph.allowance[index], SMALLEST_COST)
            terms = range(count, count + len(jobs[-1])), SMALLEST_COST, due_in, request.weight
            requests.append(Request(*terms, late=request.late, alone=alone, allowance=allowance))
            count += len(jobs[-1])
    rows = np.concatenate(jobs)
    latency = (whole.latency if whole.forecast is None else whole.forecast)[rows]
    latency[: len(busy)] = np.maximum(cores["left"][busy, None], SMALLEST_COST)
    allowed = np.ones(latency.shape, bool) if whole.allowed is None else whole.allowed[rows]
    allowed[: len(busy)] = busy[:, None] == np.arange(whole.num_cores)
    chip: dict[str, Any] = {name: getattr(whole, name) for name in ("static_power", "clock_ghz", "sharing")}
    instance = Instance.from_tables(
        latency,
        whole.demand[rows],
        whole.bytes_per_cycle,
        energy=None if whole.energy is None else whole.energy[rows],
        **chip | {"edges": _edges_among(whole, rows), "requests": requests, "allowed": allowed},
    )
    return KnownJobs(instance, rows, len(live) <= most_requests)


def _edges_among(whole: Instance, rows: Ints) -> list[tuple[int, int]]:
    """In a time that does not grow with the whole instance."""
    place, graph = {job: index for index, job in enumerate(rows.tolist())}, whole.graph
    spans = zip(graph.first_successor[rows].tolist(), graph.first_successor[rows + 1].tolist(), strict=True)
    return [
        (index, place[successor])
        for index, (first, stop) in enumerate(spans)
        for successor in graph.successors[first:stop].tolist()
        if successor in place
    ]


_POPULATION = 20  # with so few samples, a small one gets further
_MUTATED_GENES = 4  # of a child on average, where MAGMA's own rate would give more
_UNPLANNED = -1
_SEEDING_RULES = Rule("edf", hopeless_last=True), Rule("srpt", hopeless_last=True)


class RollingMagma(OnlineSolver):
    """Between plans, an idle core starts the first of its ready jobs, as the plan's genome says.

    Args:
        plan_samples: The mappings that MAGMA scores for each plan. They hold only known jobs, so they are
            not samples of the instance.
        plan_requests: The most requests in a plan. Those due first go in, and hopeless ones last.
    """

    name = "rolling-magma"

    def __init__(self, *, plan_samples: int = 200, plan_requests: int = 16) -> None:
        self._samples = whole_number("plan_samples", plan_samples)
        self._most_requests = whole_number("plan_requests", plan_requests)
        self._advisers: dict[tuple[int, int], tuple[Instance, tuple[int, float], Player]] = {}

    def player(self, instance: Instance, objective: str, rng: np.random.Generator) -> Player:
        return _Planner(instance, objective, rng, self._samples, self._most_requests)

    def _player_at(self, episodes: OnlineEpisodes, instance: Instance, key: tuple[int, int]) -> Player:
        """A plan lasts over many decisions, so an environment keeps its planner for the episode."""
        moment, last = episodes.state.episodes[["started", "now"]][0].item(), self._advisers.get(key)
        goes_on = last is not None and last[0] is instance and last[1] <= moment
        player = last[2] if last and goes_on else super()._player_at(episodes, instance, key)
        self._advisers[key] = instance, moment, player
        return player


class _Planner:
    def __init__(
        self, instance: Instance, objective: str, rng: np.random.Generator, samples: int, most_requests: int
    ) -> None:
        self._instance, self._objective, self._rng = instance, objective, rng
        self._samples, self._most_requests = samples, most_requests
        self._cores, self._priorities = np.full(instance.num_jobs, _UNPLANNED), np.zeros(instance.num_jobs)
        self._planned_at, self._plans_all = (-1, 0), True  # the episode's `to_come` and `live` then

    def __call__(self, episodes: OnlineEpisodes, limit: int) -> int:
        """Make a plan unless the last one holds, and follow it for as long as it does."""
        live, to_come = episodes.state.episodes[["live", "to_come"]][0].item()
        if to_come != self._planned_at[0] or not (self._plans_all or live == self._planned_at[1]):
            known = known_jobs(self._instance, episodes, self._most_requests)
            best = self._plan(known)
            self._cores[known.jobs], self._priorities[known.jobs] = best.cores[0], best.priorities[0]
            self._planned_at, self._plans_all = (to_come, live), known.is_all
        return _follow(episodes.state, episodes.tables, self._cores, self._priorities, self._plans_all, limit)

    def _plan(self, known: KnownJobs) -> Genomes:
        choices, stream = core_choices(known.instance), new_stream(int(self._rng.integers(MAX_SEED)))
        rates = Rates(mutation=min(Rates().mutation, _MUTATED_GENES / (2 * len(known.jobs))))
        counter = SampleCounter(known.instance, samples=self._samples, objective=self._objective)
        return evolve(
            counter, self._first_generation(known), functools.partial(breed, choices, rates, stream)
        )

    def _first_generation(self, known: KnownJobs) -> Genomes:
        """What two rules would do, the last plan with the new jobs first and last, and random genomes."""
        instance, count = known.instance, len(known.jobs)
        genomes = random_genomes(instance, _POPULATION, self._rng)
        for row, rule in enumerate(_SEEDING_RULES):
            episodes = started(instance, None, self._objective)
            rule.player(instance, self._objective, self._rng)(episodes, 2**62)
            cores, steps = episodes.placements(0)
            genomes.cores[row], genomes.priorities[row] = cores, steps / count
        planned = self._cores[known.jobs] != _UNPLANNED
        planned &= instance.times_alone()[np.arange(count), self._cores[known.jobs]] < np.inf
        for row, new_at in enumerate((0.0, 0.9), len(_SEEDING_RULES)):
            kept, new = 0.1 + 0.8 * self._priorities[known.jobs], new_at + 0.1 * genomes.priorities[0]
            genomes.cores[row] = np.where(planned, self._cores[known.jobs], genomes.cores[0])
            genomes.priorities[row] = np.where(planned, kept, new)
        return genomes


@kernel
def _follow(
    state: State, tables: Tables, cores: Ints, priorities: Floats, plans_all: bool, limit: int
) -> int:
    """Take decisions until a request is seen, or one ends and makes room in the plan for another."""
    view, decisions = view_of(state, tables, 0), 0
    to_come, live = view.episode.to_come, view.episode.live
    while view.episode.live and view.episode.to_come == to_come and (plans_all or view.episode.live == live):
        (slot, core), first = WAIT, (np.inf, 0)
        for place in range(view.episode.offered):
            job = view.offer[place]
            if (
                cores[job] != _UNPLANNED
                and view.cores[cores[job]].job == IDLE
                and (priorities[job], job) < first
            ):
                slot, core, first = place, cores[job], (priorities[job], job)
        act(view, slot, core)
        decisions += 1
        if decisions == limit:
            break
    return decisions
