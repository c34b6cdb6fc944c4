import csv

import numpy as np
import pytest

from m3e_env import Instance, Mapping, simulate
from m3e_env.analysis import explain, write_jobs_csv
from tests.reference import event_loop, random_instance, random_mapping


def worked_example(**labels):
    """Jobs 0 and 1 ask for twice the bandwidth, and end at 20. Job 2 then runs freely until 50."""
    latency, demand = np.repeat([[10], [10], [30]], 3, axis=1), np.repeat([[3], [1], [0]], 3, axis=1)
    instance = Instance.from_tables(latency, demand, 2, clock_ghz=0.5, **labels)
    return simulate(instance, Mapping([[0, 2], [1], []]))


def test_a_worked_example():
    found = explain(worked_example(tenants=["b", "a", "b"]))
    assert (found.makespan, found.seconds, found.bandwidth_use) == pytest.approx((50, 1e-7, 0.4), abs=0)
    assert found.utilisation == pytest.approx((0.8, 0.2, 0))
    assert found.stall_share == pytest.approx((0.2, 0.2, 0))
    assert list(found.tenant_finish.items()) == [("b", 50), ("a", 20)]
    assert found.reason == "the work of the busiest core (core0) takes 80% of the makespan"


@pytest.mark.parametrize(
    ("first_job", "bandwidth", "limit"), [(10, 8, "compute"), (10, 1, "bandwidth"), (90, 8, "one job")]
)
def test_the_limit(first_job, bandwidth, limit):
    latency = np.repeat([[first_job], [5], [10], [10]], 2, axis=1)
    instance = Instance.from_tables(latency, np.ones((4, 2)), bandwidth)
    assert explain(simulate(instance, Mapping([[0, 1], [2, 3]]))).limit == limit


@pytest.mark.parametrize("seed", range(5))
def test_shares_agree_with_the_event_loop(seed):
    instance = random_instance(seed, 30, 4)
    mapping = random_mapping(seed, instance)
    ends = event_loop(instance.latency.tolist(), instance.demand.tolist(), 2.0, mapping.queues)
    found = explain(simulate(instance, mapping))
    for core, queue in enumerate(mapping.queues):
        work = sum(instance.latency[job, core] for job in queue)
        assert found.utilisation[core] == pytest.approx(work / max(ends))
        assert found.stall_share[core] == pytest.approx((ends[queue[-1]] - work) / max(ends))


def test_the_jobs_csv(tmp_path):
    write_jobs_csv(tmp_path / "jobs.csv", worked_example(job_names=["=1+1", 'a,"b"', "c"]))
    rows = list(csv.DictReader((tmp_path / "jobs.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == ["'=1+1", 'a,"b"', "c"]
    numbers = ["core", "start_cycles", "end_cycles", "latency_cycles", "stall_cycles", "bytes", "end_seconds"]
    assert [[float(row[column]) for column in numbers] for row in rows] == [
        [0, 0, 20, 10, 10, 30, 4e-8],
        [1, 0, 20, 10, 10, 10, 4e-8],
        [0, 20, 50, 30, 0, 0, 1e-7],
    ]
    assert {(row["energy_j"], row["macs"], row["cost_model"]) for row in rows} == {("", "", "tables")}
