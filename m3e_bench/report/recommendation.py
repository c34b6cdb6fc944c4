"""What a run says, in a sentence: which design or which method to take."""

from collections.abc import Sequence

from m3e_bench.report.contents import Contents
from m3e_bench.report.designs import Comparison
from m3e_bench.report.requests import verdict_ranks
from m3e_bench.report.text import duration, first_few, gap_unit, is_time, joules, number, percent
from m3e_bench.verdicts import Verdict

_MOST_WORKLOADS = _MOST_NAMED = 3


def recommendation(contents: Contents) -> str:
    verdicts = list(contents.grid.run.verdicts.values())
    if not any(searches.ok for searches in contents.grid.methods):
        return "No search gave a result."
    if contents.leads_with_designs:
        several = len(contents.comparisons) > 1
        return " ".join(
            f"{each.designs[0].workload}: " * several + _of_designs(contents, each)
            for each in contents.comparisons[:_MOST_WORKLOADS]
        )
    if len(verdicts) == 1 and contents.grid.run.objective == "misses":
        return _of_verdicts(verdicts[0])
    return _of_ranking(contents)


def _of_designs(contents: Contents, comparison: Comparison) -> str:
    designs = [each for each in comparison.designs if each.cost_model == comparison.designs[0].cost_model]
    if on_time := [each for each in designs if each.on_time == "yes"]:
        best = min(on_time, key=lambda each: (each.bandwidth, each.energy or 0.0, each.order))
        text = f"Choose {best.platform} at {best.bandwidth:g} GB/s, under {best.scheduler}: "
        if len(on_time) == 1:
            text += "no other design is shown to keep every tenant 99% on time."
        else:
            text += f"of the {len(on_time)} that keep every tenant 99% on time, it needs the least bandwidth"
            text += "." if best.energy is None else f", and then the least energy ({joules(best.energy)})."
        if any(each.on_time == "undecided" and each.bandwidth < best.bandwidth for each in designs):
            text += " A design with less bandwidth is undecided."
        return text
    best = min(designs, key=lambda each: (each.order, each.bandwidth))
    name, goal = f"{best.platform} at {best.bandwidth:g} GB/s", contents.grid.run.goal
    tied = [each.name for each in designs if each is not best and not best.beats(each)]
    if best.misses is not None:
        known = "is" if all(each.on_time == "no" for each in designs) else "is shown to be"
        text = f"No design {known} 99% on time. {name} misses least, {percent(best.misses)}%"
    elif best.verdict or is_time(goal):
        time = "mean latency" if best.verdict else "makespan"
        text = f"{name} is fastest, with a {time} of {duration(best.best, 4)}"
    else:
        text = f"{name} has the least {goal.name}, {number(best.best)} {goal.unit}"
    return f"{text}{_ties(tied)}."


def _of_verdicts(verdicts: dict[str, Verdict]) -> str:
    (label, (_, tied)), *others = verdict_ranks(verdicts).items()
    best = verdicts[label]
    answer = {
        "yes": "keeps every tenant 99% on time",
        "no": "is not 99% on time",
    }.get(best.on_time or "", "is not shown to be 99% on time")
    missed = f"misses {percent(best.misses.value)}% in the long run, and " if best.misses else ""
    subject = f"Of the online schedulers, {label} does best{_ties(tied)}. It" if others else label
    return f"{subject} {missed}{answer}."


def _of_ranking(contents: Contents) -> str:
    grid, (first, *others) = contents.grid, sorted(contents.lines, key=lambda line: line.rank is None)
    goal, others = grid.run.goal, [line for line in others if line.rank is not None]

    def figure(value: float, gap: float) -> str:
        if grid.ranks_by_mean:
            return f"{percent(value)}%" if goal.name == "misses" else number(value)
        return f"{percent(gap)}{gap_unit(goal)}"

    baseline = "lower bound" if first.baseline == "bound" else first.baseline
    measure = f"mean {goal.name}" if grid.ranks_by_mean else f"{goal.name}'s gap to the {baseline}"
    measure = "share missed" if goal.name == "misses" else measure
    if not others:
        return f"Under {first.method}, the {measure} is {figure(first.value, first.iqm.value)}."
    tied = [line.method for line in others if line.rank == first.rank]
    text = f"{first.method} ranks first{_ties(tied)}: the {measure} is {figure(first.value, first.iqm.value)}"
    rival = next((line for line in others if line.rank != first.rank and line.failed < line.runs), None)
    if rival is None:
        return f"{text}."
    text += f", against {figure(rival.value, rival.iqm.value)} for {rival.method}."
    is_close = not grid.ranks_by_mean and first.iqm.low is not None and not first.iqm.is_below(rival.iqm)
    return text + " Their intervals overlap, so see the report's paired differences." * is_close


def _ties(names: Sequence[str]) -> str:
    return f", in a tie with {first_few(names, _MOST_NAMED)}" if names else ""
