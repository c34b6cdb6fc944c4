"""The solver `sb3:model.zip`: a model that Stable-Baselines3 saved. Loading one unpickles it."""

import dataclasses
import hashlib
import io
import os
import pickle
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecNormalize

from agents.rl.environments import ENVIRONMENTS, View
from agents.rl.policy.outside import declared_cost
from agents.rl.policy.rollouts import Rollouts, RolloutSolver, choose_actions
from agents.rl.sb3.vec_env import VIEW_ATTRIBUTE
from m3e_env import InputError
from m3e_env.base.errors import errors_at, unknown_name
from m3e_env.envs.online.episodes import LIVE_JOBS, WINDOWS
from m3e_env.files.storage import PathLike, read_bytes

_VIEW_OPTIONS = [field.name for field in dataclasses.fields(View)]


class SavedModel(RolloutSolver):
    """A model that trained on `SB3VecEnv` knows its environment's settings. Others take them as options.

    `normalize` is the file that `VecNormalize.save` wrote, looked for beside the model first. False
    says that the model's observations were not normalised.
    """

    def __init__(
        self,
        path: str,
        /,
        *,
        normalize: PathLike | Literal[False] | None = None,
        training_seconds: float | None = None,
        sampled: bool = False,
        **settings: Any,
    ) -> None:
        for name in settings:
            if name not in _VIEW_OPTIONS:
                raise unknown_name("sb3 option", name, [*_VIEW_OPTIONS, "normalize", "training_seconds"])
        if normalize is not False and not isinstance(normalize, str | os.PathLike | None):
            raise InputError(f"normalize is the file that VecNormalize.save wrote, not {normalize!r:.80}")
        content, statistics = read_bytes(path, limit=2**30), None
        if normalize is not None and normalize is not False:
            beside = Path(path).parent / normalize
            statistics = read_bytes(beside if beside.exists() else normalize)
        with errors_at(path):
            data, self._policy = _unpickled(content)
            super().__init__(_view_of(self._policy, settings), sampled)
            if normalize is None and _may_be_normalised(data, self.view):
                raise InputError(
                    "it trained under VecNormalize or a wrapper like it; add :normalize=FILE, the file that "
                    "VecNormalize.save wrote, or :normalize=false if its observations were left as they are"
                )
        self._statistics = statistics
        with errors_at(str(normalize)):
            self._normalizer = _normalizer(statistics, self._policy.observation_space)
        self.fingerprint = hashlib.sha256(content + (statistics or b"")).hexdigest()[:32]
        self._masked = isinstance(self._policy, MaskableActorCriticPolicy)
        cost = {
            "algo": self._algorithm(data),
            "steps": data.get("num_timesteps"),
            "seconds": training_seconds,
        }
        self.training = declared_cost(cost)

    @torch.no_grad()
    def choose(self, rollouts: Rollouts, observations: Any, rng: np.random.Generator | None) -> Any:
        if self._normalizer is not None:
            observations = self._normalizer.normalize_obs(observations)
        if not hasattr(self._policy, "get_distribution"):  # it has action values, and nothing to draw from
            return self._policy.predict(observations, deterministic=True)[0]
        logits = self._policy.get_distribution(
            self._policy.obs_to_tensor(observations)[0]
        ).distribution.logits
        return choose_actions(logits.numpy(), rollouts.masks() if self._masked else None, rng)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_normalizer": None}  # once loaded, a VecNormalize cannot be pickled again

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._normalizer = _normalizer(self._statistics, self._policy.observation_space)

    def _algorithm(self, data: dict[str, Any]) -> str:
        if not hasattr(self._policy, "get_distribution"):
            return "dqn"
        if "clip_range" in data:
            return "maskable-ppo" if self._masked else "ppo"
        return "trpo" if "cg_max_steps" in data else "a2c"


def _unpickled(content: bytes) -> tuple[dict[str, Any], Any]:
    try:
        with torch.random.fork_rng(devices=()):
            data: Any
            data, weights, _ = load_from_zip_file(io.BytesIO(content), device="cpu")
            policy = data["policy_class"](
                data["observation_space"], data["action_space"], lambda _: 0.0, **data["policy_kwargs"]
            )
        policy.load_state_dict(weights["policy"])
    except Exception as error:  # a pickle can raise anything
        raise InputError(
            f"cannot be loaded ({type(error).__name__}: {error!s:.200}); give what model.save wrote, "
            "with its classes importable"
        ) from error
    if isinstance(policy, RecurrentActorCriticPolicy):
        raise InputError("a recurrent policy needs its state carried along; wrap it in policy_solver")
    policy.set_training_mode(False)
    return data, policy


def _may_be_normalised(data: dict[str, Any], view: View) -> bool:
    """A model keeps its last observations, in which a plain `valid` feature is 0 or 1.

    Raw ones show no such mark. There we go by the originals, which it keeps only under `VecNormalize`.
    """
    if isinstance(last := data.get("_last_obs"), np.ndarray):
        valid = last.reshape(-1, view.features)[:, 0]
        return not (valid.any() and np.isin(valid, (0, 1)).all())
    return data.get("_last_original_obs") is not None


def _normalizer(statistics: bytes | None, space: spaces.Space) -> VecNormalize | None:
    if statistics is None:
        return None
    try:
        normalizer = pickle.loads(statistics)
    except Exception as error:  # a pickle can raise anything
        raise InputError(f"cannot be loaded ({error!s:.200}); give what VecNormalize.save wrote") from error
    if not isinstance(normalizer, VecNormalize) or _shapes(normalizer.observation_space) != _shapes(space):
        raise InputError("is not what VecNormalize.save wrote for this model's environment; give that file")
    return normalizer


def _view_of(policy: Any, settings: dict[str, Any]) -> View:
    space, actions = policy.observation_space, int(getattr(policy.action_space, "n", 0))
    settings = getattr(space, VIEW_ATTRIBUTE, {}) | settings
    if settings.get("version") == 1:
        settings = {"environment": "online", "window": WINDOWS[1], "max_jobs": LIVE_JOBS, **settings}
    if "window" not in settings:  # 8 actions may be 1 job on 8 cores or 2 on 4, and a guess would be silent
        raise InputError(
            "it did not train on SB3VecEnv, so add its environment's settings, as in :window=1 "
            "(and order, max_jobs, or version=1 for M3EOnline-v1 and environment=online for v0)"
        )
    known = ENVIRONMENTS.get(settings.setdefault("environment", "groups"))
    defaults: dict[str, Any] = {
        "order": known and known.order,
        "observation": "raw" if isinstance(space, spaces.Dict) else "features",
    }
    settings = defaults | settings | ({"window": None} if settings["window"] == "all" else {})
    if isinstance(space, spaces.Dict) and "edges" in space.spaces:
        settings.setdefault("max_edges", (space["edges"].shape or (0,))[0])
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
