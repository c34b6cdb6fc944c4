"""A mapping: one ordered queue of jobs for each core."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from m3e_env.base.arrays import Ints
from m3e_env.base.checks import MAX_CORES, MAX_JOBS, whole_number
from m3e_env.base.errors import InputError, errors_at
from m3e_env.files.documents import Format
from m3e_env.files.storage import PathLike
from m3e_env.problem.instance import Instance, checked_instance

_FORMAT = Format("m3e-mapping")


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Mapping:
    """`queues[c]` lists the jobs that core `c` runs, in order. Jobs 0 to n − 1 each appear once."""

    queues: list[list[int]]

    def __init__(self, queues: Iterable[Iterable[int]]) -> None:
        try:
            lists = [[job if type(job) is int else _job_index(job) for job in queue] for queue in queues]
        except TypeError as error:
            raise InputError("a mapping is a list of job lists, one a core, like [[0, 2], [1]]") from error
        object.__setattr__(self, "queues", lists)
        self._check_each_job_once()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and self.queues == other.queues

    def __repr__(self) -> str:
        return f"Mapping({self.queues})"

    def __hash__(self) -> int:
        return hash(tuple(map(tuple, self.queues)))

    @property
    def num_jobs(self) -> int:
        return sum(map(len, self.queues))

    @classmethod
    def from_genome(cls, cores: ArrayLike, priorities: ArrayLike, num_cores: int) -> "Mapping":
        """Job `j` goes to `cores[j]`. Lower priorities run first, and ties go to the lower index."""
        num_cores = whole_number("num_cores", num_cores, high=MAX_CORES)
        try:
            core_of, ranks = np.asarray(cores), np.asarray(priorities)
        except ValueError as error:
            raise InputError("a genome's cores and priorities must be flat lists") from error
        if core_of.ndim != 1 or core_of.shape != ranks.shape or core_of.dtype.kind not in "iu":
            raise InputError("a genome is one whole core index and one priority for each job")
        if ranks.dtype.kind not in "iuf" or not np.isfinite(ranks).all():
            raise InputError("priorities must be finite numbers")
        if core_of.size and not 0 <= core_of.min() <= core_of.max() < num_cores:
            raise InputError(f"core indices must be from 0 to {num_cores - 1}")
        queues: list[list[int]] = [[] for _ in range(num_cores)]
        order = np.argsort(ranks, kind="stable")
        for job, core in zip(order.tolist(), core_of[order].tolist(), strict=True):
            queues[core].append(job)
        return cls(queues)

    def to_genome(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Each job's core, and a priority in [0, 1) that keeps its place in the queue."""
        self._check_each_job_once()  # the queues are plain lists, which a caller may have changed
        cores, priorities = np.empty(self.num_jobs, np.int64), np.empty(self.num_jobs)
        for core, queue in enumerate(self.queues):
            cores[queue] = core
            priorities[queue] = (np.arange(len(queue)) + 0.5) / max(len(queue), 1)
        return cores, priorities

    def interleaved(self) -> tuple[Ints, Ints]:
        """Each job's core, and all the jobs in one order that keeps the order of every queue."""
        cores, priorities = self.to_genome()
        return cores, np.argsort(priorities, kind="stable")

    def save(self, path: PathLike) -> None:
        _FORMAT.write(path, {"queues": self.queues})

    @classmethod
    def load(cls, path: PathLike) -> "Mapping":
        fields = _FORMAT.read(path, ["queues"])
        with errors_at(path):
            return cls(fields["queues"])

    def _check_each_job_once(self) -> None:
        jobs = sorted(job for queue in self.queues for job in queue)
        if jobs == list(range(len(jobs))):
            return
        expected, job = next((index, job) for index, job in enumerate(jobs) if index != job)
        if job < 0:
            raise InputError(f"the mapping holds job {job}; jobs are numbered from 0")
        fault = f"repeats job {job}" if job < expected else f"omits job {expected}"
        raise InputError(f"the mapping {fault}; every job must appear exactly once")


def checked_mapping(instance: Instance, mapping: Mapping) -> Mapping:
    """The mapping, once it is known to fit the instance."""
    checked_instance(instance)
    if not isinstance(mapping, Mapping):
        raise InputError(f"expected a Mapping, such as Mapping([[0, 2], [1]]), not {type(mapping).__name__}")
    if len(mapping.queues) != instance.num_cores:
        raise InputError(
            f"the mapping has {len(mapping.queues)} queues, but the instance has {instance.num_cores} cores; "
            "give one queue a core, and [] for an idle one"
        )
    if mapping.num_jobs != instance.num_jobs:
        raise InputError(
            f"the mapping has {mapping.num_jobs} jobs, but the instance has {instance.num_jobs}; "
            "every job must appear exactly once"
        )
    return mapping


def _job_index(job: object) -> int:
    return whole_number("a job in a mapping", job, 0, MAX_JOBS - 1)
