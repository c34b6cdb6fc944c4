"""No online solver's decision changes before a difference could be seen."""

import dataclasses

import numpy as np
import pytest

from agents import make_solver, solver_names
from agents.online.priorities import RULES
from m3e_env import Request, simulate
from tests.reference import random_requests

SOLVERS = [
    *((rule, {"hopeless_last": last}) for rule in RULES for last in (False, True)),
    ("tuned-rule", {}),
    ("online-policy", {}),
    ("online-policy", {"lookahead": 300}),
    ("rolling-magma", {"plan_samples": 30, "plan_requests": 3}),
]


def with_another_request(instance, index):
    """It comes later, and has other costs, another deadline and another weight."""
    request, requests = instance.requests[index], list(instance.requests)
    arrival = request.arrival * 1.1 + 1
    requests[index] = Request(request.jobs, arrival, arrival + 50, request.weight * 5)
    factor = np.ones(instance.latency.shape)
    factor[list(request.jobs)] = np.linspace(0.2, 5, instance.num_cores)
    tables = {name: getattr(instance, name) * factor for name in ("latency", "forecast", "demand", "energy")}
    return dataclasses.replace(instance, requests=requests, **tables)


def with_another_truth(instance, job):
    latency = instance.latency.copy()
    latency[job] *= 3 if job % 2 else 0.4
    return dataclasses.replace(instance, latency=latency)


def seen_at(schedule, index):
    instance = schedule.instance
    ready = instance.graph.release.copy()
    np.maximum.at(ready, instance.edges[:, 1], schedule.end[instance.edges[:, 0]])
    return ready[list(instance.requests[index].jobs)].min()


def starts_before(schedule, time):
    cores = schedule.mapping.to_genome()[0]
    return [(job, cores[job], schedule.start[job]) for job in np.flatnonzero(schedule.start < time).tolist()]


def peeks(solver, seed, objective="misses"):
    """For each change that some start comes before, whether those starts differ."""

    def play(instance):
        return simulate(instance, solver.solve(instance, 50, objective=objective).mapping)

    instance = random_requests(seed, 24, 3)
    original, pairs = play(instance), []
    for index in range(len(instance.requests)):
        other = play(with_another_request(instance, index))
        pairs.append((other, min(seen_at(original, index), seen_at(other, index))))
    for job in range(0, instance.num_jobs, 3):
        other = play(with_another_truth(instance, job))
        pairs.append((other, min(original.end[job], other.end[job])))
    compared = [(starts_before(original, time), starts_before(other, time)) for other, time in pairs]
    return [ours != theirs for ours, theirs in compared if ours]


@pytest.mark.parametrize(("name", "options"), SOLVERS, ids=str)
def test_neither_the_next_request_nor_a_true_latency_changes_an_earlier_start(name, options):
    found = [peek for seed in range(3) for peek in peeks(make_solver(name, **options), seed)]
    assert len(found) > 25
    assert not any(found)


@pytest.mark.parametrize("objective", ["tardiness", "antt", "makespan"])
def test_nor_does_either_under_the_policys_other_weights(objective):
    assert not any(peeks(make_solver("online-policy", lookahead=300), 1, objective))


def test_the_check_catches_a_clairvoyant_solver():
    assert any(peeks(make_solver("magma"), 0))


def test_every_online_solver_is_checked():
    assert {name for name in solver_names() if make_solver(name).online} == {name for name, _ in SOLVERS}
