"""`group` on scenarios: its gradient, its credit, and whole runs."""

import itertools

import gymnasium
import numpy as np
import pytest

from agents import make_solver
from agents.online.network import new_lessons, packed, play
from agents.online.policy import shipped_for
from agents.online.scheduler import started
from agents.online.smooth_costs import request_costs
from agents.rl.policy.checkpoint import LATEST, load_checkpoint
from agents.rl.policy.inference import weight_shapes
from agents.rl.trainers.online_group import request_gains
from agents.rl.training import train
from m3e_bench.suites import train_generator
from m3e_env import InputError, Instance, Request, ScenarioGenerator, read_scenario, simulate
from m3e_env.base.random_stream import new_stream
from tests.reference import random_requests
from tests.rl.own_code import Flat

SHORT = {"scenario": "rush", "duration": "20 ms", "evaluations": 1, "eval_instances": 2}


def test_the_lessons_give_the_slope_of_the_expected_value():
    """Against central differences of the mean over drawn episodes, along the slope that they claim."""
    requests = [Request([job], 0, weight=1 + job) for job in range(4)]
    instance = Instance.from_tables([[4, 9], [3, 4], [2, 7], [5, 5]], np.zeros((4, 2)), 1, requests=requests)
    weights = {name: np.zeros(shape, np.float32) for name, shape in weight_shapes(1, "online").items()}
    centre = np.random.default_rng(0).normal(0, 0.1, (1, 32))
    episodes, lessons, first = started(instance, 4, "antt"), new_lessons(200, 32), np.zeros(1, np.int64)

    def drawn(direct):
        blocks, stream = packed(weights | {"direct.weight": direct.astype(np.float32)}), new_stream(1)
        for _ in range(4000):
            lessons.filled[0] = 0
            episodes.start(first, instance, None, owner=0)
            play(blocks, episodes, 99, 1.0, stream, lessons)
            count = lessons.filled[0]
            yield episodes.values[0], lessons.records["surprise"][:count] @ lessons.features[:count]

    values, surprises = map(np.array, zip(*drawn(centre), strict=True))
    slope = (values - values.mean()) @ surprises / len(values)
    step = 0.1 * slope / np.linalg.norm(slope)
    above, below = (np.mean([value for value, _ in drawn(centre + sign * step)]) for sign in (1, -1))
    assert (above - below) / 2 == pytest.approx(slope @ step, rel=0.2)


@pytest.mark.parametrize("objective", ["misses", "tardiness"])
def test_a_decision_is_credited_with_the_costs_that_are_still_open(objective):
    instance, rng = random_requests(4, 30, 2, ("requests", "dropping")), np.random.default_rng(0)
    graph = instance.graph
    ends = graph.arrival + np.minimum(graph.allowance, 9 * graph.path) * rng.uniform(
        0.6, 1.4, (3, len(graph.path))
    )
    ends[graph.droppable & (ends > graph.deadline)] = np.inf
    times = [np.sort(rng.uniform(0, graph.arrival.max() * 1.5, 7)) for _ in ends]
    costs = request_costs(instance, objective, ends, 0.01) * graph.weight / graph.weight.mean()
    expected = []
    for episode, moments in enumerate(times):
        for now in moments:
            gain, to_come = 0.0, itertools.count(1)
            for request in np.argsort(graph.arrival, kind="stable"):
                by_deadline, by_end = costs[:, :, request].mean(axis=1) - costs[:, episode, request]
                end, deadline = ends[episode, request], graph.deadline[request]
                end = deadline if end == np.inf else end
                if graph.arrival[request] > now:
                    gain += 0.9 ** next(to_come) * (by_deadline + by_end)
                else:
                    gain += by_deadline * (now < min(end, deadline)) + by_end * (now < end)
            expected.append(gain)
    assert np.isinf(ends).any()
    assert request_gains(instance, objective, ends, times, 0.9, 0.01) == pytest.approx(expected, abs=1e-12)


