"""The load study: the same requests, arriving ever faster, and the most that each scheduler keeps up with."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from m3e_bench.evaluation.scenarios import scenario_cases
from m3e_bench.intervals import mean_estimate
from m3e_bench.records import Case
from m3e_bench.report.figures import styles_of
from m3e_bench.report.grid import Grid, Searches
from m3e_bench.report.groups import group_by, label_of
from m3e_bench.report.requests import verdict_on
from m3e_bench.report.result_tables import spread
from m3e_bench.report.style import INK, SMALL, add_legend, column_figure, log_ticks, plain
from m3e_bench.studies.bench import FIRST_SEED, Bench, Findings, Record
from m3e_bench.studies.summaries import column, select
from m3e_bench.verdicts import MOST_MISSED
from m3e_env import InputError, read_scenario

LOADS = tuple(2 ** (step / 4) for step in range(-8, 7))  # factors on the scenario's rates: 0.25 to 2.83
_SEEDS_FOR_A_RATE = 1000  # the few streams that run can be a fifth off a bursty tenant's rate
_RIVALS = ("online-fcfs", "edf", "srpt", "prema", "moca", "tuned-rule", "online-policy", "magma-plus")


def load(bench: Bench) -> Findings:
    cases = _cases(bench)
    grid = Grid(bench.run(cases, bench.rivals(_RIVALS), objective="misses"))
    records = [record for searches in grid.methods for record in _records(grid, searches)]
    return Findings(records, _figure(grid, records))


def _cases(bench: Bench) -> list[Case]:
    """A faster stream is as much shorter, so every load has as many requests, with the same deadlines."""
    scenario = read_scenario(bench.scenario)
    if not scenario.has_deadlines or not any(each.rate or each.trace for each in scenario.tenants):
        raise InputError(f"{scenario.name}: the study load needs a scenario with rates and deadlines")
    cases = []
    for factor in LOADS:
        scaled = dataclasses.replace(scenario.scaled(factor), duration=scenario.duration / factor)
        drawn = scenario_cases(
            scaled,
            [bench.platform],
            None if bench.bandwidth is None else [bench.bandwidth],
            cost_model=bench.cost_model,
            instances=bench.instances if scenario.is_random else 1,
            first_seed=FIRST_SEED,
        )
        source, seeds = drawn[0].source, range(_SEEDS_FOR_A_RATE if scenario.is_random else 1)
        assert source is not None
        requests = np.mean([len(source.draw(FIRST_SEED + seed).arrival) for seed in seeds])
        labels = {"load": factor, "rate": float(requests / scaled.duration)}
        for case in drawn:
            cases.append(
                dataclasses.replace(case, name=f"{case.name} ×{factor:.3g}", labels=case.labels | labels)
            )
    return cases


def _records(grid: Grid, searches: Searches) -> list[Record]:
    """The limit lies from the last rate up to which all are on time, to the first that is surely not."""
    records: list[Record] = []
    for indices in group_by(grid.cases, "load").values():
        first, values = grid.cases[indices[0]], searches.values[indices]
        failed = int(np.isinf(values).sum())
        misses = None if failed else mean_estimate(values)
        verdict = verdict_on(grid, searches, indices)
        records.append(
            {
                **{key: first.labels[key] for key in ("workload", "platform", "bandwidth", "load")},
                "cost_model": first.instance.cost_model,
                "requests_per_second": first.labels["rate"],
                "method": searches.label,
                "online": searches.online,
                "searches": values.size,
                "failed": failed,
                **spread("misses", misses),
                "on_time": verdict and verdict.on_time,
                "draws": verdict and verdict.draws,
                **spread("worst_tenant_missed", verdict and verdict.worst),
                "tardiness": verdict and verdict.tardiness,
                "p99_slowdown": verdict and verdict.p99_slowdown,
            }
        )
    kept_up = len(list(itertools.takewhile(lambda record: record["on_time"] == "yes", records)))
    highest = records[kept_up - 1]["requests_per_second"] if kept_up else None
    found = {"highest_rate_on_time": highest, "on_time_at_every_rate": kept_up == len(records)}
    found["lowest_rate_late"] = next(
        (r["requests_per_second"] for r in records if r["on_time"] == "no"), None
    )
    return [record | found for record in records]


def _figure(grid: Grid, records: Sequence[Record]) -> Figure:
    figure, (axes,) = column_figure(height=2.5)
    styles = styles_of(grid)
    for label, style in reversed(styles.items()):
        lines = select(records, method=label)
        rates, misses = column(lines, "requests_per_second"), 100 * column(lines, "worst_tenant_missed")
        dashes = "--" if style.note == "(clairvoyant)" else "-"
        axes.plot(rates, misses, dashes, color=style.colour, marker=style.marker, ms=3, lw=1, clip_on=False)
        styles[label] = style._replace(note=f"{style.note}\n{_reach(lines)}".lstrip())
    axes.axhline(100 * MOST_MISSED, color=INK, linewidth=0.7, linestyle=":")
    axes.set(xscale="log", xlabel="Requests a second", ylabel="Worst tenant's misses (%)")
    axes.set_yscale("symlog", linthresh=1.0, linscale=0.5)
    axes.set_yticks([0, 1, 3, 10, 30, 100], ["0", "1", "3", "10", "30", "100"])
    axes.set_yticks([], minor=True)
    axes.set_ylim(0, 100)
    log_ticks(axes.xaxis)
    workload, platform, bandwidth = (
        label_of(grid.cases[0], key) for key in ("workload", "platform", "bandwidth")
    )
    axes.set_title(
        plain(f"{workload} on {platform} at {bandwidth}, {grid.cost_model} costs", 48), fontsize=SMALL
    )
    add_legend(figure, styles)
    return figure


def _reach(lines: Sequence[Record]) -> str:
    """One scheduler's highest rate on time, in words."""
    answers = [line["on_time"] for line in lines]
    if lines[0]["on_time_at_every_rate"]:  # its limit lies beyond them
        return "on time at every rate tried"
    highest = lines[0]["highest_rate_on_time"]
    open_rates = [
        line["requests_per_second"]
        for line in lines[: [*answers, "no"].index("no")]
        if line["on_time"] != "yes"
    ]
    parts = [f"on time up to {highest:,.0f}/s"] if isinstance(highest, float) else []
    parts += [f"undecided up to {rate:,.0f}/s" for rate in open_rates[-1:] if isinstance(rate, float)]
    return ",\n".join(parts) or "on time at no rate tried"
