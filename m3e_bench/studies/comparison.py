"""The studies that compare solvers: all of them, their convergence, and the bandwidth sweep."""

import dataclasses
from typing import Any

import numpy as np

from m3e_bench.records import Run
from m3e_bench.report.figures import convergence_figure, styles_of
from m3e_bench.report.grid import AXES, Grid
from m3e_bench.report.style import add_legend, log_ticks, new_figure, plain
from m3e_bench.studies.bench import FIRST_SEED, Bench, Findings
from m3e_bench.studies.summaries import column, curve_records, select, throughput_records

_EVERY_RIVAL = (
    *("fcfs", "lpt", "herald", "ai-mt", "random", "std-ga", "de", "cma", "pso", "tbpsa", "a2c", "ppo"),
    *("magma", "anneal", "magma-plus", "policy"),
)
_SWEPT_RIVALS = ("herald", "ai-mt", "lpt", "std-ga", "magma", "magma-plus", "policy")
# Below the presets' own bandwidths, at which even random search nearly solves S1 and S3.
_KINDS = {
    "S1": ("small, homogeneous", 1),
    "S2": ("small, heterogeneous", 1),
    "S3": ("large, homogeneous", 16),
    "S4": ("large, heterogeneous", 16),
}
_SWEEPS = {"S2": (1, 2, 4, 8, 16), "S4": (1, 4, 16, 64, 256)}


def methods(bench: Bench) -> Findings:
    run = _every_rival(bench)
    records = throughput_records(run, "workload", "platform", "bandwidth")
    labels, styles = [method.label for method in run.methods], styles_of(Grid(run))
    figure, panels = new_figure(1, 4, width=11, height=1.4 + 0.22 * len(labels), sharex=True, sharey=True)
    for axes, (platform, (kind, rate)) in zip(panels, _KINDS.items(), strict=True):
        lines = select(records, platform=platform)
        shares = column(lines, "gmacs_per_second") / column(lines, "bound_gmacs_per_second")
        bars = axes.barh(range(len(labels)), shares, color=[styles[label].colour for label in labels])
        axes.bar_label(bars, ["" if np.isnan(s) else f"{s:.3f}" for s in shares], padding=2, fontsize=8)
        axes.set_title(f"{platform}: {kind}\nmix at {rate} GB/s", fontsize=10)
        axes.grid(axis="y", visible=False)
    panels[0].set_yticks(range(len(labels)), [f"{plain(n)} {styles[n].note}".strip() for n in labels])
    panels[0].set(xlim=(0, 1.25), ylim=(len(labels) - 0.4, -0.6), xticks=[0, 0.5, 1])
    figure.supxlabel(f"Throughput as a share of its bound ({bench.cost_model} costs)", fontsize=10)
    return Findings(records, figure)


def convergence(bench: Bench) -> Findings:
    grid = Grid(_every_rival(dataclasses.replace(bench, folder=bench.folder.with_name("methods"))))
    figure = convergence_figure(grid)
    figure.suptitle(f"mix on S1 to S4 ({bench.cost_model} costs)", fontsize=10)
    return Findings(curve_records("mix on S1 to S4", grid, AXES), figure)


def bandwidth(bench: Bench) -> Findings:
    cases = [case for platform, sweep in _SWEEPS.items() for case in bench.cases("mix", platform, sweep)]
    run = bench.run(cases, bench.rivals(_SWEPT_RIVALS))
    records = throughput_records(run, "workload", "platform", "bandwidth")
    styles = styles_of(Grid(run))
    figure, panels = new_figure(2, 2, height=5.6, sharex="col")
    for top, bottom, (platform, sweep) in zip(panels[:2], panels[2:], _SWEEPS.items(), strict=True):
        for label, style in reversed(styles.items()):
            lines = select(records, platform=platform, method=label)
            look: dict[str, Any] = {"color": style.colour, "marker": style.marker, "markersize": 5}
            top.plot(sweep, column(lines, "gmacs_per_second"), **look)
            bottom.plot(sweep, 100 * column(lines, "gap_to_bound"), **look)
        top.set_title(f"mix on {platform} ({bench.cost_model} costs)", fontsize=10)
        top.set_ylim(0, 1.05 * top.get_ylim()[1])
        bottom.set(xscale="log", xlabel="Bandwidth (GB/s)")
        log_ticks(bottom.xaxis)
        bottom.set_xticks(sweep)
    panels[0].set_ylabel("Throughput (GMAC/s)")
    panels[2].set_ylabel("Gap to the bound (%)")
    add_legend(figure, styles)
    return Findings(records, figure)


def _every_rival(bench: Bench) -> Run:
    cases = [
        case
        for place, (platform, (_, rate)) in enumerate(_KINDS.items())
        for case in bench.cases("mix", platform, [rate], FIRST_SEED + 10_000 * place)
    ]
    return bench.run(cases, bench.rivals(_EVERY_RIVAL), with_report=True)
