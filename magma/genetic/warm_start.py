"""Warm start: the parents that a search ended with, and from them a first generation for new jobs."""

from dataclasses import dataclass

import numpy as np

from m3e_env import InputError, Instance
from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.checks import whole_number
from m3e_env.base.compiled import kernel
from m3e_env.base.errors import errors_at
from m3e_env.bound.groups import kinds_of
from m3e_env.files.documents import Format
from m3e_env.files.storage import PathLike
from m3e_env.simulation.genomes import as_genomes
from magma.genomes import Genomes

_FORMAT = Format("m3e-population")
_MAX_SAVED_NUMBERS = 2_500_000  # so that the file is small enough to be read again

_NEIGHBOURS = (1, 2, 4, 8, 16)  # how widely each individual draws, in turn: some copy and some explore
_SIZE_WEIGHT = 0.15  # which cores suit a job says more about its genes than its length and demand do
_NEGLIGIBLE_SHARE = 0.01  # of the bandwidth: smaller demands all look alike


@dataclass(frozen=True, eq=False)
class Population:
    """The genomes that a search ended with, the best first. `Magma(warm_start=...)` starts from them.

    Attributes:
        instance: What they were found for.
        cores: Each job's core, as a (genomes, jobs) array.
        priorities: Each job's priority from 0 to 1, likewise. Lower ones run first.
    """

    instance: Instance
    cores: Ints
    priorities: Floats

    def __post_init__(self) -> None:
        cores, priorities = as_genomes(self.cores, self.priorities, self.instance.num_jobs)
        if not len(cores):
            raise InputError("a population needs at least one genome")
        if not 0 <= cores.min() <= cores.max() < self.instance.num_cores:
            raise InputError(f"a population's cores must be from 0 to {self.instance.num_cores - 1}")
        if not 0 <= priorities.min() <= priorities.max() <= 1:
            raise InputError("a population's priorities must be from 0 to 1")
        for name, genes in (("cores", cores.copy()), ("priorities", priorities.copy())):
            genes.flags.writeable = False
            object.__setattr__(self, name, genes)

    def save(self, path: PathLike) -> None:
        """Write the genomes and their instance's costs to the JSON file `path`."""
        numbers = 2 * (self.instance.latency.size + self.cores.size)
        whole_number("the costs and genes of a saved population", numbers, high=_MAX_SAVED_NUMBERS)
        fields = {
            "latency": self.instance.latency.tolist(),
            "demand": self.instance.demand.tolist(),
            "bytes_per_cycle": self.instance.bytes_per_cycle,
            "cores": self.cores.tolist(),
            "priorities": self.priorities.tolist(),
        }
        _FORMAT.write(path, fields)

    @classmethod
    def load(cls, path: PathLike) -> "Population":
        """The population that `save` wrote to `path`."""
        names = ["latency", "demand", "bytes_per_cycle", "cores", "priorities"]
        fields = _FORMAT.read(path, names)
        with errors_at(path):
            instance = Instance.from_tables(fields["latency"], fields["demand"], fields["bytes_per_cycle"])
            return cls(instance, fields["cores"], fields["priorities"])


def inherit(saved: Population, instance: Instance, count: int, rng: np.random.Generator) -> Genomes:
    """In each of `count` genomes, every job takes the genes of one of its nearest jobs in `saved`."""
    if saved.instance.num_cores != instance.num_cores:
        raise InputError(
            f"the warm start is for {saved.instance.num_cores} cores, but {instance.name!r} has "
            f"{instance.num_cores}; use a population from the same platform"
        )
    reach = np.minimum(np.resize(_NEIGHBOURS, (count, 1)), saved.instance.num_jobs)
    nearest = _nearest_jobs(saved.instance, instance, int(reach.max()))
    donors = nearest[np.arange(instance.num_jobs), rng.integers(reach, size=(count, instance.num_jobs))]
    parents = np.arange(count)[:, None] % len(saved.cores)
    cores = saved.cores[parents, donors]
    if instance.allowed is not None:
        permitted = instance.allowed[np.arange(instance.num_jobs), cores]
        cores = np.ascontiguousarray(np.where(permitted, cores, instance.times_alone().argmin(axis=1)))
    longest_first = np.argsort(-instance.latency.min(axis=1), kind="stable")
    _spread(instance.latency, longest_first, _next_twins(instance), np.empty(instance.num_cores), cores)
    return Genomes(cores, saved.priorities[parents, donors])


def _nearest_jobs(old: Instance, new: Instance, count: int) -> Ints:
    """For each new job, the `count` old jobs whose costs are most like its own."""
    from scipy.spatial import KDTree

    profiles, profile_of = np.unique(_cost_profiles(new), axis=0, return_inverse=True)
    _, nearest = KDTree(_cost_profiles(old)).query(profiles, range(1, count + 1))
    return nearest[profile_of.ravel()]


def _cost_profiles(instance: Instance) -> Floats:
    length = instance.latency.min(axis=1, keepdims=True)
    shares = instance.demand / instance.bytes_per_cycle + _NEGLIGIBLE_SHARE
    return np.hstack([np.log(instance.latency / length), _SIZE_WEIGHT * np.log(np.hstack([length, shares]))])


def _next_twins(instance: Instance) -> Ints:
    """Each core's successor in a ring of the cores that take the same jobs, at the same costs."""
    every_table = instance.latency, instance.demand, instance.energy, instance.allowed
    core_kind, _ = kinds_of(
        np.vstack([table for table in every_table if table is not None], dtype=np.float64).T
    )
    following = np.empty(instance.num_cores, np.int64)
    for kind in np.unique(core_kind):
        ring = np.flatnonzero(core_kind == kind)
        following[ring] = np.roll(ring, -1)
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
