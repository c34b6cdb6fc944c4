"""Score solvers on the 48 reference cases: python benchmarks/reference.py --solvers lpt,magma --seeds 5

The score is the geometric mean of makespan / best known makespan. These cases are for reporting: make
design choices on others.
"""

import argparse
import csv
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from agents import make_solver
from m3e_env import InputError, Instance, Solver

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
_COLUMNS = ("released_magma", "fcfs", "lpt", "best_known", "lower_bound")


class ReferenceCase(NamedTuple):
    """An instance and its reference makespans, in cycles."""

    name: str
    instance: Instance
    released_magma: float
    fcfs: float
    lpt: float
    best_known: float
    lower_bound: float


class Outcome(NamedTuple):
    score: float
    worst: float  # the largest ratio of any case and seed
    worst_case: str
    median_seconds: float


def load_cases(data: Path = DATA) -> list[ReferenceCase]:
    table = data / "magma_reference.csv"
    if not table.is_file():
        raise InputError(f"{table} is missing; pass the reference data's folder as --data")
    with table.open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    return [
        ReferenceCase(
            f"{row['file']} on {row['platform']} at {row['bandwidth']} GB/s",
            Instance.build(
                data / row["file"], row["platform"], bandwidth=float(row["bandwidth"]), cost_model="maestro"
            ),
            *(float(row[column]) for column in _COLUMNS),
        )
        for row in rows
    ]


def score_solver(
    solver: Solver, cases: Sequence[ReferenceCase], samples: int | None = None, seeds: int = 1
) -> Outcome:
    """Solve every case with the seeds 0 to `seeds` − 1."""
    ratios, seconds = [], []
    for case in cases:
        for seed in range(seeds):
            result = solver.solve(case.instance, samples, seed)
            if result.interrupted:
                raise KeyboardInterrupt
            ratios.append((result.makespan / case.best_known, case.name))
            seconds.append(result.seconds)
    score = statistics.geometric_mean(ratio for ratio, _ in ratios)
    return Outcome(score, *max(ratios), statistics.median(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--solvers", default="fcfs,lpt,magma", help="names (default: %(default)s)")
    parser.add_argument("--samples", type=int, help="mappings a search (default: each solver's own)")
    parser.add_argument("--seeds", type=int, default=1, help="searches a case (default: %(default)s)")
    parser.add_argument("--data", type=Path, default=DATA, help="folder (default: ../shared/data)")
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error("--seeds must be 1 or more")
    solvers = {name: make_solver(name) for name in arguments.solvers.split(",")}
    cases = load_cases(arguments.data)
    print(f"{'solver':<20}{'score':>8}{'worst':>9}{'median s':>10}  worst case")
    for name, solver in solvers.items():
        score, worst, worst_case, seconds = score_solver(solver, cases, arguments.samples, arguments.seeds)
        print(f"{name:<20}{score:8.4f}{worst:9.3f}{seconds:10.4f}  {worst_case}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
