import dataclasses

import numpy as np
import pytest

from agents import make_solver
from m3e_env import Instance, Request, simulate
from m3e_env.base.random_stream import new_stream
from magma import Magma, Population
from magma.genetic.operators import Rates, breed
from magma.genetic.warm_start import inherit
from magma.genomes import core_choices, random_genomes
from tests.reference import random_requests


def cores_used(instance, cores):
    used = np.zeros(instance.allowed.shape, bool)
    used[np.arange(instance.num_jobs), cores] = True
    return used


def test_draws_and_operators_reach_every_allowed_core_and_no_other():
    instance, rng = random_requests(0, 20, 5), np.random.default_rng(0)
    elders, children = random_genomes(instance, 300, rng), random_genomes(instance, 300, rng)
    assert (cores_used(instance, elders.cores) == instance.allowed).all()
    breed(
        core_choices(instance), Rates(1.0, 1.0, 1.0, 0.5), new_stream(0), elders, np.arange(2), children, 300
    )
    assert (cores_used(instance, children.cores) == instance.allowed).all()


def test_a_warm_start_inherits_no_forbidden_core(tmp_path):
    teacher, new = Magma(), random_requests(1, 30, 4)
    teacher.solve(random_requests(0, 20, 4), 200, objective="antt")
    teacher.population.save(tmp_path / "parents.json")
    saved = Population.load(tmp_path / "parents.json")
    equal_cores = dataclasses.replace(new, latency=np.ones((30, 4)), demand=np.ones((30, 4)), energy=None)
    for instance in (new, equal_cores):
        first = inherit(saved, instance, 50, np.random.default_rng(0))
        assert not (cores_used(instance, first.cores) & ~instance.allowed).any()
    assert Magma(warm_start=saved).solve(new, 100, objective="misses").samples == 100


@pytest.mark.parametrize("name", ["magma", "std-ga", "anneal", "cma"])
def test_searches_go_on_to_lower_antt_where_nothing_is_missed(name):
    lengths = np.arange(12.0, 0.0, -1.0)[:, None] ** 2
    requests = [Request([job], deadline=1e6) for job in range(12)]
    instance = Instance.from_tables(lengths, 0 * lengths, 1.0, requests=requests)
    found, drawn = (make_solver(each).solve(instance, 600, objective="misses") for each in (name, "random"))
    assert found.value == 0
    assert simulate(instance, found.mapping).value("antt") < simulate(instance, drawn.mapping).value("antt")
