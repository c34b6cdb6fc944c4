"""The size-independent network: it scores every (slot, core) pair with the same few weights."""

import numpy as np
import torch
from torch import Tensor, nn

from agents.rl.policy.inference import PADDING_SCORE, Weights
from m3e_env.envs.groups.features import FEATURES


class PairScorer(nn.Module):
    """Embeds each pair, then scores it beside the means over its slot, its core and all pairs.

    `inference.score_pairs` is the same function in NumPy.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(len(FEATURES), width, bias=False)  # the feature `valid` acts as its bias
        self.own = nn.Linear(width, width, bias=False)
        self.slot = nn.Linear(width, width, bias=False)
        self.core = nn.Linear(width, width, bias=False)
        self.all = nn.Linear(width, width)
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, pairs: Tensor) -> Tensor:
        """From (batch, slots, cores, features) to (batch, slots × cores) logits."""
        valid = pairs[..., :1]
        slots = valid[:, :, :1].sum(1, keepdim=True).clamp(min=1)
        cores = valid[:, :1].sum(2, keepdim=True).clamp(min=1)
        embedded = self.embed(pairs).relu_()  # padding is all zeros, and stays so
        of_slot = embedded.sum(2, keepdim=True) / cores
        of_core = embedded.sum(1, keepdim=True) / slots
        of_all = of_slot.sum(1, keepdim=True) / slots
        hidden = self.own(embedded) + (self.slot(of_slot) + self.all(of_all)) + self.core(of_core)
        return (self.score(hidden.relu_()) + (1 - valid) * PADDING_SCORE).flatten(1)

    def weights(self) -> Weights:
        return {name: np.array(tensor.cpu().numpy()) for name, tensor in self.state_dict().items()}

    def load_weights(self, weights: Weights) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


class PairCritic(nn.Module):
    """The value of a state, from the mean and the maximum of its pairs' embeddings."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(len(FEATURES), width, bias=False)
        self.value = nn.Sequential(nn.Linear(2 * width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 1))

    def forward(self, pairs: Tensor) -> Tensor:
        pairs = pairs.flatten(1, 2)
        embedded = self.embed(pairs).relu_()
        mean = embedded.sum(1) / pairs[..., :1].sum(1).clamp(min=1)
        return self.value(torch.cat([mean, embedded.amax(1)], dim=1))
