"""The solver `policy`: the pretrained weights, or those of a user's training run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.online.policy import OnlinePolicy
from agents.rl.environments import View
from agents.rl.own_code import OwnCode
from agents.rl.policy.checkpoint import PRETRAINED, Checkpoint, load_checkpoint
from agents.rl.policy.inference import gumbel_noise, score_online, score_pairs
from agents.rl.policy.rollouts import Rollouts, RolloutSolver, choose_actions
from m3e_env import InputError, Instance, Solver
from m3e_env.base.checks import true_or_false
from m3e_env.base.errors import errors_at
from m3e_env.files.storage import PathLike

_TEMPERATURE = 0.5  # training samples only a stretch of steps, so a whole episode at 1 strays too far
_UNMASKED = ("ppo", "a2c")  # they learn what a masked action does, so they may go on using it


def load_policy(
    path: PathLike | Checkpoint | None = None, network: Any = None, sampled: bool = False
) -> Solver:
    """A checkpoint as a solver. `network` is the user's class, if it was trained with one."""
    checkpoint = load_checkpoint(PRETRAINED if path is None else path)
    with errors_at("the policy" if isinstance(path, Checkpoint | None) else path):
        if code := network_code(checkpoint, network):
            return OwnNetworkPolicy(checkpoint, code).variant(sampled)
    if checkpoint.environment == "online" and not true_or_false("sampled", sampled):
        return OnlinePolicy(checkpoint)
    return TrainedPolicy(checkpoint).variant(sampled)


def network_code(checkpoint: Checkpoint, network: Any) -> OwnCode | None:
    """The class that the user names for this checkpoint, which itself never names one to import."""
    if checkpoint.network is None:
        if network is not None:
            raise InputError("holds M3E's own network; leave out the option network")
        return None
    if network is None:
        name = f"{checkpoint.network.name:.80}"
        raise InputError(
            f"was trained with the network {name}, and a checkpoint runs no code; "
            f"add :network=FILE.py:{name} to its name, or pass network={name} from Python"
        )
    return network if isinstance(network, OwnCode) else OwnCode("network", network)


class _FromCheckpoint(RolloutSolver):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint.view)
        self.name = "policy"
        if not self.online:  # the features of groups depend on the objective
            self.objectives = (checkpoint.objective,)
        elif self.view.observation == "extended":
            self.features_of = checkpoint.objective
        self.fingerprint = checkpoint.fingerprint
        self.training = checkpoint.training.in_all()
        self._weights = checkpoint.weights


class TrainedPolicy(_FromCheckpoint):
    """A built-in network, in NumPy. No search or repair follows its passes."""

    def __init__(self, path: PathLike | Checkpoint | None = None) -> None:
        super().__init__(load_checkpoint(PRETRAINED if path is None else path))

    def choose(self, rollouts: Rollouts, observations: Any, rng: np.random.Generator | None) -> np.ndarray:
        pairs = observations.reshape(-1, *rollouts.layout.shape)
        if self.online:
            return choose_actions(score_online(self._weights, pairs), None, rng)
        logits = score_pairs(self._weights, pairs)
        if rng is not None:
            logits += _TEMPERATURE * gumbel_noise(rng, logits.shape)
        return logits.argmax(1)


class OwnNetworkPolicy(_FromCheckpoint):
    """A user's network. It is made for the spaces that it trained in, or larger ones where it must be."""

    def __init__(self, checkpoint: Checkpoint, code: OwnCode) -> None:
        super().__init__(checkpoint)
        assert checkpoint.network is not None
        self._code, self._options = code, checkpoint.network.options
        self._masked = checkpoint.training.algo not in _UNMASKED
        self.fingerprint += code.fingerprint()
        self._scorers: dict[View, Any] = {}
        self._scorer(self.view)

    def view_for(self, instances: Sequence[Instance]) -> View:
        view = self.view.around(instances, grow=True)
        with errors_at(f"{view.max_jobs:,} jobs on {view.max_cores} cores is more than it trained on"):
            self._scorer(view)
        return view

    def choose(self, rollouts: Rollouts, observations: Any, rng: np.random.Generator | None) -> np.ndarray:
        logits = self._scorer(rollouts.view).play(observations) / (1 if self.online else _TEMPERATURE)
        return choose_actions(logits, rollouts.masks() if self._masked else None, rng)

    def _scorer(self, view: View) -> Any:
        from agents.rl.policy.own_network import scorer_with  # only a user's network needs torch

        if view not in self._scorers:
            self._scorers = {view: scorer_with(self._code, self._options, view, self._weights)}
        return self._scorers[view]

    def warm_up(self) -> None:
        super().warm_up()
        self._scorer(self.view)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_scorers": {}}  # a worker imports the class by its reference
