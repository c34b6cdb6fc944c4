"""Conversations under each method, beside the other tenants' misses."""

import dataclasses
from collections.abc import Sequence

from m3e_bench.report.grid import Grid
from m3e_bench.report.groups import design_name, label_of
from m3e_bench.report.requests import served_in
from m3e_bench.report.statistics import best_first
from m3e_bench.report.table import ReportTable
from m3e_bench.report.text import duration, number, percent
from m3e_env.analysis import ConversationAnswers, TenantAnswers
from m3e_env.analysis.service import pooled_tenants


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConversationLine:
    workload: str
    design: str
    tenant: str
    title: str  # the tenant, with as much of the other two as tells the run's lines apart
    method: str
    served: ConversationAnswers  # in all of the method's searches together
    repeats: int
    other: TenantAnswers | None  # of the other tenants with deadlines, the one that misses most


def conversation_lines(grid: Grid) -> list[ConversationLine]:
    """By workload and design, then tenant, then rank. Designs are never pooled."""
    if not any(case.instance.graph.token.any() for case in grid.cases):
        return []
    places: dict[tuple[str, str], list[int]] = {}
    for index, case in enumerate(grid.cases):
        places.setdefault((label_of(case, "workload"), design_name(case)), []).append(index)
    differs = [len(set(names)) > 1 for names in zip(*places, strict=True)]
    methods, lines = best_first(grid), []
    for place, indices in places.items():
        where, own = [name for name, shown in zip(place, differs, strict=True) if shown], []
        for searches in methods:
            if (found := served_in(searches, indices)) is None:
                continue
            tenants = pooled_tenants(found.ravel().tolist())
            for tenant in tenants:
                others = [each for each in tenants if each is not tenant and each.missed is not None]
                if tenant.conversations:
                    line = ConversationLine(
                        workload=place[0],
                        design=place[1],
                        tenant=tenant.name,
                        title=", ".join([tenant.name, *where]),
                        method=searches.label,
                        served=tenant.conversations,
                        repeats=found[0].size,
                        other=max(others, key=lambda each: each.missed or 0.0, default=None),
                    )
                    own.append(line)
        lines += sorted(own, key=lambda line: line.tenant)
    return lines


def conversations_table(grid: Grid, lines: Sequence[ConversationLine]) -> ReportTable:
    cells = [
        {"Tenant": line.title, "Method": grid.title_of(line.method)}
        | conversation_cells(line.served)
        | {
            "Others missed (%)": f"{percent(other.missed or 0.0)} {other.name}"
            if (other := line.other)
            else ""
        }
        for line in lines
    ]
    records = [
        {"workload": line.workload, "design": line.design, "method": line.method}
        | conversation_record(line.tenant, line.served, line.repeats)
        | {
            "worst_other": line.other and line.other.name,
            "worst_other_missed": line.other and line.other.missed,
        }
        for line in lines
    ]
    caption = (
        "Conversations: the time to the first token, the time for each later one, and a conversation's pace, "
        "as means and as what 99% of them meet."
    ) + " Of the other tenants, the one that misses most." * any(line.other for line in lines)
    return ReportTable("conversations", caption, cells, records, left=("Tenant", "Method"))


def conversation_cells(served: ConversationAnswers) -> dict[str, str]:
    figures = (
        ("First token", served.ttft, duration),
        ("p99\tfirst", served.p99_ttft, duration),
        ("A token", served.token_seconds, duration),
        ("p99\tlater", served.p99_token_seconds, duration),
        ("Tokens/s", served.tokens_per_second, _pace),
        ("p1", served.p1_tokens_per_second, _pace),
        ("Late prompts (%)", served.missed_prompts, percent),
        ("Late tokens (%)", served.missed_tokens, percent),
    )
    return {title: "" if value is None else show(value) for title, value, show in figures}


def conversation_record(tenant: str, served: ConversationAnswers, repeats: int = 1) -> dict[str, object]:
    """The counts are totals over the instances, each of which was searched `repeats` times."""
    figures = {key + "_seconds" * key.endswith("ttft"): value for key, value in vars(served).items()}
    counts = {"conversations": served.conversations / repeats, "tokens": served.tokens / repeats}
    return {"tenant": tenant, **figures, **counts}


def _pace(tokens: float) -> str:
    return number(float(f"{tokens:.3g}"))
