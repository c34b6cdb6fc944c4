"""How each method served each tenant, over all of a workload's instances."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from m3e_bench.report.bootstrap import Estimate, mean_estimate
from m3e_bench.report.grid import Grid, Searches
from m3e_bench.report.groups import group_by
from m3e_bench.report.statistics import best_first, reference_of
from m3e_env.analysis import Answers, TenantAnswers, pooled_tenants
from m3e_env.base.arrays import Floats, Ints

MOST_MISSED = 0.01  # a tenant is on time if it misses no more than this share


@dataclass(frozen=True, kw_only=True)
class TenantLine:
    workload: str
    title: str  # the tenant's name, after its workload's if the run has several
    method: str
    tenant: TenantAnswers  # of its requests in all of the method's searches together
    repeats: int  # the method's searches of each instance
    behind: Estimate | None  # its missed share less that under the reference, paired by instance and seed

    @property
    def hardship(self) -> tuple[float, float]:
        """Orders tenants by their misses, and then by how much they are slowed."""
        return self.tenant.missed or 0.0, self.tenant.antt


def tenant_lines(grid: Grid) -> list[TenantLine]:
    """By workload, then tenant, then rank. A method that failed on a workload has no line for it."""
    workloads, reference, lines = group_by(grid.cases, "workload"), reference_of(grid), []
    methods = best_first(grid)
    for workload, indices in workloads.items():
        served = {s.label: found for s in methods if (found := _answers(s, indices)) is not None}
        weights = {label: _late_and_due(found) for label, found in served.items()}
        pooled = {label: pooled_tenants(found.ravel().tolist()) for label, found in served.items()}
        for tenants in zip(*pooled.values(), strict=True):
            for label, tenant in zip(pooled, tenants, strict=True):
                behind = None
                if tenant.missed is not None and reference.label in weights.keys() - {label}:
                    ours, theirs = weights[label][tenant.name], weights[reference.label][tenant.name]
                    behind = _paired(ours, theirs, grid.draws[indices])
                title = f"{workload}: {tenant.name}" if len(workloads) > 1 else tenant.name
                lines.append(
                    TenantLine(
                        workload=workload,
                        title=title,
                        method=label,
                        tenant=tenant,
                        repeats=served[label][0].size,
                        behind=behind,
                    )
                )
    return lines


def worst_tenant(lines: Sequence[TenantLine], method: str) -> TenantLine | None:
    own = [line for line in lines if line.method == method]
    return max(own, key=lambda line: line.hardship, default=None)


def is_on_time(missed: float) -> bool:
    return missed <= MOST_MISSED * (1 + 1e-9)  # one in a hundred, however its weights round


def all_on_time(tenants: Sequence[TenantAnswers]) -> bool | None:
    """Whether each tenant with deadlines meets 99% of them. None where there are no deadlines."""
    missed = [tenant.missed for tenant in tenants if tenant.missed is not None]
    return is_on_time(max(missed)) if missed else None


def mean_misses(searches: Sequence[Answers]) -> float | None:
    shares = [found.misses for found in searches if found.misses is not None]
    return statistics.fmean(shares) if shares else None


def _answers(searches: Searches, indices: Sequence[int]) -> np.ndarray | None:
    """As (instances, checkpoints, seeds), or None unless every search has them."""
    every = np.empty(len(searches.rows), object)
    every[:] = searches.answers
    found = every.reshape(searches.shape)[indices]
    return found if all(found.flat) else None


def _late_and_due(found: np.ndarray) -> dict[str, Floats]:
    """For each tenant, the weights of its late requests and of all with deadlines, in each search."""
    weights: dict[str, Floats] = {}
    for place, each in np.ndenumerate(found):
        served = each.requests
        for tenant in each.tenants:
            if tenant.missed is not None:
                due = served.weight[(served.tenant == tenant.name) & np.isfinite(served.deadline)].sum()
                both = weights.setdefault(tenant.name, np.zeros((2, *found.shape)))
                both[:, *place] = tenant.missed * due, due
    return weights


def _paired(ours: Floats, theirs: Floats, draws: Ints) -> Estimate:
    """An instance counts by its requests, so the estimate is the difference of the two pooled shares."""
    due = ours[1, :, 0, 0]
    late = (ours[0][:, :, None] - theirs[0][:, None])[due > 0] / due[due > 0].mean()
    return mean_estimate(late.reshape(len(late), -1, late.shape[-1]), draws[due > 0])
