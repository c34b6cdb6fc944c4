"""Training on scenarios, and policies of the online environment as solvers."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from agents import make_solver, policy_solver
from agents.rl.config import make_config
from agents.rl.policy.checkpoint import LATEST, load_checkpoint
from agents.rl.policy.inference import score_online
from agents.rl.policy.network import OnlineScorer
from agents.rl.sb3 import PairPolicy, SB3VecEnv, ShapedRewards, load_model
from agents.rl.training import train
from agents.rl.training.sources import make_generator
from m3e_bench.cli import main
from m3e_bench.evaluation.methods import choose_methods
from m3e_bench.runner import load_run
from m3e_env import InputError, Instance, M3EOnlineEnv, Scenario, Tenant, read_scenario, simulate
from m3e_env.generation.scenario_generator import ScenarioGenerator
from tests.reference import random_requests
from tests.rl.own_code import Flat

ID = "m3e_env:M3EOnline-v0"
SCENARIO = """
duration = "1 ms"

[[tenants]]
name = "short"
model = "ncf"
rate = "10 kHz"
arrivals = "poisson"
deadline = "2x"

[[tenants]]
name = "long"
model = "dlrm"
rate = "4 kHz"
arrivals = "poisson"
deadline = "3x"
weight = 2
"""
TINY = {"envs": 4, "rollout_steps": 16, "batch_size": 32, "steps": 128, "evaluations": 1, "eval_instances": 2}


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    path = tmp_path_factory.mktemp("scenario") / "stream.toml"
    path.write_text(SCENARIO)
    return path


@pytest.fixture(scope="module")
def run(scenario):
    flags = "--jobs layers --envs 4 --steps 256 --evaluations 1 --eval-instances 2 --width 8"
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--scenario", str(scenario), "--out", str(scenario.with_name("run")), *flags.split()])
    return scenario.with_name("run")


@pytest.fixture(scope="module")
def instance(scenario):
    return read_scenario(scenario).instance("S2", seed=1, jobs="layers")


def episode(act, instance, **arguments):
    env, done = gymnasium.make(ID, instance=instance, **arguments), False
    observation, _ = env.reset()
    while not done:
        observation, _, done, _, info = env.step(act(observation))
    return info["mapping"]


def test_the_vec_env_repeats_single_online_environments(scenario):
    ours = SB3VecEnv(2, scenario=scenario, window=2, observation="raw")
    theirs = DummyVecEnv([lambda: gymnasium.make(ID, scenario=scenario, window=2, observation="raw")] * 2)
    ours.seed(4)
    theirs.seed(2**32 + 4)
    np.testing.assert_equal(ours.reset(), dict(theirs.reset()))
    ended = 0
    for actions in np.random.default_rng(0).integers(9, size=(400, 2)):
        (*arrays, infos), (observations, *expected, expected_infos) = ours.step(actions), theirs.step(actions)
        np.testing.assert_equal(arrays, [dict(observations), *expected])
        for row in np.flatnonzero(arrays[2]):
            for key in ("terminal_observation", "value"):
                np.testing.assert_equal(infos[row][key], expected_infos[row][key])
            ended += 1
    assert ended >= 2


def test_shaping_pays_sooner_and_keeps_the_total(instance):
    envs, rng = ShapedRewards(SB3VecEnv(1, instance=instance), strength=2), np.random.default_rng(0)
    envs.reset()
    totals, rewards = [], []
    while len(totals) < 4:
        legal = np.flatnonzero(envs.env_method("action_masks")[0])
        _, reward, done, infos = envs.step(legal[:1] if len(totals) == 1 else rng.choice(legal, 1))
        rewards.append(reward[0])
        if done[0]:
            assert np.count_nonzero(rewards) > len(instance.requests)
            misses = simulate(instance, infos[0]["mapping"]).value("misses")
            totals.append((sum(rewards), misses * len(instance.requests)))
            rewards = []
    earned, missed = np.array(totals).T
    assert len(set(missed)) > 1 and earned + missed == pytest.approx(earned[0] + missed[0], abs=1e-4)


def test_torch_numpy_and_the_kernel_play_one_policy(run):
    instance = random_requests(0, 60, 4)  # no two cores are alike, so that rounding breaks no tie
    checkpoint, scorer = load_checkpoint(run / LATEST), OnlineScorer(8)
    scorer.load_weights(checkpoint.weights)
    model = load_model(run / LATEST, SB3VecEnv(1, instance=instance))

    def act(observation):
        pairs = observation.reshape(1, 8, 4, -1)
        logits = score_online(checkpoint.weights, pairs)
        assert scorer(torch.tensor(pairs)).detach().numpy() == pytest.approx(logits, abs=1e-4)
        assert model.predict(observation, deterministic=True)[0] == logits.argmax()
        return logits.argmax()

    result = make_solver(run / LATEST).solve(instance, objective="misses")
    assert result.online and result.mapping == episode(act, instance)


def test_a_run_records_the_untrained_score_and_is_compared_in_single_passes(run, scenario):
    summary = json.loads((run / "summary.json").read_text())
    assert summary["objective"] == "misses" and {"policy", "untrained", "edf"} <= summary["held_out"].keys()
    out, flags = run.with_name("compared"), "--solvers edf --workers 1"
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "evaluate",
                "--scenario",
                str(scenario),
                "--policy",
                f"x={run}",
                "--out",
                str(out),
                *flags.split(),
            ]
        )
    rows = [(row.method, row.samples, row.online) for row in load_run(out).rows]
    assert rows == [("edf", 1, True), ("x (greedy)", 1, True), ("x (sampled)", 1, True)]


def test_online_policy_with_the_path_of_a_ppo_run_is_one_greedy_row(run):
    (method,), _ = choose_methods([f"online-policy:path={run}"], [], 100, None, None)
    assert make_solver(*method.solvers, **method.options).fingerprint == make_solver(run).fingerprint


def test_a_policy_option_of_the_wrong_type_is_refused(run):
    with pytest.raises(InputError, match="sampled must be true or false, not 'no'"):
        make_solver(run, sampled="no")
    with pytest.raises(InputError, match="normalize is the file"):
        make_solver("sb3:model.zip", normalize=True)


@pytest.mark.parametrize("gamma", [1.0, 0.9])  # compiled, and in Python
def test_es_refuses_a_generator_that_fails_on_some_seeds(gamma, tmp_path):
    chain = Instance.from_tables([[1.0], [2.0]], [[0.0], [0.0]], 1.0, edges=[(0, 1)])

    def generator(seed):
        return None if 2**33 < seed < 2**62 else chain

    generator.max_jobs, generator.max_cores = 2, 1
    with pytest.raises(InputError, match="expected an Instance"):
        train(tmp_path / "run", algo="es", generator=generator, gamma=gamma, steps=1, eval_instances=1)


def test_resuming_and_fine_tuning_and_an_edited_scenario(run, scenario, tmp_path):
    edited = tmp_path / "edited.toml"
    edited.write_text(SCENARIO)
    settings = TINY | {"scenario": edited, "algo": "maskable-ppo", "width": 8, "init_from": run}
    train(tmp_path / "tuned", **settings | {"steps": 0})
    assert make_solver(tmp_path / "tuned").fingerprint == make_solver(run).fingerprint
    assert train(tmp_path / "tuned", resume=True, **settings)["training"]["steps"] == 256 + 128
    edited.write_text(SCENARIO.replace("3x", "4x"))
    with pytest.raises(InputError, match="scenario, platform or generator may have changed"):
        train(tmp_path / "tuned", resume=True, steps=256)


def test_the_stored_online_run_plays_and_resumes(instance, tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "samples" / "training-v2", tmp_path / "run")
    assert make_solver(run).solve(instance, objective="misses").online
    assert train(run, resume=True, steps=64)["training"]["steps"] == 64  # so its instances are the same
    stored = make_config(run / "config.json").conditions[0]
    assert stored.pop("jobs") == "layers"
    first = "".join(f"{key} = {value!r}\n" for key, value in stored.items())
    settings = "envs = 2\nwidth = 2\nrollout_steps = 8\neval_instances = 1\n"
    (tmp_path / "first.toml").write_text(first + settings)
    assert train(run, tmp_path / "first.toml", resume=True, steps=80)["training"]["steps"] == 80
    assert make_config(run / "config.json", workload="ncf").conditions == ({"workload": "ncf"},)


@pytest.mark.parametrize("jobs", [{}, {"jobs": "layers"}, {"jobs": 2, "split": 1}])
def test_training_draws_the_instances_that_the_scenario_gives(scenario, jobs):
    drawn = make_generator(make_config(scenario=scenario, **jobs).conditions, None)(3)
    assert drawn.fingerprint == read_scenario(scenario).instance("S2", seed=3, **jobs).fingerprint


def test_a_users_network_and_reward_train_on_a_scenario_built_in_python(tmp_path):
    stream, steps = Scenario([Tenant("only", "ncf", count=3, jobs="layers")]), []
    own = {"network": Flat, "observation": "raw", "reward": lambda step: steps.append(step) or step.rewards}
    summary = train(
        tmp_path, algo="a2c", scenario=stream, window=2, max_jobs=12, env_version=0, **own, **TINY
    )
    assert summary["objective"] == "antt" and len(steps) == 32
    assert steps[0].observations["latency"].shape == (4, 12, 4)
    view = {"window": 2, "observation": "raw", "max_jobs": 12}
    model = load_model(tmp_path, SB3VecEnv(1, scenario=stream, **view), network=Flat)
    expected = episode(
        lambda seen: model.predict(seen, deterministic=True)[0],
        stream.instance("S2"),
        **view,
    )
    assert make_solver(tmp_path, network=Flat).solve(stream.instance("S2")).mapping == expected


def test_a_users_network_keeps_its_slots_on_a_stream_with_more_jobs(tmp_path):
    short, long = (Scenario([Tenant("only", "ncf", count=count, jobs="layers")]) for count in (1, 4))
    train(tmp_path, scenario=short, network=Flat, window="all", env_version=0, **TINY | {"steps": 0})
    window = short.instance("S2").num_jobs
    model = load_model(tmp_path, SB3VecEnv(1, scenario=short, window=None), network=Flat)
    expected = episode(
        lambda seen: model.predict(seen, deterministic=True)[0], long.instance("S2"), window=window
    )
    assert make_solver(tmp_path, network=Flat).solve(long.instance("S2")).mapping == expected


def test_a_sparse_scenario_trains_for_the_deadlines_that_most_draws_lack(tmp_path):
    rare = Tenant("rare", "ncf", rate=1, arrivals="poisson", deadline="2x")
    usual = Tenant("usual", "ncf", rate=50, arrivals="poisson", deadline="none")
    generator = ScenarioGenerator(Scenario([rare, usual], duration=0.01), "S2")
    assert sum(generator.first_draw(seed) is None for seed in range(10)) > 2
    summary = train(tmp_path, generator=generator, **TINY)
    assert (summary["objective"], summary["cost_models"]) == ("misses", ["traffic-v2"])
    assert summary["training"]["episodes"] > 0


@pytest.mark.parametrize("network", [None, Flat])
def test_evolution_follows_a_users_reward_either_way(network, tmp_path):
    tables = {"energy": [[1, 4]] * 6, "edges": [(job, job + 1) for job in range(5)]}
    instance = Instance.from_tables(
        np.ones((6, 2)), np.zeros((6, 2)), 1, **tables
    )  # the prior is indifferent

    def chain(seed):
        return instance

    chain.max_jobs, chain.max_cores = 6, 2
    settings = {"algo": "es", "generator": chain, "network": network, "window": 1, "envs": 8, "steps": 300}
    settings |= {"sigma": 0.3, "learning_rate": 0.5, "evaluations": 1, "eval_instances": 1}
    for core in (0, 1):
        train(tmp_path, overwrite=True, reward=lambda step, core=core: step.actions == core, **settings)
        queues = make_solver(tmp_path / LATEST, network=network).solve(instance).mapping.queues
        assert len(queues[core]) == 6


def test_an_outside_online_policy_gets_one_pass_in_its_own_environment(instance, tmp_path):
    regret = M3EOnlineEnv.feature_names.index("finish_regret")

    def logits(observations, masks):
        scores = 1 - 4 * observations.reshape(len(masks), 32, -1)[..., regret]
        return np.where(masks, np.hstack([scores, np.zeros((len(masks), 1))]), -np.inf)

    def act(observation):
        legal = np.append(observation.reshape(32, -1)[:, 0] > 0, True)
        return logits(observation[None], legal[None]).argmax()

    result = policy_solver(logits, environment="online").solve(instance, samples=50, objective="misses")
    assert (result.samples, result.online, result.mapping) == (1, True, episode(act, instance))

    model = PPO(PairPolicy, SB3VecEnv(1, instance=instance, window=3), policy_kwargs={"max_cores": 4})
    model.save(tmp_path / "model")
    expected = episode(lambda seen: model.predict(seen, deterministic=True)[0], instance, window=3)
    assert make_solver(f"sb3:{tmp_path}/model.zip").solve(instance, objective="antt").mapping == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"order": "ends"}, "order is for groups"),
        ({"group_size": 10}, "no effect beside scenario"),
        ({"init_from": "policy"}, "a policy for groups"),
        ({"environment": "groups"}, "settings are for groups"),
    ],
)
def test_settings_of_groups_are_refused_by_name(scenario, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", scenario=scenario, **TINY | settings)
    assert not (tmp_path / "run").exists()
