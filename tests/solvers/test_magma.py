import itertools

import numpy as np
import pytest

from agents import make_solver
from benchmarks.reference import load_cases, score_solver
from m3e_env import InputError, Instance, SampleCounter
from m3e_env.base.random_stream import new_stream
from magma import Magma
from magma.genetic.evolution import evolve, population_size_for
from magma.genetic.operators import Rates, breed
from magma.genomes import Genomes, any_of, random_genomes
from tests.reference import random_instance

JOBS, CORES = 12, 4
OFF = Rates(0.0, 0.0, 0.0, 0.0)
# No gene is the same in both parents, so each gene of a child shows where it came from.
COUPLE = Genomes(
    np.array([np.arange(JOBS) % CORES, (np.arange(JOBS) + 1) % CORES]),
    np.linspace(0, 0.9, 2 * JOBS).reshape(2, JOBS),
)


def children_of(rates, count=4000, elders=COUPLE):
    children = Genomes(np.empty((count, JOBS), np.int64), np.empty((count, JOBS)))
    breed(any_of(CORES), rates, new_stream(1), elders, np.arange(2), children, count)
    return children


def from_second_parent(children):
    """For the cores and the priorities, which genes are the second parent's. The rest are the first's."""
    for genes, parents in zip(children, COUPLE, strict=True):
        assert ((genes == parents[0]) | (genes == parents[1])).all()
    return [genes == parents[1] for genes, parents in zip(children, COUPLE, strict=True)]


def switches(origins):
    return (origins[:, 1:] != origins[:, :-1]).sum(axis=1)


def test_crossover_gen_cuts_one_kind_of_gene_once():
    cores, priorities = from_second_parent(children_of(OFF._replace(crossover_gen=0.9)))
    assert set(zip(switches(cores), switches(priorities), strict=True)) == {(0, 0), (0, 1), (1, 0)}
    assert [switches(cores).mean(), switches(priorities).mean()] == pytest.approx([0.45, 0.45], abs=0.03)
    assert (cores[:, 1:] != cores[:, :-1]).any(axis=0).all()


def test_crossover_rg_takes_both_kinds_of_gene_in_one_range():
    cores, priorities = from_second_parent(children_of(OFF._replace(crossover_rg=1.0)))
    assert (cores == priorities).all()
    assert set(switches(cores)) == {0, 1, 2}


def test_crossover_accel_takes_one_cores_queue_and_scatters_the_jobs_that_it_had():
    children, destinations = children_of(OFF._replace(crossover_accel=1.0), 400), set()
    for cores, priorities in zip(*children, strict=True):
        mother = int((priorities == COUPLE.priorities[1]).sum() < JOBS / 2)
        taken = priorities == COUPLE.priorities[mother]
        [core] = set(cores[taken])
        assert (taken == (COUPLE.cores[mother] == core)).all()
        evicted = COUPLE.cores[1 - mother] == core
        assert (cores == COUPLE.cores[1 - mother])[~taken & ~evicted].all()
        destinations |= {(core, destination) for destination in cores[evicted]}
    assert destinations == set(itertools.product(range(CORES), repeat=2))


@pytest.mark.parametrize("rate", [0.0, 1e-300, 0.05, 0.5, 1.0])
def test_mutation_redraws_each_gene_independently_at_its_rate(rate):
    unreachable = Genomes(np.full((2, JOBS), -1), np.full((2, JOBS), -1.0))
    children = children_of(OFF._replace(mutation=rate), 20_000, unreachable)
    changed = np.hstack(children) >= 0
    variance = rate * (1 - rate)
    assert changed.mean(axis=0) == pytest.approx(rate, abs=4 * (variance / 20_000) ** 0.5 + 1e-9)
    assert changed.sum(axis=1).var() == pytest.approx(2 * JOBS * variance, rel=0.05)
    assert children.cores.max() < CORES and children.priorities.max() < 1


def test_the_best_twentieth_survive_and_the_best_tenth_are_parents():
    instance, rng, seen = random_instance(0, jobs=100, cores=4), np.random.default_rng(0), []

    def breed_at_random(elders, parents, children, count):
        values = SampleCounter(instance).score_genomes(*elders)
        assert values[parents].tolist() == sorted(values)[:10]
        seen.append(values)
        children.cores[:count], children.priorities[:count] = random_genomes(instance, count, rng)

    evolve(SampleCounter(instance, samples=100 + 6 * 95), random_genomes(instance, 100, rng), breed_at_random)
    assert len(seen) == 6
    for before, after in itertools.pairwise(seen):
        assert sorted(set(before) & set(after)) == sorted(before)[:5]


@pytest.mark.parametrize(("jobs", "size"), [(1, 10), (37, 37), (1000, 100), (1_000_000, 22)])
def test_the_population_follows_the_groups_size(jobs, size):
    instance = Instance.from_tables(np.ones((jobs, 1)), np.ones((jobs, 1)), 1)
    assert population_size_for(instance) == size


def test_a_population_that_would_not_fit_is_refused():
    with pytest.raises(InputError, match="lower population_size"):
        Magma(population_size=10**9).solve(random_instance(0, 100, 4))


def test_each_switch_changes_the_search():
    instance = random_instance(0, jobs=40, cores=4)
    plain = Magma().solve(instance, 2000).mapping
    for operator in Rates._fields:
        on, off, zero = (
            make_solver("magma", **{operator: rate}).solve(instance, 2000) for rate in (True, False, 0)
        )
        assert on.mapping == plain != off.mapping == zero.mapping


@pytest.mark.parametrize("rate", [-0.1, 1.5, np.nan, "0.1", None])
def test_bad_rates_are_refused(rate):
    with pytest.raises(InputError, match="mutation must be a rate"):
        Magma(mutation=rate)


@pytest.mark.parametrize("name", ["magma", "std-ga", "random"])
def test_a_larger_budget_only_extends_the_search(name):
    instance = random_instance(0, jobs=40, cores=4)
    short, long = (make_solver(name).solve(instance, samples).history for samples in (333, 3000))
    assert [(at, to) for at, _, to in short] == [(at, to) for at, _, to in long if at <= 333]


def test_magma_scores_no_worse_than_the_authors_code(shared_data):
    score = score_solver(Magma(), load_cases(shared_data), samples=10_000).score
    assert score <= 1.025
    assert score == pytest.approx(1.017, abs=0.004)  # one seed; the docs give five
