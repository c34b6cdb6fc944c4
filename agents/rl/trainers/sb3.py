"""Stable-Baselines3's PPO, A2C and MaskablePPO as trainers."""

import warnings
from collections import deque
from typing import Any

import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.logger import Logger

from agents.rl.config import TrainingConfig
from agents.rl.sb3 import MaskablePairPolicy, PairPolicy, SB3VecEnv
from agents.rl.trainers.trainer import Progress, Trainer, check_update_memory
from m3e_env.generation.groups import InstanceGenerator

_STEPS_AN_ADVANCE = 10_000  # at least; A2C's own updates are too short to report one by one


class SB3Trainer(Trainer):
    def __init__(self, config: TrainingConfig, generator: InstanceGenerator) -> None:
        env = SB3VecEnv(
            config.envs,
            generator=generator,
            window=config.window,
            order=config.order,
            objective=config.objective,
        )
        rollout = config.envs * config.rollout_steps
        minibatch = rollout if config.algo == "a2c" else config.batch_size
        check_update_memory(rollout, minibatch, env.batched.observation_shape, config.width)
        self._learning_rate = config.learning_rate
        self._steps = min(_STEPS_AN_ADVANCE, max(1, config.steps // (10 * config.evaluations)))
        self._started = False
        settings: dict[str, Any] = {
            "learning_rate": lambda _: self._learning_rate,
            "n_steps": config.rollout_steps,
            "gamma": 1.0,
            "gae_lambda": config.gae_lambda,
            "ent_coef": config.entropy,
            "normalize_advantage": rollout > 1,
            "policy_kwargs": {"max_cores": generator.max_cores, "width": config.width},
            "device": config.device,
        }
        self._model: Any
        if config.algo == "a2c":
            self._model = A2C(PairPolicy, env, use_rms_prop=False, **settings)
        else:
            settings |= {
                "batch_size": config.batch_size,
                "n_epochs": config.epochs,
                "clip_range": config.clip,
            }
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "You have specified a mini-batch size")
                if config.algo == "ppo":
                    self._model = PPO(PairPolicy, env, **settings)
                else:
                    self._model = MaskablePPO(MaskablePairPolicy, env, **settings)
        self._model.set_logger(Logger(None, []))
        self.module, self.optimizer = self._model.policy, self._model.policy.optimizer
        self.scorer = self._model.policy.mlp_extractor.scorer

    def advance(self, rng: np.random.Generator, learning_rate: float) -> Progress:
        model, self._learning_rate = self._model, learning_rate
        if not self._started:
            model.env.seed(int(rng.integers(2**52)))
            self._started = True
        before = model.num_timesteps
        model.ep_info_buffer, model.ep_success_buffer = deque(), deque()
        model.learn(self._steps, reset_num_timesteps=False, log_interval=None)
        logged = model.logger.name_to_value
        metrics = {name: float(logged[f"train/{name}"]) for name in ("value_loss", "explained_variance")}
        metrics["entropy"] = -float(logged["train/entropy_loss"])
        return Progress(model.num_timesteps - before, [ended["r"] for ended in model.ep_info_buffer], metrics)
