"""How each method served the requests: overall, for each tenant, and in the long run."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from m3e_bench.intervals import Estimate, mean_estimate, ranks
from m3e_bench.measures import SERVICE_FIGURES
from m3e_bench.report.energy import mean_of
from m3e_bench.report.grid import Grid, Searches
from m3e_bench.report.groups import design_name, group_by
from m3e_bench.report.result_tables import scope, spread
from m3e_bench.report.statistics import Standing, best_first, paired_points, reference_of
from m3e_bench.report.table import ReportTable
from m3e_bench.report.text import (
    NOTHING,
    duration,
    joules,
    number,
    percent,
    rank_text,
    signed_percent,
    with_interval,
)
from m3e_bench.verdicts import Verdict
from m3e_env.analysis import Answers, TenantAnswers, xrbench_scores
from m3e_env.analysis.service import pooled_tenants
from m3e_env.base.arrays import Floats, Ints

VERDICT_NOTE = (
    "Requests are drawn until the 95% interval of the worst tenant's misses lies on one side of 1%, or "
    "--max-draws leaves it undecided. = marks a tie: the intervals overlap."
)
_MEANS = (*SERVICE_FIGURES[1:], "mean_latency", "energy")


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
        served = {s.label: found for s in methods if (found := served_in(s, indices)) is not None}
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


def verdict_on(grid: Grid, searches: Searches, indices: Sequence[int]) -> Verdict | None:
    """A method's on one design's cases: the runner's, or else what its searches there can say.

    They are exact where nothing is left to chance, and never decide "99% on time" otherwise.
    """
    found, cases = served_in(searches, indices), [grid.cases[index] for index in indices]
    if found is None:
        return None
    for case in cases:
        if drawn := grid.run.verdicts.get(case.name, {}).get(searches.label):
            return drawn
    timed = [case.has_deadlines for case in cases]
    latency = grid.estimate(np.vectorize(lambda each: each.mean_latency)(found), indices)
    tardiness, tail = (
        mean_of(getattr(each, name) for each in found.flat) for name in ("tardiness", "p99_slowdown")
    )
    shares = np.vectorize(lambda each: each.misses or 0.0)(found)[timed]
    misses = grid.estimate(shares, list(itertools.compress(indices, timed))) if any(timed) else None
    pooled = pooled_tenants(found.ravel().tolist())
    tenants = {each.name: Estimate(each.missed, 0.0, 1.0) for each in pooled if each.missed is not None}
    verdict = Verdict(0, latency, misses, tenants, tardiness, tail)
    return verdict.as_exact() if cases[0].labels.get("draws") == 0 else verdict


def verdicts_table(grid: Grid) -> ReportTable:
    cells, records = [], []
    cases = [case for case in grid.cases if case.name in grid.run.verdicts]
    for case in cases:
        drawn = grid.run.verdicts[case.name]
        for label, (rank, tied) in sorted(verdict_ranks(drawn).items(), key=lambda pair: pair[1][0]):
            verdict = drawn[label]
            worst = max(verdict.tenants, key=verdict.tenants.__getitem__, default="")
            row = {"Design": design_name(case) if len(cases) > 1 else ""}
            row |= {"#": rank_text(rank, bool(tied)) if len(drawn) > 1 else "", "Scheduler": label}
            cells.append(row | verdict_cells(verdict) | {"Which": worst, "Draws": f"{verdict.draws:,}"})
            records.append(
                {"design": design_name(case), "rank": rank, "tied": bool(tied), "method": label}
                | {"worst_tenant": worst, **verdict_record(verdict)}
            )
    caption = f"Each online scheduler in the long run, under {grid.cost_model} costs. {VERDICT_NOTE}"
    caption += _tail_warning(records) if len(cases) == 1 else ""
    return ReportTable("verdicts", caption, cells, records, left=("Design", "Scheduler", "Which"))


def verdict_ranks(verdicts: Mapping[str, Verdict]) -> dict[str, tuple[int, list[str]]]:
    """Each scheduler's rank and those that it ties with, in the order of `merit`."""
    labels = sorted(verdicts, key=lambda label: merit(verdicts[label]))
    places = ranks(labels, lambda one, other: verdicts[one].beats(verdicts[other]))
    return dict(zip(labels, places, strict=True))


def merit(verdict: Verdict) -> tuple[int, float, float]:
    """Least for the scheduler that a chip should have."""
    answers = ("yes", "undecided", "no", None)
    return (
        answers.index(verdict.on_time),
        verdict.misses.value if verdict.misses else 0.0,
        verdict.latency.value,
    )


