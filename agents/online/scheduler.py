"""What the online solvers share: one episode, played by a kernel, and the time that its decisions take."""

import abc
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from m3e_env import Instance, SampleCounter
from m3e_env.envs.online.advice import advised, batch_of
from m3e_env.envs.online.episodes import OnlineEpisodes, OnlineLayout
from m3e_env.search.solver import GeneralSolver

# Takes up to so many decisions in the first of the episodes, and returns how many.
Player = Callable[[OnlineEpisodes, int], int]
WAIT = (-1, -1)  # as a (slot, core) pair
_WORK_BETWEEN_SIGNALS = 2**22  # decisions × slots; Ctrl-C is heard only between calls of a kernel


class OnlineSolver(GeneralSolver):
    """Plays one episode of the online environment, and scores its mapping as its one sample."""

    online = True
    window: int | None = None
    may_idle = False  # whether it may leave every core idle while a job is ready
    version = 0  # of the environment whose features it reads

    @abc.abstractmethod
    def player(self, instance: Instance, objective: str, rng: np.random.Generator) -> Player:
        """What takes the decisions of one episode. It may read of `instance` only what is known."""

    def window_for(self, objective: str) -> int | None:
        return self.window

    def episode_of(self, instance: Instance, objective: str) -> OnlineEpisodes:
        return started(instance, self.window_for(objective), objective, self.may_idle, self.version)

    def warm_up(self) -> None:
        one_job = Instance.from_tables([[1.0]], [[1.0]], 1.0)
        self.player(one_job, "antt", np.random.default_rng(0))(self.episode_of(one_job, "antt"), 1)

    def act(self, env: Any) -> Any:
        """What it would do now in the online `env`: one action, or an array of them for a batch.

        If it would start a job that is outside the window, this is its choice among the jobs on offer.
        """

        def decide(episodes: OnlineEpisodes, instance: Instance, key: tuple[int, int]) -> None:
            self._player_at(episodes, instance, key)(episodes, 1)

        return advised(
            env, decide, self.window_for(batch_of(env).episodes.objective), self.may_idle, self.version
        )

    def _player_at(self, episodes: OnlineEpisodes, instance: Instance, key: tuple[int, int]) -> Player:
        """For one decision in the middle of an episode. `key` tells the environments apart."""
        return self.player(instance, episodes.objective, np.random.default_rng(0))

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        episodes = self.episode_of(instance, counter.objective)
        play = self.player(instance, counter.objective, rng)
        began = time.perf_counter()
        decisions = played_out(episodes, play)
        counter.details["decision_seconds"] = (time.perf_counter() - began) / max(decisions, 1)
        counter.details["decisions"] = decisions
        counter.score(episodes.mapping(0))


def played_out(episodes: OnlineEpisodes, play: Player) -> int:
    """Play the first episode to its end, and return the decisions that took."""
    decisions = 0
    while not episodes.finished[0]:
        decisions += play(episodes, max(_WORK_BETWEEN_SIGNALS // episodes.slots, 1))
    return decisions


def started(
    instance: Instance,
    window: int | None,
    objective: str,
    may_idle: bool = False,
    version: int = 0,
    observation: str = "features",
) -> OnlineEpisodes:
    """One episode at its start, with no padding."""
    slots = min(window or instance.num_jobs, instance.num_jobs)
    layout = OnlineLayout(slots, instance.num_jobs, instance.num_cores, observation, version=version)
    episodes = OnlineEpisodes(1, layout, objective, may_idle)
    episodes.start(np.zeros(1, np.int64), instance, None, owner=0)
    return episodes
