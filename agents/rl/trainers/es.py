"""Evolution strategies: play whole episodes with jittered weights, and step towards those that did better.

It needs no gradient, discount or shaping, and the compiled episode makes it cheap.
"""

import functools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector

from agents.online.evolution import Trial, try_players, uphill
from agents.online.network import packed, play_greedily
from agents.online.scheduler import started
from agents.online.variation import varied
from agents.rl.config import TrainingConfig
from agents.rl.own_code import Additions
from agents.rl.policy.inference import Weights
from agents.rl.policy.network import OnlineScorer
from agents.rl.trainers.trainer import Progress, Trainer
from m3e_env import Instance
from m3e_env.base.arrays import Floats
from m3e_env.base.checks import FIRST_TRAINING_SEED, check_memory
from m3e_env.envs.online.features import WIDTH
from m3e_env.generation.groups import InstanceGenerator
from m3e_env.problem.instance import checked_instance

_MOMENTUM = 0.5
_RIDGE = 0.1  # so that a feature which hardly varies in the first episodes gets no huge noise
_SURVEYED_INSTANCES, _SURVEYED_STEPS = 24, 100  # the second on each
_FIRST_EMBED, _FIRST_SCORE = 0.1, 0.15


def new_optimizer(parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.SGD(parameters, momentum=_MOMENTUM, dampening=_MOMENTUM)


class ESTrainer(Trainer):
    """A generation is `envs` episodes: `group_rollouts` on each instance, in pairs with opposite noise."""

    def __init__(self, config: TrainingConfig, generator: InstanceGenerator, additions: Additions) -> None:
        self._config, self._generator = config, generator
        self.module = self.scorer = OnlineScorer(config.width)
        self.optimizer = new_optimizer(self.module.parameters())
        size = sum(parameter.numel() for parameter in self.module.parameters())
        check_memory("a generation's noise", 8 * config.envs * size, "lower envs or width")
        rng = np.random.default_rng([config.seed, 3])
        self._whitening = self._survey(rng)
        embed = _FIRST_EMBED * rng.normal(size=(config.width, WIDTH)) @ self._whitening
        score = _FIRST_SCORE * (-1.0) ** np.arange(config.width)[None]
        first = {"embed.weight": embed.astype(np.float32), "score.weight": score.astype(np.float32)}
        self.scorer.load_weights(self.scorer.weights() | first)

    def advance(self, rng: np.random.Generator, learning_rate: float) -> Progress:
        config = self._config
        centre = parameters_to_vector(self.module.parameters()).detach().numpy()
        noise = np.array([self._noise(rng) for _ in range(config.envs // config.group_rollouts)])
        with ThreadPoolExecutor(config.threads) as pool:  # the kernel releases the GIL
            pending = []
            for rows in noise:
                instance = self._draw(rng)
                instance = varied(instance, rng) if rng.random() < config.variation else instance
                vectors = [centre + sign * config.sigma * row for row in rows for sign in (1, -1)]
                pending.append(pool.submit(self._try, map(self._weights_of, vectors), instance))
        trials = [each.result() for each in pending]
        costs = [trial.costs for trial in trials]
        slopes = self._weights_of(uphill(noise.reshape(-1, len(centre)), costs))
        for name, parameter in self.module.named_parameters():
            parameter.grad = torch.tensor(slopes[name])
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        returns = np.concatenate([trial.returns for trial in trials]).tolist()
        return Progress(sum(trial.steps for trial in trials), returns, {"cost": float(np.mean(costs))})

    def _try(self, population: Iterable[Weights], instance: Instance) -> Trial:
        players = (functools.partial(play_greedily, packed(weights)) for weights in population)
        return try_players(
            players, instance, self._config.window, self._config.objective, self._config.patience
        )

    def _draw(self, rng: np.random.Generator) -> Instance:
        return checked_instance(self._generator(FIRST_TRAINING_SEED + int(rng.integers(2**52))))

    def _noise(self, rng: np.random.Generator) -> Floats:
        """One row for each pair of an instance's episodes."""
        pairs, parts = self._config.group_rollouts // 2, []
        for name, parameter in self.module.named_parameters():
            part = rng.normal(size=(pairs, *parameter.shape))
            parts.append((part if name == "score.weight" else part @ self._whitening).reshape(pairs, -1))
        return np.concatenate(parts, axis=1)

    def _weights_of(self, vector: Floats) -> Weights:
        weights, first = {}, 0
        for name, parameter in self.module.named_parameters():
            weights[name] = (
                vector[first : first + parameter.numel()].reshape(parameter.shape).astype(np.float32)
            )
            first += parameter.numel()
        return weights

    def _survey(self, rng: np.random.Generator) -> Floats:
        """The matrix that whitens the features. Without it, noise would mostly shift all scores alike."""
        weights, seen = self.scorer.weights(), []
        prior = packed(weights | {"score.weight": np.zeros_like(weights["score.weight"])})
        for _ in range(_SURVEYED_INSTANCES):
            instance = self._draw(rng)
            episodes = started(instance, self._config.window, self._config.objective)
            while not episodes.finished[0]:
                pairs = episodes.observe().reshape(-1, WIDTH)
                seen.append(pairs[pairs[:, 0] > 0])
                play_greedily(prior, episodes, 1 + instance.num_jobs // _SURVEYED_STEPS)
        features = np.concatenate(seen).astype(np.float64)
        sizes, axes = np.linalg.eigh(features.T @ features / len(features))
        return (axes / np.sqrt(sizes + _RIDGE)) @ axes.T
