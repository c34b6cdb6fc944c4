"""The linear program behind the lower bound, over kinds of jobs and kinds of cores.

With x the jobs of each kind on each kind of core, and C the latest no-stall finish, it minimises T under

    each kind of core's mean work ≤ C,    C + the jobs' own stalls ≤ T,    traffic / bandwidth ≤ T

A ceiling on C says more: longer jobs do not fit, and a core holds only so many big ones. So the range of
C is split, and the least bound of any part holds for the whole.
"""

import heapq
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from m3e_env.instance import Instance
from m3e_env.scoring import Floats, Ints

MAX_CELLS = 2**21  # jobs × cores
MAX_PAIRS = 50_000  # kinds of jobs × kinds of cores
_MAX_SPLITS = 12
_PAIRS_FOR_SPLITS = 20_000  # pairs × splits
_PARTS = np.arange(1, 10)  # a core's time is cut into this many equal parts, to count big jobs
_PENALTY = 100.0  # for breaking a count, so that every program has a solution and so has duals


class Relaxation(NamedTuple):
    """The program's solution for C from `low` to `high`. Tables are kinds of jobs × kinds of cores."""

    bound: float
    low: float
    high: float
    finish: float  # the largest C that the solution allows
    shares: Floats  # x
    prices: Floats  # what each pair costs under the duals


def pair_costs(latency: Floats, load: Floats) -> tuple[Floats, Floats]:
    """The cycles that a job stalls even alone, and the cycles that its bytes take at full bandwidth."""
    return latency * np.maximum(load - 1.0, 0.0), latency * load


