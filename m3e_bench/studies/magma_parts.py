"""The studies of MAGMA's own parts: its operators, and the warm start."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping

from m3e_bench.records import Method, Run
from m3e_bench.report.figures import draw_convergence
from m3e_bench.report.grid import Grid
from m3e_bench.report.groups import group_by
from m3e_bench.report.style import add_legend, method_styles, new_figure
from m3e_bench.studies.bench import FIRST_SEED, Bench, Findings
from m3e_bench.studies.summaries import curve_records
from magma import Magma

SOURCE_SEEDS = range(
    FIRST_SEED - 5, FIRST_SEED
)  # of the groups that warm starts come from: never reported on
_SETTINGS = (("vision", "S2", 1), ("mix", "S2", 16), ("mix", "S4", 16))
_OPERATORS = ("gen", "rg", "accel")
_ABLATIONS = {
    "mutation only": (),
    "mutation, gen": ("gen",),
    "mutation, gen, rg": ("gen", "rg"),
    "mutation, rg, accel": ("rg", "accel"),
    "magma": _OPERATORS,
}
_FIRST_GENERATION = 100


def ablation(bench: Bench) -> Findings:
    cases = [case for task, name, rate in _SETTINGS for case in bench.cases(task, name, [rate])]
    variants = [
        Method(label, ["magma"], {f"crossover_{name}": False for name in _OPERATORS if name not in kept})
        for label, kept in _ABLATIONS.items()
    ]
    return _curves(bench, _by_setting(bench.run(cases, variants)))


def warm_start(bench: Bench) -> Findings:
    # A warm start also balances equal cores. The control shows what that is worth without a search.
    budgets = {"warm start": bench.samples, "warm, from random": _FIRST_GENERATION}
    grids: dict[str, Grid] = {}
    for task, name, rate in _SETTINGS:
        sources = bench.groups(task, name, rate)
        starts = [Method("magma")]
        for (label, samples), seed in itertools.product(budgets.items(), SOURCE_SEEDS):
            search = Magma()
            search.solve(sources(seed), samples)
            starts.append(Method(f"{label} #{seed}", ["magma"], {"warm_start": search.population}))
        run = bench.run(bench.cases(task, name, [rate]), starts, f"run-{task}-{name}")
        grids |= _by_setting(_sources_pooled(run, budgets))
    return _curves(bench, grids)


def _sources_pooled(run: Run, labels: Iterable[str]) -> Run:
    """One method for each kind of start, whose sources count like a policy's checkpoints."""
    methods = [Method("magma"), *(Method(label, ["magma"] * len(SOURCE_SEEDS)) for label in labels)]
    rows = []
    for row in run.rows:
        label, _, seed = row.method.partition(" #")
        rows.append(
            dataclasses.replace(row, method=label, checkpoint=SOURCE_SEEDS.index(int(seed)) if seed else 0)
        )
    return dataclasses.replace(run, methods=methods, rows=rows)


def _by_setting(run: Run) -> dict[str, Grid]:
    settings = group_by(run.cases, "workload", "platform", "bandwidth")
    return {name: Grid(run, [run.cases[index] for index in indices]) for name, indices in settings.items()}


def _curves(bench: Bench, grids: Mapping[str, Grid]) -> Findings:
    styles = method_styles(searches.label for searches in next(iter(grids.values())).methods)
    figure, panels = new_figure(1, len(grids), width=11)
    records = []
    for axes, (setting, grid) in zip(panels, grids.items(), strict=True):
        draw_convergence(axes, grid, "samples", styles)
        axes.set_title(f"{setting} ({bench.cost_model} costs)", fontsize=10)
        records += curve_records(setting, grid, ["samples"])
    for axes in panels[1:]:
        axes.set_ylabel("")
    add_legend(figure, styles)
    return Findings(records, figure)
