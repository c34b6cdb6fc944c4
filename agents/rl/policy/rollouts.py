"""From a policy of any library to a solver: one greedy pass, then the best of many rollouts."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agents.rl.policy.inference import gumbel_noise
from m3e_env import InputError, Instance, SampleCounter, Solver
from m3e_env.envs.groups.episodes import Episodes, episode_bytes
from m3e_env.envs.groups.layout import Layout

Policy = Callable[[NDArray[np.float32], NDArray[np.bool_]], Any]

_MAX_BATCH, _BATCH_BYTES = 128, 2**26


class RolloutSolver(Solver):
    """Plays whole episodes, one sample each. Subclasses say how to act."""

    default_samples = 1

    def __init__(
        self, window: int | None, order: str, max_jobs: int | None = None, max_cores: int | None = None
    ) -> None:
        given = {"max_jobs": max_jobs, "max_cores": max_cores}
        self._padding: dict[str, Any] = {name: size for name, size in given.items() if size is not None}
        dataclasses.replace(Layout(window, order, 1, 1), **self._padding)
        self.window, self.order = window, order

    @abc.abstractmethod
    def act(
        self, episodes: Episodes, observations: NDArray[np.float32], rng: np.random.Generator | None
    ) -> Any:
        """One action for each episode. There is no `rng` in the greedy pass."""

    def warm_up(self) -> None:
        episodes = Episodes(1, Layout(1, "longest", 1, 1))
        episodes.start_all(Instance.from_tables([[1]], [[0]], 1))
        episodes.step(np.zeros(1, np.int64))

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        layout = dataclasses.replace(Layout.around(instance, self.window, self.order), **self._padding)
        counter.details["window"] = "all" if self.window is None else self.window
        largest = min(_MAX_BATCH, max(1, _BATCH_BYTES // episode_bytes(layout, instance.num_jobs)))
        self._roll_out(Episodes(1, layout, counter.objective), counter, None)
        while remaining := counter.remaining:
            # Against the clock, batches grow from small, since one that runs out of time is lost.
            count = min(remaining, largest, 2 * counter.samples if counter.max_seconds else largest)
            self._roll_out(Episodes(count, layout, counter.objective), counter, rng)

    def _roll_out(self, episodes: Episodes, counter: SampleCounter, rng: np.random.Generator | None) -> None:
        jobs = counter.instance.num_jobs
        observations = episodes.start_all(counter.instance)
        for _ in range(jobs):
            if counter.exhausted:
                return
            observations, _, _ = episodes.step(
                episodes.checked_actions(self.act(episodes, observations, rng))
            )
        counter.score_genomes(*episodes.genomes(np.arange(episodes.count), jobs))


class _FunctionPolicy(RolloutSolver):
    def __init__(self, greedy: Policy, sample: Policy, **layout: Any) -> None:
        super().__init__(**layout)
        self._greedy, self._sample = greedy, sample

    def act(
        self, episodes: Episodes, observations: NDArray[np.float32], rng: np.random.Generator | None
    ) -> Any:
        masks = episodes.masks()
        answer = np.asarray((self._greedy if rng is None else self._sample)(observations, masks))
        if answer.shape != masks.shape or answer.dtype.kind != "f":
            return answer
        if np.isnan(answer).any():
            raise InputError("the policy returned NaN logits; check its weights")
        noise = 0.0 if rng is None else gumbel_noise(rng, masks.shape)
        return np.where(masks, answer + noise, -np.inf).argmax(1)


def policy_solver(
    fn: Policy,
    *,
    window: int | None = 1,
    order: str = "longest",
    max_jobs: int | None = None,
    max_cores: int | None = None,
    sample: Policy | None = None,
    name: str = "own-policy",
) -> Solver:
    """A solver from a batched `fn(observations, masks)`, given the settings of the environment it knows.

    `fn` returns one action a row, or one row of logits. The first sample is its greedy pass. Later ones
    ask `sample`, or `fn` again; logits are then drawn from with the solver's seed.
    """
    if not callable(fn) or not (sample is None or callable(sample)):
        raise InputError("a policy is a function from (observations, masks) to actions")
    solver = _FunctionPolicy(
        fn, sample or fn, window=window, order=order, max_jobs=max_jobs, max_cores=max_cores
    )
    solver.name = name
    return solver