def verdict_cells(verdict: Verdict) -> dict[str, str]:
    def shown(estimate: Estimate | None, show: Callable[[float], str] = percent) -> str:
        if estimate is None:
            return ""
        return show(estimate.value) if estimate.is_exact else with_interval(estimate, show)

    return {
        "Missed (%)": shown(verdict.misses),
        **_lateness_cells(verdict.tardiness, verdict.p99_slowdown),
        "Mean latency": shown(verdict.latency, lambda seconds: duration(seconds, 3)),
        "99% on time": verdict.on_time or "",
        "Worst tenant (%)": shown(verdict.worst) if verdict.draws else "",
    }


def verdict_record(verdict: Verdict) -> dict[str, object]:
    return (
        {"on_time": verdict.on_time, "draws": verdict.draws}
        | spread("misses", verdict.misses)
        | {"tardiness": verdict.tardiness, "p99_slowdown": verdict.p99_slowdown}
        | spread("worst_tenant_missed", verdict.worst)
        | spread("mean_latency_seconds", verdict.latency)
    )


def served_in(searches: Searches, indices: Sequence[int]) -> np.ndarray | None:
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


def answers_table(grid: Grid, lines: Sequence[Standing], tenants: Sequence[TenantLine]) -> ReportTable:
    reference = reference_of(grid)
    draws = grid.draws[[case.has_deadlines for case in grid.cases]]
    drops = any("dropping" in case.instance.features for case in grid.cases)
    cells, records = [], []
    for line in lines:
        searches, worst = grid.by_label[line.method], worst_tenant(tenants, line.method)
        found = searches.answers
        means = {name: mean_of(getattr(each, name, None) for each in found) for name in _MEANS}
        means["xrbench_score"] = mean_of(map(_xrbench_score, found))
        missed = behind = None
        if (shares := _misses(grid, searches)).size:
            missed = mean_estimate(shares, draws)
            if searches is not reference:
                behind = mean_estimate(paired_points(shares, _misses(grid, reference)), draws)
        cells.append(
            {
                "#": rank_text(line.rank, line.tied),
                "Method": line.method,
                "Kind": NOTHING if not searches.ok else "online" if line.online else "clairvoyant",
                "Missed (%)": with_interval(missed) if missed else "",
                "Difference (points)": with_interval(behind, signed_percent) if behind else "",
                **_lateness_cells(means["tardiness"], means["p99_slowdown"]),
                "Dropped (%)": percent(means["dropped"] or 0.0) if drops and searches.ok else "",
                "Wasted (%)": percent(means["wasted"] or 0.0) if drops and searches.ok else "",
                "XRBench score": "" if means["xrbench_score"] is None else f"{means['xrbench_score']:.1f}",
                "ANTT": _fixed(means["antt"]),
                "Worst tenant": _worst_text(worst),
                "Mean latency": duration(means["mean_latency"]),
                "STP": _fixed(means["system_throughput"]),
                "Fairness": _fixed(means["fairness"]),
                "Energy": "" if means["energy"] is None else joules(means["energy"]),
                "No result": f"{line.failed:,} of {line.runs:,}" if line.failed else "",
            }
        )
        records.append(
            {"rank": line.rank, "tied": line.tied, "method": line.method, "online": line.online}
            | spread("misses", missed)
            | {"reference": reference.label, **spread("difference", behind)}
            | {name: means[name] for name in (*SERVICE_FIGURES[1:], "xrbench_score")}
            | {"mean_latency_seconds": means["mean_latency"], "energy_j": means["energy"]}
            | {"worst_tenant": worst and worst.title, "worst_tenant_missed": worst and worst.tenant.missed}
            | {"worst_tenant_antt": worst and worst.tenant.antt, "runs": line.runs, "failed": line.failed}
        )
    order = grid.run.objective
    if grid.run.goal.of_deadlines and not (drops and order == "tardiness"):
        order += " and then tardiness" if drops else " and then ANTT"
    caption = f"Ranked by {order}, with means over each method's searches. {scope(grid)}"
    if any(row["Difference (points)"] for row in cells):
        caption += f" The difference is from {reference.label}'s misses, paired by instance and seed."
    if any(line.tied for line in lines):
        caption += " = marks a tie: the intervals overlap, or --instances gave too few draws for any."
    if any(line.rank is None for line in lines):
        caption += " A clairvoyant method knows the future, so it is a reference and has no rank."
    caption += _tail_warning(records)
    return ReportTable("answers", caption, cells, records, left=("Method", "Kind", "Worst tenant"))


