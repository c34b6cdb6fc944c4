"""`group` on scenarios: a policy gradient with no critic, from compiled episodes.

Each instance is played several times with drawn actions. A decision is credited with how much better than in
the other episodes those requests did that it could still affect.
"""

from typing import Any

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor

from agents.online.network import Lessons, new_lessons, packed, play
from agents.online.scheduler import started
from agents.online.smooth_costs import request_costs
from agents.online.variation import varied
from agents.rl.config import TrainingConfig
from agents.rl.own_code import OwnParts
from agents.rl.policy.network import OnlineScorer
from agents.rl.trainers.trainer import Trainer, Update, draw_instances
from m3e_env import InputError, Instance
from m3e_env.base.arrays import Floats
from m3e_env.base.checks import check_memory
from m3e_env.base.random_stream import new_stream
from m3e_env.generation.groups import InstanceGenerator
from m3e_env.problem.objectives import objective_named

_MOST_LESSONS = 2**16  # of an episode
_FIRST_SCORE = 0.3
_LEAST_BONUS = 0.08
_PERCENT = 100.0  # a whole episode's objective counts in percent, as a request's does in misses
_NOISE_FLOOR = 0.1  # below this, an instance's differences are not scaled up
_MOMENTUM, _MEMORY = 0.8, 0.98  # of the gradient, and of the features' moments
_RIDGE = 0.05  # so that a feature which hardly varies gets no huge step


