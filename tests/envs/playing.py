"""What the tests of both environments share."""

import gymnasium
import numpy as np
import pytest

from tests.reference import random_instance

GROUPS = "m3e_env:M3E-v0"
SHORT = {GROUPS: {"group_size": 5}}  # episodes of a few steps, which differ from seed to seed
both = pytest.mark.parametrize("name", SHORT)


class Sizes:
    max_jobs, max_cores = 9, 3

    def __call__(self, seed):
        return random_instance(seed, 1 + seed % 9, 1 + seed % 3)


MIXED = {
    GROUPS: {"platform": ["S2", "S5"], "bandwidth": [1, 16], "group_size": [1, 4, 7], "window": 3},
}
GENERATORS = {GROUPS: Sizes()}


def make(name, **arguments):
    return gymnasium.make(name, **SHORT[name] | arguments)


def make_vec(name, num_envs, **arguments):
    return gymnasium.make_vec(name, num_envs, **SHORT[name] | arguments)


def play(env, rng):
    """The rest of the episode, under random unmasked actions."""
    steps = []
    while not steps or not steps[-1][2]:
        steps.append(env.step(rng.integers(env.action_space.n)))
    return steps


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
