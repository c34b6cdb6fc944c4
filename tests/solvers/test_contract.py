"""What every registered solver promises."""

import pickle
import random

import numpy as np
import pytest

from agents import make_solver, solver_names
from m3e_env import InputError, Instance, simulate
from m3e_env.problem.objectives import OBJECTIVES
from tests.reference import random_instance, slow_makespan


@pytest.fixture(params=solver_names())
def name(request):
    return request.param


def slow_value(instance, queues, objective):
    makespan = slow_makespan(instance, queues)
    if objective == "makespan":
        return makespan
    seconds = makespan / 1e9
    joules = sum(instance.energy[job, core] for core, queue in enumerate(queues) for job in queue)
    joules += instance.static_power * seconds
    return joules if objective == "energy" else joules * seconds


def check(result, instance, budget, objective="makespan"):
    queues = result.mapping.queues
    assert len(queues) == instance.num_cores
    assert sorted(job for queue in queues for job in queue) == list(range(instance.num_jobs))
    assert result.makespan == pytest.approx(simulate(instance, result.mapping).makespan, rel=1e-12)
    assert result.makespan == pytest.approx(slow_makespan(instance, queues), rel=1e-9)
    assert result.value == pytest.approx(slow_value(instance, queues, objective), rel=1e-9, abs=0)
    assert 1 <= result.samples <= budget
    assert not result.interrupted
    samples, seconds, values = np.array(result.history).T
    assert 1 <= samples[0] <= samples[-1] <= result.samples
    assert 0 <= seconds[0] <= seconds[-1] <= result.seconds
    assert all(np.diff(samples) > 0) and all(np.diff(seconds) >= 0) and all(np.diff(values) < 0)
    assert values[-1] == result.value


def outcome(result):
    return result.mapping, result.value, result.samples, [(at, value) for at, _, value in result.history]


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_results_are_valid_and_within_budget(name, objective):
    solver, instance = make_solver(name), random_instance(1, jobs=8, cores=3)
    if objective not in solver.objectives:
        with pytest.raises(InputError, match="supports the objective"):
            solver.solve(instance, 1, objective=objective)
        return
    for budget in (1, 137):
        result = solver.solve(instance, budget, objective=objective)
        check(result, instance, budget, objective)
        assert (result.solver, result.objective) == (name, objective)


@pytest.mark.parametrize(("jobs", "cores"), [(1, 1), (1, 3), (5, 1), (2, 5)])
def test_the_smallest_shapes_work(name, jobs, cores):
    solver, instance = make_solver(name), random_instance(2, jobs, cores)
    for objective in solver.objectives:
        check(solver.solve(instance, 70, objective=objective), instance, 70, objective)


def test_equal_jobs_without_demand_work(name):
    instance = Instance.from_tables(np.ones((6, 2)), np.zeros((6, 2)), 1.0)
    check(make_solver(name).solve(instance, 70), instance, 70)


def test_the_seed_alone_decides_the_result(name):
    """Neither earlier searches, a trip through pickle nor the global generators matter, or are changed."""
    solver, instance = make_solver(name), random_instance(3, jobs=8, cores=3)
    first = solver.solve(instance, 137, seed=7)
    solver.solve(random_instance(4, jobs=5, cores=2), 3, seed=8)
    random.random(), np.random.random()  # noqa: NPY002
    states = pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
    for again in (solver, pickle.loads(pickle.dumps(make_solver(name)))):
        assert outcome(again.solve(instance, 137, seed=7)) == outcome(first)
    assert pickle.dumps((random.getstate(), np.random.get_state())) == states  # noqa: NPY002


def test_a_budget_in_seconds_ends_the_search_and_nothing_is_left_behind(name, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    instance = random_instance(5, jobs=8, cores=3)
    for seconds in (1e-9, 0.02):
        result = make_solver(name).solve(instance, seconds=seconds)
        check(result, instance, result.samples)
    assert capfd.readouterr().out == ""
    assert list(tmp_path.iterdir()) == []
