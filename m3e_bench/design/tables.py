"""An answer in words and in tables, which the terminal, `--json` and the report share."""

import math
from collections.abc import Sequence

from m3e_bench.design.answer import Recommendation, Shortfall
from m3e_bench.design.space import Budget, Candidate
from m3e_bench.design.trial import SCHEDULER
from m3e_bench.records import chip_labels
from m3e_bench.report.requests import verdict_record
from m3e_bench.report.result_tables import spread
from m3e_bench.report.table import ReportTable
from m3e_bench.report.text import NOTHING, counted, duration, joules, percent, with_interval
from m3e_env import ScenarioGenerator


def sentences(answer: Recommendation) -> list[str]:
    """The recommendation, and then what it rests on."""
    design, found, demand = answer.design, answer.judgement, answer.question.demand
    verdict, chip = found.verdict, f"{cores_text(design)}, at {design.chip.bandwidth:g} GB/s"
    assert verdict.worst is not None
    if verdict.worst.is_exact:
        evidence = f"The scenario has no chance, and its worst tenant misses {percent(found.missed)}%."
    else:
        draws = counted(verdict.draws, "fresh draw")
        low, high = map(percent, verdict.worst.ends)
        evidence = f"On {draws} its worst tenant misses {percent(found.missed)}% ({low} to {high}%)."
    energy = f"{joules(found.energy)} in {duration(demand.scenario.duration)}"
    if answer.shortfall:
        known = "is" if verdict.on_time == "no" else "is shown to be"
        opening = f"No design tried within {_budget_text(answer.question.space.budget)} {known} on time."
        return [opening, *_shortfall_sentences(answer.shortfall), f"The nearest is {chip}. {evidence}"]
    lines = [f"Choose {chip}: every tenant is 99% on time, for {energy}.", evidence]
    if verdict.on_time != "yes":
        lines[0] = f"The best found is {chip}, for {energy}."
        lines[1] += " Whether it is 99% on time is undecided; raise --max-draws."
    lower = [each for each in answer.question.space.budget.bandwidths if each < design.chip.bandwidth]
    if lower:
        lines.append(f"No design that was tried at {lower[-1]:g} GB/s or less was shown to be on time.")
    return lines


def scope(answer: Recommendation) -> str:
    trials, question = answer.search.trials.values(), answer.question
    ruled_out = sum(not trial.draws for trial in trials)
    text = (
        f"Tried {counted(len(trials), 'design')} for {question.demand.scenario.name} within "
        f"{_budget_text(question.space.budget)}, under {SCHEDULER} and {question.demand.cost_model} costs."
    )
    text += f" Bounds ruled out {ruled_out:,}." * bool(ruled_out)
    return text + f" Fresh draws did not confirm {len(answer.rejected)} that had looked on time." * bool(
        answer.rejected
    )


def cores_text(design: Candidate) -> str:
    kinds = str(chip_labels(design.chip)["cores"]).replace(", ", " with ").split("; ")
    return " and ".join(kind + " each" * (" with " in kind and not kind.startswith("1 ")) for kind in kinds)


def tenants_table(answer: Recommendation, source: ScenarioGenerator) -> ReportTable:
    cells, records, found = [], [], answer.judgement
    for tenant in source.scenario.tenants:
        name, share = tenant.name, found.verdict.tenants.get(tenant.name)
        alone, deadline = source.seconds_alone[name], source.deadline_seconds[name]
        is_given = answer.question.demand.usual[name] > 0
        missed = (
            NOTHING if share is None else percent(share.value) if share.is_exact else with_interval(share)
        )
        cells.append(
            {"Tenant": name, "jobs": str(tenant.jobs), "split": str(tenant.split), "Alone": duration(alone)}
            | {"p99 latency": duration(found.latency.get(name)), "Deadline": duration(deadline)}
            | {"Missed (%)": missed if is_given else NOTHING}
        )
        records.append(
            {"tenant": name, "jobs": tenant.jobs, "split": tenant.split, "alone_seconds": alone}
            | {"p99_latency_seconds": found.latency.get(name)}
            | {"deadline_seconds": deadline if deadline < math.inf else None}
            | spread("missed", share)
            | {"cost_model": answer.question.demand.cost_model}
        )
    caption = f"Each tenant on that design{', with 95% intervals' * (found.verdict.draws > 1)}."
    if (late := found.verdict.tardiness) is not None and (tail := found.verdict.p99_slowdown) is not None:
        caption += f" Over all, the tardiness is {late:,.3f} and the p99 slowdown {tail:,.2f}."
    return ReportTable("tenants", caption, cells, records, left=("Tenant",))


