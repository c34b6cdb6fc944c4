"""Fit the numbers of `tuned-rule` on the realtime suite's training streams, and print them.

    python benchmarks/fit_tuned_rule.py

It is the online policy's own evolution strategy, on the numbers' logarithms, from their defaults.
"""

import argparse
import functools

import numpy as np

from agents.online.evolution import try_players, uphill
from agents.online.tuned_rule import Numbers, TunedRule, play_by
from m3e_bench.suites import load_suite, train_generator
from m3e_env.base.checks import FIRST_TRAINING_SEED

INSTANCES, PAIRS = 8, 4  # of a generation, and on each instance
LEARNING_RATE = 0.12
# Of the noise. `own_path` is near 1, where a tenth matters.
SIGMA = np.array([0.08 if name == "own_path" else 0.5 for name in Numbers._fields])


def numbers_at(point: np.ndarray) -> Numbers:
    return Numbers(*(float(f"{number:.3g}") for number in np.array(Numbers()) * np.exp(SIGMA * point)))


def try_points(points, instance, patience):
    players = (functools.partial(play_by, numbers_at(point)) for point in points)
    return try_players(players, instance, TunedRule.window, "misses", patience)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generations", type=int, default=800)
    parser.add_argument("--patience", type=float, default=0.0, help="as in `m3e train --algo es`")
    flags = parser.parse_args()
    draw, validation = train_generator("realtime"), load_suite("realtime", "validation").cases
    rng, point = np.random.default_rng(0), np.zeros(len(SIGMA))
    for generation in range(flags.generations):
        noise = rng.normal(size=(INSTANCES, PAIRS, len(point)))
        costs = []
        for rows in noise:
            instance = draw(FIRST_TRAINING_SEED + int(rng.integers(2**52)))
            points = [point + sign * row for row in rows for sign in (1, -1)]
            costs.append(try_points(points, instance, flags.patience).costs)
        rate = LEARNING_RATE * (1 - generation / flags.generations)
        point -= rate * uphill(noise.reshape(-1, len(point)), costs)
        if (generation + 1) % max(flags.generations // 4, 1) == 0:
            missed = -np.mean([try_points([point], case.instance, 0.0).returns for case in validation])
            print(f"{missed:.2%} missed on validation by {numbers_at(point)}", flush=True)


if __name__ == "__main__":
    main()
