"""Scoring and searching on one core of Linux, as ratios within one run: python benchmarks/speed.py"""

import contextlib
import math
import os
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from agents import make_solver
from m3e_env import Instance, Mapping, Scenario, Tenant, Workload, load_model, simulate_batch
from m3e_env.base.checks import usable_cpus
from tests.reference import event_loop, plain_tables, request_loop

# At 1 GB/s most mappings stall, so the scoring rule does all of its work.
SETTING = {"workload": "mix", "platform": "S2", "bandwidth": 1}
CHAINS = ("resnet50", "vgg16", "mobilenet_v2", "googlenet", "shufflenet", "squeezenet", "mnasnet", "reformer")
REPEATS = 7


@contextlib.contextmanager
def on_one_core():
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    yield
    os.sched_setaffinity(0, cpus)


def microseconds(work, units, repeats=REPEATS):
    """The median time of `work` for each of its `units`, after one untimed call."""
    work()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return 1e6 * float(np.median(times)) / units


def show(name, time_taken, baseline):
    print(f"{name:<46}{time_taken:>10.3f} µs{baseline / time_taken:>9.2f}×", flush=True)


def scoring(instance, cores, priorities):
    tables = instance.latency.tolist(), instance.demand.tolist(), instance.bytes_per_cycle
    queues = [Mapping.from_genome(cores[row], priorities[row], 4).queues for row in range(300)]
    loop = microseconds(lambda: [event_loop(*tables, one) for one in queues], len(queues))
    batch = microseconds(lambda: simulate_batch(instance, cores, priorities), len(cores))
    magma, policy = make_solver("magma"), make_solver("policy")
    search = microseconds(lambda: magma.solve(instance, samples=10_000), 1)
    show("event loop on Python lists, a mapping", loop, loop)
    show("simulate_batch, a mapping", batch, loop)
    show("MAGMA, a sample", search / 10_000, loop)
    show("MAGMA, a search of 10,000 samples", search, search)
    show("policy, a greedy pass", microseconds(lambda: policy.solve(instance, samples=1), 1), search)


def random_genomes(instance, count):
    rng, shape = np.random.default_rng(0), (count, instance.num_jobs)
    return rng.integers(instance.num_cores, size=shape), rng.random(shape)


def against_the_plain_loop(bandwidth):
    chains = [Tenant(name, Workload(name, load_model(name).layers)) for name in CHAINS]
    instance = Scenario(chains).instance("S2", bandwidth=bandwidth, jobs="layers")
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
    instance = Scenario([tenant], duration=100).instance("S2", bandwidth=64, jobs="layers")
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


def threads(instance, cores, priorities, count):
    one = microseconds(lambda: simulate_batch(instance, cores, priorities, threads=1), len(cores))
    many = microseconds(lambda: simulate_batch(instance, cores, priorities, threads=count), len(cores))
    show(f"simulate_batch, {count} threads against 1", many, one)


def main():
    instance = Instance.build(**SETTING)
    genomes = random_genomes(instance, 50_000)
    with on_one_core():
        scoring(instance, *genomes)
        for bandwidth in (16, 64):
            against_the_plain_loop(bandwidth)
        growth("A stream", rate=300, arrivals="poisson")
        growth("All at once")
    threads(instance, *genomes, usable_cpus())


if __name__ == "__main__":
    main()
