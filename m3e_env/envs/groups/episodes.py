"""A batch of episodes. The single and batched environments, and policy rollouts, all step through it."""

from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.checks import LARGEST_COST, SMALLEST_COST, check_memory
from m3e_env.base.errors import InputError
from m3e_env.base.random_stream import Stream
from m3e_env.envs.episodes import BaseEpisodes, EpisodeMapping, Observations
from m3e_env.envs.groups.dynamics import list_slots, start_episodes, step_episodes, write_raw
from m3e_env.envs.groups.state import (
    ORDERS,
    CoreState,
    GroupJob,
    GroupLayout,
    GroupRaw,
    GroupState,
    LoadNode,
    PairCost,
    new_state,
    write_costs,
)
from m3e_env.envs.spaces import RawObservations
from m3e_env.generation.groups import GroupGenerator
from m3e_env.problem.instance import Instance
from m3e_env.problem.objectives import objective_named
from m3e_env.simulation.closed_form import closed_form_fault
from m3e_env.simulation.mapping import Mapping, checked_mapping
from m3e_env.simulation.simulator import simulate

_NO_DRAW = _NO_ACTIONS = np.empty(0, np.int64)
_NO_REWARDS = np.empty(0)


def episode_bytes(layout: GroupLayout, jobs: int) -> int:
    """About what one more episode in a batch takes, its observation included."""
    job_bytes = GroupJob.dtype.itemsize + LoadNode.dtype.itemsize
    return 8 * layout.size + jobs * job_bytes + layout.max_cores * CoreState.dtype.itemsize


def check_is_group(instance: Instance) -> None:
    if instance.features:
        raise InputError(
            f"M3E-v0 maps independent jobs that share the bandwidth in proportion, but {instance.name!r} "
            f"has {' and '.join(instance.features)}; use M3EOnline-v1"
        )


