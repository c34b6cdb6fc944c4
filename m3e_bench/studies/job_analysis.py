"""The job analysis: what an average job of each task takes on a high- and on a low-bandwidth core."""

import numpy as np
from matplotlib.patches import Patch

from m3e_bench.report.style import add_legend, log_ticks, method_styles, new_figure
from m3e_bench.studies.bench import Bench, Findings, Record
from m3e_bench.studies.summaries import column, select
from m3e_bench.suites.recipes import TASK_NAMES

_PLATFORM = "S5"
_CORES = {"HB (nvdla 64×64)": 4, "LB (shidiannao 64×64)": 7}  # their places in that platform
_QUANTITIES = {"latency_cycles": "no-stall latency (cycles)", "demand_gb_per_second": "demand (GB/s)"}


def jobs(bench: Bench) -> Findings:
    records = [record for task in TASK_NAMES for record in _task_records(bench, task)]
    styles = method_styles(_CORES)
    figure, panels = new_figure(1, 2, width=11)
    for axes, (quantity, title) in zip(panels, _QUANTITIES.items(), strict=True):
        for place, (core, style) in enumerate(styles.items()):
            means = column(select(records, core=core), f"mean_{quantity}")
            bars = axes.bar(
                np.arange(len(means)) + 0.4 * place - 0.2, means, 0.38, color=style.colour, log=True
            )
            axes.bar_label(
                bars, [f"{mean:,.0f}" if mean >= 100 else f"{mean:.3g}" for mean in means], fontsize=7
            )
        axes.set_xticks(range(len(TASK_NAMES)), TASK_NAMES, fontsize=8)
        axes.set_title(f"A job's mean {title}, {bench.cost_model} costs", fontsize=10)
        axes.grid(axis="x", visible=False)
        log_ticks(axes.yaxis)
    add_legend(figure, styles, [Patch(facecolor=style.colour) for style in styles.values()])
    return Findings(records, figure)


def _task_records(bench: Bench, task: str) -> list[Record]:
    """Exact means over the task's draw: each model alike, and then each of its layers."""
    groups = bench.groups(task, _PLATFORM)
    sizes = np.diff(groups.model_starts)
    weights = np.repeat(1.0 / sizes, sizes)
    tables = dict(zip(_QUANTITIES, (groups.pool.latency, groups.pool.demand), strict=True))  # at 1 GHz
    return [
        {
            "workload": task,
            "core": core,
            "cost_model": bench.cost_model,
            "layers": len(weights),
            **{f"mean_{name}": float(np.average(t[:, place], weights=weights)) for name, t in tables.items()},
        }
        for core, place in _CORES.items()
    ]
