"""Putting a report together: its tables, its figures and the page that holds them all."""

import base64
import itertools
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from m3e_bench.intervals import FEWEST_UNITS, RESAMPLES
from m3e_bench.records import Run
from m3e_bench.report import figures, gantt, result_tables
from m3e_bench.report.contents import Contents
from m3e_bench.report.energy import time_title
from m3e_bench.report.grid import AXES, Grid
from m3e_bench.report.recommendation import recommendation
from m3e_bench.report.statistics import TIE, gap_curve, reference_of
from m3e_bench.report.style import SMALL, plain
from m3e_bench.report.text import is_time
from m3e_env.analysis import write_jobs_csv
from m3e_env.files.storage import write_atomic
from m3e_env.files.table import write_table
from m3e_env.plots import gantt_figure, save_figure
from m3e_env.plots.saving import figure_bytes

_TABLES = (
    "ranking", "ranking_best_known", "ranking_without_failures", "differences", "throughput", "answers",
    "tenants", "verdicts", "energy", "chips", "designs", "design_tenants", "design_energy", "methods",
    "training", "failures", "setup", "convergence", "gantt", "conversations",
)  # fmt: skip
_WORKLOAD_SUFFIXES = ("", "-2", "-3", "-4")  # of the figures of designs, which each workload has
_FIGURES = (
    *("throughput", "quality", "convergence", "tenants", "conversations", "energy", "gantt"),
    *(name + suffix for name in ("designs", "pareto") for suffix in _WORKLOAD_SUFFIXES),
)
_MOST_NOTICES = 10
_MOST_LISTED_JOBS = 20_000  # more would add much to the time and the size of a run, which has jobs.csv


def write_page(run: Run, out: Path) -> Path:
    with page_fonts():
        return _write_page(Contents(run), out)


def page_fonts() -> AbstractContextManager[None]:
    """The page draws each letter as the PDF does, so no browser's font can move or cut a label."""
    return matplotlib.rc_context({"svg.fonttype": "path", "text.usetex": False})


def draw_figures(contents: Contents) -> dict[str, Figure]:
    """All but the Gantt chart."""
    grid, drawn = contents.grid, {}
    for suffix, comparison in zip(_WORKLOAD_SUFFIXES, contents.comparisons, strict=False):
        drawn[f"designs{suffix}"] = figures.bandwidth_figure(comparison)
        if all(design.energy is not None for design in comparison.designs):
            drawn[f"pareto{suffix}"] = figures.pareto_figure(comparison, time_title(grid))
    if contents.tenants:
        drawn["tenants"] = figures.tenants_figure(contents.tenants, figures.styles_of(grid))
    if contents.conversations:
        drawn["conversations"] = figures.conversations_figure(contents.conversations, figures.styles_of(grid))
    if contents.energies:
        titled = [line._replace(method=grid.title_of(line.method)) for line in contents.energies]
        drawn["energy"] = figures.energy_figure(titled, time_title(grid))
    if contents.compares_methods and not grid.run.goal.of_requests:
        drawn["throughput"] = figures.throughput_figure(grid)
    if samples := [row.samples for searches in grid.methods for row in searches.ok]:
        drawn["quality"] = figures.quality_figure(grid, contents.lines)
        if max(samples) > 1:
            drawn["convergence"] = figures.convergence_figure(grid)
    for name, figure in drawn.items():  # a PDF leaves the page's caption behind
        pooled = "All designs pooled, " * (name in ("tenants", "energy") and bool(contents.comparisons))
        figure.suptitle(plain(f"{pooled}{grid.cost_model} costs", 56), fontsize=SMALL)
        figure.set_figheight(figure.get_figheight() + 0.15)
    return drawn