def test_a_run_halves_edfs_misses_and_resumes_to_the_same_weights(tmp_path):
    settings = SHORT | {
        "algo": "group",
        "steps": 500_000,
        "envs": 32,
        "learning_rate": 0.03,
        "evaluations": 2,
    }
    train(tmp_path / "whole", **settings)
    train(tmp_path / "parts", callback=lambda evaluation: evaluation.steps == 0, **settings)
    train(tmp_path / "parts", resume=True)
    whole, parts = (load_checkpoint(tmp_path / name / LATEST) for name in ("whole", "parts"))
    assert (whole.fingerprint, whole.view.observation) == (parts.fingerprint, "extended")

    instances = list(map(ScenarioGenerator("rush", "S2"), range(10)))
    learned, edf = (
        np.mean([solver.solve(instance).value for instance in instances])
        for solver in (make_solver(tmp_path / "whole"), make_solver("edf", hopeless_last=True))
    )
    assert learned < 0.5 * edf
    for sampled in (False, True):  # it keeps the features of its own objective
        own = make_solver(tmp_path / "whole", sampled=sampled)
        assert own.solve(instances[0], objective="makespan").mapping == own.solve(instances[0]).mapping


def test_a_policy_for_the_makespan_plays_a_stream_that_drops_requests():
    """Its own objective would refuse the instance, and its features count the jobs that are left."""
    solver, drawing = (make_solver(shipped_for("makespan"), sampled=sampled) for sampled in (False, True))
    for seed in range(3):
        instance = (
            read_scenario("rush", duration=0.02).with_late("drop").instance("S2", bandwidth=8, seed=seed)
        )
        assert simulate(instance, drawing.solve(instance).mapping).dropped.any()
        env = gymnasium.make("m3e_env:M3EOnline-v1", instance=instance, window=None)
        env.reset()
        while not env.step(solver.act(env))[2]:
            pass
        assert env.unwrapped.mapping == solver.solve(instance).mapping


@pytest.mark.parametrize("settings", [{"algo": "es", "linear_only": True}, {"algo": "ppo", "envs": 2}])
def test_fine_tuning_takes_the_shipped_weights_of_its_objective_with_their_shape(tmp_path, settings):
    settings = SHORT | settings | {"init_from": "online-policy", "objective": "tardiness", "steps": 64}
    train(tmp_path, **settings)
    train(tmp_path, resume=True, **settings)
    tuned, shipped = load_checkpoint(tmp_path / LATEST), load_checkpoint(shipped_for("tardiness"))
    assert tuned.weights["embed.weight"] == pytest.approx(shipped.weights["embed.weight"], abs=0.2)
    changed = {
        name for name in tuned.weights if not np.array_equal(tuned.weights[name], shipped.weights[name])
    }
    assert changed == ({"direct.weight"} if "linear_only" in settings else set(tuned.weights))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "group", "network": Flat}, "no network or reward of your own"),
        ({"algo": "group", "shaping": 1}, "group learns from whole episodes"),
        ({"linear_only": True}, "linear_only is for es"),
        ({"init_from": "online-policy", "observation": "features"}, "add --observation extended"),
    ],
)
def test_bad_settings_are_named(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, **SHORT | settings)


@pytest.mark.parametrize("kind", ["streams", "dropping", "batches"])
def test_the_broad_generators_range_widely_and_fit_their_limits(kind):
    generator = train_generator(f"broad-{kind}")
    drawn = [generator(2**32 + seed) for seed in range(40)]
    assert generator(2**32).fingerprint == drawn[0].fingerprint
    assert max(each.num_jobs for each in drawn) <= generator.max_jobs
    cores = {each.num_cores for each in drawn}
    assert min(cores) == 1 and 8 < max(cores) <= generator.max_cores
    for feature in ("allowed", "forecast", "sharing"):
        assert {feature in each.features for each in drawn} == {True, False}
    assert any("dropping" in each.features for each in drawn) == (kind == "dropping")
    if kind != "batches":
        missed = [simulate(each, make_solver("edf").solve(each).mapping).value("misses") for each in drawn]
        assert min(missed) == 0 and max(missed) > 0.6
