"""`M3EOnline-v0`, single and batched."""

from m3e_env.envs.online.batch import OnlineBatch
from m3e_env.envs.online.features import FEATURES
from m3e_env.envs.single import EpisodeEnv
from m3e_env.envs.vector import EpisodeVectorEnv


class M3EOnlineEnv(EpisodeEnv):
    """`M3EOnline-v0`: one step starts one ready job on one idle core, or waits for the next event.

    Arguments come as keywords or, as RLlib passes them, in one dict. docs/online-environment.md lists them.
    """

    feature_names = FEATURES
    _make_batch = OnlineBatch


class M3EOnlineVectorEnv(EpisodeVectorEnv):
    """`num_envs` copies of `M3EOnline-v0` in one compiled step, laid out as `SyncVectorEnv` would."""

    feature_names = FEATURES
    _make_batch = OnlineBatch
