"""A batch of online episodes. The environments, the online solvers and their trainers all step through it."""

import copy
import math
import operator
import threading
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.base.checks import MAX_EDGES, check_memory, whole_number
from m3e_env.base.compiled import inner, kernel, of_fixed_types
from m3e_env.base.errors import InputError, notify
from m3e_env.base.simd import prefetch
from m3e_env.envs.episodes import BaseEpisodes, HeldEpisodeMapping, Observations
from m3e_env.envs.online.dynamics import act, begin, fill_offer
from m3e_env.envs.online.extended import (
    PLAN_FEATURES,
    STREAM_FEATURES,
    Estimates,
    new_estimates,
    observe_extended,
)
from m3e_env.envs.online.features import FEATURES, observe
from m3e_env.envs.online.raw import new_numbering, raw_spaces, write_raw
from m3e_env.envs.online.scaled import scaled_spaces, write_scaled
from m3e_env.envs.online.state import (
    READY,
    Episode,
    Room,
    State,
    Tables,
    allocated,
    state_shapes,
    table_shapes,
    view_of,
)
from m3e_env.envs.online.tables import BareInstance, write_table
from m3e_env.envs.spaces import BaseLayout, RawArray, RawObservations
from m3e_env.problem.instance import Instance
from m3e_env.problem.objectives import objective_named
from m3e_env.simulation.events import IDLE, same_instant_until
from m3e_env.simulation.mapping import Mapping
from m3e_env.simulation.ready_sets import NONE
from m3e_env.simulation.schedule import Schedule
from m3e_env.simulation.simulator import simulate

EDGES_A_JOB = 2  # the least room that a raw observation has by default
LATEST_VERSION = 1
WINDOWS = (8, 4)  # each version's default
LIVE_JOBS = 64  # version 1's default `max_jobs`. One that followed the instances would tell of their future


@dataclass(frozen=True)
class OnlineLayout(BaseLayout):
    observations = ("features", "extended", "raw")
    other_actions = 1  # the wait

    window: int | None
    max_jobs: int  # the slots when the window is None, and the rows of a raw observation
    max_cores: int
    observation: str = "features"
    max_edges: int | None = None  # of a raw observation
    version: int = 0  # as in the id

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("version", self.version, 0, LATEST_VERSION)
        if self.max_edges is not None:
            if self.version:
                raise InputError("max_edges is for M3EOnline-v0; v1 shows every edge between its rows")
            whole_number("max_edges", self.max_edges, high=MAX_EDGES)

    @property
    def needs_every_job(self) -> bool:
        return self.window is None and not self.version

    def feature_names(self, objective: str) -> tuple[str, ...]:
        if self.observation != "extended":
            return FEATURES
        return FEATURES + (STREAM_FEATURES if objective_named(objective).of_requests else PLAN_FEATURES)

    def raw_spaces(self) -> dict[str, RawArray]:
        if self.version:
            return scaled_spaces(self.slots, self.max_jobs, self.max_cores)._asdict()
        edges = self.max_edges or EDGES_A_JOB * self.max_jobs
        return raw_spaces(self.slots, self.max_jobs, self.max_cores, edges)._asdict()


