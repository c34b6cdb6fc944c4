"""The named rules, on cases small enough to work out by hand."""

import pytest

from agents import make_solver
from agents.online.rules import RULES
from m3e_env import InputError, Instance, Request, simulate
from tests.reference import random_requests


def one_core(*requests, blocker=100):
    """Job 0 holds the core while the others, each (latency, arrival, deadline, weight), arrive."""
    latency = [[blocker], *([each[0]] for each in requests)]
    listed = [Request([0]), *(Request([job], *each[1:]) for job, each in enumerate(requests, 1))]
    return Instance.from_tables(latency, [[0]] * len(latency), 1, requests=listed)


def queues(name, instance, **options):
    return make_solver(name, **options).solve(instance, objective="misses").mapping.queues


@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("online-fcfs", [1, 2, 3, 4]),
        ("edf", [2, 4, 3, 1]),
        ("srpt", [3, 2, 1, 4]),
        ("least-slack", [4, 2, 3, 1]),
        ("prema", [1, 3, 2, 4]),  # tokens at time 100: 39, 5.9, 10.7 and 2.1
        ("moca", [1, 3, 2, 4]),  # scores at time 100: 12.3, 5.9, 10.7 and 2.1
    ],
)
def test_each_rule_has_its_order(name, order):
    instance = one_core((30, 1, 900, 9), (20, 2, 500, 1), (10, 3, 700, 1), (90, 4, 550, 1))
    assert queues(name, instance) == [[0, *order]]


def test_prema_takes_the_shortest_of_a_band_where_moca_takes_the_highest_score():
    instance = one_core((40, 99, None, 8), (20, 99, None, 4))
    assert queues("prema", instance) == [[0, 2, 1]]
    assert queues("moca", instance) == [[0, 1, 2]]


def test_moca_puts_a_compute_heavy_job_beside_a_memory_heavy_one():
    requests = [Request([job], weight=3 - job) for job in range(3)]
    instance = Instance.from_tables([[10, 10]] * 3, [[4, 4], [4, 4], [1, 1]], 5, requests=requests)
    assert queues("moca", instance) == [[0, 1], [2]]
    assert queues("prema", instance) == [[0, 2], [1]]


def test_a_hopeless_request_goes_last_on_request():
    instance = one_core((10, 1, 105, 1), (10, 2, 115, 1))
    assert make_solver("edf").solve(instance, objective="misses").value == 1
    assert make_solver("edf", hopeless_last=True).solve(instance, objective="misses").value == 0.5


@pytest.mark.parametrize("name", RULES)
def test_a_job_waits_for_a_busy_core_if_that_is_sooner_and_counts_those_ahead_of_it(name):
    instance = Instance.from_tables([[10, 25]] * 3, [[0, 0]] * 3, 1)
    assert queues(name, instance) == [[0, 1], [2]]


@pytest.mark.parametrize("name", RULES)
def test_a_result_is_one_online_sample_with_its_decisions(name):
    instance = random_requests(1, 60, 3)
    result = make_solver(name).solve(instance, objective="antt")
    assert (result.online, result.samples) == (True, 1)
    assert result.value == simulate(instance, result.mapping).value("antt")
    assert result.details["decisions"] >= 60
    assert 0 < result.details["decision_seconds"] * result.details["decisions"] <= result.seconds


def test_a_bad_option_is_named():
    with pytest.raises(InputError, match="hopeless_last must be true or false"):
        make_solver("edf", hopeless_last="yes")
