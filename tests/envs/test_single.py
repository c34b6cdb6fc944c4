import copy
import pickle
import subprocess
import sys
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from agents import make_solver
from m3e_env import InputError, Instance, M3EEnv, MaskedObservation, simulate
from tests.reference import random_instance, random_mapping, slow_makespan

ID = "m3e_env:M3E-v0"
SETTINGS = [
    {},
    {"window": 5, "order": "ends", "max_cores": 6, "objective": "edp"},
    {"window": None, "order": "given", "objective": "energy"},
    {
        "workloads": ["vision", "language"],
        "platform": ["S1", "S5"],
        "bandwidth": [1, 64],
        "group_size": [3, 9],
    },
]
layouts = st.tuples(st.sampled_from([1, 2, 5, None]), st.sampled_from(["longest", "ends", "given"]))


def play(env, rng):
    """The rest of the episode, under random unmasked actions."""
    steps = []
    while not steps or not steps[-1][2]:
        steps.append(env.step(rng.integers(env.action_space.n)))
    return steps


@pytest.mark.parametrize("settings", SETTINGS)
def test_both_checkers_pass_without_a_warning(settings):
    env = gymnasium.make(ID, **{"group_size": 9} | settings)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env.unwrapped)
        sb3_check_env(env)


@pytest.mark.parametrize("solver", ["random", "fcfs", "lpt", "magma", "magma-plus", "policy"])
def test_a_solvers_mapping_replays(solver):
    instance = Instance.build("mix", "S2", bandwidth=1, seed=3)
    result = make_solver(solver).solve(instance, samples=20)
    env = gymnasium.make(ID, workload="mix", platform="S2", bandwidth=1, window=None)
    env.reset(seed=3)
    steps = [env.step(action) for action in env.unwrapped.actions_for(result.mapping)]
    info = steps[-1][4]
    assert info["mapping"] == result.mapping
    assert info["makespan"] == pytest.approx(result.makespan, rel=1e-12)
    assert sum(step[1] for step in steps) == pytest.approx(-result.makespan / info["scale"], rel=1e-12)


