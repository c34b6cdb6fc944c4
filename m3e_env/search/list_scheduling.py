"""List scheduling: take the jobs in some order, and give each a core by some rule. Nothing is scored."""

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.problem.instance import Instance

_GIVEN, _SHORTEST_FIRST, _LONGEST_FIRST = range(3)
_EARLIEST_FINISH, _FASTEST, _LEAST_LOADED, _ROUND_ROBIN, _FASTEST_IN_BALANCE = range(5)

# Best on average first, so that a search with few samples can take a prefix.
_RULES = {
    "ai-mt": (_LONGEST_FIRST, _EARLIEST_FINISH),
    "lpt": (_LONGEST_FIRST, _EARLIEST_FINISH),
    "herald": (_LONGEST_FIRST, _FASTEST_IN_BALANCE),
    "lpt-fastest": (_LONGEST_FIRST, _FASTEST),
    "fcfs": (_GIVEN, _EARLIEST_FINISH),
    "fcfs-fastest": (_GIVEN, _FASTEST),
    "sjf": (_SHORTEST_FIRST, _EARLIEST_FINISH),
    "sjf-fastest": (_SHORTEST_FIRST, _FASTEST),
    "sjf-least-loaded": (_SHORTEST_FIRST, _LEAST_LOADED),
    "fcfs-least-loaded": (_GIVEN, _LEAST_LOADED),
    "lpt-least-loaded": (_LONGEST_FIRST, _LEAST_LOADED),
    "sjf-round-robin": (_SHORTEST_FIRST, _ROUND_ROBIN),
    "lpt-round-robin": (_LONGEST_FIRST, _ROUND_ROBIN),
    "fcfs-round-robin": (_GIVEN, _ROUND_ROBIN),
}
HEURISTICS = tuple(_RULES)


def heuristic_genomes(instance: Instance) -> tuple[tuple[str, ...], Ints, Floats]:
    """Every heuristic's name, and its mapping as one row of core genes and one of priority genes."""
    cores, priorities = zip(*(heuristic_genome(instance, name) for name in HEURISTICS), strict=True)
    return HEURISTICS, np.stack(cores), np.stack(priorities)


def heuristic_genome(instance: Instance, name: str) -> tuple[Ints, Floats]:
    """Each job's core, and its priority in [0, 1), under one of `HEURISTICS`."""
    job_order, core_choice = _RULES[name]
    jobs, num_cores = instance.latency.shape
    length = instance.latency.min(axis=1)
    order = np.arange(jobs)
    if job_order != _GIVEN:
        order = np.argsort(length if job_order == _SHORTEST_FIRST else -length, kind="stable")
    cores = order.argsort() % num_cores if core_choice == _ROUND_ROBIN else np.empty(jobs, np.int64)
    if core_choice != _ROUND_ROBIN:
        even_share = float(length.sum()) / num_cores
        _choose_cores(instance.latency, order, core_choice, even_share, np.zeros(num_cores), cores)
    return cores, turn_taking_priorities(instance, cores) if name == "ai-mt" else _priorities_of(order)


def turn_taking_priorities(instance: Instance, cores: Ints) -> Floats:
    """The order of `ai-mt`, for any valid choice of cores."""
    return _priorities_of(_hungry_beside_light(instance, cores))


def _priorities_of(order: Ints) -> Floats:
    priorities = np.empty(len(order))
    priorities[order] = (np.arange(len(order)) + 0.5) / len(order)
    return priorities


@kernel
def _choose_cores(
    latency: Floats, order: Ints, core_choice: int, even_share: float, loads: Floats, cores: Ints
) -> None:
    """Fill `cores`. Bandwidth is ignored, and ties go to the lower core."""
    balanced_load = even_share
    for job in order:
        best = 0
        for core in range(1, len(loads)):
            if core_choice == _LEAST_LOADED:
                better = loads[core] < loads[best]
            else:
                better = loads[core] + latency[job, core] < loads[best] + latency[job, best]
            if better:
                best = core
        if core_choice in (_FASTEST, _FASTEST_IN_BALANCE):
            balanced_load = max(balanced_load, loads[best] + latency[job, best])
            limit = np.inf if core_choice == _FASTEST else balanced_load
            for core in range(len(loads)):
                saving = latency[job, best] - latency[job, core]
                preferred = saving > 0 or (saving == 0 and loads[core] < loads[best])
                if preferred and loads[core] + latency[job, core] <= limit:
                    best = core
        cores[job] = best
        loads[best] += latency[job, best]


def _hungry_beside_light(instance: Instance, cores: Ints) -> Ints:
    """An order of the jobs, already on their cores, in which the bandwidth-hungry ones take turns."""
    jobs, num_cores = instance.latency.shape
    latency, demand = (table[np.arange(jobs), cores] for table in (instance.latency, instance.demand))
    counts = np.bincount(cores, minlength=num_cores)
    stops = np.cumsum(counts)
    mean_demand = float((latency * demand).sum() / np.bincount(cores, latency).max())
    order = np.empty(jobs, np.int64)
    queued = np.lexsort((demand, cores))
    free_at, running = np.zeros((2, num_cores))
    _take_turns(latency, demand, mean_demand, queued, stops - counts, stops, free_at, running, order)
    return order


@kernel
def _take_turns(
    latency: Floats,
    demand: Floats,
    mean_demand: float,
    queued: Ints,
    starts: Ints,
    stops: Ints,
    free_at: Floats,
    running: Floats,
    order: Ints,
) -> None:
    """Fill `order`. Core `c` has yet to run `queued[starts[c]:stops[c]]`, from lightest to hungriest."""
    for place in range(len(order)):
        core = -1
        for other in range(len(starts)):
            if starts[other] < stops[other] and (core < 0 or free_at[other] < free_at[core]):
                core = other
        beside = 0.0
        for other in range(len(starts)):
            if free_at[other] > free_at[core]:
                beside += running[other]
        if beside < mean_demand:
            stops[core] -= 1
            job = queued[stops[core]]
        else:
            job = queued[starts[core]]
            starts[core] += 1
        order[place] = job
        free_at[core] += latency[job]
        running[core] = demand[job]
