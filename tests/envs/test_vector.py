"""What both batched environments promise."""

import copy
import multiprocessing
import os
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from m3e_env import InputError
from m3e_env.envs.vector import EpisodeVectorEnv
from tests.envs.playing import GENERATORS, MIXED, SHORT, assert_same, both, make_vec

pytestmark = both


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("case", ["short", "mixed", "generator", "raw", "truncated", "plain"])
def test_the_batch_repeats_single_environments(name, mode, case):
    settings = {
        "short": SHORT[name],
        "mixed": MIXED[name],
        "generator": {"generator": GENERATORS[name], "max_jobs": 3},
        "raw": MIXED[name] | {"observation": "raw"},
        "truncated": MIXED[name] | {"max_episode_steps": 4},
        "plain": MIXED[name] | {"max_episode_steps": 6, "plain_info": True},
    }[case]
    native = gymnasium.make_vec(name, 5, autoreset_mode=mode, threads=3 if case == "mixed" else 1, **settings)
    singles = gymnasium.make_vec(name, 5, "sync", {"autoreset_mode": mode}, **settings)
    assert isinstance(native, EpisodeVectorEnv)
    assert native.metadata["autoreset_mode"] == mode
    assert (native.observation_space, native.action_space) == (
        singles.observation_space,
        singles.action_space,
    )
    # Compared at the end, so that an array that a later step overwrote would show.
    ours, theirs, endings = [native.reset(seed=7)], [singles.reset(seed=7)], np.zeros(2)
    for actions in np.random.default_rng(0).integers(native.single_action_space.n, size=(40, 5)):
        ours += [native.action_masks(), native.step(actions)]
        theirs += [np.stack(singles.call("action_masks")), singles.step(actions)]
        endings += np.sum(ours[-1][2:4], axis=1)
        ended = ours[-1][2] | ours[-1][3]
        if mode == AutoresetMode.DISABLED and ended.any():
            ours.append(native.reset(options={"reset_mask": ended}))
            theirs.append(singles.reset(options={"reset_mask": ended}))
    if case == "plain" and mode == AutoresetMode.SAME_STEP:
        for our, their in zip(ours[::2], theirs[::2], strict=True):
            assert_same_last_steps(our[-1], their[-1])
    assert_same(ours, theirs)
    assert endings[0] > 0
    assert (endings[1] > 0) == ("max_episode_steps" in settings)


def assert_same_last_steps(plain, theirs):
    """A plain `info` has the keys of a last step always, and no array of objects. Takes them out of both."""
    ended = plain.pop("_final_obs")
    observations, info = plain.pop("final_obs"), plain.pop("final_info")
    assert_same(ended, plain.pop("_final_info"))
    assert not observations[~ended].any()
    if ended.any():
        assert_same([ended, ended], [theirs.pop("_final_obs"), theirs.pop("_final_info")])
        assert_same(list(observations[ended]), list(theirs.pop("final_obs")[ended]))
        assert_same(info, theirs.pop("final_info"))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_plain_infos_all_have_the_same_arrays_of_numbers(name, mode):
    def outline(info):
        if isinstance(info, dict):
            return tuple((key, outline(info[key])) for key in sorted(info))
        assert info.dtype.kind in "bif"
        return info.shape, info.dtype

    envs = make_vec(name, 2, autoreset_mode=mode, plain_info=True, observation="raw")
    first = envs.reset(seed=0)[1]
    steps = [envs.step([0, 1]) for _ in range(40)]
    assert any(step[2].any() for step in steps)
    assert {outline(step[4]) for step in steps} == {outline(first)}


def test_spawned_workers_find_the_id(name):
    spawned = gymnasium.make_vec(name, 1, "async", {"context": "spawn"}, **SHORT[name])
    try:
        assert_same(spawned.reset(seed=1), make_vec(name, 1).reset(seed=1))
    finally:
        spawned.close()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_threads_start_again_after_a_fork(name):
    envs = make_vec(name, 4, threads=2)
    envs.reset(seed=0)
    envs.step([0, 1, 2, 3])
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(envs.step([3, 2, 1, 0])))
    child.start()
    try:
        assert receiver.poll(30), "the child hangs"
        assert_same(receiver.recv(), envs.step([3, 2, 1, 0]))
    finally:
        child.kill()
        child.join()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_a_copy_in_mid_episode_goes_on_alike(name, clone):
    envs = gymnasium.make_vec(name, 4, autoreset_mode="same_step", threads=2, **MIXED[name])
    envs.reset(seed=0)
    envs.step([0, 1, 2, 3])
    twin = clone(envs)
    assert_same(*([each.step([3, 2, 1, 0]) for _ in range(20)] for each in (envs, twin)))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_snapshot_brings_back_every_episode_and_the_resets_to_come(name, mode):
    envs, other = (
        gymnasium.make_vec(name, 4, autoreset_mode=mode, max_episode_steps=6, **MIXED[name]) for _ in range(2)
    )
    envs.reset(seed=0)
    for _ in range(7):
        envs.step([0, 1, 2, 3])
        snapshot = envs.snapshot()
        future = [envs.step([3, 2, 1, 0]) for _ in range(12)]
        for each in (envs, other):
            each.restore(snapshot)
            assert_same([each.step([3, 2, 1, 0]) for _ in range(12)], future)
        envs.restore(snapshot)


def test_np_random_decides_the_unseeded_resets(name):
    def seeds(rng):
        envs = make_vec(name, 3)
        envs.np_random = np.random.default_rng(rng)
        return envs.reset()[1]["instance_seed"].tolist()

    assert seeds(1) == seeds(1)
    assert len({*seeds(1), *seeds(2)}) == 6


def test_gymnasiums_statistics_wrapper_sees_the_return(name):
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(make_vec(name, 3, objective="makespan"))
    envs.reset(seed=0)
    infos = [info for _ in range(40) if "episode" in (info := envs.step(np.zeros(3, int))[4])]
    assert len(infos) > 1
    for info in infos:
        ended = info["_episode"]
        assert info["episode"]["r"][ended] == pytest.approx((-info["makespan"] / info["scale"])[ended])


@pytest.mark.parametrize("actions", [[0, 33], [-1, 0], [0.0, 1.0], [0], [[0, 1]], [2**70, 0], None])
def test_actions_outside_the_space_are_refused(name, actions):
    envs = make_vec(name, 2, window=8)
    envs.reset()
    with pytest.raises(InputError, match="action"):
        envs.step(actions)


def test_steps_outside_an_episode_are_refused(name):
    envs = make_vec(name, 2, autoreset_mode="Disabled", max_episode_steps=1)
    for _ in range(2):
        with pytest.raises(gymnasium.error.ResetNeeded):
            envs.step([0, 0])
        envs.reset()
        envs.step([0, 0])


def test_a_batch_too_large_for_memory_is_refused(name):
    with pytest.raises(InputError, match="GiB"):
        make_vec(name, 10**9)


def test_each_environment_renders(name):
    envs = make_vec(name, 2, render_mode="ansi")
    envs.reset(seed=0)
    envs.step([0, 1])
    assert len(set(envs.render())) == 2
