"""What the online solvers share: one episode, played by a kernel, and the time that its decisions take."""

import abc
import time

import numpy as np

from m3e_env import Instance, SampleCounter, Solver
from m3e_env.envs.online.episodes import OnlineEpisodes
from m3e_env.envs.online.layout import OnlineLayout
from m3e_env.problem.instance import FEATURES
from m3e_env.problem.objectives import OBJECTIVES

WAIT = (-1, -1)  # as a (slot, core) pair
_WORK_BETWEEN_SIGNALS = 2**24  # decisions × slots; Ctrl-C is heard only between calls of a kernel


class OnlineSolver(Solver):
    """Plays one episode of the online environment, and scores its mapping as its one sample."""

    online = True
    supported_features = FEATURES
    objectives = tuple(OBJECTIVES)
    window: int | None = None

    @abc.abstractmethod
    def play(self, episodes: OnlineEpisodes, limit: int) -> int:
        """Take up to `limit` decisions in the first of `episodes`, and return how many."""

    def prepare(self, instance: Instance, objective: str, rng: np.random.Generator) -> None:
        """Forget the last episode, for a solver that remembers anything."""

    def warm_up(self) -> None:
        one_job = Instance.from_tables([[1.0]], [[1.0]], 1.0)
        self.prepare(one_job, "antt", np.random.default_rng(0))
        self.play(self.started(one_job, "antt"), 1)

    def started(self, instance: Instance, objective: str) -> OnlineEpisodes:
        slots = min(self.window or instance.num_jobs, instance.num_jobs)
        episodes = OnlineEpisodes(1, OnlineLayout(slots, instance.num_jobs, instance.num_cores), objective)
        episodes.start(np.zeros(1, np.int64), instance, None, owner=0)
        return episodes

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        episodes = self.started(instance, counter.objective)
        self.prepare(instance, counter.objective, rng)
        decisions, started = 0, time.perf_counter()
        while not episodes.finished[0]:
            decisions += self.play(episodes, max(_WORK_BETWEEN_SIGNALS // episodes.slots, 1))
        counter.details["decision_seconds"] = (time.perf_counter() - started) / decisions
        counter.details["decisions"] = decisions
        counter.score(episodes.mapping(0))
