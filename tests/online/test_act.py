"""`solver.act(env)`: what a solver would do now."""

import gymnasium
import numpy as np
import pytest

from agents import make_solver, policy_solver
from m3e_env import InputError, Instance, Mapping, Request, simulate
from m3e_env.base.errors import notify
from tests.reference import random_requests

ID = "m3e_env:M3EOnline-v1"


def followed(act, env):
    """The schedule, and the actions, from stepping with `act`."""
    actions, ended = [], False
    env.reset()
    while not ended:
        actions.append(act(env))
        assert env.unwrapped.action_masks()[actions[-1]]
        _, _, ended, _, info = env.step(actions[-1])
    return simulate(env.unwrapped.instance, info["mapping"]), actions


def by_features():
    def logits(observations, masks):
        return np.pad(9 - observations.reshape(len(masks), -1, 32)[..., 2], ((0, 0), (0, 1)))

    return policy_solver(logits, environment="online", version=1, window=3)


@pytest.mark.parametrize(
    "name", ["edf", "prema", "moca", "tuned-rule", "online-policy", "ahead", "rolling-magma", "own"]
)
@pytest.mark.parametrize("version", [0, 1])
def test_stepping_with_act_gives_the_solvers_schedule(name, version):
    others = {"own": by_features, "ahead": lambda: make_solver("online-policy", lookahead=300)}
    solver = others[name]() if name in others else make_solver(name)
    for seed in range(3):
        instance = random_requests(seed, 20, 3)
        env = gymnasium.make(f"m3e_env:M3EOnline-v{version}", instance=instance, window=None, max_cores=4)
        own = simulate(instance, solver.solve(instance).mapping)
        for _ in range(2):
            schedule, _ = followed(solver.act, env)
            assert np.array_equal(schedule.core, own.core) and schedule.start == pytest.approx(own.start)


def test_outside_the_window_a_solver_chooses_among_the_jobs_on_offer(caplog):
    notify.cache_clear()
    requests = [Request([job], 0, 100 + job) for job in range(3)]
    instance = Instance.from_tables([[30], [20], [10]], [[0]] * 3, 1, requests=requests)
    schedule, _ = followed(make_solver("srpt").act, gymnasium.make(ID, instance=instance, window=2))
    assert schedule.queues == [[1, 2, 0]]
    assert "outside the window" in caplog.text


def test_a_batch_gets_each_episodes_action():
    solver, envs = make_solver("tuned-rule"), gymnasium.make_vec(ID, 3, duration=0.005)
    singles = [gymnasium.make(ID, duration=0.005) for _ in range(3)]
    envs.reset(seed=5)
    for seed, env in enumerate(singles, 5):
        env.reset(seed=seed)
    for _ in range(12):
        actions = solver.act(envs)
        assert actions.tolist() == [solver.act(env) for env in singles]
        envs.step(actions)
        for env, action in zip(singles, actions, strict=True):
            env.step(action)


def test_a_clairvoyant_plan_is_followed_where_it_can_be():
    solver, instance = make_solver("heft"), random_requests(1, 20, 3)
    schedule, _ = followed(solver.act, gymnasium.make("m3e_env:M3EOnline-v0", instance=instance, window=None))
    assert schedule.start == pytest.approx(simulate(instance, solver.solve(instance).mapping).start)


@pytest.mark.parametrize(
    ("arrival", "window", "why"), [(0, 1, "a job that is not in the window"), (5, 4, "every core to idle")]
)
def test_where_it_cannot_a_notice_says_so(arrival, window, why, caplog):
    notify.cache_clear()
    requests = [Request([0], 0, 50), Request([1], arrival, 90)]
    env = gymnasium.make(
        ID, instance=Instance.from_tables([[10]] * 2, [[0]] * 2, 1, requests=requests), window=window
    )
    plan = Mapping([[1, 0]])
    assert followed(lambda env: env.unwrapped.action_towards(plan), env)[1] == [0, 0]
    assert why in caplog.text


def test_act_needs_a_running_online_episode():
    with pytest.raises(InputError, match="act takes M3EOnline"):
        make_solver("edf").act(gymnasium.make("m3e_env:M3E-v0", group_size=3))
    with pytest.raises(gymnasium.error.ResetNeeded):
        make_solver("edf").act(gymnasium.make(ID))
