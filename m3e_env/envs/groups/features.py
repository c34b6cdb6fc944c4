"""The observation: the same scale-free features for each (slot, core) pair.

docs/group-environment.md defines each one. They are part of `M3E-v0`: a change needs a new id, and a new
`OBSERVATION_VERSION` so that stored policies refuse it.
"""

import numpy as np

from m3e_env.base.compiled import kernel
from m3e_env.envs.compression import compress
from m3e_env.envs.groups.dynamics import added_stall, place_of_slot, value_of
from m3e_env.envs.groups.state import CostRow, Episode, State

OBSERVATION_VERSION = 1
FEATURES = (
    "valid",
    "latency_regret",
    "finish_regret",
    "finish_gap",
    "overrun",
    "finish_above_level",
    "room",
    "load",
    "stall",
    "stall_regret",
    "growth_regret",
    "transfer_regret",
    "free_bandwidth",
    "load_at_start",
    "core_worth",
    "price_regret",
    "core_affinity",
    "energy_regret",
    "job_size",
    "job_share",
    "work_left",
    "pressure",
    "idle_bandwidth",
    "fill_left",
    "slack",
    "jobs_left",
)
_WIDTH = len(FEATURES)
_TINY = 1e-9  # keeps a ratio finite where its divisor has run out


@kernel
def observe(state: State, index: int, observation: np.ndarray) -> None:
    """Write one episode's flat observation. Padding, and all of a finished episode, is zero."""
    episode, cores, jobs = state.episodes[index], state.cores[index], state.jobs[index]
    offered = min(episode.window, episode.tail - episode.head)
    if offered * episode.cores * _WIDTH < len(observation):
        for place in range(len(observation)):
            observation[place] = 0.0
    if offered == 0:
        return
    # The level is where all cores would end if the pending work could be poured over them.
    work_left = max(episode.work_left, _TINY * episode.longest)
    poured = work_left * work_left
    total_worth = _TINY * work_left
    for core in range(episode.cores):
        worth = max(cores[core].worth, 0.0)
        poured += worth * cores[core].end
        total_worth += worth
    level = poured / max(total_worth, work_left)
    stride = len(cores) * _WIDTH
    for slot in range(offered):
        row = jobs[jobs[place_of_slot(episode, slot)].pending].row
        features = observation[slot * stride : slot * stride + episode.cores * _WIDTH]
        _describe_job(episode, cores, state.nodes[index], state.rows[row], state.pairs[row], level, features)
        compress(features)


@kernel
def _describe_job(
    episode: Episode,
    cores: np.ndarray,
    nodes: np.ndarray,
    row: CostRow,
    pairs: np.ndarray,
    level: float,
    features: np.ndarray,
) -> None:
    length, least_transfer = row.length, row.least_bytes * episode.per_bandwidth
    horizon = max(episode.span, episode.longest, level)
    per_horizon, per_length, per_solo = 1.0 / horizon, 1.0 / length, 1.0 / max(length, least_transfer)
    other_work = max(episode.work_left - length, 0.0)
    prior = 1e-3 * length  # with nothing else pending, all cores are worth the same

    first_finish = least_stall = least_growth = least_price = np.inf
    top_worth = prior
    for choice in range(episode.cores):
        core, pair = cores[choice], pairs[choice]
        finish = core.end + pair.latency
        core.stall = added_stall(nodes, core.node, finish, pair.demand * episode.per_bandwidth)
        makespan = max(episode.span, finish) + episode.stall + core.stall
        core.growth = value_of(episode, makespan, episode.energy + pair.energy)
        worth = max(core.worth - length * pair.speed, 0.0) + prior
        first_finish, least_stall = min(first_finish, finish), min(least_stall, core.stall)
        least_growth, least_price = min(least_growth, core.growth), min(least_price, worth * pair.latency)
        top_worth = max(top_worth, worth)

    per_growth = per_solo * episode.time_scale / episode.scale
    per_worth, per_price = 1.0 / top_worth, 1.0 / least_price
    per_energy = 1.0 / max(row.least_energy, 1e-60)
    job_share = length * episode.cores / (other_work + length)
    work_left = 4.0 * other_work * per_horizon / episode.cores
    jobs_left = 0.25 * (episode.tail - episode.head) / episode.cores
    for choice in range(episode.cores):
        core, pair = cores[choice], pairs[choice]
        finish, load = core.end + pair.latency, pair.demand * episode.per_bandwidth
        worth = max(core.worth - length * pair.speed, 0.0) + prior
        own_affinity = length * (pair.speed * pair.speed) * (pair.speed * pair.speed)
        out = features[choice * _WIDTH :]
        out[0] = 1.0
        out[1] = (pair.latency - length) * per_length
        out[2] = (finish - first_finish) * per_length
        out[3] = 8.0 * (finish - first_finish) * per_horizon
        out[4] = (finish - horizon) * per_length
        out[5] = 8.0 * (finish - level) * per_horizon
        out[6] = 4.0 * (horizon - core.end) * per_horizon
        out[7] = 2.0 * load
        out[8] = 4.0 * core.stall * per_solo
        out[9] = 4.0 * (core.stall - least_stall) * per_solo
        out[10] = 4.0 * (core.growth - least_growth) * per_growth
        out[11] = 4.0 * (pair.latency * load - least_transfer) * per_solo
        out[12] = 4.0 * min(max(load - core.stall * pair.speed * per_length, 0.0), 1.0)
        out[13] = 2.0 * nodes[core.node].load
        out[14] = 4.0 * worth * per_worth
        out[15] = worth * pair.latency * per_price - 1.0
        out[16] = 2.0 * max(core.affinity - own_affinity, 0.0) * per_horizon
        out[17] = (pair.energy - row.least_energy) * per_energy
        out[18] = 16.0 * length * per_horizon
        out[19] = 4.0 * job_share
        out[20] = work_left
        out[21] = 2.0 * (episode.transfer + episode.transfer_left) * per_horizon
        out[22] = 4.0 * (horizon + episode.stall - episode.transfer) * per_horizon
        out[23] = 4.0 * episode.fill_left * per_horizon
        out[24] = 8.0 * (horizon - level) * per_horizon
        out[25] = jobs_left
