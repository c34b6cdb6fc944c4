"""The load study: the same requests, arriving ever faster, and the most that each scheduler keeps up with."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from m3e_bench.evaluation.scenarios import scenario_cases
from m3e_bench.records import Case
from m3e_bench.report.bootstrap import mean_estimate
from m3e_bench.report.figures import styles_of
from m3e_bench.report.grid import Grid, Searches
from m3e_bench.report.groups import group_by, label_of
from m3e_bench.report.style import INK, SMALL, add_legend, column_figure, log_ticks, plain
from m3e_bench.report.tenants import MOST_MISSED, is_on_time
from m3e_bench.studies.bench import FIRST_SEED, Bench, Findings, Record
from m3e_bench.studies.summaries import column, select
from m3e_env import InputError, read_scenario

LOADS = tuple(2 ** (step / 4) for step in range(-8, 7))  # factors on the scenario's rates: 0.25 to 2.83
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
        for case in scenario_cases(
            scaled,
            [bench.platform],
            None if bench.bandwidth is None else [bench.bandwidth],
            cost_model=bench.cost_model,
            instances=bench.instances if scenario.is_random else 1,
            first_seed=FIRST_SEED,
        ):
            labels = {"load": factor, "rate": len(case.instance.requests) / scaled.duration}
            cases.append(
                dataclasses.replace(case, name=f"{case.name} ×{factor:.3g}", labels=case.labels | labels)
            )
    return cases


def _records(grid: Grid, searches: Searches) -> list[Record]:
    """The highest rate on time is the last before the first that misses more than 1%."""
    records: list[Record] = []
    for indices in group_by(grid.cases, "load").values():
        first, values = grid.cases[indices[0]], searches.values[indices]
        failed = int(np.isinf(values).sum())
        misses = (None, None, None) if failed else mean_estimate(values)
        records.append(
            {
                **{key: first.labels[key] for key in ("workload", "platform", "bandwidth", "load")},
                "cost_model": first.instance.cost_model,
                "requests_per_second": float(
                    np.mean([float(grid.cases[index].labels["rate"]) for index in indices])
                ),
                "method": searches.label,
                "online": searches.online,
                "searches": values.size,
                "failed": failed,
                **dict(zip(("misses", "misses_low", "misses_high"), misses, strict=True)),
            }
        )
    kept_up = len(list(itertools.takewhile(is_on_time, column(records, "misses"))))
    highest = records[kept_up - 1]["requests_per_second"] if kept_up else None
    found = {"highest_rate_on_time": highest, "on_time_at_every_rate": kept_up == len(records)}
    return [record | found for record in records]


def _figure(grid: Grid, records: Sequence[Record]) -> Figure:
    figure, (axes,) = column_figure(height=2.5)
    styles = styles_of(grid)
    for label, style in reversed(styles.items()):
        lines = select(records, method=label)
        rates, misses = column(lines, "requests_per_second"), 100 * column(lines, "misses")
        dashes = "--" if style.note == "(clairvoyant)" else "-"
        axes.plot(rates, misses, dashes, color=style.colour, marker=style.marker, ms=3, lw=1, clip_on=False)
        highest = lines[0]["highest_rate_on_time"]
        reach = f"up to {highest:,.0f}/s" if isinstance(highest, float) else "at no rate tried"
        if lines[0]["on_time_at_every_rate"]:  # its limit lies beyond them
            reach = "at every rate tried"
        styles[label] = style._replace(note=f"{style.note}\non time {reach}".lstrip())
    axes.axhline(100 * MOST_MISSED, color=INK, linewidth=0.7, linestyle=":")
    axes.set(xscale="log", xlabel="Requests a second", ylabel="Missed (%)")
    axes.set_yscale("symlog", linthresh=1.0, linscale=0.5)
    axes.set_yticks([0, 1, 3, 10, 30, 100], ["0", "1", "3", "10", "30", "100"])
    axes.set_yticks([], minor=True)
    axes.set_ylim(0, 100)
    log_ticks(axes.xaxis)
    workload, platform, bandwidth = (
        label_of(grid.cases[0], key) for key in ("workload", "platform", "bandwidth")
    )
    axes.set_title(plain(f"{workload} on {platform} at {bandwidth}", 48), fontsize=SMALL)
    add_legend(figure, styles)
    return figure
