"""What a training run needs from an algorithm."""

import abc
import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from agents.global_random import seeded_globals
from agents.rl.environments import View
from agents.rl.policy.inference import Weights
from agents.rl.policy.network import Scorer
from m3e_env import InputError
from m3e_env.base.checks import check_memory


class Progress(NamedTuple):
    steps: int
    returns: list[float]  # of the episodes that ended, in the environment's own rewards
    metrics: dict[str, float]


class Trainer(abc.ABC):
    """Each is made from `(config, generator, additions)`."""

    scorer: Scorer
    module: torch.nn.Module  # everything that is trained: the scorer, and any critic
    optimizer: torch.optim.Optimizer

    @abc.abstractmethod
    def advance(self, rng: np.random.Generator, learning_rate: float) -> Progress:
        """Play some episodes, and learn from them."""

    def state(self) -> Weights:
        """All that `restore` needs, as plain arrays."""
        tensors = {f"module/{name}": tensor for name, tensor in self.module.state_dict().items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
        return {name: np.array(tensor.cpu().numpy()) for name, tensor in tensors.items()}

    def restore(self, state: Weights) -> None:
        restore_state(self.module, self.optimizer, state)


def restore_state(module: torch.nn.Module, optimizer: torch.optim.Optimizer, state: Weights) -> None:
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


def check_update_memory(steps: int, minibatch: int, view: View, width: int) -> None:
    """Refuse an update whose stored observations, or whose hidden layers on a minibatch, would not fit."""
    layout = view.layout()
    size = "max_jobs" if layout.raw else "window"
    pairs, stored = layout.slots * layout.max_cores, 2 * steps * layout.observation_bytes
    check_memory("one update's rollouts", stored, f"lower envs, rollout_steps or {size}")
    hidden = 16 * min(steps, minibatch) * pairs * width  # about four float32 tensors at once
    check_memory("the network's pass over a minibatch", hidden, "lower width, window, envs or batch_size")


@contextlib.contextmanager
def private_torch(rng: np.random.Generator, threads: int) -> Iterator[None]:
    """Seed the global generators that torch and Stable-Baselines3 insist on, and put them back after."""
    previous_threads = torch.get_num_threads()
    seed = int(rng.integers(2**32))
    torch.set_num_threads(threads)
    try:
        with seeded_globals(seed), torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(previous_threads)
