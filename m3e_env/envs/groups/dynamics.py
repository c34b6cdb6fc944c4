"""The compiled dynamics: start an episode, and append one job to one core at its exact cost."""

import numpy as np

from m3e_env.base.arrays import Floats
from m3e_env.base.compiled import kernel
from m3e_env.envs.groups.state import ENDS, GIVEN, CostRow, Episode, State
from m3e_env.problem.objectives import objective_value
from m3e_env.simulation.closed_form import stall_rate
from m3e_env.simulation.genomes import SortSpace, sort_jobs


@kernel
def start(state: State, index: int, ranks: Floats, space: SortSpace) -> None:
    """Begin an episode whose settings, and whose jobs' rows, are in place."""
    episode, cores, jobs, nodes = (
        state.episodes[index],
        state.cores[index],
        state.jobs[index],
        state.nodes[index],
    )
    episode.head, episode.tail = 0, episode.jobs
    episode.span = episode.stall = episode.transfer = episode.energy = episode.value = 0.0
    episode.work_left = episode.transfer_left = episode.fill_left = episode.longest = 0.0
    nodes[0].time, nodes[0].load, nodes[0].next = 0.0, 0.0, 1
    nodes[1].time = np.inf
    for core in cores:
        core.end = core.worth = core.affinity = 0.0
        core.node = 0
    least_energy = 0.0
    for job in range(episode.jobs):
        row = state.rows[jobs[job].row]
        _count_pending(episode, cores, row, state.pairs[jobs[job].row], 1.0)
        episode.longest = max(episode.longest, row.length)
        least_energy += row.least_energy
        ranks[job] = 0.0 if episode.order == GIVEN else row.rank
        jobs[job].core = -1
    sort_jobs(ranks, space)
    for place in range(episode.jobs):
        jobs[place].pending = space.order[place]
    episode.time_scale = max(episode.longest, episode.work_left / episode.cores, episode.transfer_left)
    scale = value_of(episode, episode.time_scale, least_energy)
    episode.scale = scale if scale > 0.0 else 1.0  # every energy may be zero


@kernel
def assign(state: State, index: int, action: int) -> float:
    """Take one action in an unfinished episode, and return its reward."""
    episode, cores, jobs, nodes = (
        state.episodes[index],
        state.cores[index],
        state.jobs[index],
        state.nodes[index],
    )
    slot, choice = action // len(cores), action % len(cores)
    offered = min(episode.window, episode.tail - episode.head)
    slot = slot if slot < offered else slot % offered
    choice = choice if choice < episode.cores else choice % episode.cores
    step = episode.jobs - (episode.tail - episode.head)
    job = jobs[_take_pending(episode, jobs, slot)]
    job.core, job.step = choice, step

    core, pair = cores[choice], state.pairs[job.row, choice]
    finish, load = core.end + pair.latency, pair.demand * episode.per_bandwidth
    episode.stall += added_stall(nodes, core.node, finish, load)
    _add_load(nodes, core.node, step + 2, finish, load)
    core.end, core.node = finish, step + 2
    episode.span = max(episode.span, finish)
    episode.transfer += pair.latency * load
    episode.energy += pair.energy
    _count_pending(episode, cores, state.rows[job.row], state.pairs[job.row], -1.0)

    before = episode.value
    episode.value = value_of(episode, episode.span + episode.stall, episode.energy)
    return (before - episode.value) / episode.scale


@kernel
def value_of(episode: Episode, makespan: float, energy: float) -> float:
    return objective_value(episode.objective, makespan, energy, episode.static_power, episode.cycle_seconds)


@kernel
def added_stall(nodes: np.ndarray, first: int, finish: float, load: float) -> float:
    """The cycles that everyone loses if `load` is added from node `first` until `finish`."""
    added = 0.0
    node = nodes[first]
    while True:
        following = nodes[np.uint64(node.next)]
        duration = min(following.time, finish) - node.time
        added += duration * (stall_rate(node.load + load) - stall_rate(node.load))
        if following.time > finish:
            return added
        node = following


@kernel
def place_of_slot(episode: Episode, slot: int) -> int:
    """Where in the pending list a slot's job is."""
    offered = min(episode.window, episode.tail - episode.head)
    if episode.order == ENDS and slot >= (offered + 1) // 2:
        return episode.tail - offered + slot
    return episode.head + slot


@kernel
def _take_pending(episode: Episode, jobs: np.ndarray, slot: int) -> int:
    place = place_of_slot(episode, slot)
    job = jobs[place].pending
    if place - episode.head <= episode.tail - place:  # close the gap from the nearer end
        for gap in range(place, episode.head, -1):
            jobs[gap].pending = jobs[gap - 1].pending
        episode.head += 1
    else:
        episode.tail -= 1
        for gap in range(place, episode.tail):
            jobs[gap].pending = jobs[gap + 1].pending
    return job


@kernel
def _add_load(nodes: np.ndarray, first: int, unused: int, finish: float, load: float) -> None:
    node = nodes[first]
    while nodes[node.next].time <= finish:
        node.load += load
        node = nodes[node.next]
    nodes[unused].time, nodes[unused].load, nodes[unused].next = finish, node.load, node.next
    node.load += load
    node.next = unused


@kernel
def _count_pending(episode: Episode, cores: np.ndarray, row: CostRow, pairs: np.ndarray, sign: float) -> None:
    work = sign * row.length
    episode.work_left += work
    episode.transfer_left += sign * row.least_bytes * episode.per_bandwidth
    episode.fill_left += work * min(1.0, row.fastest_demand * episode.per_bandwidth)
    for core in range(episode.cores):
        speed = pairs[core].speed
        cores[core].worth += work * speed
        cores[core].affinity += work * (speed * speed) * (speed * speed)
