"""Conversations that differ only in an answer's length look the same until the shorter one ends."""

import gymnasium
import numpy as np
import pytest

from agents import make_solver, solver_names
from m3e_env import Layer, Scenario, Tenant, Workload, simulate
from tests.envs.playing import assert_same
from tests.language.small import CHIP, MODEL

SHORT = 6
ONLINE = [name for name in solver_names() if make_solver(name).online]


def scenario(folder, tokens):
    """The second conversation's answer has `tokens`. They come too slowly for their deadlines."""
    (folder / "t.csv").write_text(f"time_us,n,m\n0,30,3\n10,12,{tokens}\n20,9,2\n")
    chat = Tenant(
        "chat", MODEL, trace=folder / "t.csv", prompt="n", tokens="m", deadline=1e-4, token_deadline=5e-5
    )
    eyes = Tenant("eyes", Workload("eyes", [Layer.conv(16, 16, 32, 3)] * 2), rate=1e4, count=3)
    return Scenario([chat, eyes], 3e-4, noise=0.2)


def last_short_token(instance):
    return next(index for index, each in enumerate(instance.requests) if each.token == SHORT)


@pytest.mark.parametrize("name", ONLINE)
def test_no_online_scheduler_acts_otherwise(name, tmp_path):
    options = {"plan_samples": 30} if name == "rolling-magma" else {}
    starts, ends = [], []
    for tokens in (SHORT, 1100 if name == "edf" else 15):  # the first passes into another span of contexts
        instance = scenario(tmp_path, tokens).instance(CHIP)
        schedule = simulate(instance, make_solver(name, **options).solve(instance).mapping)
        ends.append(schedule.request_end[last_short_token(instance)])
        early = np.flatnonzero(schedule.start < ends[0])
        starts.append([(instance.job_names[job], schedule.core[job], schedule.start[job]) for job in early])
    assert len(starts[0]) > 40
    assert starts[0] == starts[1]


@pytest.mark.parametrize(("observation", "objective"), [("features", "tardiness"), ("raw", "antt")])
def test_the_environment_shows_and_charges_the_same(observation, objective, tmp_path):
    played = []
    for tokens in (SHORT, 15):
        source = scenario(tmp_path, tokens)
        sizes = {"max_jobs": 600, "max_edges": 2000} if observation == "raw" else {}
        env = gymnasium.make(
            "m3e_env:M3EOnline-v0", scenario=source, platform=CHIP, jobs="auto", objective=objective,
            observation=observation, **sizes,
        ).unwrapped  # fmt: skip
        env.reset(seed=0)
        steps, done, weights = [], False, len(env.instance.requests)
        while not done:
            seen, reward, done, _, info = env.step(int(np.flatnonzero(env.action_masks())[0]))
            steps.append((gymnasium.spaces.flatten(env.observation_space, seen), reward * weights))
        schedule = simulate(env.instance, info["mapping"])
        assert -sum(reward for _, reward in steps) / weights == pytest.approx(schedule.value(objective))
        played.append((steps, schedule))
    (short, schedule), (long, _) = played
    before = np.count_nonzero(schedule.start < schedule.request_end[last_short_token(schedule.instance)]) - 1
    assert before > 40
    assert all(np.array_equal(a[0], b[0]) for a, b in zip(short[:before], long, strict=False))
    assert [each[1] for each in short[:before]] == pytest.approx([each[1] for each in long[:before]])
    assert not np.array_equal(short[before][0], long[before][0])


@pytest.mark.parametrize("observation", ["features", "extended", "raw"])
@pytest.mark.parametrize("objective", ["misses", "antt", "makespan"])
def test_nor_does_version_1_tell_by_its_rewards_masks_or_infos(observation, objective, tmp_path):
    short, long = (
        gymnasium.make(
            "m3e_env:M3EOnline-v1", scenario=scenario(tmp_path, tokens), platform=CHIP, objective=objective,
            observation=observation,
        ).unwrapped
        for tokens in (SHORT, 15)
    )  # fmt: skip
    ours, theirs, compared = short.reset(seed=0), long.reset(seed=0), 0
    ends = short._episodes.state.requests["end"][0]
    while ends[last_short_token(short.instance)] == np.inf:
        assert_same([ours, short.action_masks()], [theirs, long.action_masks()])
        action, compared = int(short.action_masks().argmax()), compared + 1
        ours, theirs = short.step(action), long.step(action)
    assert compared > 20
