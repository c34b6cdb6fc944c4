"""`M3E-v0`."""

import operator
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from m3e_env.base.arrays import Ints
from m3e_env.base.checks import MAX_SEED, whole_number
from m3e_env.base.errors import InputError
from m3e_env.envs.groups.batch import EpisodeBatch
from m3e_env.envs.groups.episodes import Observations
from m3e_env.envs.groups.features import FEATURES
from m3e_env.envs.groups.rendering import RENDER_METADATA, checked_render_mode, render_episode
from m3e_env.envs.groups.replay import actions_for
from m3e_env.problem.instance import Instance
from m3e_env.problem.mapping import Mapping

_ONLY = np.zeros(1, np.int64)


class M3EEnv(gymnasium.Env[Observations, Any]):
    """One step appends one pending job to one core's queue; one episode maps one instance.

    Arguments come as keywords or, as RLlib passes them, in one dict. See docs/environment.md.
    """

    metadata = RENDER_METADATA
    feature_names = FEATURES

    def __init__(self, config: dict[str, Any] | None = None, **arguments: Any) -> None:
        if not isinstance(config, dict | None):
            raise InputError(f"the one positional argument is a dict; did you mean workload={config!r}?")
        arguments = {**(config or {}), **arguments}
        self.render_mode = checked_render_mode(arguments.pop("render_mode", None))
        self._batch = EpisodeBatch(1, **arguments)
        layout = self._batch.layout
        self.observation_space, self.action_space = layout.observation_space(), layout.action_space()
        self.observation_shape = layout.shape  # (slots, cores, features)
        self.window, self.order, self.max_cores = layout.window, layout.order, layout.max_cores
        self._action = np.zeros(1, np.int64)
        self._running = False
        self._info: dict[str, Any] = {}

    @property
    def instance(self) -> Instance:
        return self._batch.instance(0)

    @property
    def slot_jobs(self) -> Ints:
        """The job in each slot, and −1 for padding."""
        return self._batch.slot_jobs(0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        super().reset(seed=None if seed is None else whole_number("seed", seed, 0, MAX_SEED))
        observations = self._batch.new_observations()
        self._batch.reset(_ONLY, observations, [seed], options)
        self._running = True
        scale = float(self._batch.state.episodes["scale"][0])
        self._info = {"scale": scale, "instance_seed": int(self._batch.instance_seeds[0])}
        return observations[0], self._info.copy()

    def step(self, action: Any) -> tuple[Observations, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset() before step()")
        try:
            number = operator.index(action)
        except TypeError:
            number = -1
        if not 0 <= number < self._batch.num_actions:
            raise InputError(
                f"action {action!r} is not a whole number from 0 to {self._batch.num_actions - 1}"
            )
        self._action[0] = number
        observations, rewards, finished = self._batch.step(self._action)
        info = self._info.copy()
        if finished:
            self._running = False
            info.update({key: values[0] for key, values in self._batch.outcomes(_ONLY).items()})
        return observations[0], rewards.item(), not self._running, False, info

    def action_masks(self) -> NDArray[np.int8]:
        """1 for each distinct action, and 0 for those that wrap round to a repeat."""
        return self._batch.masks()[0].view(np.int8)

    def actions_for(self, mapping: Mapping) -> list[int]:
        """The actions that build `mapping` from the start of the current instance's episode."""
        return actions_for(self.instance, mapping, self._batch.layout)

    def render(self) -> Any:
        return None if self.render_mode is None else render_episode(self._batch, 0, self.render_mode)
