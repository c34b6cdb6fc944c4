"""The list-scheduling heuristics as solvers. Each builds one mapping, and takes one sample."""

import functools

import numpy as np

from m3e_env import Instance, SampleCounter, Solver
from m3e_env.base.errors import unknown_name
from m3e_env.search.list_scheduling import HEURISTICS, heuristic_genome


class Heuristic(Solver):
    default_samples = 1

    def __init__(self, rule: str) -> None:
        if rule not in HEURISTICS:
            raise unknown_name("heuristic", rule, HEURISTICS)
        self.name = self.rule = rule
        self.reads_tables = rule != "fcfs-round-robin"

    def warm_up(self) -> None:
        _compile(self.rule)

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        cores, priorities = heuristic_genome(instance, self.rule)
        counter.score_genomes(cores[None], priorities[None])


@functools.cache
def _compile(rule: str) -> None:
    heuristic_genome(Instance.from_tables([[1.0]], [[1.0]], 1.0), rule)
