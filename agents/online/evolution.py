"""Evolution strategies for online schedulers: what an episode costs, and which way to step."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from agents.online.scheduler import Player, started
from agents.online.smooth_costs import request_costs
from m3e_env import Instance
from m3e_env.base.arrays import Floats

_SLIGHT_TARDINESS = 0.1  # below this, differences count and not ratios, since it can be zero


class Played(NamedTuple):
    """Some schedulers' episodes on one instance."""

    costs: Floats  # what evolution minimises
    returns: Floats  # the sums of the environment's rewards
    steps: int


def try_players(
    players: Iterable[Player],
    instance: Instance,
    window: int | None,
    objective: str,
    patience: float,
    may_idle: bool = True,
    version: int = 0,
) -> Played:
    """`patience` is what each e-fold of a request's time alone costs beside its deadline, in misses."""
    episodes, first = started(instance, window, objective, may_idle, version), np.zeros(1, np.int64)
    ends, values, returns, steps = [], [], [], 0
    for play in players:
        episodes.start(first, instance, None, owner=0)
        steps += play(episodes, 2**62)
        ends.append(episodes.state.requests["end"][0].copy())
        values.append(episodes.values[0] / episodes.tables.setups["scale"][0])
        returns.append(-episodes.values[0] / episodes.scales[0])
    return Played(
        costs_of(instance, objective, np.array(ends), np.array(values), patience), np.array(returns), steps
    )


def costs_of(instance: Instance, objective: str, ends: Floats, values: Floats, patience: float) -> Floats:
    """From each episode's requests' `ends`. A count of misses has plateaus, so half of it is smoothed."""
    if objective != "misses":
        return np.log(np.maximum(values, 1e-300) + _SLIGHT_TARDINESS * (objective == "tardiness"))
    costs = request_costs(instance, objective, np.atleast_2d(ends), patience).sum(axis=0).reshape(ends.shape)
    return np.asarray(np.average(costs, axis=-1, weights=instance.graph.weight))


def uphill(noise: Floats, costs: Sequence[Floats]) -> Floats:
    """The direction in which costs rise, with coordinates of about the noise's size.

    `costs` holds each instance's, for the parameters plus and minus each of its rows of `noise` in turn.
    """
    rises = np.array([each[0::2] - each[1::2] for each in costs])
    spreads = np.sqrt(np.mean(rises**2, axis=1, keepdims=True))
    if not spreads.any():
        return np.zeros(noise.shape[1])
    weights = (rises / (spreads + spreads.mean())).ravel()  # so that no erratic instance drowns the others
    return weights @ noise / np.linalg.norm(weights)
