"""One training run for each seed, on the runner's workers, and their curves and intervals together."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from agents.rl.config import CONFIG, gather_settings
from m3e_bench.intervals import Estimate
from m3e_bench.runner.packed_solver import pack_solver
from m3e_bench.runner.pool import checked_workers, dispatching
from m3e_bench.runner.progress import RunProgress
from m3e_bench.runner.task import FunctionTask, Outcome, Task
from m3e_bench.suites import train_generator
from m3e_env import InputError, Solver
from m3e_env.base.checks import MAX_SEED, whole_number
from m3e_env.files.documents import Format
from m3e_env.files.run_folder import claim_folder

_FORMAT = Format("m3e-training-seeds")


def train_seeds(
    out: Path,
    seeds: Sequence[int],
    config: Path | None,
    settings: dict[str, Any],
    *,
    overwrite: bool,
    workers: int | None,
    ray_address: str | None,
) -> dict[str, Any]:
    """Train in `out`/seed-N, going on from what is there. Returns what seeds.json holds."""
    if "seed" in settings:
        raise InputError("give --seed for one run or --seeds for several, not both")
    if len({whole_number("each of --seeds", seed, 0, MAX_SEED) for seed in seeds}) < max(len(seeds), 2):
        raise InputError("--seeds takes two or more different numbers, as in --seeds 0,1,2")
    gather_settings(config, **settings)  # a mistyped setting is refused before any worker starts
    workers = checked_workers(workers, ray_address)
    solver, outcomes = pack_solver("edf", {}, "misses"), {}  # making it checks the worker's version of M3E
    tasks: list[Task] = []
    for seed in seeds:
        call = functools.partial(_train, out / f"seed-{seed}", config, settings | {"seed": seed}, overwrite)
        tasks.append(FunctionTask(str(seed), f"seed {seed}", b"", solver, seed, 1, None, "", math.inf, call))

    def store(task: Task, outcome: Outcome) -> None:
        outcomes[task.seed] = outcome

    with claim_folder(out, "training over seeds", overwrite=overwrite, resume=True) as folder:
        progress = RunProgress(len(tasks), 0, "seeds")
        with dispatching(len(tasks), store, progress, workers, ray_address) as dispatcher:
            dispatcher.run(tasks, last=True)
        for seed in seeds:
            if outcomes[seed]["status"] != "ok":
                raise InputError(f"seed {seed}: {outcomes[seed]['error']}")
        together = _together(seeds, [outcomes[seed]["result"] for seed in seeds])
        with folder.staging() as stage:
            _FORMAT.write(stage / "seeds.json", together, indent=2)
            _curves_figure(together).savefig(stage / "curves.png", dpi=150)
        folder.finish()
    return together


def _train(
    out: Path,
    config: Path | None,
    settings: dict[str, Any],
    overwrite: bool,
    instance: bytes,
    solver: Solver,
    on_start: Callable[[], None],
) -> dict[str, Any]:
    from agents.rl.training import train  # only the workers need torch
    from agents.rl.training.curves import read_curve

    on_start()
    resume = not overwrite and (out / CONFIG).exists()
    summary = train(out, config, resume=resume, overwrite=overwrite, suites=train_generator, **settings)
    return summary | {"curve": read_curve(out, next(iter(summary["held_out"]["policy"])))}


def _over_seeds(values: Sequence[float]) -> Estimate:
    """The mean, with Student's 95% interval. A bootstrap of so few would be far too narrow."""
    mean, half = float(np.mean(values)), float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return Estimate(mean, max(mean - half, 0.0), mean + half)  # no figure can be negative


def _together(seeds: Sequence[int], runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    first, figure = runs[0], next(iter(runs[0]["held_out"]["policy"]))
    held_out = {}
    for name in first["held_out"]:
        values = [run["held_out"][name][figure] for run in runs]
        held_out[name] = {"each": values, **_over_seeds(values)._asdict()}
    curves = [np.array(run["curve"]).T for run in runs]  # where episodes end decides es's steps
    mean = [
        {"steps": int(steps), **_over_seeds([float(np.interp(steps, *each)) for each in curves])._asdict()}
        for steps in curves[0][0]
    ]
    shared = ("environment", "env_version", "objective", "cost_models", "held_out_instances")
    return {
        "seeds": list(seeds),
        **{key: first[key] for key in shared},
        "training": [run["training"] for run in runs],
        "figure": figure,
        "held_out": held_out,
        "curve": mean,
        "curves": [run["curve"] for run in runs],
    }


def _title(together: dict[str, Any]) -> str:
    cost = together["training"][0]
    return (
        f"{cost['algo']}, {len(together['seeds'])} seeds, first weights: {cost.get('start', 'not recorded')}"
    )


def _curves_figure(together: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    steps, mean, low, high = (
        [point[key] for point in together["curve"]] for key in ("steps", *Estimate._fields)
    )
    axes.fill_between(steps, low, high, alpha=0.2, linewidth=0, label="95% interval")
    for number, curve in enumerate(together["curves"]):
        axes.plot(*zip(*curve, strict=True), color="C0", linewidth=0.5, label=None if number else "each seed")
    axes.plot(steps, mean, color="C0", linewidth=2, label="mean")
    baselines = [name for name in together["held_out"] if name not in ("policy", "untrained", "random")]
    for number, name in enumerate(baselines, 1):
        axes.axhline(together["held_out"][name]["value"], color=f"C{number}", linestyle="--", label=name)
    axes.set(xlabel="steps", ylabel=f"held-out {together['figure']}", title=_title(together))
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def describe_seeds(together: dict[str, Any], out: Path) -> str:
    lines = [
        f"{out}: {_title(together)}",
        "{figure} on the {held_out_instances} held-out instances that chose each policy:".format(**together),
    ]
    for name, scores in together["held_out"].items():
        interval = "  (95% interval over seeds: {low:.4f} to {high:.4f})" * (len(set(scores["each"])) > 1)
        lines.append(f"  {name:<14}" + ("{value:8.4f}" + interval).format(**scores))
    return "\n".join([*lines, f"curves: {out / 'curves.png'}"])
