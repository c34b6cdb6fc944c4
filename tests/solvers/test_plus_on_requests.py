import collections
import dataclasses
import itertools
import subprocess
import sys

import numpy as np
import pytest

from agents import make_solver
from benchmarks.job_shops import FOR_TUNING, load_shops
from m3e_env import Instance, Request, SampleCounter, Scenario, Tenant, simulate
from m3e_env.problem.objectives import OBJECTIVES
from m3e_env.simulation.mapping import mapping_in_order
from magma.plus.prices import resource_prices
from magma.plus.state import SearchState
from magma.plus.tuning import RuleSpace, sample_rule
from tests.optimality.brute_force import extreme_instance, request_optima
from tests.reference import random_requests, slow_objective

PLUS = make_solver("magma-plus")


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_dispatchers_mappings_replay_to_its_own_times(objective):
    held = 0
    for seed in range(12):
        instance = random_requests(seed, 40, 1 + seed % 6, whole_numbers=seed % 2)
        instance = dataclasses.replace(instance, sharing="fair" if seed % 3 else "proportional")
        counter = SampleCounter(instance, objective=objective)
        counter.score(make_solver("heft").solve(instance).mapping)
        state = SearchState(counter, 0.0)
        space = RuleSpace(state)
        sample_rule(state, space.rule(np.random.default_rng(seed).normal(0, 2, space.size)))
        mapping = mapping_in_order(
            state.run.cores, state.scratch.started, instance.num_cores, state.run.holds
        )
        assert simulate(instance, mapping).end == pytest.approx(state.scratch.end, rel=1e-9)
        held += mapping.not_before is not None
    assert held


def test_searches_come_near_brute_force_and_claim_no_false_proof():
    excess = {"magma-plus": [], "anneal": []}
    for seed in range(8):
        instance = random_requests(seed, 5, 2, whole_numbers=seed % 2)
        for name, (objective, optimum) in itertools.product(
            excess, request_optima(instance, OBJECTIVES).items()
        ):
            result = make_solver(name).solve(instance, 400, objective=objective)
            excess[name].append(float(OBJECTIVES[objective].gaps(result.value, optimum)))
            assert excess[name][-1] < 1e-8 or not result.proven_optimal
    gaps = dict(zip(OBJECTIVES, np.reshape(excess["magma-plus"], (8, -1)).T, strict=True))
    assert np.sum(gaps.pop("tardiness") > 1e-8) <= 1  # one instance has a local optimum that it keeps
    assert np.max(list(gaps.values())) < 1e-8  # holds may even beat the best mapping without them
    assert np.mean(excess["anneal"]) < 0.05


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_neither_it_nor_anneal_is_behind_heft(objective):
    for seed, samples in enumerate((1, 2, 5, 200)):
        instance = random_requests(seed, 50, 4)
        heft = make_solver("heft").solve(instance, objective=objective)
        for solver in (PLUS, make_solver("anneal")):
            assert solver.solve(instance, samples, objective=objective).value <= heft.value


def test_it_keeps_a_core_free_for_a_short_request_that_is_about_to_arrive():
    requests = [Request([0]), Request([1], arrival=1, deadline=3)]
    instance = Instance.from_tables([[100.0], [1.0]], [[0.0], [0.0]], 1.0, requests=requests)
    assert make_solver("magma").solve(instance, 100, objective="misses").value == 1
    assert PLUS.solve(instance, 100, objective="misses").mapping.queues == [[1, 0]]


def test_it_holds_back_a_job_that_would_slow_an_urgent_one():
    requests = [Request([0], deadline=10), Request([1], deadline=30)]
    instance = Instance.from_tables(
        np.full((2, 2), 10.0), np.ones((2, 2)), 1.0, requests=requests, allowed=np.eye(2, dtype=bool)
    )
    result = PLUS.solve(instance, 200, objective="misses")
    assert (result.value, result.mapping.not_before) == (0, [0, 10])


