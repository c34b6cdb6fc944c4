"""The extended observation: its names, the arrival model and the prices."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from scipy.optimize import linprog

from m3e_env import InputError, Instance, Request
from tests.envs.playing import legal_action
from tests.envs.test_online_v1 import plain
from tests.reference import random_requests


def make(instance, objective="misses", observation="extended"):
    return gymnasium.make(
        "m3e_env:M3EOnline-v1", instance=instance, objective=objective, observation=observation
    ).unwrapped


def named(env, observation):
    """Each feature as (slots, cores), off the stored scale."""
    pairs = plain(observation).reshape(env.observation_shape)
    return dict(zip(env.feature_names, np.moveaxis(pairs, 2, 0), strict=True))


def at_last_request(arrivals, times, allowed, cores=1):
    """The features of the last of these one-job requests, which finds the chip idle."""
    requests = [
        Request([job], at, at + due) for job, (at, due) in enumerate(zip(arrivals, allowed, strict=True))
    ]
    latency = np.tile(np.array(times, float)[:, None], cores)
    env = make(Instance.from_tables(latency, 0 * latency, 1, requests=requests))
    observation, _ = env.reset()
    for _ in arrivals[1:]:
        observation = env.step(int(env.action_masks().argmax()))[0]
    return {name: values[0, 0] for name, values in named(env, observation).items()}


@pytest.mark.parametrize("objective", ["misses", "antt", "makespan"])
def test_the_first_half_is_the_usual_observation_and_no_unit_changes_the_second(objective):
    instance, rng = random_requests(2, 30, 3), np.random.default_rng(0)
    requests = [
        dataclasses.replace(each, arrival=8 * each.arrival, deadline=each.deadline and 8 * each.deadline)
        for each in instance.requests
    ]
    slower = dataclasses.replace(
        instance, latency=8 * instance.latency, forecast=8 * instance.forecast, requests=requests
    )
    envs = make(instance, objective), make(slower, objective), make(instance, objective, "features")
    assert len(set(envs[0].feature_names)) == 64
    assert envs[0].feature_names[:32] == envs[2].feature_names
    seen, varied = [env.reset()[0] for env in envs], np.zeros(64, bool)
    while envs[0].mapping is None:
        pairs = seen[0].reshape(-1, 64)
        assert seen[0] in envs[0].observation_space
        assert np.array_equal(pairs[:, :32].ravel(), seen[2])
        assert not pairs[pairs[:, 0] == 0].any()
        assert seen[1] == pytest.approx(seen[0], abs=1e-5)
        varied |= pairs.any(axis=0)
        action = legal_action(envs[0], rng)
        seen = [env.step(action)[0] for env in envs]
    assert varied[32:].sum() >= 20


def test_groups_have_no_extended_observation():
    with pytest.raises(InputError, match="unknown observation 'extended'"):
        gymnasium.make("m3e_env:M3E-v0", observation="extended")


@pytest.mark.parametrize(("length", "blocked"), [(30, 0), (44, 0), (55, 1 + 0.5 * 10 / 100)])
def test_a_job_threatens_the_next_frame_if_it_outlasts_its_slack(length, blocked):
    """Frames come every 100 cycles with 5 to spare, and the next is due 40 after this job could start."""
    features = at_last_request([0, 100, 200, 300, 360], [10] * 4 + [length], [15] * 4 + [10**6])
    assert features["regularity"] == 4
    assert features["next_frame"] == pytest.approx(8 * length / (length + 40), rel=1e-5)
    assert features["threat"] == pytest.approx(8 * blocked, rel=1e-5)
    assert features["chip_threat"] == pytest.approx(32 * blocked, rel=1e-5)
    spare_core = at_last_request([0, 100, 200, 300, 360], [10] * 4 + [length], [15] * 4 + [10**6], cores=2)
    assert spare_core["chip_threat"] == 0


def test_random_arrivals_are_told_from_bursts_and_their_rate_is_found():
    rng, found = np.random.default_rng(0), {}
    for name, gaps in {
        "poisson": lambda: rng.exponential(1e6, 64),
        "bursty": lambda: rng.exponential(np.where(rng.random(64) < 1 / 8, 7.3e6, 1e5)),
    }.items():
        found[name] = []
        for _ in range(8):
            arrivals = np.cumsum(gaps() + 2)
            arrivals[-1] += 1e6 * (name == "bursty")
            found[name].append(at_last_request(arrivals, [1] * 63 + [2e6], [1] * 63 + [1e12]))
    mean = {name: {key: np.mean([f[key] for f in each]) for key in each[0]} for name, each in found.items()}
    assert mean["poisson"]["regularity"] == mean["bursty"]["regularity"] == 4 / 64  # the last, seen once
    assert mean["poisson"]["burstiness"] / 8 < 0.08 and mean["bursty"]["burstiness"] / 8 > 0.5
    assert mean["poisson"]["threat"] / 8 == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("bandwidth", [0.4, 50])
def test_the_horizon_is_near_the_linear_programs_and_the_memory_has_a_price_only_if_it_binds(bandwidth):
    rng, jobs, cores = np.random.default_rng(1), 80, 3
    latency = rng.lognormal(3, 0.5, (jobs, cores)) * [1, 1, 4]
    demand = rng.uniform(0.2, 0.4, (jobs, cores))
    env = make(Instance.from_tables(latency, demand, bandwidth), "makespan")
    features = {name: values[0, 0] for name, values in named(env, env.reset()[0]).items()}
    loads = [
        *((latency * np.eye(cores)[core]).ravel() for core in range(cores)),
        (latency * demand).ravel() / bandwidth,
    ]
    best = linprog(
        [0] * latency.size + [1],
        A_ub=np.column_stack([loads, -np.ones(cores + 1)]),
        b_ub=np.zeros(cores + 1),
        A_eq=np.column_stack([np.kron(np.eye(jobs), np.ones(cores)), np.zeros(jobs)]),
        b_eq=np.ones(jobs),
    ).fun
    horizon = features["horizon"] * latency.min(axis=1).max()
    assert best <= horizon < 1.2 * best
    assert features["memory_price"] / 8 > 0.5 if bandwidth < 1 else features["memory_price"] / 8 < 0.01
