"""Evolution strategies: the costs, the step, the varied instances and a whole run."""

import math

import numpy as np
import pytest

from agents import make_solver
from agents.online.evolution import costs_of, uphill
from agents.online.variation import varied
from agents.rl.policy.checkpoint import load_checkpoint
from agents.rl.training import train
from m3e_env import InputError, Instance, Request, read_scenario
from tests.reference import random_requests

SETTINGS = {
    "scenario": "squeezenet:rate=900:arrivals=poisson:deadline=2x,dlrm:rate=999:arrivals=poisson:deadline=2x",
    "duration": "8 ms",
    "platform": "S2",
    "bandwidth": 16,
    "algo": "es",
    "envs": 32,
    "evaluations": 2,
}


def test_a_cost_counts_misses_smoothly_and_delay_a_little():
    requests = [Request([0], deadline=20, weight=3), Request([1], arrival=5)]
    instance = Instance.from_tables([[10], [10]], [[0], [0]], 1, requests=requests)
    costs = costs_of(instance, "misses", np.array([[10.0, 25], [40, 15]]), np.zeros(2), patience=0.01)
    early, late = 0.5 / (1 + 2**8), 0.5 + 0.5 / (1 + 0.5**8) + 0.01 * (math.log(4) + 3 / 16)
    assert costs == pytest.approx([(3 * early + 0.1 * (math.log(2) + 1 / 16)) / 4, 3 * late / 4])


def test_uphill_is_along_the_gradient_and_zero_on_a_plateau():
    rng = np.random.default_rng(0)
    gradient, noise = rng.normal(size=5), rng.normal(size=(100, 4, 5))
    costs = [
        np.ravel([(offset + row @ gradient, offset - row @ gradient) for row in rows])
        for offset, rows in enumerate(noise)
    ]
    found = uphill(noise.reshape(-1, 5), costs)
    assert found @ gradient > 0.97 * np.linalg.norm(found) * np.linalg.norm(gradient)
    assert not uphill(noise[0], [np.ones(8)]).any()


def test_varied_instances_keep_their_jobs_and_differ_in_all_else():
    rng, instance = np.random.default_rng(0), random_requests(0, 20, 3, ("edges", "requests", "sharing"))
    others = [varied(instance, rng) for _ in range(100)]
    for other in others:
        assert [request.jobs for request in other.requests] == [request.jobs for request in instance.requests]
        assert np.array_equal(other.edges, instance.edges)
    assert {other.num_cores for other in others} == {1, 2, 3, 4, 5, 6}
    assert {other.sharing for other in others} == {"fair", "proportional"}
    assert {np.isfinite(other.graph.deadline).any() for other in others} == {True, False}
    restricted = random_requests(0, 20, 3)
    assert np.array_equal(varied(restricted, rng).allowed, restricted.allowed)


def test_as_frames_a_request_is_due_when_its_tenants_next_one_comes():
    instance = read_scenario("ncf:rate=400,dlrm:rate=100:deadline=9x", duration=0.03).instance("S2")
    rng, tightest = np.random.default_rng(0), []
    for other in (varied(instance, rng) for _ in range(60)):
        graph, tenants = other.graph, np.array([other.tenants[each.jobs[0]] for each in other.requests])
        own = [tenants == tenant for tenant in set(tenants)]
        if all(graph.deadline[its][:-1] == pytest.approx(graph.arrival[its][1:]) for its in own):
            assert np.array_equal(other.latency, instance.latency)
            tightest.append(((graph.deadline - graph.arrival) / graph.alone).min())
    assert 15 < len(tightest) < 35
    assert 0.8 < min(tightest) < 1 < 1.5 < max(tightest) < 1.75


def test_requests_that_all_come_at_once_have_no_gaps_and_still_vary():
    rng, instance = np.random.default_rng(0), read_scenario("ncf,dlrm").instance("S2")
    assert not any(varied(instance, rng).graph.arrival.any() for _ in range(20))


def test_a_run_learns_to_beat_edf_on_unseen_streams_and_resumes_to_the_same_weights(tmp_path):
    settings = SETTINGS | {"steps": 600_000, "eval_instances": 16, "variation": 0.1}
    train(tmp_path / "whole", **settings)
    train(tmp_path / "parts", callback=lambda evaluation: evaluation.steps == 0, **settings)
    train(tmp_path / "parts", resume=True)
    whole, parts = (load_checkpoint(tmp_path / name / "latest.safetensors") for name in ("whole", "parts"))
    assert (whole.fingerprint, whole.training.algo) == (parts.fingerprint, "es")

    scenario = read_scenario(SETTINGS["scenario"], duration=SETTINGS["duration"])
    instances = [scenario.instance("S2", bandwidth=16, seed=seed) for seed in range(20)]
    learned, edf = (
        np.mean([solver.solve(instance, objective="misses").value for instance in instances])
        for solver in (make_solver(tmp_path / "whole"), make_solver("edf", hopeless_last=True))
    )
    assert learned < 0.8 * edf


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"group_rollouts": 3}, "must be even"), ({"sigma": 0}, "sigma"), ({"variation": 2}, "at most 1")],
)
def test_bad_settings_are_named(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, **SETTINGS | settings)
