"""The native batched environment, which `gymnasium.make_vec` returns."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.checks import MAX_SEED, check_memory, whole_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.envs.groups.batch import EpisodeBatch, checked_options
from m3e_env.envs.groups.episodes import Observations
from m3e_env.envs.groups.features import FEATURES
from m3e_env.envs.groups.rendering import RENDER_METADATA, checked_render_mode, render_episode
from m3e_env.problem.instance import Instance

Flags = NDArray[np.bool_]
Info = dict[str, Any]


class M3EVectorEnv(VectorEnv):
    """`num_envs` copies of `M3E-v0` in one compiled step, laid out as `SyncVectorEnv` would."""

    feature_names = FEATURES

    def __init__(
        self,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int = 1,
        render_mode: str | None = None,
        **arguments: Any,
    ) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self.num_envs = whole_number("num_envs", num_envs)
        self._threads = whole_number("threads", threads, high=1024)
        self.autoreset_mode = _autoreset_mode(autoreset_mode)
        self.metadata = {**RENDER_METADATA, "autoreset_mode": self.autoreset_mode}
        self.render_mode = checked_render_mode(render_mode)
        self._batch = EpisodeBatch(self.num_envs, **arguments)
        layout = self._batch.layout
        check_memory(
            "the batched spaces", 16 * self.num_envs * layout.size, "use a smaller num_envs or window"
        )
        self.single_observation_space = layout.observation_space()
        self.single_action_space = layout.action_space()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.observation_shape = layout.shape
        self.window, self.order, self.max_cores = layout.window, layout.order, layout.max_cores
        self._everyone = np.ones(self.num_envs, np.bool_)
        self._started = False
        self._awaiting_reset = np.empty(0, np.int64)

    @property
    def instances(self) -> list[Instance]:
        return [self._batch.instance(index) for index in range(self.num_envs)]

    @property
    def slot_jobs(self) -> Ints:
        return np.stack([self._batch.slot_jobs(index) for index in range(self.num_envs)])

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Info]:
        options = checked_options(options)
        mask = options.pop("reset_mask", self._everyone)
        if not isinstance(mask, np.ndarray) or mask.dtype != np.bool_ or mask.shape != (self.num_envs,):
            raise InputError(f"reset_mask must be a NumPy array of {self.num_envs} booleans")
        if not (self._started or mask.all()):
            raise gymnasium.error.ResetNeeded("the first reset() must reset every environment")
        which = np.flatnonzero(mask)
        seeds = self._seeds(seed)
        observations = self._batch.observe()
        self._batch.reset(which, observations, [seeds[index] for index in which.tolist()], options)
        self._started = True
        self._awaiting_reset = np.flatnonzero(self._batch.finished)
        return observations, self._running_info(mask)

    def step(self, actions: Any) -> tuple[Observations, Floats, Flags, Flags, Info]:
        if not self._started:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset() before step()")
        if len(self._awaiting_reset) and self.autoreset_mode == AutoresetMode.DISABLED:
            raise gymnasium.error.ResetNeeded(
                f"environment {self._awaiting_reset[0]} has ended, and autoreset is disabled; "
                "call reset(options={'reset_mask': terminated})"
            )
        if self._pool is None and self._threads > 1:
            self._pool = ThreadPoolExecutor(self._threads - 1)
        batch = self._batch
        observations, rewards, finished = batch.step(
            batch.checked_actions(actions), self._threads, self._pool
        )
        truncated = np.zeros(self.num_envs, np.bool_)
        if not finished:
            return observations, rewards, truncated.copy(), truncated, self._running_info(self._everyone)

        if len(self._awaiting_reset):
            batch.reset(self._awaiting_reset, observations)
        terminated = batch.finished
        ended = np.flatnonzero(terminated)
        if self.autoreset_mode != AutoresetMode.SAME_STEP:
            self._awaiting_reset = ended
            info = self._running_info(self._everyone) | self._outcome_info(ended, terminated)
            return observations, rewards, terminated, truncated, info

        final_info = self._running_info(terminated) | self._outcome_info(ended, terminated)
        info = self._spread("final_obs", list(observations[ended]), ended, terminated)
        batch.reset(ended, observations)
        info |= {"final_info": final_info, "_final_info": terminated.copy()}
        return observations, rewards, terminated, truncated, info | self._running_info(self._everyone)

    def action_masks(self) -> NDArray[np.int8]:
        return self._batch.masks().view(np.int8)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return tuple(render_episode(self._batch, index, self.render_mode) for index in range(self.num_envs))

    def close_extras(self, **kwargs: Any) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pool": None}

    def _seeds(self, seed: int | Sequence[int | None] | None) -> Sequence[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if not isinstance(seed, Sequence | np.ndarray) or getattr(seed, "ndim", 1) == 0:
            first = whole_number("seed", seed, 0, MAX_SEED)
            super().reset(seed=first)
            return range(first, first + self.num_envs)
        if len(seed) != self.num_envs:
            raise InputError(f"give one seed, or a list of {self.num_envs}, not of {len(seed)}")
        return seed

    def _running_info(self, mask: Flags) -> Info:
        return {
            "scale": self._batch.state.episodes["scale"] * mask,
            "_scale": mask.copy(),
            "instance_seed": self._batch.instance_seeds * mask,
            "_instance_seed": mask.copy(),
        }

    def _outcome_info(self, ended: Ints, mask: Flags) -> Info:
        info: Info = {}
        if len(ended):
            for key, values in self._batch.outcomes(ended).items():
                info |= self._spread(key, values, ended, mask)
        return info

    def _spread(self, key: str, values: list[Any], ended: Ints, mask: Flags) -> Info:
        spread = np.zeros(self.num_envs) if isinstance(values[0], float) else np.full(self.num_envs, None)
        spread[ended] = np.fromiter(values, spread.dtype, len(values))
        return {key: spread, f"_{key}": mask.copy()}


def _autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    modes = {known.value.lower(): known for known in AutoresetMode}
    name = mode.value if isinstance(mode, AutoresetMode) else str(mode)
    found = modes.get(name.lower().replace("_", "").replace("-", ""))
    if found is None:
        raise unknown_name("autoreset_mode", mode, [known.value for known in AutoresetMode])
    return found
