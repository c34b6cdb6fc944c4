import json
import statistics
from pathlib import Path

import numpy as np
import pytest

from agents import make_solver
from m3e_env import InputError, Instance, simulate_batch
from m3e_env.generation.groups import GroupGenerator
from magma import Magma, Population
from magma.genetic.warm_start import inherit
from tests.reference import random_instance

SAMPLE = Path(__file__).parents[1] / "samples" / "population-v1.json"


def population_for(instance, samples=1000):
    solver = Magma()
    solver.solve(instance, samples)
    return solver.population


@pytest.mark.parametrize(("samples", "parents"), [(1, 1), (137, 4), (1000, 4)])
def test_the_population_holds_the_scored_parents_best_first(samples, parents):
    solver, instance = Magma(), random_instance(0, jobs=40, cores=3)
    result = solver.solve(instance, samples)
    values = simulate_batch(instance, solver.population.cores, solver.population.priorities)
    assert len(values) == parents
    assert values.tolist() == sorted(values) and values[0] == result.makespan


def test_genes_follow_the_jobs_costs_and_not_their_places():
    old = random_instance(0, jobs=40, cores=3)
    saved, places = population_for(old), np.random.default_rng(0).permutation(40)
    new = Instance.from_tables(old.latency[places] * 1.001, old.demand[places], old.bytes_per_cycle)
    first = inherit(saved, new, 1, np.random.default_rng(0))
    assert (first.cores[0] == saved.cores[0, places]).all()
    assert (first.priorities[0] == saved.priorities[0, places]).all()


def test_jobs_are_spread_over_identical_cores_only():
    instance = Instance.from_tables([[4, 1, 4]] * 6, np.ones((6, 3)), 1)
    saved = Population(instance, np.zeros((1, 6), int), np.zeros((1, 6)))
    for cores in inherit(saved, instance, 10, np.random.default_rng(0)).cores:
        assert np.bincount(cores).tolist() == [3, 0, 3]


@pytest.mark.parametrize(("old_jobs", "new_jobs"), [(1, 30), (30, 1), (30, 70)])
def test_a_saved_file_starts_a_group_of_any_size_as_the_object_does(tmp_path, old_jobs, new_jobs):
    saved, new = population_for(random_instance(0, old_jobs, 3)), random_instance(1, new_jobs, 3)
    saved.save(tmp_path / "parents.json")
    from_file = make_solver("magma", warm_start=str(tmp_path / "parents.json")).solve(new, 137)
    assert from_file.mapping == Magma(warm_start=saved).solve(new, 137).mapping
    assert from_file.samples == 137
    assert from_file.reads_tables and not Magma().reads_tables


def test_a_warm_start_matches_a_cold_search_in_a_fifth_of_the_samples():
    ratios = []
    for bandwidth in (1, 16):
        groups = GroupGenerator("mix", "S2", bandwidth=bandwidth)
        for seed in range(12):
            warm = Magma(warm_start=population_for(groups(2**32 + seed), 10_000))
            new = groups(seed)
            ratios.append(warm.solve(new, 2000, seed).makespan / Magma().solve(new, 10_000, seed).makespan)
    assert statistics.geometric_mean(ratios) <= 1.0


def test_the_stored_sample_opens():
    saved = Population.load(SAMPLE)
    assert saved.cores.tolist() == [[0, 1, 1], [0, 1, 0]]
    assert Magma(warm_start=SAMPLE).solve(saved.instance, 1).mapping.queues == [[0], [1, 2]]


@pytest.mark.parametrize(
    "damage",
    [
        {"version": 2},
        {"deadline": 1},
        {"cores": [[0, 1, 2], [0, 1, 0]]},
        {"cores": [[0, 1, -1], [0, 1, 0]]},
        {"cores": [[0, 1], [0, 1, 0]]},
        {"cores": [[0, 1, 2**70], [0, 1, 0]]},
        {"cores": [], "priorities": []},
        {"priorities": [[0, 0, np.nan], [0, 0, 0]]},
        {"priorities": "none"},
        {"latency": [[0, 1]] * 3},
        {"bytes_per_cycle": None},
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, damage):
    (tmp_path / "bad.json").write_text(json.dumps(json.loads(SAMPLE.read_text()) | damage))
    with pytest.raises(InputError, match=r"bad\.json"):
        Magma(warm_start=tmp_path / "bad.json")


def test_another_platform_or_type_is_refused():
    with pytest.raises(InputError, match="is for 2 cores"):
        Magma(warm_start=SAMPLE).solve(random_instance(0, jobs=3, cores=4))
    with pytest.raises(InputError, match="warm_start must be"):
        Magma(warm_start=True)