@given(st.integers(0, 10**6), st.integers(1, 20), st.integers(1, 5), layouts)
def test_each_step_offers_the_stated_jobs_and_costs_its_exact_growth(seed, jobs, cores, layout):
    window, order = layout
    instance, rng = random_instance(seed, jobs, cores), np.random.default_rng(seed)
    env = M3EEnv(instance=instance, window=window, order=order, max_cores=6, max_jobs=25)
    observation, info = env.reset()
    pending = sorted(range(jobs), key=lambda job: 0 if order == "given" else -instance.latency[job].min())
    queues, makespan = [[] for _ in range(cores)], 0.0
    while pending:
        count = min(window or jobs, len(pending))
        from_back = count // 2 if order == "ends" else 0
        offered = pending[: count - from_back] + pending[len(pending) - from_back :]
        assert env.slot_jobs.tolist() == offered + [-1] * ((window or 25) - count)
        pairs = observation.reshape(env.observation_shape)
        assert (pairs[..., 0].ravel() == env.action_masks()).all()
        assert env.action_masks().sum() == count * cores
        assert not pairs[pairs[..., 0] == 0].any()

        action = rng.integers(env.action_space.n)
        job = offered[action // 6 % count]
        pending.remove(job)
        queues[action % 6 % cores].append(job)
        observation, reward, terminated, truncated, info = env.step(action)
        before, makespan = makespan, slow_makespan(instance, queues)
        assert reward == pytest.approx((before - makespan) / info["scale"], abs=1e-9)
        assert (terminated, truncated) == (not pending, False)
    assert info["mapping"].queues == queues

    env.reset()
    assert [env.step(action) for action in env.actions_for(info["mapping"])][-1][4][
        "mapping"
    ].queues == queues


def test_the_stall_feature_is_what_the_action_then_costs():
    instance = Instance.from_tables([[8, 8], [4, 8]], [[1, 1], [0.5, 0.75]], 1)
    env = M3EEnv(instance=instance)
    env.reset()
    pairs = env.step(0)[0].reshape(env.observation_shape)[0]
    feature = dict(zip(env.feature_names, pairs.T.tolist(), strict=True))
    # Beside job 0, job 1 on core 1 stalls both for 8 × 0.75 cycles: 4 × 6 / 4 = 6, and log2(1 + 6) ≈ 2.75.
    assert feature["stall"] == [0, 2.75]
    assert feature["latency_regret"] == feature["finish_regret"][::-1] == [0, 1]


def test_observations_do_not_depend_on_units():
    instance = random_instance(0, 30, 4)
    scaled = Instance.from_tables(
        instance.latency * 1024, instance.demand / 8, 2 / 8, energy=instance.energy * 4
    )
    seen = []
    for each in (instance, scaled):
        env = M3EEnv(instance=each, window=4)
        env.reset()
        seen.append([step[0] for step in play(env, np.random.default_rng(0))])
    assert np.array_equal(*seen)


@pytest.mark.parametrize("objective", ["energy", "edp"])
def test_the_return_is_minus_the_objective(objective):
    env = gymnasium.make(ID, objective=objective, cost_model="traffic")
    env.reset(seed=0)
    steps = play(env, np.random.default_rng(0))
    info = steps[-1][4]
    expected = simulate(env.unwrapped.instance, info["mapping"]).value(objective)
    assert [info["value"], -sum(s[1] for s in steps) * info["scale"]] == pytest.approx(
        [expected] * 2, rel=1e-12, abs=0
    )


@pytest.mark.parametrize("objective", ["makespan", "edp"])
@pytest.mark.parametrize(("slowness", "bandwidth"), [(2000, 1), (1, 1e-12), (1e25, 1e-30), (1e-25, 1e30)])
def test_extreme_costs_stay_finite_and_inside_the_space(slowness, bandwidth, objective):
    base = random_instance(1, 30, 3)
    instance = Instance.from_tables(
        base.latency * [1, slowness, 1], base.demand, bandwidth, energy=base.energy * 0
    )
    env = M3EEnv(instance=instance, window=4, objective=objective)
    assert env.reset()[0] in env.observation_space
    for observation, reward, *_ in play(env, np.random.default_rng(0)):
        assert observation in env.observation_space
        assert abs(reward) < np.finfo(np.float32).max


def test_a_seed_names_the_group_and_unseeded_resets_draw_training_seeds():
    env = M3EEnv(bandwidth=1)
    assert env.reset(seed=3)[1]["instance_seed"] == 3
    for _ in range(3):
        observation, info = env.reset()
        assert info["instance_seed"] >= 2**32
        built = Instance.build("mix", "S2", bandwidth=1, seed=info["instance_seed"])
        assert env.instance.fingerprint == built.fingerprint
        assert (M3EEnv(instance=built).reset()[0] == observation).all()


def test_conditions_are_all_drawn_within_fixed_spaces():
    env, seen = M3EEnv(**SETTINGS[3]), set()
    for seed in range(200):
        assert env.reset(seed=seed)[0] in env.observation_space
        instance = env.instance
        seen.add((instance.name.split()[0], instance.num_cores, instance.bandwidth, instance.num_jobs))
        steps = play(env, np.random.default_rng(seed))
        assert steps[-1][4]["makespan"] == pytest.approx(simulate(instance, steps[-1][4]["mapping"]).makespan)
    assert len(seen) == 16


def test_a_seed_repeats_in_another_process_which_loads_no_heavy_library():
    script = f"""
import gymnasium, sys
env = gymnasium.make({ID!r})
env.reset(seed=5)
print(env.reset()[0].tobytes().hex(), *{{"torch", "matplotlib", "scipy.optimize"}} & sys.modules.keys())"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    env = gymnasium.make(ID)
    env.reset(seed=5)
    assert printed.split() == [env.reset()[0].tobytes().hex()]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_in_mid_episode_goes_on_alike_and_apart(clone):
    env = gymnasium.make(ID, window=3)
    env.reset(seed=1)
    env.step(5)
    twin = clone(env)
    ours, theirs = (play(each, np.random.default_rng(0)) for each in (env, twin))
    assert [step[1:] for step in ours] == [step[1:] for step in theirs]
    assert (env.reset()[0] == twin.reset()[0]).all()


def test_what_a_step_returned_is_never_overwritten():
    env = M3EEnv(group_size=3)
    first = env.reset(seed=0)[0]
    kept = first.copy()
    last_info = play(env, np.random.default_rng(0))[-1][4]
    instance = env.instance
    env.reset()
    play(env, np.random.default_rng(1))
    assert (first == kept).all()
    assert simulate(instance, last_info["mapping"]).makespan == pytest.approx(last_info["makespan"])


@pytest.mark.parametrize("action", [-1, 4, 2**70, 1.0, np.nan, None, "1", [0, 1]])
def test_an_action_outside_the_space_is_refused(action):
    env = M3EEnv()
    env.reset()
    with pytest.raises(InputError, match="from 0 to 3"):
        env.step(action)


def test_a_step_outside_an_episode_is_refused():
    env = M3EEnv(group_size=1)
    for _ in range(2):
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(0)
        env.reset()
        env.step(np.array(0))


def test_masks_come_in_each_librarys_form():
    env = MaskedObservation(M3EEnv({"group_size": 1, "window": 2, "max_cores": 5}))
    observation, _ = env.reset()
    assert observation in env.observation_space
    assert observation["action_mask"].tolist() == [1] * 4 + [0] * 6
    assert env.action_space.sample(mask=env.get_wrapper_attr("action_masks")()) < 4


def test_an_instance_that_does_not_fit_is_refused_and_a_longer_one_fits_a_window():
    with pytest.raises(InputError, match="max_cores=5"):
        M3EEnv().reset(options={"instance": random_instance(0, 3, 5)})
    with pytest.raises(InputError, match="max_jobs=101"):
        M3EEnv(window=None).reset(options={"instance": random_instance(0, 101, 4)})
    env = M3EEnv()
    assert env.reset(options={"instance": random_instance(0, 300, 2)})[1]["instance_seed"] == -1
    assert len(play(env, np.random.default_rng(0))) == 300


def test_replay_names_the_window_that_excludes_a_mapping():
    instance = random_instance(0, 30, 2)
    env = M3EEnv(instance=instance)
    env.reset()
    with pytest.raises(InputError, match=r"window=1 .* use window=None"):
        env.actions_for(random_mapping(0, instance))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"windw": 2}, "Did you mean 'window'"),
        ({"window": 0}, "window must be"),
        ({"order": "end"}, "Did you mean 'ends'"),
        ({"objective": "enrgy"}, "Did you mean 'energy'"),
        ({"platform": []}, "empty list"),
        ({"generator": len}, "max_jobs and max_cores"),
        ({"platform": "S1", "instance": random_instance(0, 1, 1)}, "stand alone"),
        ({"window": None, "max_jobs": 100_000, "max_cores": 256}, "smaller window"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        M3EEnv(**arguments)


def test_frames_keep_their_size_and_show_the_progress():
    frames = {}
    for mode in ("rgb_array", "ansi"):
        env = gymnasium.wrappers.RenderCollection(gymnasium.make(ID, group_size=2, render_mode=mode))
        env.reset(seed=0)
        play(env, np.random.default_rng(0))
        frames[mode] = env.render()
    assert {(frame.shape, frame.dtype.name) for frame in frames["rgb_array"]} == {((720, 1280, 3), "uint8")}
    assert len({frame.tobytes() for frame in frames["rgb_array"]}) == len(set(frames["ansi"])) == 3