def tenants_table(grid: Grid, lines: Sequence[TenantLine]) -> ReportTable:
    reference = reference_of(grid).label
    cells = [
        {"Tenant": line.title, "Method": grid.title_of(line.method)}
        | tenant_cells(line.tenant, line.repeats)
        | {"Difference (points)": with_interval(line.behind, signed_percent) if line.behind else ""}
        for line in lines
    ]
    records = [
        {"workload": line.workload, "method": line.method, **tenant_record(line.tenant, line.repeats)}
        | {"reference": reference, **spread("difference", line.behind)}
        for line in lines
    ]
    caption = f"Each tenant's requests, over all of a method's searches. {scope(grid)}"
    if any(line.behind for line in lines):
        caption += f" The difference is from its misses under {reference}, paired by instance and seed."
    return ReportTable("tenants", caption, cells, records, left=("Tenant", "Method"))


def tenant_cells(tenant: TenantAnswers, repeats: int = 1) -> dict[str, str]:
    return {
        "Requests": number(tenant.requests / repeats),
        "Missed (%)": "" if tenant.missed is None else percent(tenant.missed),
        **_lateness_cells(tenant.tardiness, tenant.p99_slowdown),
        "Dropped": number(tenant.dropped / repeats) if tenant.dropped else "",
        "Wasted": duration(tenant.wasted / repeats) if tenant.dropped else "",
        "Mean latency": duration(tenant.mean_latency),
        "p99 latency": duration(tenant.p99_latency),
        "Alone": duration(tenant.alone),
        "ANTT": _fixed(tenant.antt),
        "Energy a request": "" if tenant.energy is None else joules(tenant.energy / tenant.requests),
    }


def tenant_record(tenant: TenantAnswers, repeats: int) -> dict[str, object]:
    """Requests and energy are totals over the instances, each of which was searched `repeats` times."""
    return {
        "tenant": tenant.name,
        "requests": tenant.requests / repeats,
        "missed": tenant.missed,
        "mean_latency_seconds": tenant.mean_latency,
        "p99_latency_seconds": tenant.p99_latency,
        "alone_seconds": tenant.alone,
        "antt": tenant.antt,
        "energy_j": None if tenant.energy is None else tenant.energy / repeats,
        "tardiness": tenant.tardiness,
        "p99_slowdown": tenant.p99_slowdown,
        "dropped": tenant.dropped / repeats,
        "wasted_seconds": tenant.wasted / repeats,
    }


def _lateness_cells(tardiness: float | None, tail: float | None) -> dict[str, str]:
    """What stands beside every share of misses, which alone does not care how late a request is."""
    if tardiness is None:
        return {"Tardiness": "", "p99 slowdown": ""}
    return {"Tardiness": "∞" if tardiness == np.inf else f"{tardiness:,.3f}", "p99 slowdown": _fixed(tail)}


def _tail_warning(records: Sequence[Mapping[str, Any]]) -> str:
    """A sentence if, of the online methods or else of all, the one that misses least has the longest tail."""
    rivals = [each for each in records if each["misses"] is not None and each["p99_slowdown"] is not None]
    rivals = [each for each in rivals if each.get("online")] or rivals
    if len(rivals) < 2:
        return ""
    best, *others = sorted(rivals, key=lambda each: (each["misses"], each["p99_slowdown"]))
    tail, others_tails = best["p99_slowdown"], [each["p99_slowdown"] for each in others]
    if best["misses"] == others[-1]["misses"] or round(tail, 2) <= round(max(others_tails), 2):
        return ""
    return (
        f" {best['method']} misses least but is the worst on the tail: its p99 slowdown is {_fixed(tail)}, "
        f"where the best is {_fixed(min(others_tails))}. If late answers count, use --objective tardiness."
    )


def _xrbench_score(found: Answers | None) -> float | None:
    """Only where every request is a frame that may be dropped, as XRBench's are."""
    is_frames = found is not None and found.energy is not None and found.requests.droppable.all()
    return xrbench_scores(found).overall if found and is_frames else None


def _misses(grid: Grid, searches: Searches) -> Floats:
    """On the instances with deadlines, as (instances, checkpoints, seeds). Infinite without a result."""
    shares = [np.inf if each is None else each.misses or 0.0 for each in searches.answers]
    return np.reshape(shares, searches.shape)[[case.has_deadlines for case in grid.cases]]


def _worst_text(worst: TenantLine | None) -> str:
    if worst is None:
        return NOTHING
    missed = worst.tenant.missed
    return f"{worst.title} ({f'{100 * missed:.3g}% missed' if missed else f'ANTT {worst.tenant.antt:.2f}'})"


def _fixed(value: float | None) -> str:
    return NOTHING if value is None or value == np.inf else f"{value:,.2f}"
