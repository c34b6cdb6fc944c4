"""The solver `sb3:model.zip`: a model that Stable-Baselines3 saved. Loading one unpickles it."""

import dataclasses
import hashlib
import io
import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.save_util import load_from_zip_file

from agents.rl.environments import ENVIRONMENTS, View
from agents.rl.policy.outside import declared_cost
from agents.rl.policy.playing import Playing
from agents.rl.policy.rollouts import RolloutSolver, chosen
from agents.rl.sb3.vec_env import VIEW_ATTRIBUTE
from m3e_env import InputError
from m3e_env.base.errors import errors_at, unknown_name
from m3e_env.files.storage import read_bytes

_VIEW_OPTIONS = [field.name for field in dataclasses.fields(View)]


class SavedModel(RolloutSolver):
    """A model that trained on `SB3VecEnv` knows its environment's settings. Others take them as options.

    `normalize` is the file that `VecNormalize.save` wrote, looked for beside the model first.
    """

    def __init__(
        self,
        path: str,
        /,
        *,
        normalize: str | None = None,
        training_seconds: float | None = None,
        sampled: bool = False,
        **settings: Any,
    ) -> None:
        for name in settings:
            if name not in _VIEW_OPTIONS:
                raise unknown_name("sb3 option", name, [*_VIEW_OPTIONS, "normalize", "training_seconds"])
        if not isinstance(normalize, str | os.PathLike | None):
            raise InputError(f"normalize is the file that VecNormalize.save wrote, not {normalize!r:.80}")
        content, statistics = read_bytes(path, limit=2**30), b""
        if normalize is not None:
            beside = Path(path).parent / normalize
            statistics = read_bytes(beside if beside.exists() else normalize)
        with errors_at(path):
            data, self._policy, self._normalizer = _unpickled(content, statistics)
            super().__init__(_view_of(self._policy, settings), sampled)
        self.fingerprint = hashlib.sha256(content + statistics).hexdigest()[:32]
        self._masked = isinstance(self._policy, MaskableActorCriticPolicy)
        cost = {
            "algo": self._algorithm(data),
            "steps": data.get("num_timesteps"),
            "seconds": training_seconds,
        }
        self.training = declared_cost(cost)

    @torch.no_grad()
    def act(self, playing: Playing, observations: Any, rng: np.random.Generator | None) -> Any:
        if self._normalizer is not None:
            observations = self._normalizer.normalize_obs(observations)
        if not hasattr(self._policy, "get_distribution"):  # it has action values, and nothing to draw from
            return self._policy.predict(observations, deterministic=True)[0]
        logits = self._policy.get_distribution(
            self._policy.obs_to_tensor(observations)[0]
        ).distribution.logits
        return chosen(logits.numpy(), playing.masks() if self._masked else None, rng)

    def _algorithm(self, data: dict[str, Any]) -> str:
        if not hasattr(self._policy, "get_distribution"):
            return "dqn"
        if "clip_range" in data:
            return "maskable-ppo" if self._masked else "ppo"
        return "trpo" if "cg_max_steps" in data else "a2c"


def _unpickled(content: bytes, statistics: bytes) -> tuple[dict[str, Any], Any, Any]:
    try:
        with torch.random.fork_rng(devices=()):
            data: Any
            data, weights, _ = load_from_zip_file(io.BytesIO(content), device="cpu")
            policy = data["policy_class"](
                data["observation_space"], data["action_space"], lambda _: 0.0, **data["policy_kwargs"]
            )
        policy.load_state_dict(weights["policy"])
        normalizer = pickle.loads(statistics) if statistics else None
    except Exception as error:  # a pickle can raise anything
        raise InputError(
            f"cannot be loaded ({type(error).__name__}: {error!s:.200}); give the files that model.save and "
            "VecNormalize.save wrote, with their classes importable"
        ) from error
    if isinstance(policy, RecurrentActorCriticPolicy):
        raise InputError("a recurrent policy needs its state carried along; wrap it in policy_solver")
    policy.set_training_mode(False)
    return data, policy, normalizer


def _view_of(policy: Any, settings: dict[str, Any]) -> View:
    space, actions = policy.observation_space, int(getattr(policy.action_space, "n", 0))
    settings = getattr(space, VIEW_ATTRIBUTE, {}) | settings
    if "window" not in settings:  # 8 actions may be 1 job on 8 cores or 2 on 4, and a guess would be silent
        raise InputError(
            "it did not train on SB3VecEnv, so add its environment's settings, as in :window=1 "
            "(and order, max_jobs, or environment=online)"
        )
    known = ENVIRONMENTS.get(settings.setdefault("environment", "groups"))
    defaults: dict[str, Any] = {
        "order": known and known.order,
        "observation": "raw" if isinstance(space, spaces.Dict) else "features",
    }
    settings = defaults | settings | ({"window": None} if settings["window"] == "all" else {})
    view = View(**settings)
    slots = view.window or view.max_jobs or 1
    view = dataclasses.replace(
        view, max_cores=view.max_cores or max(1, (actions - view.kind.layout.other_actions) // slots)
    )
    layout = view.layout()
    if _shapes(layout.observation_space()) != _shapes(space) or layout.num_actions != actions:
        raise InputError(f"its spaces are not those of {view}; give its environment's settings as options")
    return view if layout.raw or view.window is None else dataclasses.replace(view, max_jobs=None)


def _shapes(space: spaces.Space) -> Any:
    return {key: part.shape for key, part in space.items()} if isinstance(space, spaces.Dict) else space.shape
