"""Plain, slow implementations that the fast code is tested against."""

import numpy as np

from m3e_env import Instance, Mapping


def event_loop(latency, demand, bandwidth, queues):
    """Each job's end, by stepping from one completion to the next in real time, on Python lists."""
    places = [0] * len(queues)
    work_left = {core: latency[queue[0]][core] for core, queue in enumerate(queues) if queue}
    ends = [0.0] * len(latency)
    now = 0.0
    while work_left:
        total = sum(demand[queues[core][places[core]]][core] for core in work_left)
        speed = bandwidth / total if total > bandwidth else 1.0
        work = min(work_left.values())
        now += work / speed
        for core in list(work_left):
            work_left[core] -= work
            if work_left[core] <= 0:
                ends[queues[core][places[core]]] = now
                places[core] += 1
                if places[core] < len(queues[core]):
                    work_left[core] = latency[queues[core][places[core]]][core]
                else:
                    del work_left[core]
    return ends


def slow_makespan(instance, queues):
    tables = instance.latency.tolist(), instance.demand.tolist()
    return max(event_loop(*tables, instance.bytes_per_cycle, queues))


def random_instance(seed, jobs, cores, bandwidth=2.0):
    """Costs spread over orders of magnitude, with some zero demands."""
    rng = np.random.default_rng(seed)
    shape = (jobs, cores)
    latency = np.exp(rng.uniform(1, 7, (jobs, 1)) + rng.uniform(0, 2, shape))
    demand = np.exp(rng.uniform(-3, 2, shape)) * (rng.random(shape) > 0.1)
    energy = latency * rng.uniform(1e-10, 1e-9, shape)
    return Instance.from_tables(latency, demand, bandwidth, energy=energy, static_power=0.3)


def random_mapping(seed, instance):
    rng = np.random.default_rng(seed)
    queues = [[] for _ in range(instance.num_cores)]
    for job in rng.permutation(instance.num_jobs).tolist():
        queues[rng.integers(instance.num_cores)].append(job)
    return Mapping(queues)
