"""The types of `M3E-v0`: the records that its kernels work on, and its spaces.

docs/group-environment.md defines both observations. A change to either needs a new id, and a new
`OBSERVATION_VERSION` so that stored policies refuse it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from m3e_env.base.errors import unknown_name
from m3e_env.base.records import Int32, Record
from m3e_env.envs.spaces import BaseLayout, RawArray, amounts, codes, indices
from m3e_env.problem.instance import Instance

ORDERS = ("longest", "ends", "given")
ENDS, GIVEN = ORDERS.index("ends"), ORDERS.index("given")
PENDING, PLACED = 1, 2  # `job_status`; padding is 0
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


class PairCost(Record):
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
    rank: int  # how many distinct lengths are greater


class GroupEpisode(Record):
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
    head: int  # the jobs still to place are at the places head to tail − 1 of `GroupJob.pending`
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


class LoadNode(Record):
    """A moment at which the load changes. A linked list of them gives the load through no-stall time."""

    time: float
    load: float  # demand over bandwidth, from here to the next node
    next: int


class GroupJob(Record):
    """One job in one episode."""

    row: Int32  # its costs
    pending: Int32  # not about this job: the one at this place in the order of offer
    core: Int32  # −1 until it is placed
    step: Int32  # the step that placed it


class GroupState(NamedTuple):
    pairs: np.ndarray  # PairCost: rows × max_cores
    rows: np.ndarray  # CostRow
    episodes: np.ndarray  # GroupEpisode
    cores: np.ndarray  # CoreState: episodes × max_cores
    nodes: np.ndarray  # LoadNode: episodes × (max_jobs + 2)
    jobs: np.ndarray  # GroupJob: episodes × max_jobs


def new_state(count: int, max_jobs: int, max_cores: int) -> GroupState:
    return GroupState(
        np.zeros((0, max_cores), PairCost.dtype),
        np.zeros(0, CostRow.dtype),
        np.zeros(count, GroupEpisode.dtype),
        np.zeros((count, max_cores), CoreState.dtype),
        np.zeros((count, max_jobs + 2), LoadNode.dtype),
        np.zeros((count, max_jobs), GroupJob.dtype),
    )


def write_costs(state: GroupState, first_row: int, instance: Instance) -> int:
    """Put an instance's jobs into the rows from `first_row` on, and count their ranks."""
    place = slice(first_row, first_row + instance.num_jobs)
    pairs, rows = state.pairs[place, : instance.num_cores], state.rows[place]
    length = instance.latency.min(axis=1)
    pairs["latency"], pairs["demand"] = instance.latency, instance.demand
    pairs["energy"] = 0.0 if instance.energy is None else instance.energy
    pairs["speed"] = length[:, None] / instance.latency
    rows["length"] = length
    rows["least_bytes"] = (instance.latency * instance.demand).min(axis=1)
    rows["least_energy"] = pairs["energy"].min(axis=1)
    fastest = instance.latency == length[:, None]
    rows["fastest_demand"] = np.where(fastest, instance.demand, np.inf).min(axis=1)
    distinct = np.unique(-length)
    rows["rank"] = np.searchsorted(distinct, -length)
    return len(distinct)


class GroupRaw(NamedTuple):
    """Either the spaces, or arrays with a row for each episode."""

    latency: Any
    demand: Any
    energy: Any
    bandwidth: Any
    static_energy: Any
    job_status: Any
    job_core: Any
    job_end: Any
    core_valid: Any
    core_end: Any
    stall: Any
    slot_jobs: Any


@dataclass(frozen=True)
class GroupLayout(BaseLayout):
    window: int | None
    order: str
    max_jobs: int  # binds only when the window is None, or the observation raw
    max_cores: int
    observation: str = "features"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_observable()
        if self.order not in ORDERS:
            raise unknown_name("order", self.order, ORDERS)

    @property
    def needs_every_job(self) -> bool:
        return self.window is None or self.raw

    def feature_names(self, objective: str) -> tuple[str, ...]:
        return FEATURES

    def raw_spaces(self) -> dict[str, RawArray]:
        jobs, cores = self.max_jobs, self.max_cores
        return GroupRaw(
            latency=amounts(jobs, cores),
            demand=amounts(jobs, cores),
            energy=amounts(jobs, cores),
            bandwidth=amounts(1),
            static_energy=amounts(1),
            job_status=codes(jobs, most=PLACED),
            job_core=indices(jobs, below=cores),
            job_end=amounts(jobs),
            core_valid=codes(cores),
            core_end=amounts(cores),
            stall=amounts(1),
            slot_jobs=indices(self.slots, below=jobs),
        )._asdict()

    @classmethod
    def around(cls, instance: Instance, window: int | None, order: str) -> "GroupLayout":
        """The layout that holds this instance with no padding of cores."""
        return cls(window, order, instance.num_jobs, instance.num_cores)
