"""Putting a report together: its tables, its figures and the page that holds them all."""

import base64
import io
import itertools
import warnings
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from m3e_bench.records import Run
from m3e_bench.report import figures, gantt, result_tables, setup_tables
from m3e_bench.report.bootstrap import FEWEST_UNITS, RESAMPLES
from m3e_bench.report.designs import compare_designs
from m3e_bench.report.grid import AXES, Grid
from m3e_bench.report.statistics import TIE, gap_curve, reference_of, standings
from m3e_bench.report.table import ReportTable
from m3e_bench.report.text import is_time
from m3e_env.analysis import write_jobs_csv
from m3e_env.files.storage import write_atomic
from m3e_env.files.table import write_table
from m3e_env.plots import gantt_figure, save_figure

_TABLES = (
    "ranking", "ranking_best_known", "ranking_without_failures", "differences", "throughput",
    "designs", "methods", "training", "failures", "setup", "convergence", "gantt",
)  # fmt: skip
_FIGURES = ("throughput", "quality", "convergence", "designs", "gantt")
_MOST_NOTICES = 10


def write_page(run: Run, out: Path) -> Path:
    # Text stays text in both formats, and publishers refuse the Type 3 fonts that a PDF has by default.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "m3e", "pdf.fonttype": 42, "text.usetex": False}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page uses the browser's fonts
        return _write_page(run, out)


def _write_page(run: Run, out: Path) -> Path:
    grid = Grid(run)
    lines = standings(grid, grid.baseline)
    comparisons = compare_designs(grid)
    shown = gantt.pick_schedules(grid)
    compared = len(grid.methods) > 1 and bool(shown)

    tables = [result_tables.ranking_table("ranking", grid, lines), *_other_rankings(grid)]
    tables += [setup_tables.methods_table(grid), setup_tables.setup_table(run)]
    tables += [setup_tables.training_table(run), setup_tables.failures_table(run)]
    drawn: dict[str, Figure] = {}
    if compared:
        tables += [result_tables.differences_table(grid, lines), result_tables.throughput_table(grid)]
        drawn["throughput"] = figures.throughput_figure(grid)
    if shown:
        drawn["quality"] = figures.quality_figure(grid, lines)
        drawn["convergence"] = figures.convergence_figure(grid)
    if comparisons:
        tables.append(result_tables.designs_table(grid, comparisons))
        drawn["designs"] = figures.designs_figure(comparisons, run.goal)
    tables = [table for table in tables if table.cells]

    written = [path for table in tables for path in table.write(out / "tables")]
    written.append(_write_curves(grid, out / "tables" / "convergence.csv"))
    images = {name: _data_address(figure) for name, figure in drawn.items()}
    if shown:
        drawn["gantt"] = gantt_figure(shown[0].schedule, f"{shown[0].method} on {shown[0].case.name}")
        written.append(out / "tables" / "gantt.csv")
        write_jobs_csv(written[-1], shown[0].schedule)
    for name, figure in drawn.items():
        written.append(out / "figures" / f"{name}.pdf")
        save_figure(figure, written[-1])
    _remove_stale_files(out, written)

    span = max((each.schedule.makespan for each in shown), default=1.0)
    notices = list(dict.fromkeys(notice for case in run.cases for notice in case.instance.notices))
    page = _template().render(
        run=run,
        grid=grid,
        timed=is_time(run.goal),
        scope=result_tables.scope(grid),
        notices=notices[:_MOST_NOTICES],
        more_notices=len(notices) - _MOST_NOTICES,
        has_maestro_costs=any(case.instance.cost_model == "maestro" for case in run.cases),
        reference=reference_of(grid),
        tables={table.name: table for table in tables},
        images=images,
        shown=shown,
        charts=[gantt.chart_of(each, span) for each in shown],
        tenants=gantt.tenant_colours(shown[0].schedule) if shown else {},
        tie=TIE,
        resamples=RESAMPLES,
        fewest=FEWEST_UNITS,
    )
    write_atomic(out / "report.html", page.encode(errors="backslashreplace"))
    return out / "report.html"


def _other_rankings(grid: Grid) -> list[ReportTable]:
    """To the best known, and on the instances that no working method failed, where those say more."""
    grids = {}
    known = [case for case in grid.cases if case.best_known is not None]
    if known and grid.baseline == "bound":
        grids["ranking_best_known"] = grid if len(known) == len(grid.cases) else Grid(grid.run, known)
    tables = [result_tables.ranking_table(name, g, standings(g, "best known")) for name, g in grids.items()]
    solved = [np.isfinite(searches.values).all(axis=(1, 2)) for searches in grid.methods if searches.ok]
    clean = list(itertools.compress(grid.cases, np.all(solved, axis=0))) if solved else []
    if 0 < len(clean) < len(grid.cases):
        subset = Grid(grid.run, clean)
        lines = standings(subset, grid.baseline)
        tables.append(result_tables.ranking_table("ranking_without_failures", subset, lines))
    return tables


def _write_curves(grid: Grid, path: Path) -> Path:
    points = [
        (searches.label, axis, limit, grid.baseline, gap)
        for searches, axis in itertools.product(grid.methods, AXES)
        if searches.ok
        for limit, gap in np.transpose(gap_curve(grid, searches, axis)).tolist()
    ]
    write_table(path, ("method", "axis", "spent", "baseline", "iqm"), points)
    return path


def _data_address(figure: Figure) -> str:
    """The figure as an image inside the page, where it can neither run a script nor restyle anything."""
    stream = io.BytesIO()
    figure.savefig(stream, format="svg", metadata={"Date": None})
    figure.set_layout_engine(None)  # the layout is found, and the PDF need not pay for it again
    return f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _remove_stale_files(out: Path, written: list[Path]) -> None:
    """An earlier report in the folder may have had a table or a figure that this one lacks."""
    ours = [out / "tables" / f"{name}.{suffix}" for name in _TABLES for suffix in ("csv", "md", "tex")]
    for path in {*ours, *(out / "figures" / f"{name}.pdf" for name in _FIGURES)} - {*written}:
        path.unlink(missing_ok=True)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("m3e_bench.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")
