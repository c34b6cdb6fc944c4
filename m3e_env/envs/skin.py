"""What a single and a batched Gymnasium environment both put round a `Batch`."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from m3e_env.base.errors import InputError, unknown_name
from m3e_env.envs.batch import Batch

_RENDER_MODES = ["rgb_array", "ansi"]
RENDER_METADATA = {"render_modes": _RENDER_MODES, "render_fps": 10}


class Skin:
    """It comes before Gymnasium's class among the bases."""

    feature_names: ClassVar[tuple[str, ...]]
    _make_batch: ClassVar[Callable[..., Batch]]
    _np_random: np.random.Generator | None
    _np_random_seed: int | None

    def _open(
        self, count: int, /, render_mode: str | None = None, plain_info: bool = False, **arguments: Any
    ) -> None:
        if render_mode is not None and render_mode not in _RENDER_MODES:
            raise unknown_name("render_mode", render_mode, _RENDER_MODES)
        if not isinstance(plain_info, bool | np.bool_):
            raise InputError(f"plain_info must be True or False, not {plain_info!r:.80}")
        self.render_mode, self.plain_info = render_mode, bool(plain_info)
        self._batch = type(self)._make_batch(count, **arguments)
        self._episodes, layout = self._batch.episodes, self._batch.layout
        self.observation_shape = layout.shape  # of the features: (slots, cores, features)
        self.window, self.max_jobs, self.max_cores = layout.window, layout.max_jobs, layout.max_cores
        self.objective = self._episodes.objective

    @property
    def np_random(self) -> np.random.Generator:
        """Setting it decides the instances of the unseeded resets that follow."""
        return super().np_random  # type: ignore[misc]

    @np_random.setter
    def np_random(self, value: np.random.Generator) -> None:
        self._batch.follow(value)
        self._np_random, self._np_random_seed = value, -1
