"""The memory that the episode kernels work on: record arrays with one row for each episode."""

from typing import NamedTuple

import numpy as np

from m3e_env.problem.instance import Instance

ORDERS = ("longest", "ends", "given")
LONGEST, ENDS, GIVEN = range(3)


def _record(floats: str, integers: str = "") -> np.dtype:
    return np.dtype([(n, "f8") for n in floats.split()] + [(n, "i8") for n in integers.split()], align=True)


# A row of costs is one kind of job. Episodes point at rows, so a reset copies no table.
# `speed` is the job's length over its latency on this core; `rank` is in [0, 1), lowest for the longest.
PAIR = _record("latency demand energy speed")
ROW = _record("length least_bytes least_energy fastest_demand rank")

# `span` is the latest end in no-stall time. A `transfer` is bytes over bandwidth, so it is in cycles too.
# The jobs still to place are pending[head:tail], in the order in which they are offered.
EPISODE = _record(
    "per_bandwidth static_power cycle_seconds scale time_scale longest span stall transfer energy value "
    "work_left transfer_left fill_left",
    "jobs cores head tail window order objective",
)
# `worth` and `affinity` are the pending work weighted by this core's speed, and by its fourth power.
CORE = _record("end worth affinity stall growth", "node")
# The load (demand over bandwidth) through no-stall time, as a linked list of the moments when it changes.
NODE = _record("time load", "next")
JOB = np.dtype([(name, "i4") for name in ("row", "pending", "core", "step")])


class State(NamedTuple):
    pairs: np.ndarray  # rows × max_cores
    rows: np.ndarray
    episodes: np.ndarray
    cores: np.ndarray  # episodes × max_cores
    nodes: np.ndarray  # episodes × (max_jobs + 2)
    jobs: np.ndarray  # episodes × max_jobs


def new_state(count: int, max_jobs: int, max_cores: int) -> State:
    return State(
        np.zeros((0, max_cores), PAIR),
        np.zeros(0, ROW),
        np.zeros(count, EPISODE),
        np.zeros((count, max_cores), CORE),
        np.zeros((count, max_jobs + 2), NODE),
        np.zeros((count, max_jobs), JOB),
    )


def write_costs(state: State, first_row: int, instance: Instance) -> None:
    """Put an instance's jobs into the rows from `first_row` on."""
    place = slice(first_row, first_row + instance.num_jobs)
    pairs, rows = state.pairs[place, : instance.num_cores], state.rows[place]
    length = instance.latency.min(axis=1)
    pairs["latency"], pairs["demand"] = instance.latency, instance.demand
    pairs["energy"] = 0.0 if instance.energy is None else instance.energy
    pairs["speed"] = length[:, None] / instance.latency
    rows["length"] = length
    rows["least_bytes"] = (instance.latency * instance.demand).min(axis=1)
    rows["least_energy"] = pairs["energy"].min(axis=1)
    rows["fastest_demand"] = np.where(instance.latency == length[:, None], instance.demand, np.inf).min(
        axis=1
    )
    rows["rank"] = np.searchsorted(np.sort(-length), -length) / len(length)
