"""The event kernel on one core, as ratios within one run: python benchmarks/events.py"""

import math
import sys
import tracemalloc
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.speed import microseconds
from m3e_env import Mapping, Scenario, Tenant, Workload, load_model, simulate_batch
from tests.reference import plain_tables, request_loop

CHAINS = ("resnet50", "vgg16", "mobilenet_v2", "googlenet", "shufflenet", "squeezenet", "mnasnet", "reformer")


def random_genomes(instance, count):
    rng, shape = np.random.default_rng(0), (count, instance.num_jobs)
    return rng.integers(instance.num_cores, size=shape), rng.random(shape)


def against_the_plain_loop(bandwidth):
    chains = [Tenant(name, Workload(name, load_model(name).layers)) for name in CHAINS]
    instance = Scenario(chains).instance("S2", bandwidth=bandwidth)
    cores, priorities = random_genomes(instance, 4000)
    tables = plain_tables(instance)
    decoded = [Mapping.from_genome(cores[row], priorities[row], instance).queues for row in range(40)]
    loop = microseconds(lambda: [request_loop(tables, queues) for queues in decoded], len(decoded))
    batch = microseconds(lambda: simulate_batch(instance, cores, priorities, threads=1), len(cores))
    print(
        f"{instance.num_jobs} jobs in 8 chains at {bandwidth} GB/s: the plain loop scores given queues in "
        f"{loop:.0f} µs; simulate_batch decodes and scores a genome in {batch:.1f} µs, {loop / batch:.0f}×"
    )


def cost_of_a_sample(tenant):
    instance = Scenario([tenant], duration=100).instance("S2", bandwidth=64)
    cores, priorities = random_genomes(instance, 2_000_000 // instance.num_jobs)
    taken = microseconds(lambda: simulate_batch(instance, cores, priorities, threads=1), len(cores), 5)
    tracemalloc.start()
    simulate_batch(instance, cores[:1], priorities[:1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([instance.num_jobs * math.log(instance.num_jobs), taken, peak])


def growth(name, **arrivals):
    small, large = (cost_of_a_sample(Tenant("a", "resnet50", count=n, **arrivals)) for n in (185, 1850))
    allowed, taken, memory = large / small
    print(f"{name}, 10,000 to 100,000 jobs: time {taken:.1f}×, memory {memory:.1f}×, n log n {allowed:.1f}×")


if __name__ == "__main__":
    for bandwidth in (16, 64):
        against_the_plain_loop(bandwidth)
    growth("A stream", rate=300, arrivals="poisson")
    growth("All at once")
