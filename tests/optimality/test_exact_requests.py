"""`exact` and `cp-sat` on requests, against brute force."""

import dataclasses
import math
import subprocess
import sys

import pytest

from agents import make_solver
from m3e_env import InputError, Instance, Mapping, Request, lower_bound, simulate
from m3e_env.problem.objectives import OBJECTIVES
from tests.optimality.brute_force import request_optima
from tests.reference import random_requests


def small_case(seed):
    instance = random_requests(seed, 4 + seed % 2, 2 + seed % 3 // 2, whole_numbers=seed % 4 < 2)
    return dataclasses.replace(instance, sharing=("fair", "proportional")[seed // 4 % 2])


@pytest.mark.parametrize("seed", range(8))
def test_exact_finds_the_best_queues(seed):
    instance = small_case(seed)
    for objective, best in request_optima(instance, OBJECTIVES).items():
        result = make_solver("exact").solve(instance, objective=objective)
        assert result.value == pytest.approx(best, rel=1e-9, abs=0)
        assert result.details["tried_all_queues"]


def test_exact_scores_each_set_of_queues_once():
    instance = Instance.from_tables([[1, 2, 3]] * 5, [[0] * 3] * 5, 1, sharing="fair")
    result = make_solver("exact").solve(instance)
    assert (result.samples, result.proven_optimal) == (math.factorial(5) * math.comb(7, 2), True)


def test_exact_claims_no_optimum_that_a_hold_beats():
    requests, allowed = [Request([0]), Request([1])], [[1, 0], [0, 1]]
    instance = Instance.from_tables([[10, 10]] * 2, [[1, 1]] * 2, 1, requests=requests, allowed=allowed)
    result = make_solver("exact").solve(instance, objective="antt")
    assert simulate(instance, Mapping([[0], [1]], [0, 10])).value("antt") == 1.5 < result.value
    assert not result.proven_optimal
    assert make_solver("cp-sat").solve(instance, objective="antt").value == 1.5


def test_exact_imports_nothing_while_its_clock_runs():
    script = """
import sys
from agents import make_solver
from m3e_env import Instance
instance, loaded = Instance.from_tables([[1, 2]] * 3, [[1, 1]] * 3, 1, sharing="fair"), []
make_solver("exact").solve(instance, progress=lambda counter: loaded.append(set(sys.modules)))
assert "scipy.optimize" in loaded[0]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_exact_refuses_more_jobs():
    with pytest.raises(InputError, match="at most 8 jobs"):
        make_solver("exact").solve(random_requests(0, 9, 2))


@pytest.mark.parametrize("seed", range(8))
def test_cp_sat_equals_brute_force_where_nothing_demands_bandwidth(seed):
    instance, solver = small_case(seed), make_solver("cp-sat")
    instance = dataclasses.replace(instance, demand=0 * instance.demand)
    for objective, best in request_optima(instance, solver.objectives).items():
        result = solver.solve(instance, objective=objective)
        assert result.value == pytest.approx(best, rel=1e-7, abs=0)
        assert result.proven_optimal, objective


def test_cp_sat_gains_nothing_from_beating_a_stated_time_alone():
    requests = [Request([0], weight=3, alone=20), Request([1])]
    instance = Instance.from_tables([[10], [10]], [[0], [0]], 1, requests=requests)
    result = make_solver("cp-sat").solve(instance, objective="antt")
    assert (result.value, result.mapping.queues, result.proven_optimal) == (1, [[1, 0]], True)
    assert lower_bound(instance, "antt") == 1


def test_cp_sat_without_its_library_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ortools.sat.python.cp_model", None)
    with pytest.raises(InputError, match=r"pip install .*cp-sat"):
        make_solver("cp-sat").solve(small_case(0))
