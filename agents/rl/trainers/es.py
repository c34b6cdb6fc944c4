"""Evolution strategies: play whole episodes with jittered weights, and step towards those that did better.

It needs no gradient, discount or shaping, and the compiled episode makes it cheap.
"""

import functools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from agents.online.evolution import Played, costs_of, try_players, uphill
from agents.online.network import packed, play
from agents.online.scheduler import started
from agents.online.variation import varied
from agents.rl.config import TrainingConfig
from agents.rl.own_code import OwnParts
from agents.rl.policy.inference import Weights
from agents.rl.policy.network import OnlineScorer, PolicyNetwork
from agents.rl.policy.own_network import OwnScorer
from agents.rl.policy.rollouts import Rollouts, choose_actions
from agents.rl.trainers.trainer import Trainer, Update, draw_instances
from m3e_env import InputError, Instance
from m3e_env.base.arrays import Floats
from m3e_env.base.checks import check_memory
from m3e_env.generation.groups import InstanceGenerator

_MOMENTUM = 0.5
_RIDGE = 0.1  # so that a feature which hardly varies in the first episodes gets no huge noise
_SURVEYED_INSTANCES, _SURVEYED_STEPS = 24, 100  # the second on each
_FIRST_EMBED, _FIRST_SCORE = 0.1, 0.15


