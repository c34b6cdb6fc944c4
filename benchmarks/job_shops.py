"""Solvers on Brandimarte's flexible job shops: python benchmarks/job_shops.py

A step is a job with no demand, an order is a chain, and its machines are its allowed cores. The figure is
the mean gap to the best known makespans of mk01 to mk10. It exits with 1 if magma-plus misses a target.
"""

import argparse
import csv
import sys
from pathlib import Path

import numpy as np

from agents import make_solver
from m3e_env import Instance, Request

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
REPORTED, FOR_TUNING = range(1, 11), range(11, 16)
MOST_GAP, SAMPLES = 0.025, 200_000


def read_shop(path: Path) -> Instance:
    header, *lines = (line.split() for line in path.read_text().splitlines() if line.strip())
    rows: list[np.ndarray] = []
    edges, orders = [], []
    for line in lines:
        numbers, first = map(int, line), len(rows)
        for _ in range(next(numbers)):
            rows.append(np.zeros(int(header[1])))
            for _ in range(next(numbers)):
                machine = next(numbers)
                rows[-1][machine] = next(numbers)
        edges += [(step, step + 1) for step in range(first, len(rows) - 1)]
        orders.append(Request(range(first, len(rows))))
    times = np.array(rows)
    return Instance.from_tables(
        np.maximum(times, 1.0),
        0 * times,
        1.0,
        edges=edges,
        requests=orders,
        allowed=times > 0,
        name=path.stem,
    )


def load_shops(data: Path, numbers: range) -> list[tuple[Instance, float]]:
    """Each shop, and its best known makespan."""
    with (data / "jobshop" / "best.csv").open(newline="") as file:
        best = {row["file"]: float(row["upper"]) for row in csv.DictReader(file)}
    names = [f"mk{number:02}.txt" for number in numbers]
    return [(read_shop(data / "jobshop" / name), best[name]) for name in names]


def mean_gap(
    label: str, name: str, shops: list[tuple[Instance, float]], seeds: int, **budget: float
) -> float:
    solver = make_solver(name)
    runs = [
        [solver.solve(shop, seed=seed, objective="makespan", progress=False, **budget) for shop, _ in shops]
        for seed in range(seeds)
    ]
    gaps = np.array(
        [[result.makespan / best - 1 for result, (_, best) in zip(run, shops, strict=True)] for run in runs]
    )
    each = "".join(f"{gap:7.1%}" for gap in gaps.mean(axis=0))
    print(
        f"{name:<14}{label:<17}{gaps.mean():7.2%} |{each} |{np.mean([r.seconds for r in runs[0]]):6.2f} s",
        flush=True,
    )
    return float(gaps.mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="the reference data's folder")
    parser.add_argument("--tuning", action="store_true", help="use mk11 to mk15")
    parser.add_argument("--samples", type=int, nargs="*", default=[10_000, SAMPLES], help="budgets, if any")
    parser.add_argument("--seeds", type=int, default=1, help="for each of those budgets")
    parser.add_argument("--seconds", type=float, default=5.0, help="against cp-sat; 0 leaves that out")
    arguments = parser.parse_args()
    shops = load_shops(arguments.data, FOR_TUNING if arguments.tuning else REPORTED)
    mean_gap("1 sample", "heft", shops, 1, samples=1)
    mean_gap("1 pass", "online-policy", shops, 1, samples=1)
    mean_gap("best of 100", "online-policy", shops, arguments.seeds, samples=100)
    met = True
    for samples in arguments.samples:
        gap = mean_gap(f"{samples:,} samples", "magma-plus", shops, arguments.seeds, samples=samples)
        met &= gap <= MOST_GAP or samples < SAMPLES
    if arguments.seconds:
        label = f"{arguments.seconds:g} s"
        ours, rival = (
            mean_gap(label, name, shops, 1, seconds=arguments.seconds) for name in ("magma-plus", "cp-sat")
        )
        met &= ours < rival
    sys.exit(not met)


if __name__ == "__main__":
    main()
