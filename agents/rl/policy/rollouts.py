"""A policy as a solver: whole episodes, played in batches."""

import abc
import copy
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.rl.environments import View
from agents.rl.policy.inference import gumbel_noise
from agents.rl.policy.playing import Playing
from m3e_env import InputError, Instance, Mapping, SampleCounter, Solver
from m3e_env.base.checks import true_or_false
from m3e_env.envs.groups.episodes import episode_bytes
from m3e_env.problem.instance import FEATURES
from m3e_env.problem.objectives import OBJECTIVES

_MAX_BATCH, _BATCH_BYTES = 128, 2**26


class RolloutSolver(Solver):
    """Plays whole episodes, one sample each. Subclasses say how to act.

    On groups the first is greedy and the rest are drawn. Online there is one pass, since choosing the best
    of several would take knowing the future.
    """

    default_samples = 1
    training: dict[str, Any] | None = None  # what it cost: algo, steps, episodes, seconds

    def __init__(self, view: View, sampled: bool = False) -> None:
        self.view, self.window, self.order = view, view.window, view.order
        self._sampled = true_or_false("sampled", sampled)
        self.online = view.environment == "online"
        if self.online:
            self.objectives, self.supported_features = tuple(OBJECTIVES), FEATURES

    @abc.abstractmethod
    def act(self, playing: Playing, observations: Any, rng: np.random.Generator | None) -> Any:
        """One action for each episode. There is no `rng` in a greedy pass."""

    def variant(self, sampled: bool = False) -> "RolloutSolver":
        """A copy. With `sampled`, its first pass draws its actions too."""
        other = copy.copy(self)
        other._sampled = true_or_false("sampled", sampled)
        return other

    def view_for(self, instances: Sequence[Instance]) -> View:
        return self.view.around(instances)

    def warm_up(self) -> None:
        instance = Instance.from_tables([[1]], [[0]], 1)
        view = View(self.view.environment, 1, self.order, self.view.observation).around([instance])
        Playing(view, [instance], "makespan").step(np.zeros(1, np.int64))

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        view = self.view_for([instance])
        counter.details["window"] = "all" if self.window is None else self.window
        self._roll_out(view, 1, counter, rng if self._sampled else None)
        largest = min(_MAX_BATCH, max(1, _BATCH_BYTES // episode_bytes(view.layout(), instance.num_jobs)))
        while not self.online and (remaining := counter.remaining):
            # Against the clock, batches grow from small, since one that runs out of time is lost.
            count = min(remaining, largest, 2 * counter.samples if counter.max_seconds else largest)
            self._roll_out(view, count, counter, rng)

    def play_each(self, instances: Sequence[Instance], objective: str) -> list[Mapping]:
        """A greedy pass on each instance, all in one batch."""
        playing = Playing(self.view_for(instances), instances, objective)
        while not playing.over:
            playing.step(self.act(playing, playing.observations, None))
        return playing.mappings()

    def _roll_out(
        self, view: View, count: int, counter: SampleCounter, rng: np.random.Generator | None
    ) -> None:
        playing = Playing(view, [counter.instance], counter.objective, repeats=count)
        started, steps = time.perf_counter(), 0
        while not playing.over:
            if counter.exhausted:
                return
            playing.step(self.act(playing, playing.observations, rng))
            steps += 1
        if self.online:
            counter.details |= {
                "decisions": steps,
                "decision_seconds": (time.perf_counter() - started) / steps,
            }
            counter.score(playing.mappings()[0])
        else:
            counter.score_genomes(*playing.episodes.genomes(np.arange(count), counter.instance.num_jobs))


def chosen(logits: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator | None) -> np.ndarray:
    """Each row's best action of those that `masks` allow, or with `rng` a draw from their softmax."""
    if np.isnan(logits).any():
        raise InputError("the policy returned NaN logits; check its weights")
    if rng is not None:
        logits = logits + gumbel_noise(rng, logits.shape)
    return (logits if masks is None else np.where(masks, logits, -np.inf)).argmax(1)