class _Evolution(Trainer):
    def __init__(self, config: TrainingConfig, generator: InstanceGenerator, scorer: PolicyNetwork) -> None:
        self._config, self._generator = config, generator
        self.module = self.scorer = scorer
        if config.from_scratch:
            scorer.forget_prior()
        self._trained = [parameter for parameter in scorer.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.SGD(self._trained, momentum=_MOMENTUM, dampening=_MOMENTUM)

    def _descend(self, slopes: Floats, learning_rate: float) -> None:
        parts = self._trained[0].new_tensor(slopes).split([each.numel() for each in self._trained])
        for parameter, part in zip(self._trained, parts, strict=True):
            parameter.grad = part.reshape(parameter.shape)
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()


class ESTrainer(_Evolution):
    """A generation is `envs` episodes: `group_rollouts` on each instance, in pairs with opposite noise."""

    def __init__(self, config: TrainingConfig, generator: InstanceGenerator, own: OwnParts) -> None:
        super().__init__(config, generator, OnlineScorer(config.width, config.view.features))
        size = sum(parameter.numel() for parameter in self.module.parameters())
        check_memory("a generation's noise", 8 * config.envs * size, "lower envs or width")
        rng = np.random.default_rng([config.seed, 3])
        self._whitening = self._survey(rng)
        embed = _FIRST_EMBED * rng.normal(size=(config.width, config.view.features)) @ self._whitening
        score = _FIRST_SCORE * (-1.0) ** np.arange(config.width)[None]
        first = {"embed.weight": embed.astype(np.float32), "score.weight": score.astype(np.float32)}
        self.scorer.load_weights(self.scorer.weights() | first)

    def advance(self, rng: np.random.Generator, learning_rate: float) -> Update:
        config = self._config
        centre = parameters_to_vector(self.module.parameters()).detach().numpy()
        noise = np.array([self._noise(rng) for _ in range(config.envs // config.group_rollouts)])
        with ThreadPoolExecutor(config.threads) as pool:  # the kernel releases the GIL
            pending = []
            for rows in noise:
                (instance,) = draw_instances(self._generator, rng, 1)
                instance = varied(instance, rng) if rng.random() < config.variation else instance
                vectors = [centre + sign * config.sigma * row for row in rows for sign in (1, -1)]
                pending.append(pool.submit(self._try, map(self._weights_of, vectors), instance))
        trials = [each.result() for each in pending]
        costs = [trial.costs for trial in trials]
        self._descend(uphill(noise.reshape(-1, len(centre)), costs), learning_rate)
        returns = np.concatenate([trial.returns for trial in trials]).tolist()
        return Update(sum(trial.steps for trial in trials), returns, {"cost": float(np.mean(costs))})

    def _try(self, population: Iterable[Weights], instance: Instance) -> Played:
        players = (functools.partial(play, packed(weights)) for weights in population)
        config = self._config
        settings = config.window, config.objective, config.patience
        return try_players(players, instance, *settings, version=config.env_version)

    def _noise(self, rng: np.random.Generator) -> Floats:
        """One row for each pair of an instance's episodes."""
        pairs, parts = self._config.group_rollouts // 2, []
        for name, parameter in self.module.named_parameters():
            is_fixed = self._config.linear_only and name != "direct.weight"
            part = (
                np.zeros((pairs, *parameter.shape))
                if is_fixed
                else rng.normal(size=(pairs, *parameter.shape))
            )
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
        config, weights, seen = self._config, self.scorer.weights(), []
        prior = packed(weights | {"score.weight": np.zeros_like(weights["score.weight"])})
        for _ in range(_SURVEYED_INSTANCES):
            (instance,) = draw_instances(self._generator, rng, 1)
            episodes = started(
                instance,
                config.window,
                config.objective,
                version=config.env_version,
                observation=config.observation,
            )
            while not episodes.finished[0]:
                pairs = episodes.observe().reshape(-1, config.view.features)
                seen.append(pairs[pairs[:, 0] > 0])
                play(prior, episodes, 1 + instance.num_jobs // _SURVEYED_STEPS)
        features = np.concatenate(seen).astype(np.float64)
        sizes, axes = np.linalg.eigh(features.T @ features / len(features))
        return (axes / np.sqrt(sizes + _RIDGE)) @ axes.T


class OwnESTrainer(_Evolution):
    """For a user's network, reward or discount, which the compiled episode cannot run.

    Each of `group_rollouts` jittered networks plays all of a generation's instances, in one batch.
    """

    def __init__(self, config: TrainingConfig, generator: InstanceGenerator, own: OwnParts) -> None:
        if config.variation:
            raise InputError("variation changes the number of cores; leave it at 0 with your own code")
        if config.linear_only:
            raise InputError("linear_only is for M3E's network on the objective; remove it, or your own code")
        self._view, self._reward, code = config.view.sized(generator), own.reward, own.network
        scorer = (
            OwnScorer(code, config.network_options, self._view)
            if code
            else OnlineScorer(config.width, config.view.features)
        )
        super().__init__(config, generator, scorer.to(config.device).eval())

    @torch.no_grad()
    def advance(self, rng: np.random.Generator, learning_rate: float) -> Update:
        config, centre = self._config, parameters_to_vector(self._trained)
        instances = draw_instances(self._generator, rng, config.envs // config.group_rollouts)
        noise = rng.normal(size=(config.group_rollouts // 2, len(centre)))
        played = []
        for jitter in (sign * config.sigma * row for row in noise for sign in (1, -1)):
            vector_to_parameters(centre + centre.new_tensor(jitter), self._trained)
            played.append(self._play(instances))
        vector_to_parameters(centre, self._trained)
        costs, returns, steps = map(np.array, zip(*played, strict=True))
        self._descend(uphill(np.tile(noise, (len(instances), 1)), list(costs.T)), learning_rate)
        return Update(int(steps.sum()), returns.ravel().tolist(), {"cost": float(costs.mean())})

    def _play(self, instances: list[Instance]) -> tuple[Floats, Floats, int]:
        """Each episode's cost and return, and the steps of them all."""
        config = self._config
        rollouts = Rollouts(self._view, instances, config.objective)
        earned, discount, steps = np.zeros(len(instances)), 1.0, 0
        while not rollouts.over:
            steps += int((~rollouts.episodes.finished).sum())
            seen = rollouts.observations
            if not rollouts.layout.raw:
                seen = torch.as_tensor(seen.reshape(-1, *rollouts.layout.shape), device=config.device)
            actions = choose_actions(self.scorer(seen).cpu().numpy(), rollouts.masks(), None)
            earned += discount * rollouts.step_for(self._reward, actions)
            discount *= config.gamma
        returns = rollouts.returns()
        if self._reward is not None or config.gamma != 1:
            return -earned, returns, steps
        ends, values = rollouts.episodes.state.requests["end"], rollouts.values()
        costs = [
            costs_of(each, config.objective, ends[row, : len(each.requests)], values[row], config.patience)
            for row, each in enumerate(instances)
        ]
        return np.array(costs), returns, steps
