"""The built-in networks. They score every (slot, core) pair with the same few weights, so fit any size."""

import numpy as np
import torch
from torch import Tensor, nn

from agents.online.policy import PRIOR
from agents.rl.environments import GROUPS, ONLINE
from agents.rl.policy.inference import PADDING_SCORE, Weights


class Scorer(nn.Module):
    """From a batch of observations to a logit for each action. Its weights are what a checkpoint holds."""

    def weights(self) -> Weights:
        return {name: np.array(tensor.cpu().numpy()) for name, tensor in self.state_dict().items()}

    def load_weights(self, weights: Weights) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


class PairScorer(Scorer):
    """Embeds each pair, then scores it beside the means over its slot, its core and all pairs.

    `inference.score_pairs` is the same function in NumPy.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(len(GROUPS.features), width, bias=False)  # `valid` acts as its bias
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


class PairCritic(nn.Module):
    """The value of a state, from the mean and the maximum of its pairs' embeddings."""

    def __init__(self, width: int, features: int = len(GROUPS.features)) -> None:
        super().__init__()
        self.embed = nn.Linear(features, width, bias=False)
        self.value = nn.Sequential(nn.Linear(2 * width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 1))

    def forward(self, pairs: Tensor) -> Tensor:
        pairs = pairs.flatten(1, 2)
        embedded = self.embed(pairs).relu_()
        mean = embedded.sum(1) / pairs[..., :1].sum(1).clamp(min=1)
        return self.value(torch.cat([mean, embedded.amax(1)], dim=1))


class OnlineScorer(Scorer):
    """A linear rule plus one hidden layer, for each legal pair alone. Waiting scores zero.

    The linear rule starts as `PRIOR`. `inference.score_online` is the same function in NumPy.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(len(ONLINE.features), width, bias=False)  # `valid` acts as its bias
        self.score = nn.Linear(width, 1, bias=False)
        self.direct = nn.Linear(len(ONLINE.features), 1, bias=False)
        with torch.no_grad():
            self.direct.weight[0] = torch.tensor([PRIOR.get(name, 0.0) for name in ONLINE.features])
            self.score.weight *= 0.1

    def forward(self, pairs: Tensor) -> Tensor:
        """From (batch, slots, cores, features) to (batch, slots × cores + 1) logits."""
        rows, actions, legal = _legal_pairs(pairs)
        logits = pairs.new_full((len(pairs), pairs.shape[1] * pairs.shape[2] + 1), PADDING_SCORE)
        logits[:, -1] = 0
        scores = self.score(self.embed(legal).relu_()) + self.direct(legal)
        return logits.index_put_((rows, actions), scores[:, 0])


class OnlineCritic(nn.Module):
    """The value of a state, from its first legal pair's embedding and the mean of them all."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(len(ONLINE.features), width, bias=False)
        self.value = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 1))

    def forward(self, pairs: Tensor) -> Tensor:
        rows, _, legal = _legal_pairs(pairs)
        embedded = self.embed(legal).relu_()
        sums = embedded.new_zeros(len(pairs), embedded.shape[1]).index_add_(0, rows, embedded)
        return self.value(sums / rows.bincount(minlength=len(pairs)).clamp(min=1)[:, None])


def _legal_pairs(pairs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each legal pair's row, action and features. Most pairs are not legal, since most cores are busy."""
    flat = pairs.flatten(1, 2)
    rows, actions = (flat[..., 0] > 0).nonzero(as_tuple=True)
    return rows, actions, flat[rows, actions]


SCORERS = {"groups": PairScorer, "online": OnlineScorer}
CRITICS = {"groups": PairCritic, "online": OnlineCritic}