def designs_table(
    answer: Recommendation, name: str, caption: str, designs: Sequence[Candidate]
) -> ReportTable:
    """With the figures of the fresh draws where a design had any, and else those of the search."""
    cells, records, search = [], [], answer.search
    judged = {**answer.rejected, answer.design: answer.judgement}
    for design in designs:
        trial, found = search.trials[design], judged.get(design)
        if found:
            trial = trial._replace(draws=found.verdict.draws, missed=found.missed, energy=found.energy)
        status = "so far" if search.is_on_time(trial) else "no" if trial.draws else "ruled out"
        status = (found and found.verdict.on_time) or status
        cells.append(
            {"Bandwidth": f"{design.chip.bandwidth:g} GB/s", "Cores": cores_text(design)}
            | {
                "jobs/split": ", ".join(f"{jobs}/{split}" for jobs, split in design.choices)
                * (name != "bandwidths")
            }
            | {"Worst tenant (%)": percent(trial.missed) if trial.draws else NOTHING}
            | {"Energy": joules(trial.energy) if trial.draws else NOTHING}
            | {"Draws": f"{trial.draws:,}", "On time": status}
        )
        tenants = zip(answer.question.demand.scenario.tenants, design.choices, strict=True)
        records.append(
            {"bandwidth": design.chip.bandwidth, **chip_labels(design.chip)}
            | {"tenants": "; ".join(f"{t.name}: jobs={jobs}, split={split}" for t, (jobs, split) in tenants)}
            | {"worst_tenant_missed": trial.missed if trial.draws else None}
            | {"energy_j": trial.energy if trial.draws else None, "draws": trial.draws, "on_time": status}
            | {"chosen": design == answer.design, "refusal": trial.refusal}
            | {"cost_model": answer.question.demand.cost_model}
        )
    return ReportTable(name, caption, cells, records, left=("Cores", "jobs/split", "On time"))


def bandwidths_table(answer: Recommendation) -> ReportTable:
    best = {design.chip.bandwidth: design for design in reversed(answer.search.ranking())}
    best[answer.design.chip.bandwidth] = answer.design
    caption = 'The best found at each bandwidth. "So far" is on the search\'s own draws, and no verdict.'
    return designs_table(answer, "bandwidths", caption, [best[each] for each in sorted(best)])


def front_of(answer: Recommendation) -> list[Candidate]:
    trials = answer.search.trials
    designs = dict.fromkeys([*answer.search.front(), answer.design])
    return sorted(
        designs, key=lambda design: (design.chip.bandwidth, trials[design].missed, -trials[design].energy)
    )


def front_table(answer: Recommendation) -> ReportTable:
    caption = "The front: no other design that was tried is as good in misses, energy and bandwidth at once."
    return designs_table(answer, "front", caption, front_of(answer))


def answer_data(answer: Recommendation, source: ScenarioGenerator) -> dict[str, object]:
    shortfall = answer.shortfall
    (chosen,) = designs_table(answer, "", "", [answer.design]).records
    return {
        "answer": " ".join(sentences(answer)),
        "best": {**chosen, **verdict_record(answer.judgement.verdict)},
        "limit": shortfall and shortfall.limit,
        "loads": shortfall and shortfall.loads,
        "budget_that_does": shortfall and shortfall.budget and shortfall.budget._asdict(),
        "designs_tried": len(answer.search.trials),
        **{each.name: each.records for each in (tenants_table(answer, source), bandwidths_table(answer))},
        "front": front_table(answer).records,
        "notes": answer.question.notes,
    }


def _shortfall_sentences(shortfall: Shortfall) -> list[str]:
    loads = shortfall.loads
    limit = f"the time that {shortfall.tenant} takes alone" if shortfall.limit == "alone" else shortfall.limit
    cause = (
        f"What binds is {limit}. On the nearest design the work needs {loads['compute']:.0%} of the cores' "
        f"time and {loads['memory']:.0%} of the bandwidth, and {shortfall.tenant} alone takes "
        f"{loads['alone']:.0%} of its deadline."
    )
    if shortfall.budget is None or shortfall.design is None:
        return [cause, "Nor does 64 times the budget do; relax a deadline, or raise the base chip's clock."]
    return [
        cause,
        f"A budget of {_budget_text(shortfall.budget)} would do, as {cores_text(shortfall.design)}.",
    ]


def _budget_text(budget: Budget) -> str:
    return f"{budget.pes:,} PEs, {budget.buffer_kb:,.0f} KB and {budget.bandwidths[-1]:g} GB/s"
