"""A schedule: when each job runs, where, and how fast."""

from dataclasses import dataclass

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.checks import check_memory
from m3e_env.problem.instance import Instance
from m3e_env.problem.mapping import Mapping
from m3e_env.problem.objectives import objective_named, objective_value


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
    def speed(self) -> Floats:
        """Each core's speed between each two `times`, as intervals × cores: 1 with no stall, 0 when idle."""
        self._check_timeline_fits()
        return np.column_stack([self.core_timeline(core)[1] for core in range(self.instance.num_cores)])

    @property
    def bandwidth(self) -> Floats:
        """The bytes a cycle that each core gets between each two `times`: intervals × cores."""
        self._check_timeline_fits()
        return np.column_stack([self.core_timeline(core)[2] for core in range(self.instance.num_cores)])

    def core_timeline(self, core: int) -> tuple[Ints, Floats, Floats]:
        """What the core of index `core` does between each two `times`.

        Gives its job (−1 when idle), its speed (1 with no stall, 0 when idle) and its bytes a cycle.
        """
        queue = np.array([*self.mapping.queues[core], -1])
        jobs = queue[np.searchsorted(self.end[queue[:-1]], self.times[:-1], side="right")]
        jobs[self.start[jobs] > self.times[:-1]] = -1
        demand = np.where(jobs < 0, 0.0, self.instance.demand[jobs, core])
        return jobs, (jobs >= 0) / self.slowdown, demand / self.slowdown

    def value(self, objective: str = "makespan") -> float:
        """The `objective`: cycles for `makespan`, joules for `energy` and joule-seconds for `edp`."""
        goal, instance = objective_named(objective), self.instance
        goal.check(instance)
        job_energy = 0.0
        if goal.needs_energy and instance.energy is not None:
            order = self.mapping.interleaved()[1]  # summed in the scorers' order, to round as they do
            job_energy = np.cumsum(instance.energy[order, self.core[order]])[-1]
        cycle_seconds = instance.to_seconds(1.0)
        return objective_value(goal.code, self.makespan, job_energy, instance.static_power, cycle_seconds)

    def _check_timeline_fits(self) -> None:
        size = 8 * len(self.slowdown) * self.instance.num_cores
        check_memory("every core's timeline", size, "use `core_timeline` or `slowdown` instead")
