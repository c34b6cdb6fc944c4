"""The Gymnasium environment of one episode at a time, and what it shares with the batched one."""

import operator
from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium
import numpy as np
from numpy.typing import NDArray

from m3e_env.base.arrays import Ints
from m3e_env.base.checks import true_or_false
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.envs.batch import Batch, Snapshot, checked_seed, rows_of
from m3e_env.problem.instance import Instance
from m3e_env.simulation.mapping import Mapping

_RENDER_MODES = ["rgb_array", "ansi"]
RENDER_METADATA = {"render_modes": _RENDER_MODES, "render_fps": 10}
_ONLY = np.zeros(1, np.int64)


class BaseEnv:
    """A single or a batched environment around a `Batch`. It comes before Gymnasium's class as a base."""

    feature_names: tuple[str, ...]
    _make_batch: ClassVar[Callable[..., Batch]]
    _np_random: np.random.Generator | None
    _np_random_seed: int | None

    def _open(
        self, count: int, /, render_mode: str | None = None, plain_info: bool = False, **arguments: Any
    ) -> None:
        if render_mode is not None and render_mode not in _RENDER_MODES:
            raise unknown_name("render_mode", render_mode, _RENDER_MODES)
        self.render_mode, self.plain_info = render_mode, true_or_false("plain_info", plain_info)
        self._batch = type(self)._make_batch(count, **arguments)
        self._episodes, layout = self._batch.episodes, self._batch.layout
        self.observation_shape = layout.shape  # of the features: (slots, cores, features)
        self.window, self.max_jobs, self.max_cores = layout.window, layout.max_jobs, layout.max_cores
        self.objective = self._episodes.objective
        self.feature_names = layout.feature_names(self.objective)

    @property
    def np_random(self) -> np.random.Generator:
        """Setting it decides the instances of the unseeded resets that follow."""
        return super().np_random  # type: ignore[misc]

    @np_random.setter
    def np_random(self, value: np.random.Generator) -> None:
        self._batch.follow(value)
        self._np_random, self._np_random_seed = value, -1


class EpisodeEnv(BaseEnv, gymnasium.Env[Any, Any]):
    """What the single environments share. Arguments come as keywords or, from RLlib, in one dict."""

    metadata = RENDER_METADATA

    def __init__(self, config: dict[str, Any] | None = None, **arguments: Any) -> None:
        if not isinstance(config, dict | None):
            raise InputError(
                f"the one positional argument is a dict; name any other, as in workload={config!r:.80} "
                "or scenario=..."
            )
        self._open(1, **{**(config or {}), **arguments})
        layout = self._batch.layout
        self.observation_space, self.action_space = layout.observation_space(), layout.action_space()
        self._raw = layout.raw
        self._action = np.zeros(1, np.int64)
        self._running = False
        self._info: dict[str, Any] = {}

    @property
    def instance(self) -> Instance:
        """That of the episode that is running, or that has just ended."""
        return self._batch.instance(0)

    @property
    def mapping(self) -> Mapping | None:
        """What the episode built, once it has ended."""
        return self._batch.mapping(0)

    @property
    def slot_jobs(self) -> Ints:
        """The job in each slot, and −1 for padding."""
        return self._episodes.slot_jobs(0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start on the instance of `seed`, on the next training instance, or on `options["instance"]`."""
        super().reset(seed=None if seed is None else checked_seed(seed))
        features = self._episodes.new_observations()
        self._batch.reset(_ONLY, features, [seed], options)
        self._begin(running=True)
        return rows_of(self._episodes.shown(features), 0), self._info.copy()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take one `action`, a whole number in the action space."""
        if not self._running:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset() before step()")
        try:
            number = operator.index(action)
        except TypeError:
            number = -1
        episodes = self._episodes
        if not 0 <= number < episodes.num_actions:
            raise InputError(f"action {action!r} is not a whole number from 0 to {episodes.num_actions - 1}")
        self._action[0] = number
        features, rewards, finished = episodes.step(self._action)
        info = self._info.copy()
        if finished:
            self._running = False
            info["scale"] = episodes.scales.item()  # M3EOnline-v1 tells the requests' whole weight only now
            outcomes = episodes.outcomes(_ONLY).items()
            info.update({key: values[0] for key, values in outcomes if key in info or not self.plain_info})
        observation = rows_of(self._episodes.shown(features), 0) if self._raw else features[0]
        return observation, rewards.item(), not self._running, False, info

    def action_masks(self) -> NDArray[np.int8]:
        """1 for each action that does what it says, and 0 for those that stand in for another."""
        return self._episodes.masks()[0].view(np.int8)

    def actions_for(self, mapping: Mapping) -> list[int]:
        """The actions that build `mapping` from the start of the current instance's episode."""
        return self._batch.actions_for(0, mapping)

    def snapshot(self) -> Snapshot:
        """The episode as it is now, and the instances that unseeded resets will draw."""
        return self._batch.snapshot(self._running)

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a `snapshot` of this environment, or of one with the same spaces and objective."""
        self._batch.check_restorable(snapshot, bool)
        self._batch.restore(snapshot)
        self._begin(running=snapshot.extras)

    def render(self) -> Any:
        """The schedule so far, as `render_mode` says."""
        return None if self.render_mode is None else self._batch.render(0, self.render_mode)

    def _begin(self, running: bool) -> None:
        self._running = running
        self._info = {
            "scale": self._episodes.scales.item(),
            "instance_seed": self._batch.instance_seeds.item(),
        }
        if self.plain_info:
            self._info.update(makespan=0.0, value=0.0)
