"""The scorer of plain groups."""

import functools

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.problem.instance import Instance
from m3e_env.problem.mapping import Mapping, checked_mapping
from m3e_env.problem.objectives import MAKESPAN
from m3e_env.problem.schedule import Schedule
from m3e_env.simulation.closed_form import Problem, Scratch, new_scratch, problem_of, score, stall_rate
from m3e_env.simulation.event_scorer import EventScorer
from m3e_env.simulation.genomes import SortSpace, genes_in_range, genome_fault, new_sort_space, sort_jobs
from m3e_env.simulation.scorer import Scorer


class ClosedFormScorer(Scorer):
    """Its kernel is `closed_form.score`."""

    def __init__(self, instance: Instance, objective: str) -> None:
        super().__init__(instance, objective)
        self.problem = problem_of(instance, objective)
        self.scratch = new_scratch(instance.num_jobs, instance.num_cores)
        self._sort_space = new_sort_space(instance.num_jobs)

    def score_genomes(self, cores: Ints, priorities: Floats) -> tuple[Floats, Floats]:
        values = np.empty(len(cores))
        bad_row = _score_rows(self.problem, cores, priorities, values, self.scratch, self._sort_space)
        if bad_row >= 0:
            raise genome_fault(self.instance, cores[bad_row], priorities[bad_row])
        return values, values

    def score_mapping(self, mapping: Mapping) -> tuple[float, float]:
        if checked_mapping(self.instance, mapping).not_before is not None:
            return self._for_holds.score_mapping(mapping)
        cores, priorities = mapping.to_genome()
        value = float(self.score_genomes(cores[None], priorities[None])[0][0])
        return value, value

    def decode(self, cores: Ints, priorities: Floats) -> Mapping:
        return Mapping.from_genome(cores, priorities, self.instance.num_cores)

    def schedule(self, mapping: Mapping) -> Schedule:
        instance = self.instance
        if checked_mapping(instance, mapping).not_before is not None:
            return self._for_holds.schedule(mapping)
        cores, order = mapping.interleaved()
        makespan = score(self.problem._replace(objective=MAKESPAN), cores, order, self.scratch)
        no_stall_end = self.scratch.end[: instance.num_jobs]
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

    @functools.cached_property
    def _for_holds(self) -> EventScorer:
        """A hold is a moment in real time, which has no place in the closed form's no-stall time."""
        return EventScorer(self.instance, self.objective)


@kernel
def _score_rows(
    problem: Problem, cores: Ints, priorities: Floats, values: Floats, scratch: Scratch, space: SortSpace
) -> int:
    """Fill `values`. Returns the first row with a gene out of range, or −1."""
    for row in range(len(cores)):
        its_cores, its_priorities = cores[row], priorities[row]
        if not genes_in_range(its_cores, its_priorities, problem.latency.shape[1]):
            return row
        sort_jobs(its_priorities, space)
        values[row] = score(problem, its_cores, space.order, scratch)
    return -1
