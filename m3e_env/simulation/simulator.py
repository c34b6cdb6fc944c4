"""From mappings to schedules, and from many genomes to their scores."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike

from m3e_env.base.arrays import Floats
from m3e_env.base.checks import usable_cpus, whole_number
from m3e_env.problem.instance import Instance
from m3e_env.problem.mapping import Mapping
from m3e_env.problem.schedule import Schedule
from m3e_env.simulation.genomes import as_genomes
from m3e_env.simulation.scorer import scorer_for

_GENES_A_THREAD = 100_000  # about a millisecond: less would not pay for starting it


def simulate(instance: Instance, mapping: Mapping) -> Schedule:
    """Run the queues of `mapping` on `instance`, under its bandwidth rule."""
    return scorer_for(instance).schedule(mapping)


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
    scorer = scorer_for(instance, objective)
    core_genes, priority_genes = as_genomes(cores, priorities, instance.num_jobs)
    allowed = usable_cpus() if threads is None else whole_number("threads", threads)
    parts = min(allowed, core_genes.size // _GENES_A_THREAD)
    if parts <= 1:
        return scorer.score_genomes(core_genes, priority_genes)
    with ThreadPoolExecutor(parts) as pool:
        shares = zip(np.array_split(core_genes, parts), np.array_split(priority_genes, parts), strict=True)
        pending = [pool.submit(scorer_for(instance, objective).score_genomes, *share) for share in shares]
        return np.concatenate([part.result() for part in pending])
