"""One search in a worker."""

import pickle

import pytest

from m3e_bench.runner.packed_solver import pack_solver
from m3e_bench.runner.task import Task, perform
from tests.reference import random_requests


@pytest.mark.parametrize(("objective", "warmed"), [("makespan", "makespan"), ("misses", "antt")])
def test_the_kernels_that_a_search_needs_are_loaded_before_its_timeout_starts(objective, warmed, monkeypatch):
    events = []
    monkeypatch.setattr("magma.annealing._search_one_job", events.append)
    instance = random_requests(0, 6, 2) if objective == "misses" else random_requests(0, 6, 2, ())
    solver = pack_solver("anneal", {}, objective)
    task = Task("key", "title", pickle.dumps(instance), solver, 0, 5, None, objective, None)
    assert perform(task, lambda: events.append("start"), lambda share: None)["status"] == "ok"
    assert events[:2] == [warmed, "start"]