def _write_page(contents: Contents, out: Path) -> Path:
    grid, run = contents.grid, contents.grid.run
    tables, drawn, shown = contents.all_tables(), draw_figures(contents), gantt.pick_schedules(grid)

    written = [path for table in tables.values() for path in table.write(out / "tables")]
    written.append(_write_curves(grid, out / "tables" / "convergence.csv"))
    if shown:
        drawn["gantt"] = gantt_figure(
            shown[0].schedule, f"{shown[0].method} on {shown[0].case.name}", column=True
        )
    if shown and shown[0].case.instance.num_jobs <= _MOST_LISTED_JOBS:
        written.append(out / "tables" / "gantt.csv")
        write_jobs_csv(written[-1], shown[0].schedule)
    images = {name: data_address(figure) for name, figure in drawn.items()}
    for name, figure in drawn.items():
        written.append(out / "figures" / f"{name}.pdf")
        save_figure(figure, written[-1])
    _remove_stale_files(out, written)

    notices = list(dict.fromkeys(notice for case in run.cases for notice in case.instance.notices))
    page = template("page.html").render(
        run=run,
        recommendation=recommendation(contents),
        grid=grid,
        timed=is_time(run.goal),
        scope=result_tables.scope(grid),
        notices=notices[:_MOST_NOTICES],
        more_notices=len(notices) - _MOST_NOTICES,
        has_maestro_costs=any(case.instance.cost_model == "maestro" for case in run.cases),
        reference=reference_of(grid),
        sections=_sections(contents, drawn),
        in_points=run.goal.compared_by == "points",
        has_groups=not grid.has_requests and not any(len(case.instance.edges) for case in run.cases),
        drawn_workloads=[
            (suffix, comparison.designs[0].workload)
            for suffix, comparison in zip(_WORKLOAD_SUFFIXES, contents.comparisons, strict=False)
        ],
        tables=tables,
        images=images,
        shown=shown,
        charts=[(chart, data_address(chart.figure)) for chart in gantt.charts_of(shown)],
        tie=TIE,
        resamples=RESAMPLES,
        fewest=FEWEST_UNITS,
    )
    write_atomic(out / "report.html", page.encode(errors="backslashreplace"))
    return out / "report.html"


def _sections(contents: Contents, drawn: Collection[str]) -> dict[str, str]:
    """Each section's title, in the page's order."""
    grid, designs = contents.grid, {"designs": "Designs"}
    sections = designs.copy() if contents.leads_with_designs else {}
    if grid.has_requests:
        sections["requests"] = "Misses and latency"
    if contents.conversations:
        sections["conversations"] = "Conversations"
    sections["ranking"] = "Gaps and search costs" if grid.ranks_by_mean else "Ranking"
    if contents.compares_methods:
        sections["differences"] = "Paired differences"
    throughput = "Throughput" if is_time(grid.run.goal) else "Efficiency"
    titles = {"throughput": throughput, "quality": "Quality against time", "energy": "Energy"}
    sections |= {name: title for name, title in titles.items() if name in drawn}
    if contents.comparisons:
        sections |= designs
    if "gantt" in drawn:
        sections["schedule"] = "Schedule"
    return sections | {"setup": "Set-up"}


def _write_curves(grid: Grid, path: Path) -> Path:
    points = [
        (searches.label, axis, limit, grid.baseline, gap, grid.cost_model)
        for searches, axis in itertools.product(grid.methods, AXES)
        if searches.ok
        for limit, gap in np.transpose(gap_curve(grid, searches, axis)).tolist()
    ]
    write_table(
        path,
        ("method", "axis", "spent", "baseline", "mean" if grid.ranks_by_mean else "iqm", "cost_model"),
        points,
    )
    return path


def data_address(figure: Figure) -> str:
    """The figure as an image inside the page, where it can neither run a script nor restyle anything."""
    content = figure_bytes(figure, "svg")
    figure.set_layout_engine(None)  # the layout is found, and the PDF need not pay for it again
    return f"data:image/svg+xml;base64,{base64.b64encode(content).decode()}"


def _remove_stale_files(out: Path, written: list[Path]) -> None:
    """An earlier report in the folder may have had a table or a figure that this one lacks."""
    ours = [out / "tables" / f"{name}.{suffix}" for name in _TABLES for suffix in ("csv", "md", "tex")]
    for path in {*ours, *(out / "figures" / f"{name}.pdf" for name in _FIGURES)} - {*written}:
        path.unlink(missing_ok=True)


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("m3e_bench.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name)
