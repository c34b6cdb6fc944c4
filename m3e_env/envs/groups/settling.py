"""The true end of an episode whose costs span so wide a range that the closed form may lose a job."""

import numpy as np

from m3e_env.base.checks import LARGEST_COST, SMALLEST_COST
from m3e_env.envs.groups.state import State
from m3e_env.problem.instance import Instance
from m3e_env.problem.mapping import Mapping
from m3e_env.simulation.simulator import simulate


def settle(state: State, index: int, objective: str) -> float:
    """Give a finished episode the simulator's makespan and value. Returns what its last reward lacks."""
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


def _in_range(inverse: float) -> float:
    """A number that was stored as its inverse can round past the limit that it was on."""
    return float(np.clip(inverse, SMALLEST_COST, LARGEST_COST))
