import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents import make_solver
from m3e_env import InputError, Instance, M3EEnv, MaskedObservation, Request, simulate
from tests.envs.playing import play
from tests.reference import random_instance, random_mapping, slow_makespan

ID = "m3e_env:M3E-v0"
CONDITIONS = {
    "workloads": ["vision", "language"],
    "platform": ["S1", "S5"],
    "bandwidth": [1, 64],
    "group_size": [3, 9],
}
layouts = st.tuples(st.sampled_from([1, 2, 5, None]), st.sampled_from(["longest", "ends", "given"]))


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


def test_rounding_loses_no_job():
    env = M3EEnv(instance=Instance.from_tables([[1e9], [1e-8]], [[0], [1e18]], 1))
    scale = env.reset()[1]["scale"]
    (_, first, *_), (_, last, *_, info) = env.step(0), env.step(0)
    assert [info["makespan"], info["value"], -(first + last) * scale] == pytest.approx([1.1e10] * 3)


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
    env, seen = M3EEnv(**CONDITIONS), set()
    for seed in range(200):
        assert env.reset(seed=seed)[0] in env.observation_space
        instance = env.instance
        seen.add((instance.name.split()[0], instance.num_cores, instance.bandwidth, instance.num_jobs))
        steps = play(env, np.random.default_rng(seed))
        assert steps[-1][4]["makespan"] == pytest.approx(simulate(instance, steps[-1][4]["mapping"]).makespan)
    assert len(seen) == 16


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
        ({"observation": "rwa"}, "Did you mean 'raw'"),
        ({"plain_info": "no"}, "true or false"),
        ({"scenario": "glasses"}, "to M3EOnline-v1"),
        ({"objective": "misses"}, "use M3EOnline-v1"),
        ({"generator": len}, "max_jobs and max_cores"),
        ({"platform": "S1", "instance": random_instance(0, 1, 1)}, "stand alone"),
        ({"window": None, "max_jobs": 100_000, "max_cores": 256}, "smaller window"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        M3EEnv(**arguments)


@pytest.mark.parametrize(
    "feature",
    [
        {"edges": [(0, 1)]},
        {"requests": [Request([0, 1], deadline=5)]},
        {"allowed": [[True, False], [True, True]]},
        {"forecast": [[2, 2], [2, 2]]},
        {"sharing": "fair"},
    ],
)
def test_an_instance_with_more_than_a_group_is_sent_to_the_online_environment(feature):
    instance = Instance.from_tables(np.ones((2, 2)), np.ones((2, 2)), 1, **feature)
    message = f"has {next(iter(feature))}; use M3EOnline-v1"
    with pytest.raises(InputError, match=message):
        M3EEnv(instance=instance)
    with pytest.raises(InputError, match=message):
        M3EEnv().reset(options={"instance": instance})


def test_the_raw_observation_is_the_tables_and_the_queues_so_far():
    instance, rng = random_instance(3, 7, 3), np.random.default_rng(0)
    env = M3EEnv(instance=instance, observation="raw", window=2, max_jobs=9, max_cores=4)
    raw, _ = env.reset()
    for name in ("latency", "demand", "energy"):
        assert np.array_equal(raw[name], np.pad(getattr(instance, name), [(0, 2), (0, 1)]).astype("f4"))
    assert (raw["bandwidth"], raw["core_valid"].tolist()) == (instance.bytes_per_cycle, [1, 1, 1, 0])
    assert raw["static_energy"] == pytest.approx(instance.static_power * instance.to_seconds(1), abs=0)
    queues, cores, ends = [[], [], []], np.full(9, -1), np.zeros(9)
    for _ in range(7):
        assert raw["slot_jobs"].tolist() == env.slot_jobs.tolist()
        action = rng.choice(np.flatnonzero(env.action_masks()))
        job, core = raw["slot_jobs"][action // 4], action % 4
        queues[core].append(job)
        cores[job], ends[job] = core, instance.latency[queues[core], core].sum()
        raw = env.step(action)[0]
        assert raw["job_core"].tolist() == cores.tolist()
        assert raw["job_status"].tolist() == [1 + (core >= 0) for core in cores[:7]] + [0, 0]
        assert raw["job_end"] == pytest.approx(ends)
        assert raw["core_end"] == pytest.approx([ends[cores == core].max(initial=0) for core in range(4)])
        assert raw["stall"] + ends.max() == pytest.approx(slow_makespan(instance, queues))
    with pytest.raises(InputError, match="max_jobs=10"):
        env.reset(options={"instance": random_instance(0, 10, 3)})


def test_the_feature_rule_takes_the_least_regrets_in_the_public_environment():
    instance = Instance.build("mix", "S2", bandwidth=1, seed=3)
    env = M3EEnv(instance=instance, window=8, order="ends")
    observation, info = env.reset()
    while "mapping" not in info:
        feature = dict(zip(env.feature_names, observation.reshape(32, -1).T, strict=True))
        regrets = feature["growth_regret"] + feature["price_regret"]
        observation, *_, info = env.step(min(np.flatnonzero(env.action_masks()), key=regrets.__getitem__))
    result = make_solver("feature-rule").solve(instance, samples=50)
    assert (result.mapping, result.samples) == (info["mapping"], 1)
