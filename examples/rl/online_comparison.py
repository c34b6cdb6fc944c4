"""What the online examples share: one scenario, and the comparison on unseen streams that ends each."""

import sys
from statistics import fmean
from typing import Any

from agents import make_solver
from m3e_env import ScenarioGenerator, Solver, simulate

PROBLEM: dict[str, Any] = {"scenario": "rush", "platform": "S2"}  # the default of M3EOnline-v1
UNSEEN_SEEDS = range(1000, 1010)

Scores = dict[str, float]  # by objective


def measure(solver: Solver) -> Scores:
    """The means over the unseen streams, in one pass each."""
    streams = map(ScenarioGenerator(**PROBLEM), UNSEEN_SEEDS)
    schedules = [simulate(each, solver.solve(each, objective="misses").mapping) for each in streams]
    return {name: fmean(schedule.value(name) for schedule in schedules) for name in ("misses", "antt")}


def compare(trained: Scores, untrained: Scores, objective: str = "antt") -> None:
    """Print the table. Exit with an error unless `trained` beats `untrained` on the `objective`."""
    table = {"trained": trained, "untrained": untrained}
    table |= {name: measure(make_solver(name)) for name in ("online-fcfs", "edf")}
    print(f"Means over {len(UNSEEN_SEEDS)} unseen streams")
    print(f"{'solver':<12}{'misses':>8}{'antt':>8}")
    for name, scores in table.items():
        print(f"{name:<12}{scores['misses']:>8.3f}{scores['antt']:>8.3f}")
    if not trained[objective] < untrained[objective]:
        sys.exit("the trained policy does not beat its untrained self")
