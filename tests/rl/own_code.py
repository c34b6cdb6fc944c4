"""What a researcher might bring, in a file that tests name as `own_code.py:NAME`."""

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from m3e_env import Instance


class Flat(nn.Module):
    """One layer on everything, so it fits only the spaces that it was made for."""

    def __init__(self, observation_space, action_space, hidden=8):
        super().__init__()
        self.hidden = nn.Linear(spaces.flatdim(observation_space), hidden)
        self.out = nn.Linear(hidden, int(action_space.n) + 1)

    def forward(self, observations):
        parts = observations.values() if isinstance(observations, dict) else [observations]
        out = self.out(self.hidden(torch.cat([part.flatten(1).asinh() for part in parts], 1)).tanh())
        return out[:, :-1], out[:, -1]


class NoCritic(Flat):
    def forward(self, observations):
        return super().forward(observations)[0]


class OneTooFew(Flat):
    def forward(self, observations):
        return super().forward(observations)[0][:, 1:]


def last_core(step):
    """Pays for using core 1, which `two_cores` makes the slower."""
    return step.actions == 1


def two_cores(seed):
    fast = np.random.default_rng(seed).uniform(1, 2, (6, 1))
    return Instance.from_tables(np.hstack([fast, 50 * fast]), np.zeros((6, 2)), 1)


two_cores.max_jobs, two_cores.max_cores = 6, 2
