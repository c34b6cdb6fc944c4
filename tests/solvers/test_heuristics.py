import functools
import itertools

import numpy as np
import pytest

from agents import make_solver
from benchmarks.reference import load_cases
from m3e_env import Instance, Mapping
from m3e_env.search.list_scheduling import heuristic_genomes
from tests.reference import plain_tables, random_instance, random_requests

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


def plain_rule_on_requests(instance, order, choice):
    """The genome: jobs are taken as they become ready, on allowed cores."""
    *_, predecessors, arrival = plain_tables(instance)
    latency = np.where(instance.allowed, instance.latency, np.inf).tolist()
    sign, jobs = {"fcfs": 0, "sjf": 1, "lpt": -1}[order], range(instance.num_jobs)
    loads, ends, cores, last = [0.0] * instance.num_cores, {}, {}, -1
    while len(ends) < len(jobs):
        ready, _, job = min(
            (max([arrival[j], *map(ends.get, predecessors[j])]), sign * min(latency[j]), j)
            for j in jobs
            if j not in ends and all(before in ends for before in predecessors[j])
        )
        finish = [max(load, ready) + length for load, length in zip(loads, latency[job], strict=True)]
        keys = {
            "": finish,
            "-fastest": list(zip(latency[job], loads, finish, strict=True)),
            "-least-loaded": loads,
            "-round-robin": [(core - last - 1) % len(loads) for core in range(len(loads))],
        }[choice]
        cores[job] = last = min(np.flatnonzero(instance.allowed[job]), key=keys.__getitem__)
        ends[job] = loads[last] = finish[last]
    taken = list(ends)
    return [cores[j] for j in jobs], [sign * min(latency[j]) if sign else taken.index(j) for j in jobs]


@pytest.mark.parametrize(("order", "choice"), list(itertools.product(("fcfs", "sjf", "lpt"), CHOICES)))
def test_each_rule_matches_a_plain_one_on_requests(order, choice):
    for seed in range(10):
        instance = random_requests(seed, 25, 4, whole_numbers=seed % 2)
        genome = plain_rule_on_requests(instance, order, choice)
        assert queues_of(order + choice, instance) == Mapping.from_genome(*genome, instance).queues


def plain_heft(instance):
    *_, predecessors, arrival = plain_tables(instance)
    times, jobs = instance.times_alone(), range(instance.num_jobs)

    @functools.cache
    def rank(job):
        after = [rank(other) for other in jobs if job in predecessors[other]]
        return times[job][times[job] < np.inf].mean() + max(after, default=0.0)

    spans, ends = [[] for _ in range(instance.num_cores)], {}
    while len(ends) < len(jobs):
        free = [j for j in jobs if j not in ends and all(before in ends for before in predecessors[j])]
        job = min(free, key=lambda j: (arrival[j], -rank(j)))
        ready = max([arrival[job], *map(ends.get, predecessors[job])])
        ends[job], core, start = min(
            (start + length, core, start)
            for core, length in enumerate(times[job])
            for start in [ready, *(end for _, end, _ in spans[core] if end > ready)]
            if all(start + length <= begin or end <= start for begin, end, _ in spans[core])
        )
        spans[core].append((start, ends[job], job))
    return [[job for *_, job in sorted(each)] for each in spans]


def test_heft_matches_a_plain_one():
    for seed in range(20):
        instance = random_requests(seed, 30, 1 + seed % 4)
        assert queues_of("heft", instance) == plain_heft(instance)


def test_heft_fills_a_gap_that_an_earlier_job_left():
    allowed = [[True, False], [False, True], [False, True]]
    instance = Instance.from_tables(
        [[5, 5], [5, 5], [3, 3]], np.zeros((3, 2)), 1, edges=[(0, 1)], allowed=allowed
    )
    assert queues_of("heft", instance) == [[0], [2, 1]]
