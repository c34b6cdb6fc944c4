"""Warm start: a first generation for new jobs, from the genes that jobs of similar cost ended with."""

import numpy as np

from m3e_env import InputError, Instance
from m3e_env.compiled import kernel
from m3e_env.scoring import Floats, Ints
from magma.generation import Genomes
from magma.population import Population

_NEIGHBOURS = 3  # one would give every individual the same genes, and many would blur them
_NEGLIGIBLE_SHARE = 0.01  # of the bandwidth: smaller demands all look alike


def inherit(saved: Population, instance: Instance, count: int, rng: np.random.Generator) -> Genomes:
    """In each of `count` genomes, every job takes the genes of one of its nearest jobs in `saved`."""
    from scipy.spatial import KDTree

    if saved.instance.num_cores != instance.num_cores:
        raise InputError(
            f"the warm start is for {saved.instance.num_cores} cores, but {instance.name!r} has "
            f"{instance.num_cores}; use a population from the same platform"
        )
    neighbours = min(_NEIGHBOURS, saved.instance.num_jobs)
    _, nearest = KDTree(_log_costs(saved.instance)).query(_log_costs(instance), range(1, neighbours + 1))
    donors = nearest[np.arange(instance.num_jobs), rng.integers(neighbours, size=(count, instance.num_jobs))]
    parents = np.arange(count)[:, None] % len(saved.cores)
    cores = saved.cores[parents, donors]
    longest_first = np.argsort(-instance.latency.min(axis=1), kind="stable")
    _spread(instance.latency, longest_first, _next_twins(instance), np.empty(instance.num_cores), cores)
    return Genomes(cores, saved.priorities[parents, donors])


def _log_costs(instance: Instance) -> Floats:
    shares = instance.demand / instance.bytes_per_cycle + _NEGLIGIBLE_SHARE
    return np.log(np.hstack([instance.latency, shares]))


def _next_twins(instance: Instance) -> Ints:
    """Each core's successor in a ring of the cores on which every job costs the same."""
    tables = [table for table in (instance.latency, instance.demand, instance.energy) if table is not None]
    twins: dict[bytes, list[int]] = {}
    for core in range(instance.num_cores):
        twins.setdefault(b"".join(table[:, core].tobytes() for table in tables), []).append(core)
    following = np.empty(instance.num_cores, np.int64)
    for ring in twins.values():
        following[ring] = ring[1:] + ring[:1]
    return following


@kernel
def _spread(latency: Floats, order: Ints, next_twin: Ints, loads: Floats, cores: Ints) -> None:
    """Move each job to its core's least loaded twin: which of those a saved job ran on teaches nothing."""
    for row in range(len(cores)):
        for core in range(len(loads)):
            loads[core] = 0.0
        for job in order:
            best = inherited = cores[row, job]
            twin = next_twin[inherited]
            while twin != inherited:
                if loads[twin] < loads[best]:
                    best = twin
                twin = next_twin[twin]
            cores[row, job] = best
            loads[best] += latency[job, best]
