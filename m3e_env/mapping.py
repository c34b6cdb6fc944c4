"""A mapping: one ordered queue of jobs for each core."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from m3e_env.checks import MAX_CORES, MAX_JOBS, whole_number
from m3e_env.errors import InputError
from m3e_env.files import PathLike, errors_at, read_document, write_document

_FORMAT, _VERSION = "m3e-mapping", 1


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

    def save(self, path: PathLike) -> None:
        write_document(path, _FORMAT, _VERSION, {"queues": self.queues})

    @classmethod
    def load(cls, path: PathLike) -> "Mapping":
        fields = read_document(path, _FORMAT, _VERSION, ["queues"])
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


def _job_index(job: object) -> int:
    return whole_number("a job in a mapping", job, 0, MAX_JOBS - 1)
