"""From mappings to schedules, and from many genomes to their scores."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from m3e_env.checks import check_memory, whole_number
from m3e_env.errors import InputError
from m3e_env.genomes import GenomeScorer, as_genomes
from m3e_env.instance import Instance, checked_instance
from m3e_env.mapping import Mapping
from m3e_env.scoring import Floats, Ints, new_scratch, problem_of, score, stall_rate

_GENES_A_THREAD = 100_000  # about a millisecond: less would not pay for starting it


@dataclass(frozen=True, eq=False)
class Schedule:
    """When each job runs and where. Times are in cycles, stalls included."""

    instance: Instance
    mapping: Mapping
    makespan: float
    core: Ints  # one a job, like start and end
    start: Floats
    end: Floats
    times: Floats  # 0 and each moment at which a job ends
    slowdown: Floats  # between each two of those moments

    @property
    def seconds(self) -> float:
        """The makespan in seconds."""
        return self.instance.to_seconds(self.makespan)

    @property
    def throughput(self) -> float | None:
        """MACs a second, where the jobs' MACs are known."""
        macs = self.instance.macs
        return None if macs is None else float(macs.sum()) / self.seconds

    @property
    def core_finish(self) -> Floats:
        return np.array([self.end[queue[-1]] if queue else 0.0 for queue in self.mapping.queues])

    @property
    def bandwidth(self) -> Floats:
        """The bytes a cycle that each core gets between each two `times`: intervals × cores."""
        shape = (len(self.slowdown), self.instance.num_cores)
        check_memory("each core's bandwidth over time", 8 * shape[0] * shape[1], "use `slowdown` instead")
        shares = np.zeros(shape)
        for core, queue in enumerate(self.mapping.queues):
            running = np.searchsorted(self.end[queue], self.times[:-1], side="right")
            shares[:, core] = np.append(self.instance.demand[queue, core], 0.0)[running] / self.slowdown
        return shares

    def value(self, objective: str = "makespan") -> float:
        """Cycles for `makespan`, joules for `energy` and joule-seconds for `edp`."""
        return _score_mapping(self.instance, self.mapping, objective)[0]


def simulate(instance: Instance, mapping: Mapping) -> Schedule:
    """Run a mapping under the bandwidth rule."""
    makespan, cores, no_stall_end = _score_mapping(instance, mapping, "makespan")
    before = np.full(instance.num_jobs, -1)  # the job ahead in the queue; −1 reads the 0 appended below
    for queue in mapping.queues:
        before[queue[1:]] = queue[:-1]
    no_stall_times, moment = np.unique(np.append(no_stall_end, 0.0), return_inverse=True)
    demand = instance.demand[np.arange(instance.num_jobs), cores]
    steps = np.bincount(moment[before], demand, len(no_stall_times)) - np.bincount(moment[:-1], demand)
    loads = np.cumsum(steps[:-1]) / instance.bytes_per_cycle
    stall_rates = np.array([stall_rate(load) for load in loads.tolist()])
    times = no_stall_times + np.append(0.0, np.cumsum(np.diff(no_stall_times) * stall_rates))
    times = np.append(np.minimum(times[:-1], makespan), makespan)  # the same sum, rounded the same way
    start, end = times[moment[before]], times[moment[:-1]]
    return Schedule(instance, mapping, makespan, cores, start, end, times, 1.0 + stall_rates)


def simulate_batch(
    instance: Instance,
    cores: ArrayLike,
    priorities: ArrayLike,
    *,
    objective: str = "makespan",
    threads: int | None = None,
) -> Floats:
    """The objective of n genomes, given as two (n, jobs) arrays.

    Lower priorities run first, and ties go to the lower job index. A large batch is split over at most
    `threads` threads: by default, the CPUs that the process may use.
    """
    problem = problem_of(instance, objective)
    core_genes, priority_genes = as_genomes(cores, priorities, instance.num_jobs)
    allowed = usable_cpus() if threads is None else whole_number("threads", threads)
    parts = min(allowed, core_genes.size // _GENES_A_THREAD)
    if parts <= 1:
        return GenomeScorer(problem)(core_genes, priority_genes)
    with ThreadPoolExecutor(parts) as pool:
        shares = zip(np.array_split(core_genes, parts), np.array_split(priority_genes, parts), strict=True)
        pending = [pool.submit(GenomeScorer(problem), *share) for share in shares]
        return np.concatenate([part.result() for part in pending])


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def genome_of(instance: Instance, mapping: Mapping) -> tuple[Ints, Floats]:
    """A mapping's genome, once it is known to fit the instance."""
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
    return mapping.to_genome()


def _score_mapping(instance: Instance, mapping: Mapping, objective: str) -> tuple[float, Ints, Floats]:
    """The objective, each job's core, and each job's end in no-stall time."""
    cores, priorities = genome_of(instance, mapping)
    scratch = new_scratch(instance.num_jobs, instance.num_cores)
    value = score(problem_of(instance, objective), cores, np.argsort(priorities, kind="stable"), scratch)
    return value, cores, scratch.end[: instance.num_jobs]
