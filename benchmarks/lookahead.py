"""Look-ahead on realtime-v2: the misses against the time for a decision.

python benchmarks/lookahead.py --picture docs/lookahead.png    # on `test`; choose any setting on `validation`
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from agents import make_solver
from benchmarks.realtime import POLICY, TUNED, heading, ratio, row
from m3e_bench.intervals import mean_estimate
from m3e_bench.report.style import INK, new_figure
from m3e_bench.suites import load_suite
from m3e_env import simulate
from m3e_env.analysis import answers
from m3e_env.plots.saving import save_figure


def measured(solver, cases):
    """Each stream's share missed, their mean tail, and the mean microseconds of all their decisions."""
    results = [solver.solve(case.instance, objective="misses", progress=False) for case in cases]
    seconds, decisions = (
        np.array([each.details[key] for each in results]) for key in ("decision_seconds", "decisions")
    )
    tail = np.mean([answers(simulate(each.instance, each.mapping)).p99_slowdown for each in results])
    return np.array([each.value for each in results]), tail, 1e6 * np.average(seconds, weights=decisions)


def draw(found, tuned, best, path):
    figure, (axes,) = new_figure(width=6.4, height=3.6, dpi=130)
    one_pass, times = found[0][0], [each[2] for each in found.values()]
    means = np.array([100 * each[0].mean() for each in found.values()])
    gains = [mean_estimate(100 * (each[0] - one_pass)[:, None, None]) for each in found.values()]
    errors = np.array([(each.value - each.low, each.high - each.value) for each in gains]).T
    axes.errorbar(times, means, errors, marker="o", color="#0072b2", capsize=3)
    for budget, time, mean in zip(found, times, means, strict=True):
        label = f"{budget:,}" if budget else f"{POLICY}, one pass"
        axes.annotate(label, (time, mean), (4, 12), textcoords="offset points", fontsize=8)
    axes.plot(tuned[2], 100 * tuned[0].mean(), "s", color="#e69f00")
    axes.annotate(TUNED, (tuned[2], 100 * tuned[0].mean()), (7, -3), textcoords="offset points", fontsize=8)
    axes.axhline(100 * best.mean(), color=INK, linestyle="--", linewidth=1)
    axes.annotate(
        "best known, clairvoyant",
        (tuned[2], 100 * best.mean()),
        (0, 4),
        textcoords="offset points",
        fontsize=8,
    )
    axes.set(xscale="log", xlabel="Mean time for a decision (µs)", ylabel="Deadlines missed (%)")
    axes.set(xlim=(None, 2.5 * max(times)), ylim=(0, 110 * tuned[0].mean()))
    save_figure(figure, path)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--split", default="test")
    parser.add_argument("--budgets", type=int, nargs="+", default=[100, 400, 1200])
    parser.add_argument("--picture", type=Path)
    flags = parser.parse_args()
    cases = load_suite("realtime-v2", flags.split).cases
    best, found = np.array([case.best_known for case in cases]), {}
    heading("`lookahead`", "missed", "of one pass's", "of the gap to the best known", "tail", "µs a decision")
    for budget in (0, *flags.budgets):
        missed, tail, time = found[budget] = measured(make_solver(POLICY, lookahead=budget), cases)
        one_pass = found[0][0]
        closed = ratio(one_pass - missed, one_pass - best)
        row(
            f"{budget:,}",
            f"{missed.mean():.2%}",
            ratio(missed, one_pass),
            closed,
            f"{tail:.1f}",
            f"{time:.3g}",
        )
    if flags.picture:
        draw(found, measured(make_solver(TUNED), cases), best, flags.picture)


if __name__ == "__main__":
    main()
