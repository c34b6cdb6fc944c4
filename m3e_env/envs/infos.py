"""A batched environment's `info`, laid out as `SyncVectorEnv` would: each key has a mask under `_key`."""

from typing import Any

import numpy as np

from m3e_env.base.arrays import Flags, Ints
from m3e_env.envs.batch import Batch, row_of

Info = dict[str, Any]
_PLAIN_OUTCOMES = ("makespan", "value")


class Infos:
    def __init__(self, batch: Batch, plain: bool) -> None:
        self._batch, self._plain, self._count = batch, plain, batch.episodes.count

    def running(self, mask: Flags) -> Info:
        """What every step tells the environments in `mask`."""
        info = {
            "scale": self._batch.episodes.scales * mask,
            "_scale": mask.copy(),
            "instance_seed": self._batch.instance_seeds * mask,
            "_instance_seed": mask.copy(),
        }
        if self._plain:
            for key in _PLAIN_OUTCOMES:
                info[key], info[f"_{key}"] = np.zeros(self._count), mask.copy()
        return info

    def with_outcomes(self, mask: Flags, terminated: Flags) -> Info:
        info, which = self.running(mask), np.flatnonzero(terminated)
        if len(which):
            for key, values in self._batch.episodes.outcomes(which).items():
                if not self._plain:
                    info |= self._spread(key, values, which, terminated)
                elif key in _PLAIN_OUTCOMES:
                    info[key][which] = values
        return info

    def final(self, observations: Any, ended: Flags, terminated: Flags) -> Info:
        """The last observation and `info` of episodes that are reset in the same step. There may be none."""
        which = np.flatnonzero(ended)
        if self._plain:
            info = {"final_obs": _only(observations, which), "_final_obs": ended.copy()}
        elif len(which):
            info = self._spread("final_obs", _copied_rows(observations, which), which, ended)
        else:
            return {}
        return info | {"final_info": self.with_outcomes(ended, terminated), "_final_info": ended.copy()}

    def _spread(self, key: str, values: list[Any], which: Ints, mask: Flags) -> Info:
        spread = np.zeros(self._count) if isinstance(values[0], float) else np.full(self._count, None)
        spread[which] = np.fromiter(values, spread.dtype, len(values))
        return {key: spread, f"_{key}": mask.copy()}


def _copied_rows(observations: Any, which: Ints) -> list[Any]:
    if not isinstance(observations, dict):
        return list(observations[which])
    copies = {name: values[which] for name, values in observations.items()}
    return [row_of(copies, row) for row in range(len(which))]


def _only(observations: Any, which: Ints) -> Any:
    """A copy with zeros in the other rows."""
    if isinstance(observations, dict):
        return {name: _only(values, which) for name, values in observations.items()}
    kept = np.zeros(observations.shape, observations.dtype)
    kept[which] = observations[which]
    return kept
