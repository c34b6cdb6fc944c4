"""Train the weights of `online-policy`, and write them to the files that it reads.

    python benchmarks/train_online_policy.py runs/online-policy             # or only some: ... misses antt

`group` trains the whole network. For `tardiness` and `antt`, `es` then corrects its linear rule, which gains
nothing for the others. The same command resumes.
"""

import argparse
import dataclasses
from pathlib import Path

from agents.online.policy import PRETRAINED, shipped_for
from agents.rl.policy.checkpoint import LATEST, load_checkpoint
from agents.rl.training import train
from m3e_bench.suites import train_generator


def mixture(weights: dict[str, int]) -> list[dict]:
    return [{"suite": suite, "weight": weight} for suite, weight in weights.items()]


_SMALLER = {"width": 30, "learning_rate": 0.008, "entropy": 0.012}
_KEPT = mixture({"realtime": 2, "broad-streams": 20, "broad-batches": 3})
_BATCHES = mixture({"broad-batches": 28, "graphs": 3, "broad-streams": 1})
# For each objective: how `group` departs from training.toml, the steps of `es`, and the window to play with.
PLANS = {
    "misses": ({}, 0, 64),
    "tardiness": (_SMALLER | {"steps": 100_000_000}, 70_000_000, 128),
    "antt": (_SMALLER | {"steps": 70_000_000, "conditions": _KEPT}, 50_000_000, 128),
    "makespan": (
        _SMALLER | {"steps": 45_000_000, "entropy": 0.002, "envs": 128, "conditions": _BATCHES},
        0,
        64,
    ),
}
_ES = {"algo": "es", "linear_only": True, "sigma": 0.3, "learning_rate": 0.04, "envs": 96}


def train_for(objective: str, folder: Path) -> None:
    changes, steps, window = PLANS[objective]
    shared = {"config": PRETRAINED / "training.toml", "objective": objective, "suites": train_generator}
    run = folder / f"{objective}-group"
    train(run, resume=True, **shared, **changes)
    if steps:
        later = changes | _ES | {"init_from": run, "steps": steps, "window": window}
        train(run := folder / f"{objective}-es", resume=True, **shared, **later)
    last = load_checkpoint(run / LATEST)  # so few held-out streams cannot tell close policies apart
    dataclasses.replace(last, window=window, trainer_state={}).save(shipped_for(objective))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the runs")
    parser.add_argument("objectives", nargs="*", default=list(PLANS), help=", ".join(PLANS))
    flags = parser.parse_args()
    for objective in flags.objectives:
        train_for(objective, flags.folder)


if __name__ == "__main__":
    main()
