"""A mapping: one ordered queue of jobs for each core."""

import hashlib
import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.checks import LARGEST_COST, MAX_CORES, MAX_JOBS, positive_number, whole_number
from m3e_env.base.errors import InputError, errors_at
from m3e_env.files.documents import Format, only_additions
from m3e_env.files.storage import PathLike
from m3e_env.problem.instance import Instance, checked_instance
from m3e_env.simulation.dispatch import start_order
from m3e_env.simulation.genomes import as_genomes

_FORMAT = Format("m3e-mapping", (only_additions, only_additions))


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Mapping:
    """Which core runs each job, and in what order.

    Args:
        queues: `queues[c]` lists the jobs that core `c` runs, in order. Jobs 0 to n − 1 each appear once.
        not_before: For each job, a time in cycles before which it may not start. None holds no job back.
    """

    queues: list[list[int]]
    not_before: list[float] | None = None
    # Its jobs, described for `save`. A solver's mapping has it.
    made_for: str | None = field(default=None, init=False)
    # From its file: the seconds that each tenant's deadline such as "3x" multiplied.
    times_alone: dict[str, float] | None = field(default=None, init=False)

    def __init__(self, queues: Iterable[Iterable[int]], not_before: ArrayLike | None = None) -> None:
        try:
            lists = [[job if type(job) is int else _job_index(job) for job in queue] for queue in queues]
        except TypeError as error:
            raise InputError("a mapping is a list of job lists, one a core, like [[0, 2], [1]]") from error
        self._set(lists, not_before)
        self._checked_jobs()

    def _set(self, queues: list[list[int]], not_before: ArrayLike | None) -> None:
        object.__setattr__(self, "queues", queues)
        if not_before is not None and (holds := _checked_holds(not_before, self.num_jobs)).any():
            object.__setattr__(self, "not_before", holds.tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and (self.queues, self.not_before) == (
            other.queues,
            other.not_before,
        )

    def __repr__(self) -> str:
        holds = "" if self.not_before is None else f", not_before={self.not_before}"
        return f"Mapping({self.queues}{holds})"

    def __hash__(self) -> int:
        return hash(tuple(map(tuple, self.queues)))

    @property
    def num_jobs(self) -> int:
        """The number of jobs in all the queues."""
        return sum(map(len, self.queues))

    @classmethod
    def from_genome(cls, cores: ArrayLike, priorities: ArrayLike, num_cores: int | Instance) -> "Mapping":
        """Decode each job's entry in `cores` and `priorities`. Lower priorities run first, then by index.

        For a group, `num_cores` is a number. With edges or arrivals, give the instance in its place: an
        idle core then starts the first of its jobs that is ready.
        """
        if isinstance(num_cores, Instance):
            instance = num_cores
            core_genes, priority_genes = as_genomes([cores], [priorities], instance.num_jobs)
            order = start_order(instance, core_genes[0], priority_genes[0])
            return mapping_in_order(core_genes[0], order, instance.num_cores)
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
        return mapping_in_order(core_of.astype(np.int64), np.argsort(ranks, kind="stable"), num_cores)

    def to_genome(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Each job's core, and a priority in [0, 1) that keeps its place in the queue.

        With edges, arrivals or `not_before`, the genome may decode to another mapping.
        """
        jobs = self._checked_jobs()  # the queues are plain lists, which a caller may have changed
        cores, priorities, stop = np.empty(len(jobs), np.int64), np.empty(len(jobs)), 0
        for core, length in enumerate(map(len, self.queues)):
            queue, stop = jobs[stop : stop + length], stop + length
            cores[queue] = core
            priorities[queue] = (np.arange(length) + 0.5) / max(length, 1)
        return cores, priorities

    def interleaved(self) -> tuple[Ints, Ints]:
        """Each job's core, and all the jobs in one order that keeps the order of every queue."""
        cores, priorities = self.to_genome()
        return cores, np.argsort(priorities, kind="stable")

    def holds(self) -> Floats:
        """`not_before` as an array, with zeros where there is none."""
        jobs = self.num_jobs
        return np.zeros(jobs) if self.not_before is None else _checked_holds(self.not_before, jobs)

    def for_jobs_of(self, instance: Instance) -> "Mapping":
        """A copy that remembers that it is for the jobs of `instance`."""
        tagged = checked_mapping(instance, self).copy()
        object.__setattr__(tagged, "made_for", _describe_jobs(instance))
        return tagged

    def copy(self) -> "Mapping":
        """An equal mapping that shares no list with this one."""
        twin = Mapping.__new__(Mapping)
        holds = self.not_before and list(self.not_before)
        vars(twin).update(vars(self), queues=list(map(list, self.queues)), not_before=holds)
        return twin

    def save(
        self, path: PathLike, instance: Instance | None = None, *, times_alone: dict[str, float] | None = None
    ) -> None:
        """Write the mapping to the JSON file `path`, with the jobs that it is for: those of `instance`.

        A mapping from a solver or from such a file knows its jobs already. `times_alone` are the seconds
        that each tenant's deadline such as "3x" multiplied, which `m3e score` then uses too.
        """
        mapping = self if instance is None else self.for_jobs_of(instance)
        optional: dict[str, object] = {"not_before": mapping.not_before, "made_for": mapping.made_for}
        optional["times_alone"] = times_alone or self.times_alone
        _FORMAT.write(path, {"queues": self.queues} | {k: v for k, v in optional.items() if v is not None})

    @classmethod
    def load(cls, path: PathLike, instance: Instance | None = None) -> "Mapping":
        """The mapping in the file `path`. With an `instance`, one saved for other jobs is refused."""
        if instance is not None:
            checked_instance(instance)
        fields = _FORMAT.read(path, ["queues"], ["not_before", "made_for", "times_alone"])
        with errors_at(path):
            mapping, made_for = cls(fields["queues"], fields.get("not_before")), fields.get("made_for")
            if not isinstance(made_for, str | None):
                raise InputError("made_for must be text")
            if not isinstance(alone := fields.get("times_alone", {}), dict):
                raise InputError("times_alone must give seconds for each tenant's name")
            alone = {name: positive_number("a time in times_alone", time) for name, time in alone.items()}
            vars(mapping).update(made_for=made_for, times_alone=alone or None)
            if instance is not None and made_for not in (None, given := _describe_jobs(instance)):
                raise InputError(
                    f"the mapping is for {made_for!r:.200}, not for {given!r}; give the same workloads, "
                    "in the same order and with the same seed"
                )
            return mapping if instance is None else checked_mapping(instance, mapping)

    def _checked_jobs(self) -> Ints:
        """Those of all queues in a row, if each is there once."""
        jobs = list(itertools.chain.from_iterable(self.queues))
        if np.array_equal(np.sort(row := np.array(jobs)), np.arange(len(jobs))):
            return row.astype(np.int64, copy=False)
        jobs.sort()
        expected, job = next((index, job) for index, job in enumerate(jobs) if index != job)
        if job < 0:
            raise InputError(f"the mapping holds job {job}; jobs are numbered from 0")
        fault = f"repeats job {job}" if job < expected else f"omits job {expected}"
        raise InputError(f"the mapping {fault}; every job must appear exactly once")


def mapping_in_order(cores: Ints, order: Ints, num_cores: int, not_before: Floats | None = None) -> Mapping:
    """The mapping in which the jobs join the queues of their `cores` in this `order`, which has each once."""
    core_of = cores[order]
    ends = itertools.accumulate(np.bincount(core_of, minlength=num_cores).tolist(), initial=0)
    jobs, mapping = order[np.argsort(core_of, kind="stable")], Mapping.__new__(Mapping)
    mapping._set([jobs[first:stop].tolist() for first, stop in itertools.pairwise(ends)], not_before)
    return mapping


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


def _describe_jobs(instance: Instance) -> str:
    """Names the jobs and their order, but not their costs: a mapping may be tried on another chip."""
    digest = hashlib.sha256(json.dumps([instance.job_names, instance.tenants]).encode())
    if instance.macs is not None:
        digest.update(instance.macs.astype("<f8").data)
    tenants = ", ".join(dict.fromkeys(instance.tenants))
    return f"{instance.num_jobs} jobs of {tenants[:100]} ({digest.hexdigest()[:12]})"


def _checked_holds(not_before: ArrayLike, jobs: int) -> Floats:
    advice = f"not_before must hold one time for each of the {jobs} jobs, from 0 to {LARGEST_COST:g} cycles"
    try:
        holds = np.asarray(not_before)
    except ValueError as error:
        raise InputError(advice) from error
    if (
        holds.shape != (jobs,)
        or holds.dtype.kind not in "iuf"
        or not ((holds >= 0) & (holds <= LARGEST_COST)).all()
    ):
        raise InputError(advice)
    return holds.astype(np.float64)


def _job_index(job: object) -> int:
    return whole_number("a job in a mapping", job, 0, MAX_JOBS - 1)
