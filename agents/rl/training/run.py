"""A training run under way: its checkpoints, held-out evaluations and summary."""

import contextlib
import dataclasses
import hashlib
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from agents.online.policy import shipped_for
from agents.rl.config import CONFIG, TrainingConfig, make_config
from agents.rl.environments import PADDINGS
from agents.rl.own_code import OwnParts
from agents.rl.policy.checkpoint import (
    BEST,
    LATEST,
    PRETRAINED,
    Checkpoint,
    NetworkRecord,
    TrainingCost,
    load_checkpoint,
)
from agents.rl.policy.network import restore_state, training_state
from agents.rl.policy.trained import load_policy
from agents.rl.trainers.es import ESTrainer, OwnESTrainer
from agents.rl.trainers.group import GroupTrainer
from agents.rl.trainers.online_group import OnlineGroupTrainer
from agents.rl.trainers.sb3 import SB3Trainer
from agents.rl.trainers.trainer import Trainer, private_torch
from agents.rl.training import curves
from agents.rl.training.held_out import HELD_OUT, Scores, Solved, score_text
from agents.rl.training.sources import examples_of
from m3e_env import InputError, simulate
from m3e_env.base.errors import errors_at, notify
from m3e_env.files.documents import Format, only_additions
from m3e_env.files.run_folder import RunFolder
from m3e_env.generation.groups import InstanceGenerator
from m3e_env.search.progress import progress_bar

