"""The samples that the dispatcher and the queue edits take, on their way to the counter."""

from typing import NamedTuple

import numpy as np

from m3e_env import SampleCounter
from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.checks import LARGEST_COST
from m3e_env.base.compiled import kernel
from m3e_env.simulation.dispatch import EventProblem, EventScratch, value_and_rank
from m3e_env.simulation.event_scorer import mapping_in_order
from magma.pacing import improvements_in


class Ledger(NamedTuple):
    """The best mapping so far, and the values of the samples that are not yet charged."""

    cores: Ints  # one a job, like the next two
    order: Ints
    holds: Floats
    rank: Floats  # one number, like the next
    samples: Ints
    values: Floats


def new_ledger(jobs: int, chunk: int) -> Ledger:
    cores, order = np.empty((2, jobs), np.int64)
    return Ledger(cores, order, np.zeros(jobs), np.array([np.inf]), np.zeros(1, np.int64), np.empty(chunk))


@kernel
def enter(
    ledger: Ledger, problem: EventProblem, cores: Ints, holds: Floats, makespan: float, scratch: EventScratch
) -> float:
    """Note the run in `scratch` as a sample, and return its rank."""
    ledger.values[ledger.samples[0]], rank = value_and_rank(problem, cores, makespan, scratch)
    ledger.samples[0] += 1
    if rank < ledger.rank[0]:
        ledger.rank[0] = rank
        for job in range(len(cores)):
            ledger.cores[job], ledger.order[job], ledger.holds[job] = (
                cores[job],
                scratch.started[job],
                holds[job],
            )
    return rank


def settle(ledger: Ledger, counter: SampleCounter) -> None:
    """Charge the samples, with the best mapping if it is among them."""
    values, mapping = ledger.values[: ledger.samples[0]], None
    if len(values) and ledger.rank[0] < counter.best_rank:
        holds = np.minimum(ledger.holds, LARGEST_COST)
        mapping = mapping_in_order(ledger.cores, ledger.order, counter.instance.num_cores, holds)
    counter.charge(len(values), None, improvements_in(values, counter.best_value), best_mapping=mapping)
    ledger.samples[0] = 0
