import random
import sys
import threading

import numpy as np
import pytest

from agents import make_solver, solver_names
from m3e_env import InputError, Instance, SampleCounter
from tests.reference import random_instance

INSTANCE = random_instance(0, jobs=30, cores=4)
BLACK_BOXES = ["fcfs-round-robin", "magma", "random", "std-ga", "de", "cma", "pso", "tbpsa"]


class Shape:
    """All that a search which does not read the tables may know."""

    num_jobs, num_cores = INSTANCE.latency.shape
    allowed = None  # where a job may run is no cost


@pytest.mark.parametrize("name", ["magma", "std-ga", "de", "cma", "pso", "tbpsa"])
def test_each_optimiser_is_far_ahead_of_random_search(name):
    latency = np.where(np.arange(30)[:, None] % 4 == np.arange(4), 1.0, 10.0)
    instance = Instance.from_tables(latency, np.ones((30, 4)), 1)
    found, floor = (make_solver(solver).solve(instance, 1500).makespan for solver in (name, "random"))
    assert found < 0.8 * floor


@pytest.mark.parametrize("name", BLACK_BOXES[1:])
def test_a_black_box_needs_only_the_instances_shape(name):
    solver, counter = make_solver(name), SampleCounter(INSTANCE, samples=70)
    counter.instance = Shape()
    solver.search(counter.instance, counter, np.random.default_rng(0))
    assert counter.samples == 70


def test_the_black_boxes_say_so():
    without_rl = [name for name in solver_names() if name not in ("policy", "ppo", "a2c")]
    assert {name for name in without_rl if not make_solver(name).reads_tables} == set(BLACK_BOXES)


@pytest.mark.parametrize("optimizer", ["PSO", "NelderMead", "DiscreteLenglerOnePlusOne", "NGOpt"])
def test_any_nevergrad_optimiser_repeats_and_leaves_nothing(optimizer, capfd, recwarn):
    solver, threads = make_solver(f"nevergrad:{optimizer}"), threading.active_count()
    first = solver.solve(INSTANCE, 100, seed=1)
    random.random(), np.random.random()  # noqa: NPY002
    assert solver.solve(INSTANCE, 100, seed=1).mapping == first.mapping
    assert (first.samples, first.solver) == (100, f"nevergrad:{optimizer}")
    assert threading.active_count() == threads
    assert capfd.readouterr().out == "" and not recwarn


def test_an_optimiser_that_plans_by_its_budget_starts_again_under_seconds(monkeypatch):
    monkeypatch.setattr("agents.nevergrad_search.DEFAULT_SAMPLES", 10)

    def stop_at_50(counter):
        counter.stopped = counter.samples == 50

    assert make_solver("nevergrad:LHSSearch").solve(INSTANCE, seconds=60, progress=stop_at_50).samples == 50


def test_a_mistyped_optimiser_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'TwoPointsDE'"):
        make_solver("nevergrad:TwoPointDE")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "nevergrad", None)
    with pytest.raises(InputError, match=r"pip install .*\[nevergrad\]"):
        make_solver("cma")


def test_a_group_too_large_for_nevergrad_is_refused():
    with pytest.raises(InputError, match="use magma"):
        make_solver("de").solve(Instance.from_tables(np.ones((50_000, 1)), np.ones((50_000, 1)), 1))
