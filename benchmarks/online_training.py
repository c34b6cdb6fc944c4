"""`m3e train` with its defaults in M3EOnline-v1, against `edf` on streams that neither trained nor chose it.

python benchmarks/online_training.py [--algos ppo,a2c] [--seeds 0,1] [--out runs/online-training]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy import stats

from agents import make_solver
from agents.rl.training import train
from m3e_env import Instance, ScenarioGenerator, Solver, simulate

SCENARIO, STREAMS = "rush", 200


def scores(solver: Solver, streams: list[Instance]) -> np.ndarray:
    """Each stream's percentage missed, and its ANTT."""
    schedules = (simulate(each, solver.solve(each, objective="misses").mapping) for each in streams)
    return np.array([(100 * schedule.value("misses"), schedule.value("antt")) for schedule in schedules])


def line(name: str, own: np.ndarray, edf: np.ndarray) -> str:
    gaps = own[:, 0] - edf[:, 0]
    margin = stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps)
    misses, antt = own.mean(axis=0)
    return f"{name:<26}{misses:6.1f}% missed{gaps.mean():+7.1f} ± {margin:.1f} points  ANTT {antt:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algos", default="ppo,a2c,maskable-ppo,group")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--out", type=Path, default=Path("runs/online-training"))
    arguments = parser.parse_args()
    streams = list(map(ScenarioGenerator(SCENARIO, "S2"), range(STREAMS)))
    edf = scores(make_solver("edf"), streams)
    print(line("edf", edf, edf))
    print(line("edf, hopeless last", scores(make_solver("edf", hopeless_last=True), streams), edf))
    print(line("tuned-rule", scores(make_solver("tuned-rule"), streams), edf))
    for seed in map(int, arguments.seeds.split(",")):
        folder = arguments.out / f"untrained-{seed}"
        train(folder, seed=seed, steps=0, eval_instances=1, scenario=SCENARIO)
        print(line(f"untrained, seed {seed}", scores(make_solver(folder), streams), edf), flush=True)
        for algo in arguments.algos.split(","):
            folder, started = arguments.out / f"{algo}-{seed}", time.process_time()
            train(folder, algo=algo, seed=seed, scenario=SCENARIO)
            seconds, own = time.process_time() - started, scores(make_solver(folder), streams)
            print(line(f"{algo}, seed {seed}", own, edf), f" {seconds:.0f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
