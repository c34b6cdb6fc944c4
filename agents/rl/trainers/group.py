"""A policy-gradient trainer with no critic: rollouts of one instance are compared with each other.

Instances differ far more than actions do, which drowns a learned critic's signal. Here the rollouts of a
group act greedily except in one shared stretch of steps, where they sample. Their differences are then
due to that stretch alone, and it is the greedy pass that improves.
"""

import itertools
from typing import NamedTuple

import numpy as np
import torch

from agents.rl.config import TrainingConfig
from agents.rl.policy.inference import Weights, gumbel_noise, score_pairs
from agents.rl.policy.network import PairScorer
from agents.rl.trainers.trainer import Progress, Trainer, check_update_memory
from m3e_env import Instance
from m3e_env.base.checks import FIRST_TRAINING_SEED
from m3e_env.envs.groups.episodes import Episodes
from m3e_env.envs.groups.layout import Layout
from m3e_env.generation.groups import InstanceGenerator

# Added to a group's spread in log objective, so that rare large mistakes outweigh common tiny ones.
_NOISE_FLOOR = 0.05
_FROM_THE_START = 0.3  # the share of stretches that begin at step 0, where the jobs are longest


class _Experience(NamedTuple):
    """The sampled steps on instances with one number of cores."""

    pairs: torch.Tensor
    actions: torch.Tensor
    log_probabilities: torch.Tensor
    advantages: torch.Tensor


class GroupTrainer(Trainer):
    def __init__(self, config: TrainingConfig, generator: InstanceGenerator) -> None:
        self._config, self._generator = config, generator
        layout = Layout(config.window, config.order, generator.max_jobs, generator.max_cores)
        sampled = config.envs * min(config.rollout_steps, generator.max_jobs)
        check_update_memory(sampled, config.batch_size, layout.shape, config.width)
        self.module = self.scorer = PairScorer(config.width).to(config.device)
        self.optimizer = torch.optim.Adam(self.module.parameters())

    def advance(self, rng: np.random.Generator, learning_rate: float) -> Progress:
        config = self._config
        seeds = FIRST_TRAINING_SEED + rng.integers(2**52, size=config.envs // config.group_rollouts)
        instances = sorted(map(self._generator, seeds.tolist()), key=lambda instance: instance.num_cores)
        weights = self.scorer.weights()
        played = [
            self._play(list(alike), weights, rng)
            for _, alike in itertools.groupby(instances, lambda instance: instance.num_cores)
        ]
        self.optimizer.param_groups[0]["lr"] = learning_rate
        entropy = self._learn([experience for experience, _ in played], rng)
        returns = np.concatenate([returns for _, returns in played])
        steps = config.group_rollouts * sum(instance.num_jobs for instance in instances)
        return Progress(steps, returns.tolist(), {"entropy": entropy})

    def _play(
        self, instances: list[Instance], weights: Weights, rng: np.random.Generator
    ) -> tuple[_Experience, np.ndarray]:
        config, group = self._config, self._config.group_rollouts
        jobs = np.array([instance.num_jobs for instance in instances])
        layout = Layout(config.window, config.order, int(jobs.max()), instances[0].num_cores)
        episodes = Episodes(len(instances) * group, layout, config.objective)
        observations, everyone = episodes.new_observations(), np.arange(episodes.count)
        for number, instance in enumerate(instances):
            episodes.start(
                everyone[number * group : (number + 1) * group], instance, observations, owner=number
            )
        begin = rng.random(len(jobs)) * np.maximum(jobs - config.rollout_steps / 2, 0)
        begin = np.repeat((begin * (rng.random(len(jobs)) > _FROM_THE_START)).astype(int), group)
        length, leader = np.repeat(jobs, group), everyone - everyone % group

        sampled = []
        actions = np.zeros(episodes.count, np.int64)
        for step in range(jobs.max()):
            apart = step >= begin  # until then a group is one episode, so only its leader is asked
            asked = np.flatnonzero((step < length) & (apart | (leader == everyone)))
            pairs = observations[asked].reshape(-1, *layout.shape)
            logits = score_pairs(weights, pairs)
            actions[asked] = logits.argmax(1)
            sampling = apart[asked] & (step < begin[asked] + config.rollout_steps)
            if sampling.any():
                logits = logits[sampling]
                drawn = actions[asked[sampling]] = (logits + gumbel_noise(rng, logits.shape)).argmax(1)
                sampled.append((pairs[sampling], drawn, logits, asked[sampling]))
            observations, _, _ = episodes.step(np.where(apart, actions, actions[leader]))

        returns = -episodes.state.episodes["value"] / episodes.state.episodes["scale"]
        merit = -np.log(np.maximum(-returns, 1e-30)).reshape(-1, group)
        advantage = (merit - merit.mean(1, keepdims=True)) / (merit.std(1, keepdims=True) + _NOISE_FLOOR)
        seen, chosen, scores, owners = (np.concatenate(part) for part in zip(*sampled, strict=True))
        tensors = [
            torch.as_tensor(array, device=config.device)
            for array in (seen, chosen[:, None], scores, advantage.astype(np.float32).ravel()[owners, None])
        ]
        tensors[2] = tensors[2].log_softmax(1).gather(1, tensors[1])
        return _Experience(*tensors), returns

    def _learn(self, experiences: list[_Experience], rng: np.random.Generator) -> float:
        """PPO's clipped update. Returns the policy's mean entropy."""
        config = self._config
        total = sum(len(experience.actions) for experience in experiences)
        parts = max(1, round(total / config.batch_size))
        entropy_sum = 0.0
        for _ in range(config.epochs):
            shuffled = [np.array_split(rng.permutation(len(each.actions)), parts) for each in experiences]
            for minibatch in zip(*shuffled, strict=True):
                self.optimizer.zero_grad()
                for experience, rows in zip(experiences, minibatch, strict=True):
                    pairs, actions, before, advantages = (tensor[rows] for tensor in experience)
                    log_probabilities = self.scorer(pairs).log_softmax(1)
                    ratio = (log_probabilities.gather(1, actions) - before).exp()
                    clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
                    gain = torch.minimum(ratio * advantages, clipped * advantages).sum()
                    entropy = -(log_probabilities.exp() * log_probabilities).sum()
                    (-(gain + config.entropy * entropy) * parts / total).backward()
                    entropy_sum += entropy.item()
                torch.nn.utils.clip_grad_norm_(self.module.parameters(), 1.0)
                self.optimizer.step()
        return entropy_sum / (total * config.epochs)
