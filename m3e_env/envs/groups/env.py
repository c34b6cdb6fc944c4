"""`M3E-v0`, single and batched."""

from typing import ClassVar, cast

from m3e_env.envs.batch import Batch
from m3e_env.envs.groups.batch import EpisodeBatch
from m3e_env.envs.groups.features import FEATURES
from m3e_env.envs.single import EpisodeEnv
from m3e_env.envs.vector import EpisodeVectorEnv


class _Groups:
    feature_names: ClassVar[tuple[str, ...]] = FEATURES
    _make_batch = EpisodeBatch
    _batch: Batch

    @property
    def order(self) -> str:
        """Which pending jobs are on offer."""
        return cast(EpisodeBatch, self._batch).layout.order


class M3EEnv(_Groups, EpisodeEnv):
    """`M3E-v0`: one step appends one pending job to one core's queue, and one episode maps one group.

    Arguments come as keywords or, as RLlib passes them, in one dict. docs/environment.md lists them.
    """


class M3EVectorEnv(_Groups, EpisodeVectorEnv):
    """`num_envs` copies of `M3E-v0` in one compiled step, laid out as `SyncVectorEnv` would."""
