"""What a design run leaves: the chip, the scenario, the report, and one screen of text."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FixedLocator, PercentFormatter

from agents import make_solver
from m3e_bench.design import tables
from m3e_bench.design.answer import Recommendation
from m3e_bench.design.trial import OBJECTIVE, SCHEDULER
from m3e_bench.evaluation.explanation import table_text, wrapped
from m3e_bench.plain_text import printable
from m3e_bench.records import Case
from m3e_bench.report import gantt
from m3e_bench.report.page import data_address, page_fonts, template
from m3e_bench.report.style import INK, SMALL, add_marker_legend, column_figure, log_ticks, method_styles
from m3e_bench.report.table import ReportTable
from m3e_bench.runner.task import one_pass
from m3e_bench.verdicts import FIRST_SEED, MOST_MISSED
from m3e_env import ScenarioGenerator
from m3e_env.files.storage import write_atomic
from m3e_env.generation.scenario_file import write_scenario
from m3e_env.platform_file import write_platform
from m3e_env.plots import gantt_figure, save_figure, write_trace

_MOST_ROWS = 8


def source_of(answer: Recommendation) -> ScenarioGenerator:
    return answer.question.demand.source(answer.design)


def screen(answer: Recommendation, out: Path) -> str:
    table = tables.bandwidths_table(answer)
    chosen = next(row for row, record in enumerate(table.records) if record["chosen"])
    first = max(0, min(chosen - _MOST_ROWS // 2, len(table.cells) - _MOST_ROWS))
    near = dataclasses.replace(table, cells=table.cells[first : first + _MOST_ROWS])
    parts = [
        "\n".join(wrapped(line) for line in tables.sentences(answer)),
        table_text(tables.tenants_table(answer, source_of(answer)), _MOST_ROWS),
        table_text(near),
        "\n".join(map(wrapped, [tables.scope(answer), *answer.question.notes])),
        f"In {printable(str(out))}: best.toml is the chip, scenario.toml has each tenant's jobs and split, "
        "and report.html the rest.",
    ]
    return "\n\n".join(parts)


def write_files(answer: Recommendation, stage: Path, home: Path) -> None:
    """The files are written in `stage`, and will lie in `home`."""
    source, lines = source_of(answer), tables.sentences(answer)
    chip = dataclasses.replace(answer.design.chip, name="best")
    write_platform(stage / "best.toml", chip, "\n".join(map(wrapped, [*lines, tables.scope(answer)])))
    comment = "With the jobs and split that m3e design chose for best.toml. Times are in seconds."
    write_scenario(stage / "scenario.toml", source.scenario, comment, home)

    every = tables.designs_table(answer, "designs", "Every design, best first.", answer.search.ranking())
    made = [
        tables.tenants_table(answer, source),
        tables.bandwidths_table(answer),
        tables.front_table(answer),
        every,
    ]
    for table in made:
        table.write(stage / "tables")
    _write_report(answer, source, made, stage)


def _write_report(
    answer: Recommendation, source: ScenarioGenerator, made: Sequence[ReportTable], stage: Path
) -> None:
    instance = source(FIRST_SEED)
    schedule = one_pass(make_solver(SCHEDULER), instance, OBJECTIVE)
    write_trace(stage / "trace.json", schedule)
    with page_fonts():
        front = front_figure(answer)
        charts = gantt.charts_of(
            [gantt.Shown(Case(instance.name, instance), SCHEDULER, FIRST_SEED, schedule)]
        )
        page = template("design.html").render(
            name=source.scenario.name,
            sentences=tables.sentences(answer),
            scope=tables.scope(answer),
            notes=answer.question.notes,
            notices=source.notices,
            chip=(stage / "best.toml")
            .read_text(encoding="utf-8")
            .rpartition("\nversion")[2]
            .partition("\n")[2],
            limit=answer.question.demand.limit,
            tables={table.name: table for table in made},
            images={"front": data_address(front)},
            charts=[(chart, data_address(chart.figure)) for chart in charts],
        )
        save_figure(front, stage / "figures" / "front.pdf")
        save_figure(gantt_figure(schedule, instance.name, column=True), stage / "figures" / "gantt.pdf")
    write_atomic(stage / "report.html", page.encode(errors="backslashreplace"))


def front_figure(answer: Recommendation) -> Figure:
    """Every design that ran, with a colour for each bandwidth. Those on the front are filled."""
    records = tables.designs_table(answer, "", "", list(answer.search.trials)).records
    front = set(tables.front_of(answer))
    styles = method_styles(f"{each:g} GB/s" for each in answer.question.space.budget.bandwidths)
    figure, (axes,) = column_figure(height=2.4)
    groups: dict[tuple[bool, str], list[tuple[object, object]]] = {}
    for design, record in zip(answer.search.trials, records, strict=True):
        point = record["energy_j"], record["worst_tenant_missed"]
        if record["draws"]:
            groups.setdefault((design in front, f"{design.chip.bandwidth:g} GB/s"), []).append(point)
        if record["chosen"]:
            axes.plot(*point, "o", markersize=10, color=INK, markerfacecolor="none", zorder=4)  # type: ignore[arg-type]
    for (is_on_front, label), points in sorted(groups.items(), key=lambda group: group[0]):
        colour, marker, *_ = styles[label]
        look = (
            {"markersize": 4.5}
            if is_on_front
            else {"markersize": 3, "alpha": 0.45, "markerfacecolor": "none"}
        )
        axes.plot(*zip(*points, strict=True), marker, color=colour, markeredgewidth=0.6, **look)  # type: ignore[arg-type]
    axes.axhline(MOST_MISSED, color=INK, linewidth=0.6, linestyle="--")
    axes.set_yscale("symlog", linthresh=MOST_MISSED, linscale=0.6)
    axes.set(xscale="log", ylim=(-0.002, 1.3), xlabel="Energy of a draw", ylabel="Worst tenant's misses")
    axes.yaxis.set_major_locator(FixedLocator([0, 0.01, 0.1, 1]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    log_ticks(axes.xaxis)
    axes.xaxis.set_major_formatter(EngFormatter("J"))
    axes.set_title(f"{answer.question.demand.cost_model} costs", fontsize=SMALL)
    ring = Line2D([], [], color=INK, marker="o", markersize=7, markerfacecolor="none", lw=0)
    add_marker_legend(figure, styles, "nearest" if answer.shortfall else "chosen", ring)
    return figure
