"""A policy as a solver: whole episodes side by side, with no Gymnasium around them."""

import abc
import copy
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.rl.environments import View
from agents.rl.own_code import Reward, Transition, own_rewards
from agents.rl.policy.inference import gumbel_noise
from m3e_env import InputError, Instance, Mapping, SampleCounter, Solver
from m3e_env.base.arrays import Flags, Floats
from m3e_env.base.checks import true_or_false
from m3e_env.envs.batch import rows_of
from m3e_env.envs.groups.episodes import episode_bytes
from m3e_env.envs.online.advice import advised, instances_in
from m3e_env.problem.instance import FEATURES
from m3e_env.problem.objectives import OBJECTIVES

_MAX_BATCH, _BATCH_BYTES = 128, 2**26


class Rollouts:
    """Each instance has `repeats` rows, one after another. A row that has ended ignores its actions."""

    def __init__(self, view: View, instances: Sequence[Instance], objective: str, repeats: int = 1) -> None:
        self.view, self._instances, self._repeats = view, instances, repeats
        self.episodes = episodes = view.new_episodes(len(instances) * repeats, objective)
        self.layout, self.over = episodes.layout, False
        features = episodes.new_observations()
        for number, instance in enumerate(instances):
            episodes.start(
                np.arange(number * repeats, (number + 1) * repeats), instance, features, owner=number
            )
        self.observations = episodes.shown(features)

    @classmethod
    def of(cls, view: View, episodes: Any) -> "Rollouts":
        """Around episodes that are under way."""
        rollouts = cls.__new__(cls)
        rollouts.view, rollouts.episodes, rollouts.layout = view, episodes, episodes.layout
        rollouts.observations, rollouts.over = episodes.shown(episodes.observe()), False
        return rollouts

    def masks(self) -> Flags:
        return self.episodes.masks()

    def step(self, actions: Any) -> Floats:
        features, rewards, finished = self.episodes.step(self.episodes.checked_actions(actions))
        self.observations, self.over = self.episodes.shown(features), finished == self.episodes.count
        return rewards

    def step_for(self, reward: Reward | None, actions: np.ndarray) -> Floats:
        """Step, and give a user's rewards if there is a function. It sees only the rows that still run."""
        if reward is None:
            return self.step(actions)
        rows, before = np.flatnonzero(~self.episodes.finished), self.observations
        rewards = self.step(actions)

        def outcome(place: int) -> tuple[Instance, Mapping]:
            mapping = self.episodes.outcomes(rows[place : place + 1])["mapping"][0]
            return self._instances[rows[place] // self._repeats], mapping

        ended, after = self.episodes.finished[rows], rows_of(self.observations, rows)
        step = Transition(rows_of(before, rows), actions[rows], rewards[rows], after, ended, outcome)
        rewards[rows] = own_rewards(reward, step)
        return rewards

    def mappings(self) -> list[Mapping]:
        return self.episodes.outcomes(np.arange(self.episodes.count))["mapping"]

    def values(self) -> Floats:
        """Online, each episode's objective, over its scale only where that has a unit."""
        episodes = self.episodes.state.episodes
        return episodes["value"] / self.episodes.tables.setups["scale"][episodes["table"]]

    def returns(self) -> Floats:
        return -self.episodes.state.episodes["value"] / self.episodes.scales


class RolloutSolver(Solver):
    """Plays whole episodes, one sample each. Subclasses say how to choose.

    On groups the first is greedy and the rest are drawn. Online there is one pass, since choosing the best
    of several would take knowing the future.
    """

    default_samples = 1
    training: dict[str, Any] | None = None  # what it cost: algo, steps, episodes, seconds
    features_of: str | None = None  # the objective whose extended features it reads, whatever is asked

    def __init__(self, view: View, sampled: bool = False) -> None:
        self.view, self.window, self.order = view, view.window, view.order
        self._sampled = true_or_false("sampled", sampled)
        self.online = view.environment == "online"
        if self.online:
            self.objectives, self.supported_features = tuple(OBJECTIVES), FEATURES

    @abc.abstractmethod
    def choose(self, rollouts: Rollouts, observations: Any, rng: np.random.Generator | None) -> Any:
        """One action for each episode. There is no `rng` in a greedy pass."""

    def act(self, env: Any) -> Any:
        """Its greedy action now in the online `env`, or an array of them for a batch."""
        if not self.online:
            raise InputError(f"act is for online solvers, and {self.name} is a policy for groups")

        def decide(episodes: Any, instance: Instance, key: object) -> None:
            rollouts = self._as_trained(Rollouts.of(view, episodes))
            rollouts.step(self.choose(rollouts, rollouts.observations, None))

        view = self.view_for(instances_in(env))
        settings = view.arguments()
        return advised(env, decide, settings.pop("window"), True, settings.pop("version"), **settings)

    def variant(self, sampled: bool = False) -> "RolloutSolver":
        """A copy. With `sampled`, its first pass draws its actions too."""
        other = copy.copy(self)
        other._sampled = true_or_false("sampled", sampled)
        return other

    def view_for(self, instances: Sequence[Instance]) -> View:
        return self.view.around(instances)

    def warm_up(self) -> None:
        instance = Instance.from_tables([[1]], [[0]], 1)
        view = View(
            self.view.environment, 1, self.order, self.view.observation, version=self.view.version
        ).around([instance])
        Rollouts(view, [instance], "makespan").step(np.zeros(1, np.int64))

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
        rollouts = self._as_trained(Rollouts(self.view_for(instances), instances, objective))
        while not rollouts.over:
            rollouts.step(self.choose(rollouts, rollouts.observations, None))
        return rollouts.mappings()

    def _as_trained(self, rollouts: Rollouts) -> Rollouts:
        if self.features_of is None:
            return rollouts
        rollouts.episodes.describe_for(self.features_of)
        return Rollouts.of(rollouts.view, rollouts.episodes)

    def _roll_out(
        self, view: View, count: int, counter: SampleCounter, rng: np.random.Generator | None
    ) -> None:
        rollouts = self._as_trained(Rollouts(view, [counter.instance], counter.objective, repeats=count))
        started, steps = time.perf_counter(), 0
        while not rollouts.over:
            if counter.exhausted:
                return
            rollouts.step(self.choose(rollouts, rollouts.observations, rng))
            steps += 1
        if self.online:
            counter.details |= {
                "decisions": steps,
                "decision_seconds": (time.perf_counter() - started) / steps,
            }
            counter.score(rollouts.mappings()[0])
        else:
            counter.score_genomes(*rollouts.episodes.genomes(np.arange(count), counter.instance.num_jobs))


def choose_actions(
    logits: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator | None
) -> np.ndarray:
    """Each row's best action of those that `masks` allow, or with `rng` a draw from their softmax."""
    if np.isnan(logits).any():
        raise InputError("the policy returned NaN logits; check its weights")
    if rng is not None:
        logits = logits + gumbel_noise(rng, logits.shape)
    return (logits if masks is None else np.where(masks, logits, -np.inf)).argmax(1)