@dataclass(frozen=True)
class Program:
    """An instance with equal jobs and equal cores merged. Make it with `merged_program`."""

    job_kind: Ints
    core_kind: Ints
    latency: Floats
    load: Floats  # demand / bandwidth

    @cached_property
    def job_counts(self) -> Ints:
        return np.bincount(self.job_kind)

    @cached_property
    def core_counts(self) -> Ints:
        return np.bincount(self.core_kind)

    @cached_property
    def alone(self) -> Floats:
        return self.latency * np.maximum(self.load, 1.0)

    @cached_property
    def ceiling(self) -> float:
        """No optimum is above this: jobs never take longer together than one after another."""
        return float(self.job_counts @ self.alone.min(axis=1)) * (1.0 + 1e-9)

    def relax(self) -> Relaxation:
        """The program for any C."""
        longest = np.where(self.alone <= self.ceiling, self.latency, np.inf).min(axis=1).max()
        return self._relax_between(float(longest), self.ceiling)

    def tighten(self, whole: Relaxation) -> Relaxation:
        """Split the range of C where that helps, and return the part with the least bound."""
        parts = [whole]
        for _ in range(min(_MAX_SPLITS, _PAIRS_FOR_SPLITS // self.latency.size)):
            least = parts[0]
            middle = self._split_point(least)
            if middle is None:
                break
            heapq.heappop(parts)
            for low, high in (least.low, middle), (middle, least.high):
                part = self._relax_between(low, high)
                heapq.heappush(parts, part._replace(bound=max(part.bound, least.bound)))
        return parts[0]

    def _sizes(self, high: float) -> Floats:
        """Parts × jobs × cores: the whole parts of `high` that a job exceeds. One part is never counted."""
        return np.floor(_PARTS[:, None, None] * (np.minimum(self.latency / high, 2.0) * (1.0 - 1e-14)))

    def _split_point(self, part: Relaxation) -> float | None:
        """A value of C at which the counts change, or None if no split can raise this part's bound."""
        room = np.outer(_PARTS - 1, self.core_counts)
        if ((self._sizes(part.finish * (1.0 + 1e-9)) * part.shares).sum(axis=1) <= room + 1e-6).all():
            return None
        ratios = np.unique([parts / filled for parts in _PARTS for filled in range(1, parts + 1)])
        points = np.outer(ratios, self.latency).ravel() * (1.0 - 1e-12)
        points = points[(part.low < points) & (points < part.high)]
        wanted = 1.1 * part.finish if part.high > 1.2 * part.finish else (part.finish + part.high) / 2
        return float(points[np.abs(points - wanted).argmin()]) if len(points) else None

    def _relax_between(self, low: float, high: float) -> Relaxation:
        from scipy import optimize, sparse

        jobs, cores, kinds = self.job_counts, self.core_counts, len(self.core_counts)
        stall, traffic = pair_costs(self.latency, self.load)
        usable = (self.alone <= self.ceiling) & (self.latency <= high)
        job, core = np.nonzero(usable)
        pairs = np.arange(len(job))
        unit = max(low, self.ceiling / cores.sum())  # near T, which keeps any costs in HiGHS's range
        work = self.latency / cores / unit
        # Each count allows a mean of at most 1 over the cores of a kind. The last one is C ≤ high.
        sizes = self._sizes(high)[1:] / np.outer(_PARTS[1:] - 1, cores)[:, None]
        counts = np.concatenate([sizes, [self.latency / high / cores]])

        by_kind = [sparse.coo_array((table[usable], (core, pairs)), (kinds, len(job))) for table in (*counts, work)]
        totals = sparse.coo_array(np.stack([stall[usable], traffic[usable]]) / unit)
        num_counts = len(counts) * kinds
        extras = np.zeros((num_counts + kinds + 2, 3))  # the columns of the excess over counts, C and T
        extras[:num_counts, 0] = extras[num_counts:-2, 1] = extras[-2:, 2] = -1.0
        extras[-2, 1] = 1.0
        bounds = np.tile([0.0, np.inf], (len(job) + 3, 1))
        bounds[-2, 0] = low / unit
        found = optimize.linprog(
            np.append(np.zeros(len(job)), [_PENALTY, 0.0, 1.0]),
            sparse.hstack([sparse.vstack([*by_kind, totals]), sparse.coo_array(extras)]),
            np.append(np.ones(num_counts), np.zeros(kinds + 2)),
            sparse.coo_array((np.ones(len(job)), (job, pairs)), (len(jobs), len(job) + 3)),
            jobs,
            bounds,
            method="highs-ipm" if len(jobs) > 1_000 else "highs-ds",
        )
        shares = np.zeros(usable.shape)
        if not found.success:
            shares[np.arange(len(jobs)), self.alone.argmin(axis=1)] = jobs
            return Relaxation(low, low, high, high, shares, self.alone)
        shares[usable] = found.x[:-3]

        # Any prices that are not negative prove a bound, so HiGHS's tolerances cannot make it too high.
        duals = np.maximum(-found.ineqlin.marginals, 0.0)
        of_counts, of_work = duals[:num_counts].reshape(-1, 1, kinds), duals[num_counts:-2]
        of_stall, of_traffic = max(duals[-2], of_work.sum()), duals[-1]
        prices = unit * (of_work * work + (of_counts * counts).sum(axis=0)) + of_stall * stall + of_traffic * traffic
        proof = jobs @ np.where(usable, prices, np.inf).min(axis=1)
        proof += (of_stall - of_work.sum()) * low - of_counts.sum() * unit
        finish = np.clip(found.x[-1] * unit - (shares * stall).sum(), low, high)
        bound = max(low, proof / max(of_stall + of_traffic, 1.0))
        return Relaxation(float(bound), low, high, float(finish), shares, prices)


def merged_program(instance: Instance, *, by_energy: bool = False) -> Program | None:
    """None for an instance that is too large. `by_energy` keeps apart what differs in energy alone."""
    if instance.latency.size > MAX_CELLS:
        return None
    tables = [instance.latency, instance.demand / instance.bytes_per_cycle]
    if by_energy and instance.energy is not None:
        tables.append(instance.energy)
    core_kind, cores = _kinds_of(np.vstack(tables).T)
    job_kind, jobs = _kinds_of(np.hstack([table[:, cores] for table in tables]))
    if len(jobs) * len(cores) > MAX_PAIRS:
        return None
    return Program(job_kind, core_kind, *(table[np.ix_(jobs, cores)] for table in tables[:2]))


def _kinds_of(rows: Floats) -> tuple[Ints, Ints]:
    """Each row's kind, where equal rows share one, and each kind's first row."""
    kinds: dict[bytes, int] = {}
    kind_of = np.array([kinds.setdefault(row.tobytes(), len(kinds)) for row in rows])
    return kind_of, np.unique(kind_of, return_index=True)[1]
