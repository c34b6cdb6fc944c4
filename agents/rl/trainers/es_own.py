"""Evolution strategies with a user's network, reward or discount, which the compiled episode cannot run."""

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from agents.online.evolution import costs_of, uphill
from agents.rl.config import TrainingConfig
from agents.rl.own_code import Additions
from agents.rl.policy.network import OnlineScorer
from agents.rl.policy.own_network import OwnScorer
from agents.rl.policy.playing import Playing
from agents.rl.policy.rollouts import chosen
from agents.rl.trainers.es import new_optimizer
from agents.rl.trainers.trainer import Progress, Trainer
from m3e_env import InputError, Instance
from m3e_env.base.arrays import Floats
from m3e_env.base.checks import FIRST_TRAINING_SEED
from m3e_env.generation.groups import InstanceGenerator
from m3e_env.problem.instance import checked_instance


class OwnESTrainer(Trainer):
    """Each of `group_rollouts` jittered networks plays all of a generation's instances, in one batch."""

    def __init__(self, config: TrainingConfig, generator: InstanceGenerator, additions: Additions) -> None:
        if config.variation:
            raise InputError("variation changes the number of cores; leave it at 0 with your own code")
        self._config, self._generator, self._reward = config, generator, additions.reward
        self._view, own = config.view.sized(generator), additions.network
        scorer = OwnScorer(own, config.network_options, self._view) if own else OnlineScorer(config.width)
        self.module = self.scorer = scorer.to(config.device).eval()
        self._trained = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        self.optimizer = new_optimizer(self._trained)

    @torch.no_grad()
    def advance(self, rng: np.random.Generator, learning_rate: float) -> Progress:
        config, centre = self._config, parameters_to_vector(self._trained)
        seeds = FIRST_TRAINING_SEED + rng.integers(2**52, size=config.envs // config.group_rollouts)
        instances = [checked_instance(self._generator(seed)) for seed in seeds.tolist()]
        noise = rng.normal(size=(config.group_rollouts // 2, len(centre)))
        played = []
        for jitter in (sign * config.sigma * row for row in noise for sign in (1, -1)):
            vector_to_parameters(centre + centre.new_tensor(jitter), self._trained)
            played.append(self._play(instances))
        vector_to_parameters(centre, self._trained)
        costs, returns, steps = map(np.array, zip(*played, strict=True))
        slopes = centre.new_tensor(uphill(np.tile(noise, (len(instances), 1)), list(costs.T)))
        parts = slopes.split([parameter.numel() for parameter in self._trained])
        for parameter, part in zip(self._trained, parts, strict=True):
            parameter.grad = part.reshape(parameter.shape)
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        return Progress(int(steps.sum()), returns.ravel().tolist(), {"cost": float(costs.mean())})

    def _play(self, instances: list[Instance]) -> tuple[Floats, Floats, int]:
        """Each episode's cost and return, and the steps of them all."""
        config = self._config
        playing = Playing(self._view, instances, config.objective)
        earned, discount, steps = np.zeros(len(instances)), 1.0, 0
        while not playing.over:
            steps += int((~playing.episodes.finished).sum())
            seen = playing.observations
            if not playing.layout.raw:
                seen = torch.as_tensor(seen.reshape(-1, *playing.layout.shape), device=config.device)
            actions = chosen(self.scorer(seen).cpu().numpy(), playing.masks(), None)
            earned += discount * playing.step_for(self._reward, actions)
            discount *= config.gamma
        returns = playing.returns()
        if self._reward is not None or config.gamma != 1:
            return -earned, returns, steps
        ends = playing.episodes.state.requests["end"]
        costs = [
            costs_of(each, config.objective, ends[row, : len(each.requests)], -returns[row], config.patience)
            for row, each in enumerate(instances)
        ]
        return np.array(costs), returns, steps
