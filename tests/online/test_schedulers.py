"""`online-policy`, `tuned-rule` and `rolling-magma`."""

import dataclasses
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from agents import make_solver
from agents.online.policy import PRETRAINED, shipped_for
from agents.online.rolling_magma import known_jobs
from agents.online.scheduler import started
from agents.rl.policy import checkpoint
from agents.rl.policy.inference import score_online, weight_shapes
from m3e_env import InputError, Instance, Request, simulate
from tests.reference import random_requests


def missed(name, instance, **options):
    return make_solver(name, **options).solve(instance, objective="misses").value


@pytest.mark.parametrize(
    ("objective", "width"),
    [("misses", None), ("antt", None), ("makespan", None), ("misses", 1), ("misses", 6), ("misses", 33)],
)
def test_the_compiled_policy_acts_as_its_network_does_in_the_environment(objective, width):
    policy, rng = checkpoint.load_checkpoint(shipped_for(objective)), np.random.default_rng(0)
    if width:
        shapes = weight_shapes(width, "online").items()
        weights = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes}
        policy = dataclasses.replace(policy, weights=weights, window=3, env_version=0)
    instance = random_requests(width or 0, 80, 4)
    settings = {"window": policy.window, "observation": policy.view.observation, "objective": objective}
    env = gymnasium.make(f"m3e_env:M3EOnline-v{policy.env_version}", instance=instance, **settings)
    (observation, info), terminated = env.reset(), False
    while not terminated:
        scores = score_online(policy.weights, observation.reshape(1, *env.unwrapped.observation_shape))
        if policy.env_version and (env.unwrapped._episodes.state.cores["job"] < 0).all():  # one must start
            scores = np.where(env.unwrapped.action_masks(), scores[0], -np.inf)[:-1]
        observation, _, terminated, _, info = env.step(int(scores.argmax()))
    solver = make_solver("online-policy", path=policy if width else None)
    assert solver.solve(instance, objective=objective).mapping == info["mapping"]


def test_the_shipped_policy_is_small_and_needs_no_torch():
    assert 0 < sum(path.stat().st_size for path in PRETRAINED.glob("*.safetensors")) < 2**20
    program = (
        "import sys, agents, m3e_env; sys.modules['torch'] = None\n"
        "agents.make_solver('online-policy').solve(m3e_env.Instance.from_tables([[1, 2]], [[0, 0]], 1))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_policy_for_groups_is_refused():
    with pytest.raises(InputError, match="trained on scenarios"):
        make_solver("online-policy", path=checkpoint.PRETRAINED)


def test_tuned_rule_holds_back_a_job_that_would_swamp_an_urgent_one():
    requests = [Request([0], deadline=150), Request([1], deadline=10_000)]
    instance = Instance.from_tables([[100, 100]] * 2, [[4, 4]] * 2, 4, requests=requests, sharing="fair")
    assert (missed("edf", instance), missed("tuned-rule", instance)) == (0.5, 0)


def test_tuned_rule_keeps_the_last_core_from_a_long_hopeless_job_while_short_requests_come():
    short = [Request([job], 20 * job, 20 * job + 15) for job in range(1, 6)]
    latency, long = [[1000] * 2, *[[10] * 2] * 5, [1000] * 2], [Request([0], 25, 30), Request([6])]
    instance = Instance.from_tables(latency, [[0] * 2] * 7, 1, requests=[*long, *short])
    assert missed("edf", instance, hopeless_last=True) == pytest.approx(5 / 6)
    assert missed("tuned-rule", instance) == pytest.approx(1 / 6)


def test_rolling_magma_finds_a_plan_that_its_seeding_rules_miss():
    """The earlier job is a little faster on core 0, which the other one cannot do without."""
    requests = [Request([0], deadline=12), Request([1], deadline=13)]
    instance = Instance.from_tables([[10, 11], [10, 50]], [[0, 0]] * 2, 1, requests=requests)
    assert missed("edf", instance) == missed("srpt", instance) == 0.5
    assert missed("rolling-magma", instance) == 0


@pytest.mark.parametrize("objective", ["misses", "energy"])
def test_rolling_magma_ends_with_more_requests_than_a_plan_holds(objective):
    instance = random_requests(3, 60, 3)
    result = make_solver("rolling-magma", plan_samples=25, plan_requests=1).solve(
        instance, objective=objective
    )
    assert result.value == pytest.approx(simulate(instance, result.mapping).value(objective), rel=1e-12)


def test_rolling_magma_weighs_a_delay_by_the_whole_requests_time_alone():
    """At time 100 the long request has 10 of its 110 cycles left, and the new one needs 20."""
    requests = [Request([0, 1]), Request([2], arrival=100)]
    instance = Instance.from_tables([[100], [10], [20]], [[0]] * 3, 1, edges=[(0, 1)], requests=requests)
    assert make_solver("rolling-magma").solve(instance, objective="antt").mapping.queues == [[0, 2, 1]]


def test_the_known_jobs_have_forecasts_and_what_is_left_of_the_running_ones():
    requests = [Request([0, 1], deadline=50), Request([2], 4, 20, weight=3), Request([3], 5)]
    instance = Instance.from_tables(
        [[99, 99]] * 4,
        [[0, 0]] * 4,
        1,
        forecast=[[10, 10], [6, 7], [2, 3], [1, 1]],
        edges=[(0, 1)],
        requests=requests,
    )
    episodes = started(instance, None, "misses")
    episodes.step(np.array([1]))
    known = known_jobs(instance, episodes, 16)
    assert known.jobs.tolist() == [0, 2, 1]
    assert known.instance.times_alone().tolist() == [[np.inf, 6], [2, 3], [6, 7]]
    assert known.instance.edges.tolist() == [[0, 2]]
    assert [(r.deadline, r.weight) for r in known.instance.requests[1:]] == [(16, 3), (46, 1)]
