"""The linear program behind the lower bound, over kinds of jobs and kinds of cores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from m3e_env.instance import Instance
from m3e_env.scoring import Floats, Ints

MAX_CELLS = 2**21  # jobs × cores
MAX_PAIRS = 50_000  # kinds of jobs × kinds of cores


class Relaxation(NamedTuple):
    bound: float
    shares: Floats | None


def pair_costs(latency: Floats, load: Floats) -> tuple[Floats, Floats]:
    """The cycles that a job stalls even alone, and the cycles that its bytes take at full bandwidth."""
    return latency * np.maximum(load - 1.0, 0.0), latency * load


def kinds_of(rows: Floats) -> tuple[Ints, Ints]:
    """Each row's kind, where equal rows share one, and each kind's first row."""
    kinds: dict[bytes, int] = {}
    kind_of = np.array([kinds.setdefault(row.tobytes(), len(kinds)) for row in rows])
    return kind_of, np.unique(kind_of, return_index=True)[1]


@dataclass(frozen=True)
class Program:
    job_kind: Ints
    core_kind: Ints
    latency: Floats
    load: Floats

    def relax(self) -> Relaxation:
        from scipy import optimize, sparse

        jobs, cores = np.bincount(self.job_kind), np.bincount(self.core_kind)
        stall, traffic = pair_costs(self.latency, self.load)
        alone = self.latency + stall
        ceiling = jobs @ alone.min(axis=1)
        usable = alone <= ceiling
        longest = self.latency.min(axis=1).max()
        job, core = np.nonzero(usable)
        pairs = len(job)
        rows = np.zeros((len(cores) + 2, pairs + 2))
        unit = ceiling / cores.sum()
        rows[core, np.arange(pairs)] = self.latency[usable] / cores[core] / unit
        rows[-2, :pairs], rows[-1, :pairs] = stall[usable] / unit, traffic[usable] / unit
        rows[:-2, -2], rows[-2, -2], rows[-2:, -1] = -1.0, 1.0, -1.0
        each_once = sparse.csr_array((np.ones(pairs), (job, np.arange(pairs))), (len(jobs), pairs + 2))
        bounds = np.tile([0.0, np.inf], (pairs + 2, 1))
        bounds[-2, 0] = longest / unit
        cost = np.append(np.zeros(pairs + 1), 1.0)
        found = optimize.linprog(cost, sparse.csr_array(rows), np.zeros(len(rows)), each_once, jobs, bounds)
        if not found.success:
            return Relaxation(0.0, None)
        prices = np.maximum(-found.ineqlin.marginals, 0.0)
        spare = max(prices[-2] - prices[:-2].sum(), 0.0)
        total = spare + prices[:-2].sum() + prices[-1]
        priced = self.latency * prices[:-2] / cores + stall * prices[-2] + traffic * prices[-1]
        bound = (jobs @ np.where(usable, priced, np.inf).min(axis=1) + spare * longest) / total
        shares = np.zeros(usable.shape)
        shares[usable] = found.x[:pairs]
        return Relaxation(float(bound), shares)


def merged_program(instance: Instance) -> Program | None:
    """None for an instance that is too large."""
    if instance.latency.size > MAX_CELLS:
        return None
    latency, load = instance.latency, instance.demand / instance.bytes_per_cycle
    core_kind, cores = kinds_of(np.vstack([latency, load]).T)
    job_kind, jobs = kinds_of(np.hstack([latency[:, cores], load[:, cores]]))
    if len(jobs) * len(cores) > MAX_PAIRS:
        return None
    return Program(job_kind, core_kind, latency[np.ix_(jobs, cores)], load[np.ix_(jobs, cores)])
