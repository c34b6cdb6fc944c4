"""`online-policy` with more time: look-ahead, and the best of several passes."""

import dataclasses

import numpy as np
import pytest

from agents import make_solver
from agents.online.policy import is_known_in_full
from m3e_bench.suites import train_generator
from m3e_env import InputError, Instance, Request, simulate
from tests.reference import random_requests


def all_at_once(seed, jobs=24, cores=3, features=("edges", "requests", "allowed", "sharing")):
    """Known in full: no request waits for an arrival, or for another request."""
    instance = random_requests(seed, jobs, cores, features)
    requests = [
        dataclasses.replace(each, arrival=0, deadline=each.deadline and 2 * (each.deadline - each.arrival))
        for each in instance.requests
    ]
    owners = instance.graph.request[instance.edges]
    return dataclasses.replace(
        instance, requests=requests, edges=instance.edges[owners[:, 0] == owners[:, 1]]
    )


def values(instances, objective, samples=1, **options):
    solver = make_solver("online-policy", **options)
    results = [solver.solve(each, samples, objective=objective) for each in instances]
    for result in results:
        assert result.value == pytest.approx(simulate(result.instance, result.mapping).value(objective))
    return np.array([result.value for result in results])


def test_where_the_rehearsal_is_exact_look_ahead_shortens_the_makespan():
    instances = [all_at_once(seed) for seed in range(25)]
    ratios = values(instances, "makespan", lookahead=2000) / values(instances, "makespan")
    assert ratios.mean() < 0.98 and (ratios > 1 + 1e-9).sum() <= 1


def test_look_ahead_misses_fewer_frames():
    generator = train_generator("realtime-v2")
    drawn = (generator(2**33 + seed) for seed in range(150))
    instances = [each for each in drawn if each.name.startswith("frames") and each.num_jobs < 500]
    assert values(instances, "misses", lookahead=600).mean() < 0.9 * values(instances, "misses").mean()


@pytest.mark.parametrize("objective", ["misses", "tardiness"])
def test_look_ahead_plays_any_instance_and_follows_its_seed(objective):
    features = ("edges", "requests", "allowed", "forecast", "sharing", "dropping")
    instances = [random_requests(seed, 40, 1 + seed % 4, features, seed % 2) for seed in range(12)]
    assert np.array_equal(*(values(instances, objective, lookahead=400) for _ in range(2)))


@pytest.mark.parametrize(("jobs", "size"), [(2100, 700), (140, 1)])
def test_more_than_a_rehearsal_holds_is_played_without_one_until_it_fits(jobs, size):
    requests = [Request(range(first, first + size)) for first in range(0, jobs, size)]
    edges = [(job, job + 1) for job in range(jobs) if (job + 1) % size]
    instance = Instance.from_tables(
        np.ones((jobs, 2)), np.zeros((jobs, 2)), 1, requests=requests, edges=edges
    )
    assert values([instance], "makespan", lookahead=10**4 if size == 1 else 300)[0] <= 2 * jobs / 3


def test_further_passes_improve_an_instance_that_is_known_in_full():
    instances = [all_at_once(seed) for seed in range(10)]
    ratios = values(instances, "makespan", 30) / values(instances, "makespan")
    assert ratios.max() <= 1 and ratios.mean() < 0.98
    assert make_solver("online-policy").solve(instances[0], 30, objective="makespan").samples == 30
    assert make_solver("online-policy").solve(instances[0]).samples == 1


@pytest.mark.parametrize(
    "change",
    [
        {"requests": [Request([0]), Request([1], arrival=1)]},
        {"edges": [(0, 1)]},
        {"forecast": [[2], [3]]},
    ],
    ids=["arrival", "follower", "forecast"],
)
def test_any_other_gets_one_pass(change):
    known = Instance.from_tables([[2], [5]], [[0], [0]], 1, requests=[Request([0]), Request([1])])
    assert is_known_in_full(known)
    result = make_solver("online-policy").solve(dataclasses.replace(known, **change), 9, objective="makespan")
    assert result.samples == 1


@pytest.mark.parametrize("lookahead", [-1, 0.5, True, 10**8])
def test_a_bad_budget_is_named(lookahead):
    with pytest.raises(InputError, match="lookahead must be a whole number"):
        make_solver("online-policy", lookahead=lookahead)
