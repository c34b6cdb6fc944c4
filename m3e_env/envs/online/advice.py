"""What a solver would do now, as an action of an environment whose window may not be the solver's own."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from m3e_env.base.errors import InputError, notify
from m3e_env.envs.env import EpisodeEnv
from m3e_env.envs.online.env import OnlineBatch
from m3e_env.envs.online.episodes import OnlineEpisodes, OnlineLayout
from m3e_env.problem.instance import Instance
from m3e_env.simulation.ready_sets import NONE

# Takes one decision in a copy of an episode. The last argument tells environments and their episodes apart.
Decide = Callable[[OnlineEpisodes, Instance, tuple[int, int]], None]


def advised(env: Any, decide: Decide, window: int | None, may_idle: bool, version: int, **layout: Any) -> Any:
    """An action for each of `env`'s episodes. The other arguments say how `decide` must see them."""
    batch = batch_of(env)
    episodes, single = batch.episodes, isinstance(env.unwrapped, EpisodeEnv)
    if not episodes.state.episodes["jobs"].all() or (single and episodes.finished[0]):
        raise ResetNeeded("no episode is running; call reset() before act()")
    actions = np.full(episodes.count, episodes.num_actions - 1)
    for index in np.flatnonzero(~episodes.finished).tolist():
        instance, offer = batch.instance(index), episodes.slot_jobs(index)
        sizes: dict[str, Any] = {"max_jobs": instance.num_jobs, "max_cores": instance.num_cores}
        own = OnlineLayout(window, **sizes | layout, version=version)
        own.check_fits(0, instance.num_cores)
        for narrowed in (False, True):
            copy = episodes.fork(index, own, may_idle, narrowed=narrowed)
            decide(copy, instance, (id(batch), index))
            job, core = copy.state.episodes[["last_job", "last_core"]][0].item()
            if job == NONE:
                break
            if job in offer:
                actions[index] = (offer == job).argmax() * episodes.max_cores + core
                break
            notify("the solver wants a job outside the window, so act gives its choice among those on offer")
    return int(actions[0]) if single else actions


def instances_in(env: Any) -> list[Instance]:
    batch = batch_of(env)
    return [batch.instance(index) for index in range(batch.episodes.count)]


def batch_of(env: Any) -> OnlineBatch:
    batch = getattr(getattr(env, "unwrapped", None), "_batch", None)
    if not isinstance(batch, OnlineBatch):
        raise InputError(
            f"act takes M3EOnline-v1 or -v0, from gymnasium.make, make_vec or SB3VecEnv, not {env!r:.80}"
        )
    return batch
