"""The built-in networks. They score every (slot, core) pair with the same few weights, so fit any size."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.online.network import PRIOR
from agents.rl.environments import GROUPS, ONLINE
from agents.rl.policy.inference import ILLEGAL_SCORE, PADDING_SCORE, Weights
from m3e_env import InputError


class PolicyNetwork(nn.Module):
    """From a batch of observations to a logit for each action. Its weights are what a checkpoint holds."""

    def forget_prior(self) -> None:
        """Make the first weights random, where they hold a rule."""

    def weights(self) -> Weights:
        return {name: np.array(tensor.cpu().numpy()) for name, tensor in self.state_dict().items()}

    def load_weights(self, weights: Weights) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


class PairScorer(PolicyNetwork):
    """Embeds each pair, then scores it beside the means over its slot, its core and all pairs.

    `inference.score_pairs` is the same function in NumPy.
    """

    def __init__(self, width: int, features: int = len(GROUPS.features)) -> None:
        super().__init__()
        self.embed = nn.Linear(features, width, bias=False)  # `valid` acts as its bias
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


class OnlineScorer(PolicyNetwork):
    """A linear rule plus one hidden layer, for each legal pair alone. Waiting scores zero.

    The linear rule starts as `PRIOR`. `inference.score_online` is the same function in NumPy.
    """

    def __init__(self, width: int, features: int = len(ONLINE.features)) -> None:
        super().__init__()
        self.embed = nn.Linear(features, width, bias=False)  # `valid` acts as its bias
        self.score = nn.Linear(width, 1, bias=False)
        self.direct = nn.Linear(features, 1, bias=False)
        with torch.no_grad():
            self.direct.weight.zero_()
            for name, weight in PRIOR.items():
                self.direct.weight[0, ONLINE.features.index(name)] = weight
            self.score.weight *= 0.1

    def forget_prior(self) -> None:
        self.direct.reset_parameters()

    def forward(self, pairs: "Tensor | LegalPairs") -> Tensor:
        """From (batch, slots, cores, features) to (batch, slots × cores + 1) logits."""
        legal = pairs if isinstance(pairs, LegalPairs) else LegalPairs(pairs)
        logits = legal.features.new_full((legal.batch, legal.pairs + 1), ILLEGAL_SCORE)
        logits[:, -1] = 0
        return logits.index_put_((legal.rows, legal.actions), self.scores(legal.features))

    def scores(self, features: Tensor) -> Tensor:
        """From (pairs, features) to one score for each."""
        return (self.score(self.embed(features).relu_()) + self.direct(features))[:, 0]


class OnlineCritic(nn.Module):
    """The value of a state, from the mean embedding of its legal pairs."""

    def __init__(self, width: int, features: int = len(ONLINE.features)) -> None:
        super().__init__()
        self.embed = nn.Linear(features, width, bias=False)
        self.value = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 1))

    def forward(self, legal: "LegalPairs") -> Tensor:
        embedded = self.embed(legal.features).relu_()
        sums = embedded.new_zeros(legal.batch, embedded.shape[1]).index_add_(0, legal.rows, embedded)
        return self.value(sums / legal.rows.bincount(minlength=legal.batch).clamp(min=1)[:, None])


class LegalPairs:
    """Each legal pair's row, action and features. They are few, since most cores are busy."""

    def __init__(self, pairs: Tensor) -> None:
        self.batch, self.pairs = len(pairs), pairs.shape[1] * pairs.shape[2]
        flat = pairs.reshape(-1, pairs.shape[3])
        places = (flat[:, 0] > 0).nonzero()[:, 0]
        self.rows, self.actions, self.features = (
            places // self.pairs,
            places % self.pairs,
            flat.index_select(0, places),
        )
        self.features[:, 0] = 1  # as in `with_valid_restored`


def with_valid_restored(pairs: Tensor) -> Tensor:
    """VecNormalize moves `valid` off 0 and 1, and the padding off 0, but leaves only real pairs positive."""
    valid = pairs[..., :1] > 0
    if torch.equal(valid.to(pairs.dtype), pairs[..., :1]):
        return pairs
    return torch.cat([valid, pairs[..., 1:] * valid], dim=-1)


# For each environment: its scorer, its critic, and what both take in place of the observation.
NETWORKS: dict[str, tuple[Any, Any, Any]] = {
    "groups": (PairScorer, PairCritic, with_valid_restored),
    "online": (OnlineScorer, OnlineCritic, LegalPairs),
}


def training_state(module: nn.Module, optimizer: torch.optim.Optimizer) -> Weights:
    """All that `restore_state` needs, as plain arrays."""
    tensors = {f"module/{name}": tensor for name, tensor in module.state_dict().items()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
    return {name: np.array(tensor.cpu().numpy()) for name, tensor in tensors.items()}


def restore_state(module: nn.Module, optimizer: torch.optim.Optimizer, state: Weights) -> None:
    weights = {}
    moments: dict[int, dict[str, torch.Tensor]] = {}
    try:
        for key, array in state.items():
            part, *place = key.split("/")
            if part == "module":
                weights[place[0]] = torch.tensor(array)
            else:
                moments.setdefault(int(place[0]), {})[place[1]] = torch.tensor(array)
        module.load_state_dict(weights)
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError("its training state does not fit the run's configuration") from error
    optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
