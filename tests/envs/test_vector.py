import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from m3e_env import InputError, M3EVectorEnv
from tests.reference import random_instance

ID = "m3e_env:M3E-v0"
MIXED = {
    "platform": ["S2", "S5"],
    "bandwidth": [1, 16],
    "group_size": [1, 4, 7],
    "window": 3,
    "order": "ends",
}


class Sizes:
    max_jobs, max_cores = 3, 3

    def __call__(self, seed):
        return random_instance(seed, 1 + seed % 9, 1 + seed % 3)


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


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("settings", "threads"), [({"group_size": 5}, 1), (MIXED, 3), ({"generator": Sizes()}, 1)]
)
def test_the_batch_repeats_single_environments(mode, settings, threads):
    native = gymnasium.make_vec(ID, 5, autoreset_mode=mode, threads=threads, **settings)
    singles = gymnasium.make_vec(ID, 5, "sync", {"autoreset_mode": mode}, **settings)
    assert isinstance(native, M3EVectorEnv)
    assert native.metadata["autoreset_mode"] == mode
    assert (native.observation_space, native.action_space) == (
        singles.observation_space,
        singles.action_space,
    )
    # Compared at the end, so that an array that a later step overwrote would show.
    ours, theirs = [native.reset(seed=7)], [singles.reset(seed=7)]
    for actions in np.random.default_rng(0).integers(native.single_action_space.n, size=(40, 5)):
        ours += [native.action_masks(), native.step(actions)]
        theirs += [np.stack(singles.call("action_masks")), singles.step(actions)]
        ended = ours[-1][2]
        if mode == AutoresetMode.DISABLED and ended.any():
            ours.append(native.reset(options={"reset_mask": ended}))
            theirs.append(singles.reset(options={"reset_mask": ended}))
    assert_same(ours, theirs)


def test_spawned_workers_find_the_id():
    spawned = gymnasium.make_vec(ID, 2, "async", {"context": "spawn"}, group_size=4)
    try:
        assert_same(spawned.reset(seed=1), gymnasium.make_vec(ID, 2, group_size=4).reset(seed=1))
    finally:
        spawned.close()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_a_copy_in_mid_episode_goes_on_alike(clone):
    envs = gymnasium.make_vec(ID, 4, autoreset_mode="same_step", threads=2, **MIXED)
    envs.reset(seed=0)
    envs.step([0, 1, 2, 3])
    twin = clone(envs)
    assert_same(*([each.step([3, 2, 1, 0]) for _ in range(10)] for each in (envs, twin)))


def test_gymnasiums_statistics_wrapper_sees_the_return():
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(gymnasium.make_vec(ID, 3, group_size=2))
    envs.reset(seed=0)
    info = [envs.step(np.zeros(3, int)) for _ in range(5)][-1][4]
    assert info["episode"]["r"] == pytest.approx(-info["makespan"] / info["scale"])


@pytest.mark.parametrize("actions", [[0, 4], [-1, 0], [0.0, 1.0], [0], [[0, 1]], [2**70, 0], None])
def test_actions_outside_the_space_are_refused(actions):
    envs = M3EVectorEnv(2)
    envs.reset()
    with pytest.raises(InputError, match="action"):
        envs.step(actions)


def test_steps_outside_an_episode_are_refused():
    envs = M3EVectorEnv(2, autoreset_mode="Disabled", group_size=1)
    for _ in range(2):
        with pytest.raises(gymnasium.error.ResetNeeded):
            envs.step([0, 0])
        envs.reset()
        envs.step([0, 0])


def test_a_batch_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match="GiB"):
        M3EVectorEnv(10**9)


def test_each_environment_renders():
    envs = gymnasium.make_vec(ID, 2, render_mode="ansi")
    envs.reset(seed=0)
    envs.step([0, 1])
    assert len(set(envs.render())) == 2
