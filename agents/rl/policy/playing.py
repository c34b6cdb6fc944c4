"""Whole episodes on given instances, side by side, with no Gymnasium around them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.rl.environments import View
from agents.rl.own_code import Reward, Transition, own_rewards
from m3e_env import Instance, Mapping
from m3e_env.base.arrays import Flags, Floats


class Playing:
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

    def returns(self) -> Floats:
        return -self.episodes.state.episodes["value"] / self.episodes.scales


def rows_of(observations: Any, rows: Any) -> Any:
    """Some episodes' observations, be they one array or a dict of them."""
    if isinstance(observations, dict):
        return {name: array[rows] for name, array in observations.items()}
    return observations[rows]


def joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate(parts)
