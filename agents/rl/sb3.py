"""For Stable-Baselines3: a `VecEnv` over the batched environment, and the size-independent policy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor, nn

from agents.rl.policy.network import PairCritic, PairScorer
from m3e_env import InputError, M3EVectorEnv
from m3e_env.base.checks import FIRST_TRAINING_SEED
from m3e_env.envs.groups.features import FEATURES

__all__ = ["MaskablePairPolicy", "PairPolicy", "SB3VecEnv"]


class SB3VecEnv(VecEnv):
    """Takes the arguments of `M3E-v0`. Its seeds are moved up by 2³², so it trains on no evaluation group."""

    def __init__(self, num_envs: int, **arguments: Any) -> None:
        self.batched = M3EVectorEnv(num_envs, autoreset_mode=AutoresetMode.SAME_STEP, **arguments)
        super().__init__(num_envs, self.batched.single_observation_space, self.batched.single_action_space)

    def reset(self) -> np.ndarray:
        seeds = [None if seed is None else FIRST_TRAINING_SEED + int(seed) for seed in self._seeds]
        observations, info = self.batched.reset(seed=seeds, options=self._options[0])
        for index, options in enumerate(self._options):
            if options != self._options[0]:
                only = np.arange(self.num_envs) == index
                observations, own = self.batched.reset(seed=seeds, options={**options, "reset_mask": only})
                info = {key: np.where(only, own[key], values) for key, values in info.items()}
        self.reset_infos = _running_infos(info)
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, ended, _, info = self.batched.step(self._actions)
        infos = _running_infos(info)
        for index in np.flatnonzero(ended).tolist():
            last = {key: values.item(index) for key, values in info["final_info"].items() if key[0] != "_"}
            self.reset_infos[index] = infos[index]
            infos[index] = last | {
                "terminal_observation": info["final_obs"][index],
                "TimeLimit.truncated": False,
                "episode": {"r": -last["value"] / last["scale"], "l": last["mapping"].num_jobs},
            }
        return observations, rewards.astype(np.float32), ended, infos

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.batched.render() or [None] * self.num_envs

    def close(self) -> None:
        self.batched.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.batched, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self.batched, attr_name, value)

    def env_method(
        self, method_name: str, *arguments: Any, indices: Any = None, **keywords: Any
    ) -> list[Any]:
        results = getattr(self.batched, method_name)(*arguments, **keywords)
        return [None if results is None else results[index] for index in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        # It reports episodes as Monitor does, and evaluate_policy asks so as to trust them.
        return [wrapper_class.__name__ == "Monitor" for _ in self._get_indices(indices)]


def _running_infos(info: dict[str, Any]) -> list[dict[str, Any]]:
    pairs = zip(info["scale"].tolist(), info["instance_seed"].tolist(), strict=True)
    return [{"scale": scale, "instance_seed": seed} for scale, seed in pairs]


class _PairNetworks(nn.Module):
    """In the place of Stable-Baselines3's MLP, but giving logits and values directly."""

    latent_dim_pi = latent_dim_vf = 1

    def __init__(self, max_cores: int, width: int) -> None:
        super().__init__()
        self.scorer, self.critic, self._max_cores = PairScorer(width), PairCritic(width), max_cores

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward_actor(observations), self.forward_critic(observations)

    def forward_actor(self, observations: Tensor) -> Tensor:
        return self.scorer(observations.unflatten(1, (-1, self._max_cores, len(FEATURES))))

    def forward_critic(self, observations: Tensor) -> Tensor:
        return self.critic(observations.unflatten(1, (-1, self._max_cores, len(FEATURES))))


class _PairMixin:
    mlp_extractor: Any
    action_net: Any
    value_net: Any

    def __init__(
        self: Any, *arguments: Any, max_cores: int | None = None, width: int = 32, **keywords: Any
    ) -> None:
        if max_cores is None:
            raise InputError(
                'the pair policy needs policy_kwargs={"max_cores": N}, the environment\'s max_cores'
            )
        self._sizes = {"max_cores": max_cores, "width": width}
        super().__init__(*arguments, **keywords)

    def _build(self: Any, lr_schedule: Any) -> None:
        self.mlp_extractor = _PairNetworks(**self._sizes)
        self.action_net = self.value_net = nn.Identity()
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)

    def _get_constructor_parameters(self: Any) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self._sizes  # type: ignore[misc]


class PairPolicy(_PairMixin, ActorCriticPolicy):
    """For PPO and A2C. `policy_kwargs` takes `max_cores` and `width`; the weights fit any size."""


class MaskablePairPolicy(_PairMixin, MaskableActorCriticPolicy):
    """`PairPolicy` for MaskablePPO."""
