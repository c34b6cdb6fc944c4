"""What the tests of both environments share."""

import gymnasium
import numpy as np
import pytest

from m3e_env import Scenario, Tenant, Workload, load_model
from tests.reference import random_instance, random_requests

GROUPS, ONLINE = "m3e_env:M3E-v0", "m3e_env:M3EOnline-v0"
both = pytest.mark.parametrize("name", [GROUPS, ONLINE], ids=["groups", "online"])

PAIR = Workload("pair", load_model("vgg16").layers[:2])
ONE = Workload("one", load_model("vgg16").layers[-1:])
STREAM = Scenario(
    [Tenant("eyes", PAIR, rate=300), Tenant("gaze", ONE, after="eyes", probability=0.5, weight=2)],
    duration=0.005,
    noise=0.2,
)
SPARSE = Scenario([Tenant("query", ONE, rate=100, arrivals="poisson", deadline="2x")], duration=0.02)


class Sizes:
    max_jobs, max_cores = 9, 3

    def __init__(self, make_instance):
        self.make_instance = make_instance

    def __call__(self, seed):
        return self.make_instance(seed, 1 + seed % 9, 1 + seed % 3)


# Episodes of a few steps, which differ from seed to seed.
SHORT = {GROUPS: {"group_size": 5}, ONLINE: {"scenario": STREAM}}
CHIPS = {"platform": ["S2", "S5"], "bandwidth": [1, 16], "window": 3}
MIXED = {GROUPS: CHIPS | {"group_size": [1, 4, 7]}, ONLINE: CHIPS | {"scenarios": [STREAM, SPARSE]}}
GENERATORS = {GROUPS: Sizes(random_instance), ONLINE: Sizes(random_requests)}


def make(name, **arguments):
    return gymnasium.make(name, **SHORT[name] | arguments)


def make_vec(name, num_envs, **arguments):
    return gymnasium.make_vec(name, num_envs, **SHORT[name] | arguments)


def play(env, rng, choose=None):
    """The rest of the episode, by default under random unmasked actions."""
    steps = []
    while not steps or not steps[-1][2]:
        steps.append(env.step(choose(env, rng) if choose else rng.integers(env.action_space.n)))
    return steps


def legal_action(env, rng):
    return rng.choice(np.flatnonzero(env.action_masks()))


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = list(ours.values()), [theirs[key] for key in ours]
    if isinstance(ours, np.ndarray):
        assert ours.dtype == theirs.dtype
        if ours.dtype != object:
            assert np.array_equal(ours, theirs)
            return
    if isinstance(ours, tuple | list | np.ndarray):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs
