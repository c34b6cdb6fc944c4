"""MAGMA+: heuristics and the lower bound's program for a start, then guided annealing."""

import numpy as np

from m3e_env import Instance, SampleCounter, Solver
from m3e_env.bound import closed_form
from m3e_env.bound_program import merged_program
from m3e_env.list_scheduling import HEURISTICS, heuristic_genome, _hungry_beside_light
from magma.annealing import anneal
from magma.program_seeds import rounded_cores, whole_program_cores

O = dict(hot=1e-3, cold=1e-5, milp=1)


class MagmaPlus(Solver):
    name = "magma-plus"

    def warm_up(self) -> None:
        tiny = Instance.from_tables([[2.0, 3.0]] * 3, [[0.4, 0.9]] * 3, 1.0)
        self.search(tiny, SampleCounter(tiny, samples=30), np.random.default_rng(0))

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        def try_cores(cores):
            if cores is not None:
                counter.score_genomes(cores[None], _hungry_beside_light(instance, cores).argsort()[None])

        for name in HEURISTICS:
            cores, priorities = heuristic_genome(instance, name)
            counter.score_genomes(cores[None], priorities[None])
        program = merged_program(instance)
        prices, bound = np.array(instance.latency), closed_form(instance)
        if program is not None:
            whole = program.relax()
            tight = program.tighten(whole)
            bound = max(bound, tight.bound)
            prices = (whole.prices + 0.1 * program.alone / instance.num_cores)[np.ix_(program.job_kind, program.core_kind)]
            if counter.objective == "makespan":
                try_cores(rounded_cores(program, tight.shares))
                if O["milp"] and counter.best_value > bound * 1.001:
                    try_cores(whole_program_cores(program, counter.best_value, bound, 1.0, 0 * program.latency, None))
        target = bound * (1 + 1e-9) if counter.objective == "makespan" else 0.0
        anneal(counter, rng, (O["hot"], O["cold"]), prices=prices, target=target)
        counter.proven_optimal = counter.best_value <= target
