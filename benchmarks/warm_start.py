"""How many samples a warm start needs to match a cold search of 10,000: python benchmarks/warm_start.py

Each new group starts from the population of one other group of its kind. The control starts from a
population that has learned nothing, and so shows what the matching is worth by itself.
"""

import argparse
import itertools
from collections import defaultdict

import numpy as np

from m3e_env import Result
from m3e_env.base.arrays import Floats
from m3e_env.base.checks import FIRST_TRAINING_SEED
from m3e_env.generation.groups import GroupGenerator
from m3e_env.workloads import TASKS
from magma import Magma, Population
from magma.genomes import random_genomes

SAMPLES = 10_000
PLATFORMS = (("S2", 1), ("S2", 16), ("S4", 1), ("S4", 256))


def log_curve(result: Result) -> Floats:
    """The logarithm of the best makespan after each sample."""
    samples, _, values = np.array(result.history).T
    return np.log(values[np.searchsorted(samples, np.arange(1, SAMPLES + 1), side="right") - 1])


def compare(groups: GroupGenerator, seed: int) -> dict[str, Floats]:
    """Each start's curve on one new group, relative to where the cold search ends."""
    old, new = groups(FIRST_TRAINING_SEED + seed), groups(seed)
    teacher = Magma()
    teacher.solve(old, SAMPLES, FIRST_TRAINING_SEED + seed)
    untaught = Population(old, *random_genomes(old, 10, np.random.default_rng(seed)))
    starts = {"cold": None, "warm": teacher.population, "control": untaught}
    curves = {
        name: log_curve(Magma(warm_start=start).solve(new, SAMPLES, seed)) for name, start in starts.items()
    }
    return {name: curve - curves["cold"][-1] for name, curve in curves.items()}


def describe(curves: list[Floats]) -> str:
    """When the geometric mean matches the cold search's, and how many single groups do in a fifth."""
    matched = np.flatnonzero(np.mean(curves, axis=0) <= 0)
    early = np.mean([curve[SAMPLES // 5 - 1] <= 0 for curve in curves])
    return f"{f'{matched[0] + 1:,}' if len(matched) else 'never':>10}{early:>8.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, default=25, help="of each task and platform (default: 25)")
    count = parser.parse_args().groups
    if count < 1:
        parser.error("--groups must be 1 or more")
    curves: dict[tuple[str, str], list[Floats]] = defaultdict(list)
    for task, (platform, bandwidth) in itertools.product(TASKS, PLATFORMS):
        groups = GroupGenerator(task, platform, bandwidth=bandwidth)
        for seed in range(count):
            for start, curve in compare(groups, seed).items():
                for kind in (task, f"{platform} at {bandwidth} GB/s", "all"):
                    curves[kind, start].append(curve)
    print("samples to match the cold search, and the share of groups that do by 2,000")
    print(f"{'':<16}{'warm':>18}{'control':>18}")
    for kind in (*TASKS, *(f"{platform} at {bandwidth} GB/s" for platform, bandwidth in PLATFORMS), "all"):
        print(f"{kind:<16}{describe(curves[kind, 'warm'])}{describe(curves[kind, 'control'])}")


if __name__ == "__main__":
    main()