_SUMMARY, _SUMMARY_FORMAT = "summary.json", Format("m3e-training-summary", (only_additions, only_additions))
_CHECKPOINT_SECONDS = 10.0


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The greedy policy on the held-out instances, as a callback gets it.

    Attributes:
        steps: The environment steps that the run has taken.
        seconds: The seconds that they took, without the evaluations.
        score: The figure that chooses the best checkpoint; lower is better. It is the first of `scores`.
        best_score: The run's lowest so far, this one included.
        scores: By name, as in summary.json.
    """

    steps: int
    seconds: float
    score: float
    best_score: float
    scores: Scores


Callback = Callable[[Evaluation], object]


class TrainingRun:
    def __init__(
        self,
        config: TrainingConfig,
        generator: InstanceGenerator,
        own: OwnParts,
        callback: Callback | None,
        fresh: bool,
    ) -> None:
        self._config, self._network, self._callback = config, own.network, callback
        with private_torch(np.random.default_rng([config.seed]), config.threads):
            self._trainer = _new_trainer(config, generator, own)
        self._cost, self._stopped = TrainingCost(config.algo, start=config.start), False
        self._best_score: float | None = None
        self._record = None
        if self._network is not None:
            padding = {name: vars(config.view.sized(generator))[name] for name in PADDINGS}
            self._record = NetworkRecord(
                self._network.name, config.network_options, config.observation, **padding
            )
        earlier = _starting_point(config) if fresh else None
        self._held_out = HELD_OUT[config.environment](generator, config.eval_instances, config.objective)
        examples = [*self._held_out.instances, *examples_of(generator)]
        fingerprints = "".join(instance.fingerprint for instance in examples)
        self._sources = hashlib.sha256(fingerprints.encode()).hexdigest()[:32]  # an edited file changes it
        self._cost_models = sorted({instance.cost_model for instance in examples})
        self._untrained = {}
        if self._network is not None or config.environment == "online":  # a start that may already be good
            self._untrained["untrained"] = self._held_out.scores(self._play(self._checkpoint()))
        self._take_weights(earlier)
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
            self._take_weights(_starting_point(self._config))
        self._config.save(folder.reserve(CONFIG))
        baselines = self._held_out.baseline_scores()
        self._curves = curves.Curves(folder.path, self._config, self._cost_models, baselines, resumed_at)
        with contextlib.closing(self._curves):
            if self._best_score is None:
                self._evaluate()
            self._learn()
        # Choosing the best checkpoint took the whole run, so that is its cost.
        best = dataclasses.replace(load_checkpoint(self._best), training=self._cost)
        best.save(self._best)
        summary = {
            "training": self._cost.in_all(),
            "environment": self._config.environment,
            "env_version": self._config.env_version,
            "objective": self._config.objective,
            "cost_models": self._cost_models,
            "stopped_early": self._cost.steps < self._config.steps,
            "held_out_instances": len(self._held_out.instances),
            "held_out": {"policy": self._held_out.scores(self._play(best)), **self._untrained, **baselines},
        }
        _SUMMARY_FORMAT.write(summary_path, summary, indent=2)
        folder.finish()
        return summary

    def _learn(self) -> None:
        config, held_out = self._config, self._held_out
        saved_at = time.perf_counter()
        with progress_bar() as bar:
            task = bar.add_task(config.algo, total=config.steps, completed=self._cost.steps)
            while (before := self._cost.steps) < config.steps and not self._stopped:
                self._advance()
                steps = self._cost.steps
                if steps * config.evaluations // config.steps > before * config.evaluations // config.steps:
                    score = score_text(*next(iter(self._evaluate().items()))).strip()
                    text = f"{config.algo}: {steps:,} steps, {score} on held-out {held_out.what}"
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
            update = self._trainer.advance(rng, learning_rate)
        self._cost = dataclasses.replace(
            cost,
            steps=cost.steps + update.steps,
            episodes=cost.episodes + len(update.returns),
            seconds=cost.seconds + time.perf_counter() - started,
        )
        self._curves.add_update(update, learning_rate, self._cost.steps)

    def _play(self, checkpoint: Checkpoint) -> list[Solved]:
        with private_torch(np.random.default_rng([self._config.seed, 2]), self._config.threads):
            return self._held_out.solve(load_policy(checkpoint, self._network))

    def _evaluate(self) -> Scores:
        outcomes = self._play(self._checkpoint())
        scores, cost = self._held_out.scores(outcomes), self._cost
        score = self._held_out.rank(scores)
        self._curves.add_evaluation(scores, simulate(outcomes[0].instance, outcomes[0].mapping), cost.steps)
        if self._best_score is None or score < self._best_score:
            self._best_score = score
            self._checkpoint().save(self._best)
        self._save_latest()  # before the callback, which may raise
        if self._callback is not None:
            answer = self._callback(
                Evaluation(cost.steps, cost.seconds, score, self._best_score, dict(scores))
            )
            self._stopped = answer is not None and not answer
        return scores

    def _checkpoint(self) -> Checkpoint:
        config, weights = self._config, self._trainer.scorer.weights()
        if not all(parameter.isfinite().all() for parameter in self._trainer.scorer.parameters()):
            raise InputError(
                "training diverged; the checkpoints are kept, and a lower learning_rate may help"
            )
        return Checkpoint(
            weights,
            config.window,
            config.order,
            config.objective,
            self._cost,
            self._best_score,
            environment=config.environment,
            network=self._record,
            trained_on=self._sources,
            env_version=config.env_version,
        )

    def _save_latest(self) -> None:
        self._curves.flush()  # first, so that the curves never end before the checkpoint does
        state = training_state(self._trainer.module, self._trainer.optimizer)
        dataclasses.replace(self._checkpoint(), trainer_state=state).save(self._latest)

    def _restore(self) -> int:
        latest = load_checkpoint(self._latest)
        if latest.trained_on != self._sources:
            raise InputError(
                f"{self._latest.parent} does not record the instances that its settings give now: "
                "a workload, scenario, platform or generator may have changed; "
                "undo that, or start a new run with --init-from"
            )
        with errors_at(self._latest):
            restore_state(self._trainer.module, self._trainer.optimizer, latest.trainer_state)
        done = latest.training.steps
        asked, stored = self._config.steps, make_config(self._latest.with_name(CONFIG)).steps
        if asked < min(stored, done):  # config.json would no longer describe these weights
            raise InputError(f"the run has already taken {done:,} steps; resume it with more, not fewer")
        self._cost = latest.training
        # From the best file itself: a kill between the two saves leaves it ahead of the latest.
        self._best_score = load_checkpoint(self._best).best_score if self._best.exists() else None
        return done

    def _take_weights(self, earlier: Checkpoint | None) -> None:
        if earlier is None:
            return
        with errors_at(self._config.init_from):
            self._trainer.scorer.load_weights(earlier.weights)
        spent = earlier.training.in_all()
        self._cost = dataclasses.replace(
            self._cost, **{f"earlier_{name}": spent[name] for name in ("steps", "episodes", "seconds")}
        )


def _new_trainer(config: TrainingConfig, generator: InstanceGenerator, own: OwnParts) -> Trainer:
    if (config.algo, config.environment) == ("group", "online"):
        return OnlineGroupTrainer(config, generator, own)
    if config.algo != "es":
        return (GroupTrainer if config.algo == "group" else SB3Trainer)(config, generator, own)
    compiled = own == OwnParts() and config.gamma == 1
    return (ESTrainer if compiled else OwnESTrainer)(config, generator, own)


def first_weights(init_from: str, objective: str) -> Checkpoint:
    """What the setting names: a run, a checkpoint, or a shipped policy."""
    if init_from == "online-policy":
        return load_checkpoint(shipped_for(objective))
    return load_checkpoint(PRETRAINED if init_from == "policy" else init_from)


def _starting_point(config: TrainingConfig) -> Checkpoint | None:
    """The checkpoint that `init_from` names, checked against the new run."""
    source = config.init_from
    if source is None:
        return None
    earlier = first_weights(source, config.objective)
    if earlier.environment != config.environment:
        theirs, ours = ("scenarios", "groups") if config.environment == "groups" else ("groups", "scenarios")
        raise InputError(f"{source} is a policy for {theirs}, and this run is on {ours}; start from another")
    if earlier.view.observation == "raw" and earlier.env_version != config.env_version:
        raise InputError(f"{source} reads another raw state; add --env-version {earlier.env_version}")
    network = earlier.network and earlier.network.name
    if (network is None) != (config.network is None):
        fix = f"add --network FILE.py:{network}" if network else "leave out --network"
        raise InputError(f"{source} holds the weights of another network; {fix}")
    if network is None and (seen := earlier.view.observation) != config.observation:
        raise InputError(f"{source} reads the observation {seen!r}; add --observation {seen}")
    if network is None and earlier.width != config.width:
        raise InputError(f"{source} is {earlier.width} wide, not {config.width}; add --width {earlier.width}")
    return earlier
