"""One seed's requests as bare arrays, and the edges that join one run of a model to the next."""

from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.problem.instance import Instance


class Draw(NamedTuple):
    """In order of arrival. Times are in cycles."""

    rows: Ints  # each job's row in the generator's `pool`
    starts: Ints  # request r is the jobs from starts[r] up to starts[r + 1]
    tenant: Ints  # one a request, like the next four: its tenant's request in the pool
    arrival: Floats
    deadline: Floats  # infinite where there is none
    weight: Floats
    alone: Floats  # or 0 where it is the longest path
    edges: Ints  # (earlier, later) pairs of jobs, in no particular order
    noise: Floats | None = None  # each job's true latency over the pool's
    droppable: Flags | None = None  # one a request; None where no tenant drops any
    # The rest is None in a scenario without conversations.
    token: Ints | None = None  # one a request, like the next
    allowance: Floats | None = None  # or 0 where none is stated
    costs: dict[str, Floats] | None = None  # the jobs' tables, in place of the pool's


def joining_edges(earlier: Instance, later: Instance) -> Ints:
    """One run follows another by an edge from each last job of the one to each first job of the other."""
    lasts, firsts = last_jobs(earlier), first_jobs(later)
    return np.column_stack([np.repeat(lasts, len(firsts)), np.tile(firsts, len(lasts))])


def first_jobs(run: Instance) -> Ints:
    return np.flatnonzero(np.diff(run.graph.first_predecessor) == 0)


def last_jobs(run: Instance) -> Ints:
    return np.flatnonzero(np.diff(run.graph.first_successor) == 0)