class GroupEpisodes(BaseEpisodes):
    """Episodes that map groups."""

    progress = ("episodes", "cores", "nodes", "jobs")
    pointers = (("jobs", "row"),)
    layout: GroupLayout
    state: GroupState

    def __init__(self, count: int, layout: GroupLayout, objective: str = "makespan") -> None:
        super().__init__(count, layout, objective)
        if objective_named(objective).of_requests:
            raise InputError(f"M3E-v0 has no requests, so it cannot minimise {objective}; use M3EOnline-v1")
        self._check_memory(layout.max_jobs)
        self.state = new_state(count, layout.max_jobs, layout.max_cores)
        settings = self.state.episodes
        settings["window"], settings["order"] = layout.slots, ORDERS.index(layout.order)
        settings["objective"] = objective_named(objective).code
        self._everyone = np.arange(count)
        self._rows_of: dict[object, range] = {}  # for a pool's tables, or for an episode's own instance
        self._ranks: dict[int, int] = {}  # how many there are, in the table that starts at each row
        self._checked: set[GroupGenerator] = set()
        self._may_round_badly = False

    @property
    def finished(self) -> NDArray[np.bool_]:
        return self.state.episodes["head"] == self.state.episodes["tail"]

    @property
    def makespans(self) -> Floats:
        return self.state.episodes["span"] + self.state.episodes["stall"]

    def start(self, which: Ints, instance: Instance, observations: Observations, *, owner: int) -> None:
        self._check(instance, instance.num_jobs)
        first_row = self._reserve(owner, instance.num_jobs)
        self._ranks[first_row] = write_costs(self.state, first_row, instance)
        no_streams = np.zeros(len(which), np.uint64)
        self._start(which, instance, instance.num_jobs, first_row, _NO_DRAW, no_streams, observations)

    def start_drawn(
        self, which: Ints, groups: GroupGenerator, seeds: Ints, observations: Observations
    ) -> None:
        """Start these episodes on `groups(seed)`, without building the instances."""
        if groups not in self._checked:
            self._check(groups.pool, groups.max_jobs)
            self._checked.add(groups)
        if groups.tables_key not in self._rows_of:
            first_row = self._reserve(groups.tables_key, groups.pool.num_jobs)
            self._ranks[first_row] = write_costs(self.state, first_row, groups.pool)
        model_starts = groups.model_starts if groups.draws else _NO_DRAW
        first_row, streams = self._rows_of[groups.tables_key].start, seeds.astype(np.uint64)
        self._start(which, groups.pool, groups.max_jobs, first_row, model_starts, streams, observations)

    def _step_range(
        self, actions: Ints, observations: Observations, rewards: Floats, low: int, high: int
    ) -> int:
        which = self._everyone if high - low == self.count else self._everyone[low:high]
        if not self._may_round_badly:
            return step_episodes(self.state, which, actions, observations, rewards)
        running = which[~self.finished[which]]
        finished = step_episodes(self.state, which, actions, observations, rewards)
        for index in running[self.finished[running]].tolist():
            rewards[index] += self._rescore(index)
        return finished

    def _rescore(self, index: int) -> float:
        """Give a finished episode the simulator's value, and return what its last reward lacks.

        Where costs span a very wide range, the closed form may lose a job to rounding.
        """
        state, objective = self.state, self.objective
        episode = state.episodes[index]
        jobs = state.jobs[index, : episode["jobs"]]
        pairs = state.pairs[jobs["row"], : episode["cores"]]
        instance = Instance(
            pairs["latency"],
            pairs["demand"],
            _in_range(1.0 / episode["per_bandwidth"]),
            energy=pairs["energy"],
            static_power=float(episode["static_power"]),
            clock_ghz=_in_range(1e-9 / episode["cycle_seconds"]),
        )
        schedule = simulate(instance, Mapping.from_genome(jobs["core"], jobs["step"], instance.num_cores))
        lacking = episode["value"] - schedule.value(objective)
        episode["value"], episode["stall"] = schedule.value(objective), schedule.makespan - episode["span"]
        return float(lacking / episode["scale"])

    def _write_raw(self, observations: RawObservations) -> None:
        write_raw(self.state, GroupRaw(**observations))

    def observe(self) -> Observations:
        observations = self.new_observations()
        step_episodes(self.state, self._everyone, _NO_ACTIONS, observations, _NO_REWARDS)
        return observations

    def masks(self) -> NDArray[np.bool_]:
        """Which actions are not repeats. Action 0 always counts, so a mask is never empty."""
        episodes = self.state.episodes
        slots = np.arange(self.layout.slots) < (episodes["tail"] - episodes["head"])[:, None]
        cores = np.arange(self.layout.max_cores) < episodes["cores"][:, None]
        masks = (slots[:, :, None] & cores[:, None, :]).reshape(self.count, -1)
        masks[:, 0] = True
        return masks

    def slot_jobs(self, index: int) -> Ints:
        jobs = np.full(self.layout.slots, -1, np.int64)
        list_slots(self.state, index, jobs)
        return jobs

    def genomes(self, which: Ints, jobs: int) -> tuple[Ints, Floats]:
        """The core of each job (−1 while it is pending) and its priority, for episodes of this size."""
        placed = self.state.jobs[which, :jobs]
        return placed["core"].astype(np.int64), placed["step"] / jobs

    def outcomes(self, which: Ints) -> dict[str, list[Any]]:
        cores, steps = self.state.jobs["core"][which], self.state.jobs["step"][which]
        episodes = self.state.episodes
        sizes = episodes["jobs"][which].tolist(), episodes["cores"][which].tolist(), repeat(cores.shape[1])
        return {
            "makespan": self.makespans[which].tolist(),
            "value": episodes["value"][which].tolist(),
            "mapping": list(map(EpisodeMapping, zip(cores, steps, *sizes, strict=False))),
        }

    def _start(
        self,
        which: Ints,
        chip: Instance,
        jobs: int,
        first_row: int,
        model_starts: Ints,
        streams: Stream,
        observations: Observations,
    ) -> None:
        if jobs > self.state.jobs.shape[1]:
            self._check_memory(jobs)
            self.state = self.state._replace(
                nodes=_grown(self.state.nodes, jobs + 2, axis=1), jobs=_grown(self.state.jobs, jobs, axis=1)
            )
        settings = (jobs, chip.num_cores, 1 / chip.bytes_per_cycle, chip.static_power, chip.to_seconds(1.0))
        scratch = np.empty(jobs, np.int64), np.empty(self._ranks[first_row] + 1, np.int64)
        start_episodes(self.state, which, first_row, model_starts, streams, settings, *scratch)
        step_episodes(self.state, which, _NO_ACTIONS, observations, _NO_REWARDS)

    def _check(self, tables: Instance, jobs: int) -> None:
        check_is_group(tables)
        self.layout.check_fits(jobs, tables.num_cores)
        objective_named(self.objective).check(tables)
        self._may_round_badly |= closed_form_fault(tables) is not None

    def _check_memory(self, jobs: int) -> None:
        size = self.count * episode_bytes(self.layout, jobs)
        check_memory(f"{self.count:,} episodes at once", size, "use fewer, or a smaller window")

    def _reserve(self, owner: object, rows: int) -> int:
        held = len(self._rows_of.get(owner, ()))
        if held < rows:
            rows = max(rows, held * 3 // 2)  # outgrown rows are not used again, so outgrow them seldom
            first = max((taken.stop for taken in self._rows_of.values()), default=0)
            if first + rows > len(self.state.rows):
                size = max(first + rows, len(self.state.rows) * 3 // 2)
                pair_bytes = size * self.layout.max_cores * PairCost.dtype.itemsize
                check_memory("the episodes' cost tables", pair_bytes, "use fewer environments or conditions")
                self.state = self.state._replace(
                    pairs=_grown(self.state.pairs, size, axis=0), rows=_grown(self.state.rows, size, axis=0)
                )
            self._rows_of[owner] = range(first, first + rows)
        return self._rows_of[owner].start


def _grown(array: np.ndarray, size: int, axis: int) -> np.ndarray:
    grown = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    grown[tuple(map(slice, array.shape))] = array
    return grown


def _in_range(inverse: float) -> float:
    """A number that was stored as its inverse can round past the limit that it was on."""
    return float(np.clip(inverse, SMALLEST_COST, LARGEST_COST))


def actions_for(instance: Instance, mapping: Mapping, layout: GroupLayout) -> list[int]:
    """The actions that build `mapping`. Taking a job that is next in its queue takes no other off offer."""
    core_of = checked_mapping(instance, mapping).to_genome()[0]
    queues = [iter(queue) for queue in mapping.queues]
    due = np.array([next(queue, -2) for queue in queues])
    episode = GroupEpisodes(1, layout)
    episode.start_all(instance)
    actions: list[int] = []
    for step in range(instance.num_jobs):
        offered = episode.slot_jobs(0)
        ready = np.flatnonzero(due[core_of[offered]] == offered)
        if not len(ready):
            job, core = offered[0], core_of[offered[0]]
            raise InputError(
                f"window={layout.window} with order={layout.order!r} cannot reach this mapping: at step "
                f"{step} job {job} is on offer, but core {core} must first run job {due[core]}, and no job "
                "on offer is next in its queue; use window=None"
            )
        core = core_of[offered[ready[0]]]
        due[core] = next(queues[core], -2)
        actions.append(int(ready[0] * layout.max_cores + core))
        episode.step(np.array(actions[-1:], np.int64))
    return actions
