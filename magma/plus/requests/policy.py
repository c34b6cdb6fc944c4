"""What the dispatcher goes by: the instance's tables, a few weights, each job's genes, and its memory."""

from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.records import Record


class Tables(NamedTuple):
    """What never changes during a search. Times are in cycles."""

    alone: Floats  # jobs × cores, like the next two; infinite where forbidden
    transfer: Floats  # the time of the bytes at the full bandwidth
    energy_price: Floats  # zeros unless energy counts
    core_kind: Ints
    tail: Floats  # one a job, like the rest: the longest path from its start that the objective waits for
    due: Floats  # when that path should end; empty unless misses count
    priced: Floats  # its least cost at the resources' prices; 0 for `antt` and `misses`


class Weights(NamedTuple):
    """The defaults suit the makespan. All are positive."""

    resource_worth: float = 1.0  # of keeping the chip busy, beside the urgency of the jobs in view
    work_power: float = 2.0  # that worth grows with the work left over the longest path left
    least_price: float = 0.05  # added to the cores' prices, in all
    bandwidth_price: float = 1.0  # a factor on it
    bandwidth_use: float = 0.5  # for taking up spare bandwidth
    harm: float = 0.5  # for slowing the running jobs
    stall: float = 0.5  # for being slowed by them
    usual_stall: float = 0.2  # how much longer a hungry job is expected to take than alone
    regret: float = 1.0  # for costing more here than on the best core
    impatience: float = 1.0  # how much a long wait for that core excuses the regret
    eagerness: float = 0.3  # how much of it is excused anyway
    blocking: float = 1.0  # for delaying a request that is about to arrive
    deadline_power: float = 1.0  # urgency grows with the path left over the time left
    hope: float = 1.0  # a request is given up when its path left, times this, no longer fits


class Genes(Record):
    """One job's."""

    urgency: float  # its logarithm
    fussiness: float  # a factor on its regret
    favoured_kind: int  # of core
    favour: float  # a factor on its cost there


class Policy(NamedTuple):
    """All that decides one run."""

    weights: Weights
    core_prices: Floats
    bandwidth_price: float
    genes: np.ndarray


class Desk(NamedTuple):
    """The dispatcher's working memory. After a run, the first two complete the mapping."""

    cores: Ints  # one a job, like the next five
    holds: Floats  # 0 unless the job was kept waiting beside its idle core
    ready_at: Floats
    urgency: Floats
    keys: Floats
    heap: Ints
    idle_since: Floats  # one a core, like the next
    busy_for: Floats


def new_desk(jobs: int, cores: int) -> Desk:
    return Desk(
        cores=np.empty(jobs, np.int64),
        holds=np.empty(jobs),
        ready_at=np.empty(jobs),
        urgency=np.empty(jobs),
        keys=np.empty(jobs),
        heap=np.empty(jobs, np.int64),
        idle_since=np.empty(cores),
        busy_for=np.empty(cores),
    )
