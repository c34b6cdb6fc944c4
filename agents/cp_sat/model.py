"""An instance as a CP-SAT model: optional intervals on cores, and the bandwidth as a capacity.

Times become whole steps. Every rounding favours the model, so where the bandwidth never binds its bound
holds for the instance too.
"""

from types import ModuleType
from typing import Any

import numpy as np

from m3e_env import Instance, Mapping
from m3e_env.bound.paths import bandwidth_can_bind
from m3e_env.simulation.event_scorer import mapping_in_order

_STEPS = 10**9  # in the horizon, unless all times are whole cycles and there are fewer
_ENERGY_UNITS = 10**17  # in the most energy that any plan takes
_CAPACITY = 1000  # the bandwidth, in the model's units


class SchedulingModel:
    """`model` minimises the objective. One of its units is `worth` that much of the objective's own."""

    def __init__(self, cp_model: ModuleType, instance: Instance, objective: str) -> None:
        self.instance, self.model = instance, cp_model.CpModel()
        graph, times = instance.graph, instance.times_alone()
        longest = np.where(times < np.inf, times, 0.0).max(axis=1)
        horizon = graph.release.max() + (longest if objective != "makespan" else graph.shortest).sum()
        usable = times <= horizon
        all_times = np.concatenate([times[usable], graph.arrival])
        self.step = 1.0 if horizon <= _STEPS and not (all_times % 1).any() else horizon / _STEPS  # cycles
        self._last = int(horizon / self.step) + instance.num_jobs
        self._add_jobs(np.where(usable, np.maximum(np.floor(times / self.step), 1), 0).astype(np.int64))
        for earlier, later in instance.edges.tolist():
            self.model.add(self._end[earlier] <= self._start[later])
        self._request_end = [self._latest(request.jobs) for request in instance.requests]
        self.worth = 1.0
        if objective == "misses":
            self._minimise_misses()
        elif objective == "antt":
            self.minimise_antt()
        elif objective == "energy":
            self._minimise_energy()
        else:
            self.worth = self.step
            self.model.minimize(self._latest(range(instance.num_jobs)))

    def plans(self, solution: Any) -> list[Mapping]:
        """A solution's queues and, where jobs could slow each other, the same held to its starts."""
        starts = np.array([solution.value(start) for start in self._start])
        cores = np.array([next(c for c, on in each.items() if solution.value(on)) for each in self._runs_on])
        queues = mapping_in_order(cores, starts.argsort(kind="stable"), self.instance.num_cores)
        return [queues, Mapping(queues.queues, starts * self.step)][: 1 + bandwidth_can_bind(self.instance)]

    def keep_misses_of(self, solution: Any) -> None:
        """Admit only plans that miss no other request than this one does."""
        for late in self._late:
            self.model.add(late <= solution.value(late))

    def minimise_antt(self) -> None:
        graph = self.instance.graph
        worths = graph.weight / graph.alone / graph.weight.sum()
        ends = sum(w * self.step * end for w, end in zip(worths.tolist(), self._request_end, strict=True))
        self.worth = float(worths.max()) * self.step
        self.model.minimize((ends - float(worths @ graph.arrival)) * (1.0 / self.worth))

    def _add_jobs(self, steps: np.ndarray) -> None:
        """`steps` are each job's on each core, and zero where it may not run."""
        model, instance = self.model, self.instance
        shares = np.ceil(np.minimum(instance.demand / instance.bytes_per_cycle, 1.0) * _CAPACITY).astype(int)
        self._start: list[Any] = []
        self._end: list[Any] = []
        self._runs_on: list[dict[int, Any]] = []
        on_core: list[list[Any]] = [[] for _ in range(instance.num_cores)]
        on_memory, demands = [], []
        for job, release in enumerate(instance.graph.release.tolist()):
            start, end = (model.new_int_var(int(release / self.step), self._last, "") for _ in range(2))
            runs_on = {core: model.new_bool_var("") for core in np.flatnonzero(steps[job]).tolist()}
            length = model.new_int_var(int(steps[job, list(runs_on)].min()), int(steps[job].max()), "")
            model.new_interval_var(start, length, end, "")
            model.add_exactly_one(runs_on.values())
            model.add(length == sum(int(steps[job, core]) * on for core, on in runs_on.items()))
            for core, on in runs_on.items():
                interval = model.new_optional_fixed_size_interval_var(start, int(steps[job, core]), on, "")
                on_core[core].append(interval)
                on_memory.append(interval)
                demands.append(int(shares[job, core]))
            self._start.append(start)
            self._end.append(end)
            self._runs_on.append(runs_on)
        for intervals in on_core:
            model.add_no_overlap(intervals)
        if bandwidth_can_bind(instance):
            model.add_cumulative(on_memory, demands, _CAPACITY)

    def _latest(self, jobs: Any) -> Any:
        latest = self.model.new_int_var(0, self._last, "")
        self.model.add_max_equality(latest, [self._end[job] for job in jobs])
        return latest

    def _minimise_misses(self) -> None:
        graph = self.instance.graph
        due = np.flatnonzero(graph.deadline < np.inf)
        self._late = [self.model.new_bool_var("") for _ in due]
        for request, late in zip(due.tolist(), self._late, strict=True):
            deadline = min(graph.deadline[request] / self.step * (1.0 + 1e-12), self._last)
            self.model.add(self._request_end[request] <= int(deadline)).only_enforce_if(~late)
        shares = (graph.weight[due] / graph.weight[due].sum()).tolist()
        self.model.minimize(sum(share * late for share, late in zip(shares, self._late, strict=True)))

    def _minimise_energy(self) -> None:
        instance = self.instance
        assert instance.energy is not None
        a_step = instance.static_power * instance.to_seconds(self.step)
        most = float(instance.energy.max(axis=1).sum()) + a_step * self._last
        self.worth = most / _ENERGY_UNITS or 1.0
        joules = int(a_step / self.worth) * self._latest(range(instance.num_jobs))
        for costs, runs_on in zip((instance.energy / self.worth).tolist(), self._runs_on, strict=True):
            joules += sum(int(costs[core]) * on for core, on in runs_on.items())
        self.model.minimize(joules)
