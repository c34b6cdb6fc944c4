"""Stable-Baselines3's PPO learns to miss fewer deadlines, with M3E's network and shaped rewards.

The network starts from a rule close to `edf`, so its untrained self is already a fair scheduler.
"""

import numpy as np
import torch
from online_comparison import PROBLEM, compare, measure
from stable_baselines3 import PPO

from agents import policy_solver
from agents.rl.sb3 import PairPolicy, SB3VecEnv, ShapedRewards

torch.set_num_threads(1)
model = PPO(
    PairPolicy,
    ShapedRewards(SB3VecEnv(64, **PROBLEM, version=1)),  # M3EOnline-v1
    policy_kwargs={"max_cores": 4, "width": 16},
    gamma=0.99,
    learning_rate=0.015,
    n_steps=32,
    batch_size=512,
    n_epochs=2,
    seed=0,
    device="cpu",
)


def act(observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
    return model.predict(observations, deterministic=True)[0]


solver = policy_solver(act, environment="online", version=1)
untrained = measure(solver)
model.learn(30_000)
compare(measure(solver), untrained, "misses")
