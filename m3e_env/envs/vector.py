"""Many episodes in one compiled step, as the Gymnasium vector environment that `make_vec` returns."""

from collections.abc import Sequence
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.base.checks import whole_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.envs.batch import Batch, Snapshot, checked_options, checked_seed, rows_of
from m3e_env.envs.env import RENDER_METADATA, BaseEnv
from m3e_env.envs.episodes import Observations, Threads
from m3e_env.problem.instance import Instance
from m3e_env.simulation.mapping import Mapping

Info = dict[str, Any]
_PLAIN_OUTCOMES = ("makespan", "value")


class EpisodeVectorEnv(BaseEnv, VectorEnv):
    """What both batched environments share. They behave as a `SyncVectorEnv` of single ones would."""

    def __init__(
        self,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int = 1,
        render_mode: str | None = None,
        plain_info: bool = False,
        max_episode_steps: int | None = None,
        **arguments: Any,
    ) -> None:
        self._threads = Threads(1)  # `close` runs even if an argument is refused
        self._threads = Threads(threads)
        self.num_envs = whole_number("num_envs", num_envs)
        self.autoreset_mode = _autoreset_mode(autoreset_mode)
        self.metadata = {**RENDER_METADATA, "autoreset_mode": self.autoreset_mode}
        unlimited = max_episode_steps is None or max_episode_steps == -1  # as `gymnasium.make` reads it
        self.max_episode_steps = None if unlimited else whole_number("max_episode_steps", max_episode_steps)
        self._open(self.num_envs, render_mode, plain_info, **arguments)
        layout = self._batch.layout
        layout.check_observable(self.num_envs)
        self.single_observation_space = layout.observation_space()
        self.single_action_space = layout.action_space()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._infos = _Infos(self._batch, self.plain_info)
        self._everyone, self._nobody = np.ones(self.num_envs, np.bool_), np.zeros(self.num_envs, np.bool_)
        self._started = False
        self._awaiting_reset = np.empty(0, np.int64)
        self._steps = np.zeros(self.num_envs, np.int64)  # of each episode; counted only under a limit

    @property
    def instances(self) -> list[Instance]:
        """Each environment's."""
        return [self._batch.instance(index) for index in range(self.num_envs)]

    @property
    def mappings(self) -> list[Mapping | None]:
        """What each episode built, if it has ended and is not yet reset."""
        return [self._batch.mapping(index) for index in range(self.num_envs)]

    @property
    def slot_jobs(self) -> Ints:
        """The job in each environment's slots, and −1 for padding."""
        return np.stack([self._episodes.slot_jobs(index) for index in range(self.num_envs)])

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Info]:
        """Reset all, or those in `options["reset_mask"]`. One `seed` counts up over the environments."""
        options = checked_options(options)
        mask = options.pop("reset_mask", self._everyone)
        if not isinstance(mask, np.ndarray) or mask.dtype != np.bool_ or mask.shape != (self.num_envs,):
            raise InputError(f"reset_mask must be a NumPy array of {self.num_envs} booleans")
        if not (self._started or mask.all()):
            raise gymnasium.error.ResetNeeded("the first reset() must reset every environment")
        which = np.flatnonzero(mask)
        seeds = self._seeds(seed)
        features = self._episodes.observe()
        self._batch.reset(which, features, [seeds[index] for index in which.tolist()], options)
        self._started, self._steps[which] = True, 0
        self._awaiting_reset = self._awaiting_reset[~mask[self._awaiting_reset]]
        return self._none_ended(features, mask)

    def step(self, actions: Any) -> tuple[Any, Floats, Flags, Flags, Info]:
        """Take one of `actions` in each environment."""
        if not self._started:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset() before step()")
        restarting = self._awaiting_reset
        if len(restarting) and self.autoreset_mode == AutoresetMode.DISABLED:
            raise gymnasium.error.ResetNeeded(
                f"environment {restarting[0]} has ended, and autoreset is disabled; "
                "call reset(options={'reset_mask': terminated | truncated})"
            )
        episodes = self._episodes
        features, rewards, finished = episodes.step(episodes.checked_actions(actions), self._threads)
        truncated = self._count_step(restarting)
        if not (finished or len(restarting) or (self.max_episode_steps and truncated.any())):
            observations, info = self._none_ended(features, self._everyone)
            return observations, rewards, self._nobody.copy(), truncated, info

        if len(restarting):
            self._batch.reset(restarting, features)
            rewards[restarting] = 0.0
        terminated = episodes.finished
        ended = terminated | truncated
        if self.autoreset_mode == AutoresetMode.SAME_STEP:
            info = self._infos.final(self._episodes.shown(features), ended, terminated)
            self._batch.reset(ended.nonzero()[0], features)
            self._steps[ended] = 0
            info |= self._infos.running(self._everyone)
        else:
            self._awaiting_reset = ended.nonzero()[0]
            info = self._infos.with_outcomes(self._everyone, terminated)
        return self._episodes.shown(features), rewards, terminated, truncated, info

    def action_masks(self) -> NDArray[np.int8]:
        """A row for each environment, as the single one gives it."""
        return self._episodes.masks().view(np.int8)

    def snapshot(self) -> Snapshot:
        """Every episode as it is now, and the instances that unseeded resets will draw."""
        return self._batch.snapshot((self._awaiting_reset, self._steps.copy()))

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a `snapshot` of this batch, or of one with the same spaces, objective and size."""
        self._batch.check_restorable(snapshot, tuple)
        self._batch.restore(snapshot)
        self._awaiting_reset, self._steps[:] = snapshot.extras
        self._started = True

    def render(self) -> Any:
        """A frame for each environment."""
        if self.render_mode is None:
            return None
        return tuple(self._batch.render(index, self.render_mode) for index in range(self.num_envs))

    def close_extras(self, **kwargs: Any) -> None:
        self._threads.close()

    def _count_step(self, restarting: Ints) -> Flags:
        """Which episodes have now reached the limit."""
        if self.max_episode_steps is None:
            return self._nobody.copy()
        self._steps += 1
        self._steps[restarting] = 0
        return self._steps >= self.max_episode_steps

    def _none_ended(self, features: Observations, mask: Flags) -> tuple[Any, Info]:
        observations, info = self._episodes.shown(features), self._infos.running(mask)
        if self.plain_info and self.autoreset_mode == AutoresetMode.SAME_STEP:
            info |= self._infos.final(observations, self._nobody, self._nobody)
        return observations, info

    def _seeds(self, seed: int | Sequence[int | None] | None) -> Sequence[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if not isinstance(seed, Sequence | np.ndarray) or getattr(seed, "ndim", 1) == 0:
            super().reset(seed=checked_seed(seed))
            first = int(cast(int, seed))
            return range(first, first + self.num_envs)
        if len(seed) != self.num_envs:
            raise InputError(f"give one seed, or a list of {self.num_envs}, not of {len(seed)}")
        return seed


def _autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    modes = {known.value.lower(): known for known in AutoresetMode}
    name = mode.value if isinstance(mode, AutoresetMode) else str(mode)
    found = modes.get(name.lower().replace("_", "").replace("-", ""))
    if found is None:
        raise unknown_name("autoreset_mode", mode, [known.value for known in AutoresetMode])
    return found


class _Infos:
    """The `info` of a batch, as `SyncVectorEnv` lays it out: each key has a mask under `_key`."""

    def __init__(self, batch: Batch, plain: bool) -> None:
        self._batch, self._plain, self._count = batch, plain, batch.episodes.count

    def running(self, mask: Flags) -> Info:
        """What every step tells the environments in `mask`."""
        scales, seeds = self._batch.episodes.scales.copy(), self._batch.instance_seeds.copy()
        if np.count_nonzero(mask) < self._count:
            scales[~mask] = seeds[~mask] = 0
        info = {"scale": scales, "_scale": mask.copy(), "instance_seed": seeds, "_instance_seed": mask.copy()}
        if self._plain:
            for key in _PLAIN_OUTCOMES:
                info[key], info[f"_{key}"] = np.zeros(self._count), mask.copy()
        return info

    def with_outcomes(self, mask: Flags, terminated: Flags) -> Info:
        info, which = self.running(mask), terminated.nonzero()[0]
        if len(which):
            for key, values in self._batch.episodes.outcomes(which).items():
                if not self._plain:
                    info |= self._spread(key, values, which, terminated)
                elif key in _PLAIN_OUTCOMES:
                    info[key][which] = values
        return info

    def final(self, observations: Any, ended: Flags, terminated: Flags) -> Info:
        """The last observation and `info` of episodes that are reset in the same step. There may be none."""
        which = ended.nonzero()[0]
        if self._plain:
            info = {"final_obs": _only(observations, which), "_final_obs": ended.copy()}
        elif len(which):
            info = self._spread("final_obs", _copied_rows(observations, which), which, ended)
        else:
            return {}
        return info | {"final_info": self.with_outcomes(ended, terminated), "_final_info": ended.copy()}

    def _spread(self, key: str, values: list[Any], which: Ints, mask: Flags) -> Info:
        spread = np.zeros(self._count) if isinstance(values[0], float) else np.empty(self._count, object)
        spread[which] = np.fromiter(values, spread.dtype, len(values))
        return {key: spread, f"_{key}": mask.copy()}


def _copied_rows(observations: Any, which: Ints) -> list[Any]:
    if not isinstance(observations, dict):
        return list(observations[which])
    copies = {name: values[which] for name, values in observations.items()}
    return [rows_of(copies, row) for row in range(len(which))]


def _only(observations: Any, which: Ints) -> Any:
    """A copy with zeros in the other rows."""
    if isinstance(observations, dict):
        return {name: _only(values, which) for name, values in observations.items()}
    kept = np.zeros(observations.shape, observations.dtype)
    kept[which] = observations[which]
    return kept
