"""What M3EOnline-v1 changes: its frozen default, its rewards, its raw state, and that no future shows."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from agents import make_solver
from m3e_env import InputError, Instance, M3EOnlineEnv, Request, simulate
from m3e_env.envs.online.scaled import JOB_COLUMNS
from tests.envs.playing import assert_same, legal_action, play
from tests.reference import random_requests

ID = "m3e_env:M3EOnline-v1"
TRAINING = 2**33


def make(**arguments):
    return gymnasium.make(ID, **arguments).unwrapped


def test_the_default_is_frozen():
    env = make()
    env.reset(seed=0)
    assert (env.window, env.objective, env.action_space.n) == (4, "misses", 17)
    assert env.instance.fingerprint == "4a6ff18c12f1d15e141a0ca7980b059e"
    assert sum(space.low.nbytes for space in make(observation="raw").observation_space.values()) < 32_000


def test_the_default_is_not_won_by_accident():
    envs, rng = gymnasium.make_vec(ID, 24), np.random.default_rng(0)
    envs.reset(seed=TRAINING)
    edf, tuned = (
        np.mean([make_solver(name).solve(each).value for each in envs.instances])
        for name in ("edf", "tuned-rule")
    )
    assert 0.35 < edf < 0.5
    episodes = envs._episodes
    for choose in (lambda masks: masks, lambda masks: masks * rng.random(masks.shape)):
        envs.reset(seed=TRAINING)
        while not episodes.finished.all():
            episodes.step(choose(episodes.masks()).argmax(1))
        assert episodes.values.mean() > 2 * tuned


@pytest.mark.parametrize(
    "arguments", [{}, {"observation": "extended"}, {"observation": "raw"}, {"window": None, "max_jobs": 5}]
)
def test_the_checker_passes(arguments):
    check_env(make(duration=0.005, **arguments), skip_render_check=True)


def test_a_miss_costs_its_weight_and_a_wait_on_an_idle_chip_starts_a_job():
    requests = [Request([0], 0, 5, weight=3), Request([1], 100, 120)]
    env = make(instance=Instance.from_tables([[10], [10]], [[0], [0]], 1, requests=requests))
    env.reset()
    first, last = (env.step(env.action_space.n - 1) for _ in range(2))
    assert (first[1], first[4]["scale"], last[1], last[2]) == (-3, 1, 0, True)
    assert (last[4]["value"], last[4]["scale"]) == (0.75, 0.25)


@pytest.mark.parametrize("objective", ["misses", "tardiness", "antt", "makespan", "energy", "edp"])
def test_the_return_is_minus_the_objective_over_the_last_scale(objective):
    for seed in range(4):
        env = make(instance=random_requests(seed, 20, 3), objective=objective)
        env.reset()
        steps = play(env, np.random.default_rng(seed))
        info = steps[-1][4]
        assert info["value"] == pytest.approx(simulate(env.instance, info["mapping"]).value(objective))
        assert sum(step[1] for step in steps) == pytest.approx(-info["value"] / info["scale"])


def with_a_later_request(instance, arrival):
    jobs = instance.num_jobs
    names = ["latency", "forecast", "demand", "energy", *["allowed"] * (instance.allowed is not None)]
    tables = {name: getattr(instance, name)[[*range(jobs), 0, 1, 2]] for name in names}
    requests = [*instance.requests, Request(range(jobs, jobs + 3), arrival, arrival + 9, weight=7)]
    return dataclasses.replace(instance, **tables, job_names=(), tenants=(), macs=None, requests=requests)


@pytest.mark.parametrize("objective", ["misses", "tardiness", "antt", "makespan", "edp"])
@pytest.mark.parametrize("observation", ["features", "extended", "raw"])
@pytest.mark.parametrize("window", [4, None])
def test_streams_that_are_equal_up_to_a_time_look_the_same_up_to_it(objective, observation, window):
    compared = 0
    for seed in range(4):
        instance, rng = random_requests(seed, 20, 3), np.random.default_rng(seed)
        time = instance.graph.arrival.max() + (20 if seed % 2 else 1e4)
        settings = {"objective": objective, "observation": observation, "window": window}
        short, long = (
            make(instance=each, **settings) for each in (instance, with_a_later_request(instance, time))
        )
        assert (short.observation_space, short.action_space) == (long.observation_space, long.action_space)
        ours, theirs = short.reset(), long.reset()
        while long._episodes.makespans[0] < time:
            assert_same([ours, short.action_masks()], [theirs, long.action_masks()])
            action, compared = legal_action(short, rng), compared + 1
            ours, theirs = short.step(action), long.step(action)
    assert compared > 50


def plain(values):
    """The inverse of the stored scale."""
    whole, part = np.divmod(np.abs(values.astype(float)), 1)
    return np.sign(values) * (2**whole * (1 + part) - 1)


@pytest.mark.parametrize("seed", range(4))
def test_the_raw_rows_are_the_slots_the_cores_and_the_other_jobs_to_start(seed):
    instance, rng = random_requests(seed, 20, 3), np.random.default_rng(seed)
    env, cramped = (make(instance=instance, observation="raw", window=2, max_jobs=rows) for rows in (20, 1))
    (raw, _), (few, _), state, graph = env.reset(), cramped.reset(), env._episodes.state, instance.graph
    allowed, edges = np.isfinite(instance.times_alone()), set(map(tuple, instance.edges.tolist()))
    while env.mapping is None:
        record, of_requests = state.episodes[0], state.requests[0]
        shown = [*env.slot_jobs, *state.cores["job"][0]]
        others = [
            j for j in range(20) if of_requests["known"][graph.request[j]] and state.jobs["core"][0, j] < 0
        ]
        others.sort(key=lambda job: tuple(of_requests[["hopeless", "known"]][graph.request[job]]))
        jobs = np.array([*shown, *(job for job in others if job not in shown), *[-1] * 20][:25])
        real, unit = jobs >= 0, record["seen_length"] / record["seen"]
        column = dict(zip(JOB_COLUMNS, plain(raw["jobs"]).T, strict=True))
        due_in = np.nan_to_num(graph.deadline[graph.request[jobs]] - record["now"], posinf=0)
        assert np.array_equal(column["valid"], real)
        assert column["due_in"] == pytest.approx(due_in * real / unit, abs=1e-4)
        costs = np.stack([instance.forecast / unit, instance.demand / instance.bytes_per_cycle], -1)
        expected = (costs * allowed[..., None])[jobs] * real[:, None, None]
        assert plain(raw["pairs"][..., 1:3]) == pytest.approx(expected, abs=1e-4)
        assert raw["precedes"].tolist() == [[(a, b) in edges for b in jobs] for a in jobs]
        owners = graph.request[jobs]
        assert np.array_equal(raw["same_request"], (owners[:, None] == owners) & real & real[:, None])
        assert np.array_equal(few["jobs"], raw["jobs"][:6])
        assert plain(few["chip"])[3] * 6 == pytest.approx(real[6:].sum(), abs=1e-4)
        action = legal_action(env, rng)
        raw, few = env.step(action)[0], cramped.step(action)[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"version": 2}, "version"), ({"version": 1, "max_edges": 9}, "max_edges is for M3EOnline-v0")],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        M3EOnlineEnv(**arguments)
