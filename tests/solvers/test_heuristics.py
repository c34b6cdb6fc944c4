import itertools

import numpy as np
import pytest

from agents import make_solver
from benchmarks.reference import load_cases
from m3e_env import Instance, Mapping
from m3e_env.search.list_scheduling import heuristic_genomes
from tests.reference import random_instance

CHOICES = ("", "-fastest", "-least-loaded", "-round-robin")


def tied_instance(seed):
    """Small whole costs, so that every tie rule matters."""
    rng = np.random.default_rng(seed)
    return Instance.from_tables(rng.integers(1, 5, (14, 4)), rng.integers(0, 4, (14, 4)), 4)


def queues_of(name, instance):
    return make_solver(name).solve(instance).mapping.queues


def plain_rule(latency, order, choice):
    sign = {"fcfs": 0, "sjf": 1, "lpt": -1}[order]
    cores = range(len(latency[0]))
    queues, loads = [[] for _ in cores], [0.0 for _ in cores]
    limit = sum(map(min, latency)) / len(cores)
    for place, job in enumerate(sorted(range(len(latency)), key=lambda job: sign * min(latency[job]))):
        ends = [loads[core] + latency[job][core] for core in cores]
        limit = max(limit, min(ends))
        keys = {
            "": ends,
            "-fastest": list(zip(latency[job], loads, strict=True)),
            "-least-loaded": loads,
            "-round-robin": [core != place % len(cores) for core in cores],
            "herald": [(ends[core] > limit, latency[job][core], loads[core]) for core in cores],
        }[choice]
        core = keys.index(min(keys))
        queues[core].append(job)
        loads[core] = ends[core]
    return queues


@pytest.mark.parametrize(
    ("order", "choice"), [*itertools.product(("fcfs", "sjf", "lpt"), CHOICES), ("lpt", "herald")]
)
def test_each_rule_matches_a_plain_one(order, choice):
    name = choice if choice == "herald" else order + choice
    for seed in range(20):
        for instance in (tied_instance(seed), random_instance(seed, jobs=25, cores=5)):
            assert queues_of(name, instance) == plain_rule(instance.latency.tolist(), order, choice)


def test_herald_keeps_the_preferred_dataflow_where_the_balance_allows():
    instance = Instance.from_tables([[10, 50, 50], [50, 4, 5], [50, 3, 6]], np.zeros((3, 3)), 1)
    assert queues_of("lpt", instance) == [[0], [1], [2]]
    assert queues_of("herald", instance) == [[0], [1, 2], []]


def test_ai_mt_runs_hungry_jobs_beside_light_ones():
    instance = Instance.from_tables(np.full((4, 2), 10), [[4, 4], [4, 4], [0, 0], [0, 0]], 4)
    assert make_solver("lpt").solve(instance).makespan == 30
    assert make_solver("ai-mt").solve(instance).makespan == 20


def test_ai_mt_only_reorders_the_queues_of_lpt():
    for seed in range(10):
        instance = random_instance(seed, jobs=25, cores=5)
        paired, plain = queues_of("ai-mt", instance), queues_of("lpt", instance)
        assert list(map(sorted, paired)) == list(map(sorted, plain))


def test_the_seed_genomes_are_the_solvers_mappings():
    instance = random_instance(0, jobs=25, cores=5)
    names, cores, priorities = heuristic_genomes(instance)
    assert len(set(names)) == 14
    for name, genome in zip(names, zip(cores, priorities, strict=True), strict=True):
        assert Mapping.from_genome(*genome, 5).queues == queues_of(name, instance)


def test_fcfs_and_lpt_match_their_reference_columns(shared_data):
    cases = load_cases(shared_data)
    assert len(cases) == 48
    for case, name in itertools.product(cases, ("fcfs", "lpt")):
        result = make_solver(name).solve(case.instance)
        assert result.makespan == pytest.approx(getattr(case, name), rel=1e-3), case.name
        assert result.samples == 1
