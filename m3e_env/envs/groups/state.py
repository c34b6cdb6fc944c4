"""The memory that the episode kernels work on: record arrays with one row for each episode."""

from typing import NamedTuple

import numpy as np

from m3e_env.base.records import Int32, Record
from m3e_env.problem.instance import Instance

ORDERS = ("longest", "ends", "given")
ENDS, GIVEN = ORDERS.index("ends"), ORDERS.index("given")


class Pair(Record):
    """One kind of job on one core."""

    latency: float  # cycles, with no stall
    demand: float  # bytes per cycle
    energy: float  # joules; zero where unknown
    speed: float  # the job's length over its latency here


class CostRow(Record):
    """One kind of job. Episodes point at rows, so a reset copies no table."""

    length: float  # its latency on its fastest core
    least_bytes: float  # over the cores
    least_energy: float
    fastest_demand: float  # its least demand on a core where it is fastest
    rank: float  # in [0, 1), lowest for the longest


class Episode(Record):
    """An episode's settings and totals. A transfer is bytes over bandwidth, so it is in cycles too."""

    per_bandwidth: float  # cycles per byte
    static_power: float  # watts
    cycle_seconds: float
    scale: float  # what rewards are divided by
    time_scale: float  # a makespan that no mapping is below
    longest: float  # the greatest length of a job
    span: float  # the latest end, in no-stall time
    stall: float  # the cycles lost so far; the makespan is span + stall
    transfer: float  # of the placed jobs
    energy: float  # of the placed jobs
    value: float  # the objective so far
    work_left: float  # the pending jobs' lengths
    transfer_left: float  # their least transfers
    fill_left: float  # their lengths, each times the share of the bandwidth that it takes on its fastest core
    jobs: int
    cores: int
    head: int  # the jobs still to place are at the places head to tail − 1 of `Job.pending`
    tail: int
    window: int
    order: int  # an index into ORDERS
    objective: int  # an `Objective.code`


class CoreState(Record):
    """One core in one episode."""

    end: float  # of its queue, in no-stall time
    worth: float  # the pending work, weighted by this core's speed
    affinity: float  # the same, by the fourth power of the speed
    stall: float  # scratch: the stall that the job being described would add here
    growth: float  # scratch: the objective with that job here
    node: int  # the node at `end`


class Node(Record):
    """A moment at which the load changes. A linked list of them gives the load through no-stall time."""

    time: float
    load: float  # demand over bandwidth, from here to the next node
    next: int


class Job(Record):
    """One job in one episode."""

    row: Int32  # its costs
    pending: Int32  # not about this job: the one at this place in the order of offer
    core: Int32  # −1 until it is placed
    step: Int32  # the step that placed it


class State(NamedTuple):
    pairs: np.ndarray  # Pair: rows × max_cores
    rows: np.ndarray  # CostRow
    episodes: np.ndarray  # Episode
    cores: np.ndarray  # CoreState: episodes × max_cores
    nodes: np.ndarray  # Node: episodes × (max_jobs + 2)
    jobs: np.ndarray  # Job: episodes × max_jobs


def new_state(count: int, max_jobs: int, max_cores: int) -> State:
    return State(
        np.zeros((0, max_cores), Pair.dtype),
        np.zeros(0, CostRow.dtype),
        np.zeros(count, Episode.dtype),
        np.zeros((count, max_cores), CoreState.dtype),
        np.zeros((count, max_jobs + 2), Node.dtype),
        np.zeros((count, max_jobs), Job.dtype),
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
