"""Our networks, and users' own, as Stable-Baselines3 policies."""

from typing import Any

from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from agents.rl.environments import ENVIRONMENTS, Environment, View
from agents.rl.policy.network import NETWORKS
from agents.rl.policy.own_network import OwnScorer
from m3e_env import InputError


class _Heads(nn.Module):
    """In the place of Stable-Baselines3's MLP, but giving logits and values directly."""

    latent_dim_pi = latent_dim_vf = 1


class _PairHeads(_Heads):
    def __init__(self, environment: Environment, max_cores: int, width: int, features: int) -> None:
        super().__init__()
        scorer, critic, self._prepared = NETWORKS[environment.name]
        self.scorer, self.critic = scorer(width, features), critic(width, features)
        self._shape = (-1, max_cores, features)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        pairs = self._pairs(observations)
        return self.scorer(pairs), self.critic(pairs)

    def forward_actor(self, observations: Tensor) -> Tensor:
        return self.scorer(self._pairs(observations))

    def forward_critic(self, observations: Tensor) -> Tensor:
        return self.critic(self._pairs(observations))

    def _pairs(self, observations: Tensor) -> Any:
        return self._prepared(observations.unflatten(1, self._shape))


class _OwnHeads(_Heads):
    def __init__(self, scorer: OwnScorer) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, observations: Any) -> tuple[Tensor, Tensor]:
        return self.scorer.logits_and_values(observations)

    def forward_actor(self, observations: Any) -> Tensor:
        return self.scorer(observations)

    def forward_critic(self, observations: Any) -> Tensor:
        return self(observations)[1]


class _Unchanged(BaseFeaturesExtractor):
    def __init__(self, observation_space: spaces.Space) -> None:
        super().__init__(observation_space, features_dim=1)

    def forward(self, observations: Any) -> Any:
        return observations


class _HeadsMixin:
    mlp_extractor: Any
    action_net: Any
    value_net: Any
    _settings: dict[str, Any]

    def _build(self: Any, lr_schedule: Any) -> None:
        self.mlp_extractor = self._heads(**self._settings)
        self.action_net = self.value_net = nn.Identity()
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)

    def _get_constructor_parameters(self: Any) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self._settings  # type: ignore[misc]


class _PairMixin(_HeadsMixin):
    def __init__(
        self: Any, *arguments: Any, max_cores: int | None = None, width: int = 32, **keywords: Any
    ) -> None:
        if max_cores is None:
            raise InputError(
                'the pair policy needs policy_kwargs={"max_cores": N}, the environment\'s max_cores'
            )
        self._settings = {"max_cores": max_cores, "width": width}
        super().__init__(*arguments, **keywords)

    def _heads(self: Any, max_cores: int, width: int) -> _Heads:
        for environment in ENVIRONMENTS.values():
            pairs = int(self.action_space.n) - environment.layout.other_actions
            for observation in set(environment.layout.observations) - {"raw"}:
                features = View(environment.name, 1, environment.order, observation).features
                if self.observation_space.shape == (pairs * features,) and not pairs % max_cores:
                    return _PairHeads(environment, max_cores, width, features)
        raise InputError(
            f"the pair policy with max_cores={max_cores} does not fit this environment; give the "
            'environment\'s own max_cores, and leave its observation as "features"'
        )


class _OwnMixin(_HeadsMixin):
    def __init__(self: Any, *arguments: Any, make_scorer: Any, **keywords: Any) -> None:
        self._settings = {"make_scorer": make_scorer}
        super().__init__(*arguments, **keywords | {"features_extractor_class": _Unchanged})

    def _heads(self, make_scorer: Any) -> _Heads:
        return _OwnHeads(make_scorer())


class PairPolicy(_PairMixin, ActorCriticPolicy):
    """M3E's network for PPO and A2C, in either environment. The weights fit any window and any chip.

    Give `max_cores` and `width` in `policy_kwargs`.

    Args:
        *arguments: Those of Stable-Baselines3's policy.
        max_cores: The environment's.
        width: The hidden units.
        **keywords: Those of Stable-Baselines3's policy.
    """


class MaskablePairPolicy(_PairMixin, MaskableActorCriticPolicy):
    """`PairPolicy` for MaskablePPO, with the same `max_cores`, `width`, `arguments` and `keywords`."""


class OwnPolicy(_OwnMixin, ActorCriticPolicy):
    """A user's network for PPO and A2C."""


class MaskableOwnPolicy(_OwnMixin, MaskableActorCriticPolicy):
    """A user's network for MaskablePPO."""