def edges_beyond_default(max_jobs: int, jobs: int, edges: int) -> int | None:
    """The `max_edges` for graphs as dense as one of these `jobs` and `edges`, if the default is too small."""
    needed = min(edges, -(-edges * max_jobs // jobs))
    return needed if needed > EDGES_A_JOB * max_jobs else None


_ONLY_OBSERVE = -1  # as an action. A kernel of its own would compile the features a second time


class OnlineEpisodes(BaseEpisodes):
    """Episodes that schedule requests. Those that play one instance share its table.

    Unless the chip `may_idle` (never in version 1), a wait while no job runs starts the first legal pair.
    """

    progress = tuple(name for name in State._fields if name not in ("rivals", "trials"))  # working memory
    pointers = (("episodes", "table"),)
    layout: OnlineLayout
    state: State

    def __init__(self, count: int, layout: OnlineLayout, objective: str, may_idle: bool = True) -> None:
        super().__init__(count, layout, objective_named(objective).name)
        self.may_idle = may_idle and not layout.version
        self.slots, self.max_cores = layout.slots, layout.max_cores
        if count > 1:
            size = 8 * count * layout.size
            check_memory(f"{count:,} episodes at once", size, "use fewer, or a smaller window")
        self._instances: dict[int, Instance | None] = {}  # what each table holds; None for a draw
        self._estimates: dict[int, Estimates] = {}  # each thread's working memory
        self._any_actions, self._no_rewards = np.zeros(count, np.int64), np.zeros(count)
        self._room = Room(0, 0, 0)
        self.state, self.tables = allocated(count, self._room, self.max_cores, self.slots)
        self._numbering = new_numbering(self._room)

    @property
    def finished(self) -> Flags:
        return self.state.episodes["done"] == self.state.episodes["jobs"]

    @property
    def makespans(self) -> Floats:
        return self.state.episodes["now"]

    @property
    def values(self) -> Floats:
        return self.state.episodes["value"]

    def start(
        self, which: Ints, instance: Instance | BareInstance, observations: Observations | None, *, owner: int
    ) -> None:
        """Start these episodes, and observe them if asked. A new table goes to `owner` if that is free."""
        self.layout.check_fits(instance.num_jobs, instance.num_cores)
        table = self._table_for(which, instance, owner)
        self.load(instance, table)
        for index in which.tolist():
            if observations is None:
                _begin_unobserved(self.state, self.tables, index, table)
            else:
                self._step_range(self._any_actions, observations, self._no_rewards, index, index + 1, table)

    def load(self, instance: Instance | BareInstance, owner: int) -> None:
        """Lay an instance out as the table `owner`, unless it is there already."""
        if self._instances.get(owner) is instance:
            return
        objective_named(self.objective).check_solvable(cast(Instance, instance))
        needed = Room(instance.num_jobs, len(instance.graph.arrival), len(instance.graph.successors))
        if owner not in self._instances or any(map(operator.gt, needed, self._room)):
            self._make_room(needed, len(self._instances) + (owner not in self._instances))
        write_table(self.tables, owner, instance, self.objective, self.may_idle, self.layout.version > 0)
        self._instances[owner] = None if isinstance(instance, BareInstance) else instance

    def _step_range(
        self,
        actions: Ints,
        observations: Observations,
        rewards: Floats,
        low: int,
        high: int,
        table: int = NONE,
    ) -> int:
        """Given a `table`, the episodes first begin on it, which spares compiling a kernel for that."""
        step, estimates = _plain_step, None
        if self.layout.observation == "extended":
            if (thread := threading.get_ident()) not in self._estimates:
                self._estimates[thread] = new_estimates(self.max_cores)
            step, estimates = _extended_step, self._estimates[thread]
        return step(self.state, self.tables, low, high, table, actions, observations, rewards, estimates)

    def _write_raw(self, observations: RawObservations) -> None:
        if self.layout.version:
            write_scaled(self.state, self.tables, observations)
        else:
            write_raw(self.state, self.tables, observations, self._numbering)

    def fork(self, index: int, layout: OnlineLayout, may_idle: bool, *, narrowed: bool) -> "OnlineEpisodes":
        """A copy of one running episode, as an agent with this `layout` sees it, even at its cores' padding.

        If it is `narrowed`, no job is on offer that is not here.
        """
        other, cores = copy.copy(self), layout.max_cores
        other.max_cores, other._estimates = cores, {}
        BaseEpisodes.__init__(other, 1, layout, self.objective)
        other.slots, other.may_idle, other._instances = layout.slots, may_idle and not layout.version, {}
        table = int(self.state.episodes["table"][index])
        state = State(
            *(array[index : index + 1].view(np.uint8).copy().view(array.dtype) for array in self.state)
        )
        idle = np.resize(state.idle, (1, cores))  # its width is the padding that kernels go by
        other.state = state._replace(offer=np.zeros((1, layout.slots), state.offer.dtype), idle=idle)
        tables = Tables(*(array[table : table + 1] for array in self.tables))
        other.tables = tables._replace(setups=tables.setups.copy())
        other.tables.setups["may_idle"], other.tables.setups["hides_end"] = other.may_idle, layout.version > 0
        other.state.episodes["table"] = 0
        _offer_again(other.state, other.tables)
        if narrowed:
            offered = other.state.episodes["offered"]
            offered[0] = min(offered[0], self.state.episodes["offered"][index])
        return other

    def describe_for(self, objective: str) -> None:
        """From now on give the extended features of another objective. Rewards then mean nothing."""
        self.tables.setups["objective"] = objective_named(objective).code

    def observe(self) -> Observations:
        observations = self.new_observations()
        self._step_range(np.full(self.count, _ONLY_OBSERVE), observations, self._no_rewards, 0, self.count)
        return observations

    def masks(self) -> Flags:
        """The legal pairs, and the wait."""
        masks = np.zeros((self.count, self.num_actions), bool)
        _mark_legal(self.state.episodes, self.state.offer, self.state.idle, self.tables.pairs, masks)
        return masks

    def slot_jobs(self, index: int) -> Ints:
        filled = np.arange(self.slots) < self.state.episodes["offered"][index]
        return np.where(filled, self.state.offer[index].astype(np.int64), -1)

    def mapping(self, index: int) -> Mapping:
        """Of a finished episode. A job that was kept waiting or dropped has its start as `not_before`."""
        episode = self.state.episodes[index]
        jobs = self.state.jobs[index, : episode["jobs"]]
        holds = np.where(jobs["held"], jobs["start"], 0.0)
        sizes = len(jobs), int(episode["cores"]), self.layout.max_jobs
        return HeldEpisodeMapping((*self.placements(index), *sizes), holds)

    def placements(self, index: int) -> tuple[Ints, Ints]:
        """Each job's core and step in a finished episode. Dropped jobs come last, on their best cores."""
        episode = self.state.episodes[index]
        jobs, table = self.state.jobs[index, : episode["jobs"]], episode["table"]
        cores, steps = jobs["core"].copy(), jobs["step"].copy()
        if episode["started"] < episode["done"]:
            dropped = np.flatnonzero(cores == NONE)
            cores[dropped] = self.tables.pairs["time"][table, dropped, : episode["cores"]].argmin(axis=1)
            in_turn = dropped[self.tables.rows["turn"][table, dropped].argsort()]
            steps[in_turn] = episode["started"] + np.arange(len(dropped))
        return cores, steps

    def outcomes(self, which: Ints) -> dict[str, list[Any]]:
        return {
            "makespan": self.makespans[which].tolist(),
            "value": self.values[which].tolist(),
            "mapping": [self.mapping(index) for index in which.tolist()],
        }

    def _table_for(self, which: Ints, instance: Instance | BareInstance, owner: int) -> int:
        for table, held in () if isinstance(instance, BareInstance) else self._instances.items():
            if held is instance:
                return table
        if self.count == 1:
            return 0
        return _free_table(self.state.episodes, which, owner, np.zeros(self.count, np.int64))

    def _make_room(self, needed: Room, tables_in_use: int) -> None:
        sizes = zip(needed, self._room, strict=True)
        room = Room(*(held if size <= held else max(size, held * 5 // 4) for size, held in sizes))  # seldom
        if self.count > 1:  # one takes a few times its instance's memory, which has a limit of its own
            shapes = state_shapes(room, self.max_cores, self.slots), table_shapes(room, self.max_cores)
            state, table = (sum(math.prod(s) * dtype.itemsize for s, dtype in each) for each in shapes)
            what = f"{self.count:,} episodes of {room.jobs:,} jobs at once"
            check_memory(what, self.count * state + tables_in_use * table, "use fewer, or a shorter duration")
        if room == self._room:
            return
        grown_state, grown_tables = allocated(self.count, room, self.max_cores, self.slots)
        for grown, old in zip(grown_state, self.state, strict=True):
            grown[tuple(map(slice, old.shape))] = old
        for grown, old in zip(grown_tables, self.tables, strict=True):
            for owner in self._instances:  # the pages of the others stay untouched, and take no memory
                grown[(slice(owner, owner + 1), *map(slice, old.shape[1:]))] = old[owner]
        self.state, self.tables, self._room = grown_state, grown_tables, room
        self._numbering = new_numbering(room)


@of_fixed_types
@kernel
def _free_table(episodes: np.ndarray, leaving: Ints, wish: int, players: Ints) -> int:
    """One that no episode plays but those `leaving`, and `wish` if that is such a one."""
    for episode in episodes:
        players[episode.table] += episode.jobs > 0
    for index in leaving:
        players[episodes[index].table] -= episodes[index].jobs > 0
    table = 0 if players[wish] else wish
    while players[table]:
        table += 1
    return table


@of_fixed_types
@kernel
def _begin_unobserved(state: State, tables: Tables, index: int, table: int) -> None:
    """For the schedulers that need no features, and so need not compile them."""
    begin(state, tables, index, table)
    act(view_of(state, tables, index), NONE, NONE)


@kernel
def _offer_again(state: State, tables: Tables) -> None:
    fill_offer(view_of(state, tables, 0))


@kernel
def _step(
    state: State,
    tables: Tables,
    low: int,
    high: int,
    table: int,
    actions: Ints,
    observations: Observations,
    rewards: Floats,
    estimates: Estimates | None,
) -> int:
    finished, max_cores = 0, state.idle.shape[1]
    for index in range(low, high):
        if table != NONE:
            begin(state, tables, index, table)
        if index + 1 < high:
            _fetch(state, tables, index + 1)
        view = view_of(state, tables, index)
        rewards[index] = 0.0
        if view.episode.done < view.episode.jobs and actions[index] != _ONLY_OBSERVE:
            rewards[index] = act(view, actions[index] // max_cores, actions[index] % max_cores)
        if estimates is None:  # which is settled at compilation
            observe(view, observations[index])
        else:
            observe_extended(view, estimates, observations[index])
        finished += view.episode.done == view.episode.jobs
    return finished


@inner
def _fetch(state: State, tables: Tables, index: int) -> None:
    """What an episode's step will read. A large batch's tables do not stay in the cache."""
    episode: Episode = state.episodes[index]
    rows, pairs, terms = tables.rows[episode.table], tables.pairs[episode.table], tables.terms[episode.table]
    for slot in range(episode.offered):
        prefetch(rows, state.offer[index, slot], 2)
        prefetch(pairs, state.offer[index, slot], 3)
    for place in range(episode.rivals):
        request = state.rivals[index, place].request
        prefetch(terms, request, 3)
        prefetch(state.requests[index], request, 2)
    for core in range(episode.cores):
        job = state.cores[index, core].job
        prefetch(rows, job, 3)
        prefetch(state.jobs[index], job, 2)
        prefetch(pairs, job, 6)


_plain_step, _extended_step = of_fixed_types(_step), of_fixed_types(_step)


@kernel
def _mark_legal(
    episodes: np.ndarray, offer: np.ndarray, idle: np.ndarray, pairs: np.ndarray, masks: Flags
) -> None:
    for index in range(len(masks)):
        episode: Episode = episodes[index]
        for slot in range(episode.offered):
            for place in range(episode.idle):
                core = idle[index, place]
                masks[index, slot * idle.shape[1] + core] = (
                    pairs[episode.table, offer[index, slot], core].time < np.inf
                )
        masks[index, -1] = True


def actions_for(instance: Instance, mapping: Mapping, layout: OnlineLayout) -> list[int]:
    """Start any job on offer whose time has come, and wait when there is none."""
    schedule = simulate(instance, mapping)
    start, core_of = schedule.start, schedule.core
    queues = [iter(queue) for queue in schedule.queues]
    heads = [next(queue, -1) for queue in queues]
    episodes = OnlineEpisodes(1, layout, "misses" if "dropping" in instance.features else "makespan")
    episodes.start_all(instance)
    record, wait = episodes.state.episodes[0], layout.num_actions - 1
    actions: list[int] = []
    while waiting := [job for job in heads if job >= 0]:
        now, first = record["now"], min(waiting, key=start.__getitem__)
        named = f"job {first} ({instance.job_names[first]!r:.60}) starts at {start[first]:.12g} cycles"
        if now > same_instant_until(start[first]):
            raise _between_events(named)
        action = wait
        if due := [job for job in waiting if start[job] <= same_instant_until(now)]:
            offered = episodes.slot_jobs(0)
            slots = np.flatnonzero(np.isin(offered, due))
            if not len(slots):
                raise InputError(
                    f"window={layout.window} cannot reach this mapping: {named}, when it is not on offer; "
                    + ("use window=None" if layout.window else "raise max_jobs")
                )
            core = int(core_of[offered[slots[0]]])
            action, heads[core] = int(slots[0]) * layout.max_cores + core, next(queues[core], -1)
        started = int(record["started"])
        episodes.step(np.array([action]))
        if action == wait and record["started"] > started:  # there was no event to wait for
            if layout.version:
                raise InputError(
                    f"{named}, after every core has idled with a job ready, which M3EOnline-v1 forbids; "
                    "use action_towards for the nearest actions, or M3EOnline-v0"
                )
            raise _between_events(named)
        actions.append(action)
    while not episodes.finished[0]:  # all that is left is to be dropped
        episodes.step(np.array([wait]))
        actions.append(wait)
    if record["started"] > np.count_nonzero(~schedule.skipped):
        raise InputError(
            "this mapping holds a job until it is dropped, but with nothing else to wait for, a wait starts "
            "that job; let it run"
        )
    return actions


def action_towards(episodes: OnlineEpisodes, index: int, plan: Schedule) -> int:
    """Start the job on offer that `plan` starts first, of those whose time has come and whose core is idle.

    Where the plan needs a job that is not on offer, or an idle chip, another job starts before its time.
    """
    record, state = episodes.state.episodes[index], episodes.state
    ready = np.flatnonzero(state.jobs["status"][index, : record["jobs"]] == READY)
    ready = ready[~plan.skipped[ready]]
    free = ready[state.cores["job"][index, plan.core[ready]] == IDLE]
    free = free[np.lexsort((plan.end[free], plan.start[free]))]
    due, offer = free[plan.start[free] <= same_instant_until(record["now"])], episodes.slot_jobs(index)
    if not len(due) and (episodes.may_idle or record["idle"] < record["cores"]):
        return episodes.num_actions - 1
    if not np.isin(due, offer).any():
        why = "a job that is not in the window" if len(due) else "every core to idle while a job is ready"
        notify(f"the plan needs {why}, so the actions are the nearest ones, and its value may not be reached")
    for job in free[np.isin(free, offer)][:1]:
        return int((offer == job).argmax() * episodes.max_cores + plan.core[job])
    return episodes.num_actions - 1


def _between_events(named: str) -> InputError:
    return InputError(
        f"{named}, when no job ends and none becomes ready, so no agent is asked; "
        "move its not_before to such a moment"
    )
