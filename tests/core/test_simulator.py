import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3e_env import InputError, Instance, Mapping, simulate, simulate_batch
from tests.reference import event_loop, random_instance, random_mapping, slow_makespan

seeds, job_counts, core_counts = st.integers(0, 10**6), st.integers(1, 70), st.integers(1, 20)


def test_the_authors_allocator_gives_the_same_times(shared_data):
    cases = [json.loads(line) for line in (shared_data / "allocator_cases.jsonl").read_text().splitlines()]
    assert len(cases) == 36
    for case in cases:
        instance = Instance.from_tables(case["latency"], case["demand"], case["bandwidth"])
        schedule = simulate(instance, Mapping(case["queues"]))
        assert schedule.makespan == pytest.approx(case["makespan"], rel=1e-9)
        assert schedule.core_finish == pytest.approx(case["core_finish"], rel=1e-9)


@given(seeds, job_counts, core_counts, st.sampled_from([1e-3, 0.5, 4, 1e3]))
def test_a_plain_event_loop_gives_the_same_times(seed, jobs, cores, bandwidth):
    instance = random_instance(seed, jobs, cores, bandwidth)
    mapping = random_mapping(seed, instance)
    ends = event_loop(instance.latency.tolist(), instance.demand.tolist(), bandwidth, mapping.queues)
    schedule = simulate(instance, mapping)
    assert schedule.end == pytest.approx(ends, rel=1e-9)
    assert schedule.makespan == pytest.approx(max(ends), rel=1e-9)


@given(seeds, job_counts, core_counts)
def test_bandwidth_is_never_exceeded_and_every_job_runs_once(seed, jobs, cores):
    instance = random_instance(seed, jobs, cores)
    mapping = random_mapping(seed, instance)
    schedule = simulate(instance, mapping)
    assert schedule.bandwidth.sum(axis=1).max() <= instance.bytes_per_cycle * (1 + 1e-9)
    moved = schedule.bandwidth.T @ np.diff(schedule.times)
    for core, queue in enumerate(mapping.queues):
        assert (schedule.core[queue] == core).all()
        assert schedule.start[queue].tolist() == [0.0, *schedule.end[queue]][:-1]
        assert moved[core] == pytest.approx(instance.latency[queue, core] @ instance.demand[queue, core])


@given(seeds, job_counts, core_counts, st.floats(1, 100))
def test_more_bandwidth_never_hurts(seed, jobs, cores, factor):
    narrow, wide = (random_instance(seed, jobs, cores, bandwidth) for bandwidth in (0.5, 0.5 * factor))
    mapping = random_mapping(seed, narrow)
    assert simulate(wide, mapping).makespan <= simulate(narrow, mapping).makespan * (1 + 1e-12)


PRIORITIES = {
    "spread": lambda rng, shape: rng.random(shape),
    "tied": lambda rng, shape: rng.integers(-2, 2, shape),
    "equal": lambda rng, shape: np.full(shape, 7.0),
    "bunched": lambda rng, shape: 0.5 + 1e-9 * rng.random(shape),
    "huge": lambda rng, shape: 1.7e308 * rng.uniform(-1, 1, shape),
    "tiny": lambda rng, shape: -5e-324 * rng.integers(0, 9, shape),
}


@pytest.mark.parametrize("kind", PRIORITIES)
@given(seeds, job_counts, core_counts)
def test_a_batch_runs_jobs_by_priority_then_index(kind, seed, jobs, cores):
    instance, rng = random_instance(seed, jobs, cores), np.random.default_rng(seed)
    genes, priorities = rng.integers(cores, size=(3, jobs)), PRIORITIES[kind](rng, (3, jobs))
    for row, makespan in enumerate(simulate_batch(instance, genes, priorities)):
        order = sorted(range(jobs), key=lambda job: (priorities[row, job], job))
        queues = [[job for job in order if genes[row, job] == core] for core in range(cores)]
        assert makespan == pytest.approx(slow_makespan(instance, queues), rel=1e-9)


def test_energy_and_edp_add_static_power_over_the_makespan():
    instance = random_instance(0, 20, 3)
    mapping = random_mapping(0, instance)
    cores, priorities = mapping.to_genome()
    seconds = slow_makespan(instance, mapping.queues) / 1e9
    energy = sum(instance.energy[job, core] for job, core in enumerate(cores)) + 0.3 * seconds
    for objective, expected in (("energy", energy), ("edp", energy * seconds)):
        batch = simulate_batch(instance, [cores], [priorities], objective=objective)
        assert [simulate(instance, mapping).value(objective), *batch] == pytest.approx(
            [expected] * 2, rel=1e-12, abs=0
        )


def test_threads_change_no_result():
    instance, rng = random_instance(0, 100, 4), np.random.default_rng(0)
    genomes = rng.integers(4, size=(3001, 100)), rng.random((3001, 100))
    assert (
        simulate_batch(instance, *genomes, threads=3) == simulate_batch(instance, *genomes, threads=1)
    ).all()


def test_100_000_jobs_on_256_cores():
    jobs, cores = 100_000, 256
    instance = Instance.from_tables(np.full((jobs, cores), 3.0), np.ones((jobs, cores)), 128)
    schedule = simulate(instance, Mapping([range(core, jobs, cores) for core in range(cores)]))
    assert schedule.makespan == pytest.approx(3 * jobs / 128)  # bandwidth binds to the end


@pytest.mark.parametrize(
    ("cores", "priorities", "message"),
    [
        ([[0, 2]], [[0, 1]], "job 1 is on core 2"),
        ([[-1, 0]], [[0, 1]], "job 0 is on core -1"),
        (np.array([[2**63, 0]], np.uint64), [[0, 1]], "job 0 is on core"),
        ([[0, 1]], [[0, np.nan]], "must be finite"),
        ([[0.5, 1]], [[0, 1]], "whole numbers"),
        ([0, 1], [0, 1], r"shape \(n, 2\)"),
        ([[0, 1], [0]], [[0, 1]], "2 entries"),
    ],
)
def test_bad_genomes_are_refused(cores, priorities, message):
    with pytest.raises(InputError, match=message):
        simulate_batch(random_instance(0, 2, 2), cores, priorities)


@pytest.mark.parametrize(
    ("queues", "message"),
    [
        ([[0, 1], [1]], "repeats job 1"),
        ([[0], [2, 3]], "omits job 1"),
        ([[0], [1]], "has 2 jobs"),
        ([[0], [1], [2]], "has 3 queues"),
        ([[0, -1], [1]], "numbered from 0"),
        ([[0, 1.5], [2]], "whole number"),
        ([0, 1, 2], "list of job lists"),
    ],
)
def test_bad_mappings_are_refused(queues, message):
    with pytest.raises(InputError, match=message):
        simulate(random_instance(0, 3, 2), Mapping(queues))


def test_a_mapping_changed_after_it_was_made_is_checked_again():
    mapping = Mapping([[0, 2], [1]])
    mapping.queues[0][1] = 99
    with pytest.raises(InputError, match="omits job 2"):
        simulate(random_instance(0, 3, 2), mapping)
