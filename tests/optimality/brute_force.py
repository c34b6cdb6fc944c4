"""Every mapping of a tiny instance, scored by the plain event loop."""

import functools
import itertools

import numpy as np

from m3e_env import Instance, Mapping
from tests.reference import random_instance, slow_makespan, slow_objective


def all_queues(jobs, cores):
    for order in itertools.permutations(range(jobs)):
        for cuts in itertools.combinations_with_replacement(range(jobs + 1), cores - 1):
            yield [list(order[start:stop]) for start, stop in itertools.pairwise([0, *cuts, jobs])]


@functools.cache
def optima(seed):
    """The least value of each objective on `tiny_instance(seed)`."""
    instance, values = tiny_instance(seed), []
    for queues in all_queues(instance.num_jobs, instance.num_cores):
        makespan = slow_makespan(instance, queues)
        seconds = makespan / 1e9
        energy = sum(instance.energy[job, core] for core, queue in enumerate(queues) for job in queue)
        energy += instance.static_power * seconds
        values.append((makespan, energy, energy * seconds))
    return dict(zip(("makespan", "energy", "edp"), np.min(values, axis=0), strict=True))


def tiny_instance(seed):
    """Odd seeds have equal jobs, equal cores and ties, which merging and counting must get right."""
    rng = np.random.default_rng(seed)
    jobs, cores = [(5, 2), (4, 3), (5, 3), (3, 4), (6, 2)][seed % 5]
    bandwidth = rng.choice([0.5, 2.0, 4.0, 50.0])
    if seed % 2 == 0:
        return random_instance(seed, jobs, cores, bandwidth)
    pairs = np.ix_(rng.integers(3, size=jobs), rng.integers(2, size=cores))
    latency, demand = rng.integers(1, 7, (3, 2))[pairs], rng.integers(0, 4, (3, 2))[pairs]
    energy = rng.integers(1, 3, (jobs, cores)) * 1e-9  # equal in time need not be equal in energy
    return Instance.from_tables(latency, demand, bandwidth, energy=energy, static_power=0.3)


def extreme_instance(seed):
    rng = np.random.default_rng(seed)
    latency, demand, energy = 10.0 ** rng.uniform(-30, 30, (3, 6, 3))
    return Instance.from_tables(latency, demand, 10.0 ** rng.uniform(-30, 30), energy=energy)


def request_optima(instance, objectives):
    """The least of each objective over all queues on allowed cores, with no holds."""
    mappings = [
        Mapping(queues)
        for queues in all_queues(instance.num_jobs, instance.num_cores)
        if instance.allowed is None or all(instance.allowed[queue, c].all() for c, queue in enumerate(queues))
    ]
    return {name: min(slow_objective(instance, each, name) for each in mappings) for name in objectives}
