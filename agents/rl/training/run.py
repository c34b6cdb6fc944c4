"""A training run: its folder, checkpoints, held-out evaluation and resuming."""

import contextlib
import dataclasses
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agents.rl.config import TrainingConfig, make_config
from agents.rl.policy.checkpoint import BEST, LATEST, PRETRAINED, Checkpoint, TrainingCost, load_checkpoint
from agents.rl.policy.trained import TrainedPolicy
from agents.rl.trainers.group import GroupTrainer
from agents.rl.trainers.sb3 import SB3Trainer
from agents.rl.trainers.trainer import private_torch
from agents.rl.training import curves
from agents.rl.training.held_out import HeldOut
from agents.rl.training.sources import SuiteLookup, make_generator
from m3e_env import InputError
from m3e_env.base.errors import errors_at, notify
from m3e_env.files.documents import Format
from m3e_env.files.run_folder import RunFolder, claim_folder
from m3e_env.files.storage import PathLike
from m3e_env.generation.groups import InstanceGenerator
from m3e_env.search.progress import progress_bar

_CONFIG, _SUMMARY = "config.json", "summary.json"
_CHECKPOINT_SECONDS = 10.0
_MAY_CHANGE_ON_RESUME = ("steps", "device", "threads", "evaluations")


def train(
    out: PathLike,
    config: PathLike | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    suites: SuiteLookup | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """`m3e train`: `settings` override the `config` file. Returns what summary.json holds."""
    if resume and overwrite:
        raise InputError("--resume continues a run and --overwrite replaces it; give one of them")
    resume = resume and _can_resume(Path(out))
    chosen = _resumed_config(Path(out), config, settings) if resume else make_config(config, **settings)
    _check_device(chosen.device)
    # All that can be refused comes before the folder is claimed, so a mistyped flag destroys nothing.
    run = _Run(chosen, make_generator(chosen.conditions, suites), fresh=not resume)
    with claim_folder(out, "training", overwrite=overwrite, resume=True) as folder:
        _protect_earlier_run(folder, resume)
        return run.carry_out(folder, resume)


def _protect_earlier_run(folder: RunFolder, resume: bool) -> None:
    latest, best = folder.path / LATEST, folder.path / BEST
    missing = [name for name in (LATEST, _CONFIG) if not (folder.path / name).exists()]
    trained = folder.finished or latest.exists() or (best.exists() and load_checkpoint(best).training.steps)
    if not trained or (resume and not missing):
        return
    way_on = (
        f"it cannot resume without {missing[0]}, so pass" if missing else "pass --resume to continue it or"
    )
    raise InputError(
        f"{folder.path}: holds {'a finished' if folder.finished else 'an unfinished'} training run; "
        f"{way_on} --overwrite to replace it, or choose another --out"
    )


def _can_resume(folder: Path) -> bool:
    """A run that was killed before its first checkpoint resumes too, from its configuration."""
    if not any((folder / name).exists() for name in (_CONFIG, LATEST, BEST)):
        notify(f"{folder} holds no run to resume, so a new one starts")
    return (folder / _CONFIG).exists()


def _resumed_config(folder: Path, config: PathLike | None, settings: dict[str, Any]) -> TrainingConfig:
    stored, asked = make_config(folder / _CONFIG), make_config(config or folder / _CONFIG, **settings)
    if make_config(config, **settings).conditions == stored.conditions:  # the first command, repeated
        asked = dataclasses.replace(asked, conditions=stored.conditions)
    for name, before in dataclasses.asdict(stored).items():
        if name not in _MAY_CHANGE_ON_RESUME and getattr(asked, name) != before:
            raise InputError(
                f"{folder} was trained with {name} {before}, not {getattr(asked, name)}; "
                "resume without that change, or start a new run with --init-from"
            )
    return asked


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {device!r} is not available to torch here; use --device cpu") from error


class _Run:
    def __init__(self, config: TrainingConfig, generator: InstanceGenerator, fresh: bool) -> None:
        self._config = config
        with private_torch(np.random.default_rng([config.seed]), config.threads):
            self._trainer = (GroupTrainer if config.algo == "group" else SB3Trainer)(config, generator)
        self._cost = TrainingCost(config.algo)
        self._best_score: float | None = None
        if fresh:
            self._take_initial_weights()
        self._held_out = HeldOut(generator, config.eval_instances, config.objective)
        if len(self._held_out.instances) == 1 < config.eval_instances:
            notify("every episode is the same instance, so the held-out curves show that instance too")

    def carry_out(self, folder: RunFolder, resume: bool) -> dict[str, Any]:
        self._latest, self._best = folder.reserve(LATEST), folder.reserve(BEST)
        summary_path = folder.reserve(_SUMMARY)
        folder.reserve(curves.FILES)
        resumed_at = None
        if resume and self._latest.exists():
            resumed_at = self._restore()
        elif resume:
            self._take_initial_weights()
        self._config.save(folder.reserve(_CONFIG))
        baselines = self._held_out.baseline_scores()
        self._curves = curves.Curves(folder.path, self._config, baselines, resumed_at)
        with contextlib.closing(self._curves):
            if self._best_score is None:
                self._evaluate()
            self._learn()
        # Choosing the best checkpoint took the whole run, so that is its cost.
        best = dataclasses.replace(load_checkpoint(self._best), training=self._cost)
        best.save(self._best)
        scores = self._held_out.scores(self._held_out.solve(TrainedPolicy(best)))
        summary = {
            "training": self._cost.in_all(),
            "objective": self._config.objective,
            "held_out_instances": len(self._held_out.instances),
            "held_out": {"policy": scores, **baselines},
        }
        Format("m3e-training-summary").write(summary_path, summary, indent=2)
        folder.finish()
        return summary

    def _learn(self) -> None:
        config = self._config
        saved_at = time.perf_counter()
        with progress_bar() as bar:
            task = bar.add_task(config.algo, total=config.steps, completed=self._cost.steps)
            while (before := self._cost.steps) < config.steps:
                self._advance()
                steps = self._cost.steps
                if steps * config.evaluations // config.steps > before * config.evaluations // config.steps:
                    score = self._evaluate()
                    text = f"{config.algo}: {steps:,} steps, {score:.4f} × lpt on held-out groups"
                    bar.update(task, description=text)
                    if not sys.stderr.isatty():
                        print(text, file=sys.stderr)
                elif time.perf_counter() - saved_at > _CHECKPOINT_SECONDS:
                    self._save_latest()
                    saved_at = time.perf_counter()
                bar.update(task, completed=steps)

    def _advance(self) -> None:
        config, cost, started = self._config, self._cost, time.perf_counter()
        rng = np.random.default_rng([config.seed, 1, cost.steps])  # a resumed run meets new instances
        learning_rate = config.learning_rate * (1 - cost.steps / config.steps)
        with private_torch(rng, config.threads):
            progress = self._trainer.advance(rng, learning_rate)
        self._cost = dataclasses.replace(
            cost,
            steps=cost.steps + progress.steps,
            episodes=cost.episodes + len(progress.returns),
            seconds=cost.seconds + time.perf_counter() - started,
        )
        self._curves.add_progress(progress, learning_rate, self._cost.steps)

    def _evaluate(self) -> float:
        results = self._held_out.solve(TrainedPolicy(self._checkpoint()))
        scores = self._held_out.scores(results)
        self._curves.add_evaluation(scores, results[0], self._cost.steps)
        if self._best_score is None or scores["over_lpt"] < self._best_score:
            self._best_score = scores["over_lpt"]
            self._checkpoint().save(self._best)
        self._save_latest()
        return scores["over_lpt"]

    def _checkpoint(self) -> Checkpoint:
        config, weights = self._config, self._trainer.scorer.weights()
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise InputError(
                "training diverged; the checkpoints are kept, and a lower learning_rate may help"
            )
        return Checkpoint(
            weights, config.window, config.order, config.objective, self._cost, self._best_score
        )

    def _save_latest(self) -> None:
        self._curves.flush()  # first, so that the curves never end before the checkpoint does
        dataclasses.replace(self._checkpoint(), trainer_state=self._trainer.state()).save(self._latest)

    def _restore(self) -> int:
        latest = load_checkpoint(self._latest)
        with errors_at(self._latest):
            self._trainer.restore(latest.trainer_state)
        done = latest.training.steps
        asked, stored = self._config.steps, make_config(self._latest.with_name(_CONFIG)).steps
        if asked < min(stored, done):  # config.json would no longer describe these weights
            raise InputError(f"the run has already taken {done:,} steps; resume it with more, not fewer")
        self._cost = latest.training
        # From the best file itself: a kill between the two saves leaves it ahead of the latest.
        self._best_score = load_checkpoint(self._best).best_score if self._best.exists() else None
        return done

    def _take_initial_weights(self) -> None:
        source = self._config.init_from
        if source is None:
            return
        earlier = load_checkpoint(PRETRAINED if source == "policy" else source)
        if earlier.width != self._config.width:
            raise InputError(
                f"{source} is {earlier.width} wide, not {self._config.width}; add --width {earlier.width}"
            )
        self._trainer.scorer.load_weights(earlier.weights)
        spent = earlier.training.in_all()
        self._cost = dataclasses.replace(
            self._cost, **{f"earlier_{name}": spent[name] for name in ("steps", "episodes", "seconds")}
        )