class OnlineGroupTrainer(Trainer):
    """An update is `envs` episodes: `group_rollouts` on each instance."""

    scorer: OnlineScorer
    optimizer: "_WhitenedSteps"

    def __init__(self, config: TrainingConfig, generator: InstanceGenerator, own: OwnParts) -> None:
        if own != OwnParts():
            raise InputError(
                "on scenarios, group takes no network or reward of your own; choose ppo or es for those"
            )
        self._config, self._generator, features = config, generator, config.view.features
        room = config.group_rollouts * _MOST_LESSONS
        check_memory(
            "one instance's rollouts",
            4 * room * (features + 3 * config.width),
            "lower group_rollouts or width",
        )
        self._lessons = new_lessons(room, features)
        self.module = self.scorer = OnlineScorer(config.width, features)
        if config.from_scratch:
            self.scorer.forget_prior()
        with torch.no_grad():
            self.scorer.score.weight[0] = _FIRST_SCORE * (-1.0) ** torch.arange(config.width)
        self.optimizer = _WhitenedSteps(self.scorer.to(config.device))

    def advance(self, rng: np.random.Generator, learning_rate: float) -> Update:
        config, blocks = self._config, packed(self.scorer.weights())
        slopes, moments, returns, steps = [], [], list[float](), 0
        for instance in draw_instances(self._generator, rng, config.envs // config.group_rollouts):
            instance = varied(instance, rng) if rng.random() < config.variation else instance
            advantages, its_returns, its_steps = self._play(blocks, instance, rng)
            returns, steps = returns + its_returns, steps + its_steps
            if len(advantages):
                records = self._lessons.records[: len(advantages)]
                features = torch.as_tensor(self._lessons.features[: len(records)], device=config.device)
                # Where the noise is greatest, in a backlog, it would drive a start's chance to zero for good.
                bonus = config.entropy * (_LEAST_BONUS + np.abs(advantages))
                wishes = features.new_tensor(advantages * records["surprise"] + bonus * records["spread"])
                slopes.append(self.optimizer.slopes(wishes @ self.scorer.scores(features)))
                some = features[:: 1 + len(features) // 512]
                moments.append(some.T @ some / len(some))
        if slopes:
            self.optimizer.ascend(slopes, torch.stack(moments).mean(0), learning_rate)
        return Update(steps, returns, {})

    def _play(
        self, blocks: Any, instance: Instance, rng: np.random.Generator
    ) -> tuple[Floats, list[float], int]:
        """Each lesson's advantage, each episode's return, and the steps of them all."""
        config, (records, features, count) = self._config, self._lessons
        episodes = started(instance, config.window, config.objective, True, config.env_version)
        stream, first = new_stream(int(rng.integers(2**63))), np.zeros(1, np.int64)
        times, ends, returns, steps, count[0] = [], [], [], 0, 0
        for _ in range(config.group_rollouts):
            begin, stop = count[0], count[0] + _MOST_LESSONS
            episodes.start(first, instance, None, owner=0)
            steps += play(
                blocks, episodes, 2**62, 1.0, stream, Lessons(records[:stop], features[:stop], count)
            )
            times.append(records["time"][begin : count[0]])
            ends.append(episodes.state.requests["end"][0].copy())
            returns.append(float(-episodes.values[0] / episodes.scales[0]))
        if objective_named(config.objective).of_requests:
            gains = request_gains(
                instance, config.objective, np.array(ends), times, config.gamma, config.patience
            )
        else:
            costs = _PERCENT * np.log(np.maximum(np.negative(returns), 1e-300))
            gains = np.repeat(costs.mean() - costs, list(map(len, times)))
        return gains / np.sqrt(gains @ gains / max(len(gains), 1) + _NOISE_FLOOR**2), returns, steps


def request_gains(
    instance: Instance, objective: str, ends: Floats, times: list[Floats], discount: float, patience: float
) -> Floats:
    """For the decisions at each episode's `times`: what its requests cost less than in the mean episode.

    A cost counts until it is settled. That of a request to come is discounted for each arrival up to its own.
    """
    graph = instance.graph
    costs = request_costs(instance, objective, ends, patience) * (graph.weight / graph.weight.mean())
    gone = np.where(ends < np.inf, ends, np.minimum(graph.deadline, ends[ends < np.inf].max(initial=0.0)))
    gone = np.maximum(gone, graph.arrival)  # a dropped request is gone by its deadline
    by_arrival, found = graph.arrival.argsort(kind="stable"), []
    savings = (costs.mean(axis=1, keepdims=True) - costs).swapaxes(0, 1)
    for saved, its_gone, moments in zip(savings, gone, times, strict=True):
        in_turn = saved.sum(axis=0)[by_arrival]
        to_come = np.append(lfilter([discount], [1.0, -discount], in_turn[::-1])[::-1], 0.0)
        arrived = np.searchsorted(graph.arrival[by_arrival], moments, "right")
        settles = np.concatenate([np.minimum(its_gone, graph.deadline), its_gone])
        order = settles.argsort(kind="stable")
        settled = np.append(0.0, saved.ravel()[order].cumsum())[
            np.searchsorted(settles[order], moments, "right")
        ]
        found.append((to_come + np.append(0.0, in_turn.cumsum()))[arrived] - settled)
    return np.concatenate(found)


class _WhitenedSteps(torch.optim.Optimizer):
    """Momentum, with steps of one size in every direction of the whitened features, as Muon takes them.

    The features are strongly correlated, so plain steps would mostly shift all scores alike.
    """

    def __init__(self, scorer: OnlineScorer) -> None:
        self._weights = [scorer.embed.weight, scorer.direct.weight, scorer.score.weight]
        super().__init__(self._weights, {})

    def slopes(self, gain: Tensor) -> tuple[Tensor, Tensor]:
        """In the weights on the features, and in the units' scores."""
        embed, direct, score = torch.autograd.grad(gain, self._weights)
        return torch.cat([embed, direct]), score

    @torch.no_grad()
    def ascend(self, slopes: list[tuple[Tensor, Tensor]], moments: Tensor, learning_rate: float) -> None:
        """`slopes` has each instance's. `moments` are the second ones of the features that gave them."""
        embed, direct, score = self._weights
        state = self.state[embed]
        state["moments"] = state.get("moments", moments).lerp(moments, 1 - _MEMORY)
        sizes, axes = torch.linalg.eigh(state["moments"])
        whitening = axes / (sizes + _RIDGE).sqrt() @ axes.T
        inward, outward = (torch.stack(each) for each in zip(*slopes, strict=True))
        inward = inward @ whitening
        norms = inward.norm(dim=(1, 2), keepdim=True)
        shares = 1 / (norms + norms.mean() + 1e-30)  # so that no erratic instance drowns the others
        for name, each in (("inward", inward), ("outward", outward)):
            state[name] = _MOMENTUM * state.get(name, 0.0) + (shares * each).sum(0)
        left, sizes, right = torch.linalg.svd(state["inward"], full_matrices=False)
        step = (
            learning_rate
            * max(state["inward"].shape) ** 0.5
            * (left * (sizes > 1e-6 * sizes[0]))
            @ right
            @ whitening
        )
        embed += step[:-1]
        direct += step[-1:]
        score += learning_rate * state["outward"] / (state["outward"].square().mean().sqrt() + 1e-30)
