"""What both single environments promise."""

import copy
import pickle
import subprocess
import sys
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from m3e_env import InputError, MaskedObservation, simulate
from tests.envs.playing import GENERATORS, MIXED, SHORT, assert_same, both, make, play

pytestmark = both


def future(env):
    """The rest of this episode, and the whole of the next."""
    rng = np.random.default_rng(0)
    return [env.unwrapped.action_masks(), play(env, rng), env.reset(), play(env, rng)]


@pytest.mark.parametrize("case", ["short", "padded", "unwindowed", "mixed", "raw"])
def test_both_checkers_pass_without_a_warning(name, case):
    settings = {
        "short": SHORT[name],
        "padded": SHORT[name] | {"window": 5, "max_cores": 6, "objective": "edp", "plain_info": True},
        "unwindowed": SHORT[name] | {"window": None, "objective": "energy"},
        "mixed": MIXED[name],
        "raw": MIXED[name] | {"observation": "raw"},
    }[case]
    env = gymnasium.make(name, **settings)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        if case == "raw":  # its tables are jobs × cores, which Stable-Baselines3 would flatten
            warnings.filterwarnings("ignore", ".*unconventional shape")
        check_env(env.unwrapped)
        sb3_check_env(env)


def test_a_seed_repeats_in_another_process_which_loads_no_heavy_library(name):
    script = f"""
import gymnasium, sys
env = gymnasium.make({name!r})
env.reset(seed=5)
print(env.reset()[0].tobytes().hex(), *{{"torch", "matplotlib", "scipy.optimize"}} & sys.modules.keys())"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    env = gymnasium.make(name)
    env.reset(seed=5)
    assert printed.split() == [env.reset()[0].tobytes().hex()]


def test_np_random_decides_the_unseeded_resets(name):
    def seeds(rng):
        env = make(name)
        env.reset(seed=0)
        env.np_random = np.random.default_rng(rng)
        return [env.reset()[1]["instance_seed"] for _ in range(3)]

    assert seeds(1) == seeds(1)
    assert len({*seeds(1), *seeds(2)}) == 6
    assert min(seeds(1)) >= 2**32


def test_minaris_seeds_and_option_are_taken(name):
    env = make(name)
    assert env.reset(seed=2**64 - 1)[1]["instance_seed"] == 2**63 - 1
    assert env.reset(seed=3, options={"minari_autoseed": False})[1]["instance_seed"] == 3


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_in_mid_episode_goes_on_alike_and_apart(name, clone):
    env = make(name, window=3)
    env.reset(seed=1)
    env.step(1)
    twin = clone(env)
    assert_same(future(env), future(twin))


@pytest.mark.parametrize("observation", ["features", "raw"])
@pytest.mark.parametrize("drawn", [True, False])
def test_a_snapshot_comes_back_after_steps_and_resets_and_in_another_environment(name, observation, drawn):
    settings = MIXED[name] if drawn else {"generator": GENERATORS[name]}
    env, other = (gymnasium.make(name, observation=observation, **settings).unwrapped for _ in range(2))
    for seed in range(10):
        env.reset(seed=seed)
        if env.step(1)[2]:
            continue
        snapshot, instance = env.snapshot(), env.instance
        expected = future(copy.deepcopy(env))
        env.step(0)
        for each, saved in [(env, snapshot), (env, snapshot), (other, pickle.loads(pickle.dumps(snapshot)))]:
            each.restore(saved)
            assert each.instance.fingerprint == instance.fingerprint
            assert_same(future(each), expected)


def test_a_snapshot_of_an_ended_episode_stays_ended(name):
    env = make(name).unwrapped
    assert env.mapping is None
    env.reset(seed=0)
    mapping, snapshot = play(env, np.random.default_rng(0))[-1][4]["mapping"], env.snapshot()
    env.reset()
    assert env.mapping is None
    env.restore(snapshot)
    assert env.mapping == mapping
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_a_snapshot_that_does_not_fit_is_refused(name):
    env, batch = make(name, window=2).unwrapped, gymnasium.make_vec(name, 1, **SHORT[name])
    with pytest.raises(InputError, match="call reset"):
        env.snapshot()
    env.reset()
    batch.reset()
    for snapshot in (env.snapshot(), batch.snapshot(), None):
        with pytest.raises(InputError, match="snapshot"):
            make(name).unwrapped.restore(snapshot)


def test_plain_infos_are_the_same_numbers_at_every_step(name):
    runs = []
    for env in (make(name, plain_info=True), make(name)):
        runs.append([env.reset(seed=0)[1], *(step[4] for step in play(env, np.random.default_rng(0)))])
    plain, full = runs
    del full[-1]["mapping"]
    assert_same(plain, [{"makespan": 0.0, "value": 0.0} | info for info in full])


def test_raw_observations_change_nothing_else_and_stay_in_their_space(name):
    runs = []
    for observation in ("features", "raw"):
        env = MaskedObservation(gymnasium.make(name, observation=observation, **MIXED[name]))
        env.reset(seed=2)
        steps = play(env, np.random.default_rng(0))
        assert all(step[0] in env.observation_space for step in steps)
        runs.append([(step[0]["action_mask"], *step[1:]) for step in steps])
    assert_same(*runs)


@pytest.mark.parametrize("observation", ["features", "raw"])
def test_what_a_step_returned_is_never_overwritten(name, observation):
    env = make(name, observation=observation).unwrapped
    first = env.reset(seed=0)[0]
    kept = copy.deepcopy(first)
    last_info = play(env, np.random.default_rng(0))[-1][4]
    instance = env.instance
    env.reset()
    play(env, np.random.default_rng(1))
    assert_same(first, kept)
    assert simulate(instance, last_info["mapping"]).makespan == pytest.approx(last_info["makespan"])


def test_an_action_outside_the_space_is_refused(name):
    env = make(name).unwrapped
    env.reset()
    for action in [-1, env.action_space.n, 2**70, 1.0, np.nan, None, "1", [0, 1]]:
        with pytest.raises(InputError, match=f"from 0 to {env.action_space.n - 1}"):
            env.step(action)


def test_a_step_outside_an_episode_is_refused(name):
    env = make(name).unwrapped
    for _ in range(2):
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(0)
        env.reset()
        while not env.step(np.array(0))[2]:
            pass


def test_frames_keep_their_size_and_show_the_progress(name):
    frames = {}
    for mode in ("rgb_array", "ansi"):
        env = gymnasium.wrappers.RenderCollection(make(name, render_mode=mode))
        env.reset(seed=0)
        env.step(0)
        env.step(1)
        frames[mode] = env.render()
    assert {(frame.shape, frame.dtype.name) for frame in frames["rgb_array"]} == {((720, 1280, 3), "uint8")}
    assert len({frame.tobytes() for frame in frames["rgb_array"]}) == len(set(frames["ansi"])) == 3