def test_every_whole_mapping_is_a_sample_and_almost_none_deadlocks(monkeypatch):
    values, charge = collections.defaultdict(list), SearchState.charge

    def charge_and_note(state):
        values[sys._getframe(1).f_code.co_name] += state.log.values[: state.log.samples[0]].tolist()
        charge(state)

    monkeypatch.setattr(SearchState, "charge", charge_and_note)
    instance = random_requests(0, 80, 4)
    result = PLUS.solve(instance, 3001, objective="antt")
    assert list(values) == ["fit_rule", "mutate_genes", "edit_queues"]
    assert result.samples == 3001 == 1 + sum(map(len, values.values()))
    assert result.value == pytest.approx(min(map(min, values.values())), rel=1e-9)
    assert result.value == pytest.approx(slow_objective(instance, result.mapping, "antt"), rel=1e-9)
    assert np.isinf(values["edit_queues"]).mean() < 0.02


def test_it_stops_at_a_proven_optimum_and_when_told_to():
    chain = Instance.from_tables(np.ones((9, 2)), np.zeros((9, 2)), 1.0, edges=[(j, j + 1) for j in range(8)])
    result = PLUS.solve(chain)
    assert (result.samples, result.proven_optimal) == (1, True)

    def stop_midway(counter):
        counter.stopped = counter.samples > 500

    for name in ("magma-plus", "anneal"):
        result = make_solver(name).solve(
            random_requests(0, 60, 4), 10**12, objective="antt", progress=stop_midway
        )
        assert result.interrupted and 500 < result.samples < 5000


def test_prices_fall_on_what_binds():
    alone = np.tile([10.0, 10.0, 30.0], (50, 1))
    of_cores, of_bandwidth, _ = resource_prices(alone, np.full(alone.shape, 0.1))
    assert of_bandwidth < 0.01 and of_cores == pytest.approx([3 / 7, 3 / 7, 1 / 7], abs=0.02)
    assert resource_prices(alone, np.full(alone.shape, 9.0)).of_bandwidth > 0.99


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_it_survives_extreme_costs(objective):
    for seed in range(10):
        requests = [Request([0, 1, 2], 0, 10.0 ** (3 * seed)), Request([3, 4, 5], 10.0**seed)]
        instance = dataclasses.replace(extreme_instance(seed), edges=[(0, 1), (1, 4)], requests=requests)
        assert 0 <= PLUS.solve(instance, 150, objective=objective).value < np.inf


def test_it_loads_what_each_kind_of_search_needs_before_the_clock_starts():
    script = """
import sys
from magma import annealing
from magma.plus import local_search, solver, tuning
solver._search_three_jobs("fair")
assert tuning._dispatch_samples.signatures and local_search._walk_queues.signatures
assert not annealing._walk_queues.signatures
solver.MagmaPlus().warm_up()
assert annealing._walk_queues.signatures and "scipy.optimize" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_it_ends_near_the_bound_on_whole_models():
    models = "resnet50", "resnet50", "googlenet", "mobilenet_v2", "squeezenet", "vit", "vit", "mnasnet"
    tenants = [Tenant(f"t{n}", model) for n, model in enumerate(models)]
    instance = Scenario(tenants).instance("S2", bandwidth=100, jobs="layers")
    assert PLUS.solve(instance, 1500, objective="makespan").gap < 0.05


@pytest.mark.parametrize("objective", ["misses", "antt"])
def test_it_beats_the_online_rules_on_a_stream(objective):
    models = "mobilenet_v2", "squeezenet", "resnet50"
    tenants = [Tenant(model, model, rate=750, arrivals="poisson", deadline="2x") for model in models]
    instance = Scenario(tenants, duration=0.01).instance("S2", bandwidth=100, jobs="layers")
    rules = [make_solver(name).solve(instance, objective=objective).value for name in ("edf", "srpt", "moca")]
    assert PLUS.solve(instance, 300, objective=objective).value < min(rules)


def test_it_comes_near_the_best_known_on_job_shops(shared_data):
    gaps = [
        PLUS.solve(shop, 8000, objective="makespan").makespan / best - 1
        for shop, best in load_shops(shared_data, FOR_TUNING[:2])
    ]
    assert min(gaps) >= 0 and np.mean(gaps) < 0.025
