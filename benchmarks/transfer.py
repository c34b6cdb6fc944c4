"""A policy's greedy pass against lpt, away from what it trained on: python benchmarks/transfer.py"""

import argparse
import statistics
import sys
from pathlib import Path

from agents import make_solver
from m3e_env import Core, InputError, Instance, Platform
from m3e_env.workloads import TASKS

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# No preset has six cores, an eyeriss core, or any of these shapes.
UNSEEN = [Core("nvdla", 96, 32)] * 2 + [Core("nvdla", 16, 128)] * 2 + [Core("eyeriss", 48, 48)] * 2


def groups(platform, bandwidth, cost_model):
    return [
        Instance.build(task, platform, bandwidth=bandwidth, cost_model=cost_model, seed=seed)
        for task in TASKS
        for seed in range(10)
    ]


def settings(data):
    for jobs in (500, 1000):
        path = data / "magma" / "large" / f"mix{jobs}.csv"
        yield f"the authors' {jobs:,}-job file, S4, 1 GB/s", [Instance.build(path, "S4", bandwidth=1)]
    yield "an unseen platform, 2 GB/s, maestro", groups(Platform(UNSEEN, 2), None, "maestro")
    yield "an unseen platform, 128 GB/s, traffic", groups(Platform(UNSEEN, 128), None, "traffic")
    yield "S2, 64 GB/s, traffic", groups("S2", 64, "traffic")
    yield "S5, 256 GB/s, traffic", groups("S5", 256, "traffic")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", default="policy", help="a run folder (default: the pretrained policy)")
    parser.add_argument("--data", type=Path, default=DATA, help="folder (default: ../shared/data)")
    arguments = parser.parse_args()
    policy, lpt = make_solver(arguments.policy), make_solver("lpt")
    print(f"{'setting':<45}{'groups':>7}{'÷ lpt':>8}{'worst':>8}")
    for name, instances in settings(arguments.data):
        ratios = [policy.solve(each, samples=1).makespan / lpt.solve(each).makespan for each in instances]
        print(f"{name:<45}{len(ratios):>7}{statistics.geometric_mean(ratios):>8.3f}{max(ratios):>8.3f}")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
