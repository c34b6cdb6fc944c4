"""Simulated annealing over moves and swaps."""

import numpy as np

from m3e_env import Instance, SampleCounter, Solver
from m3e_env.search.list_scheduling import heuristic_genome
from magma.annealing.walk import anneal

_TEMPERATURES = 3e-3, 1e-5  # the first and the last, as shares of the best value


class Anneal(Solver):
    """Starts from `lpt`. Each sample puts a random job in a random place, or swaps two."""

    name = "anneal"

    def warm_up(self) -> None:
        tiny = Instance.from_tables([[1.0]], [[1.0]], 1.0)
        self.search(tiny, SampleCounter(tiny, samples=2), np.random.default_rng(0))

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        cores, priorities = heuristic_genome(instance, "lpt")
        counter.score_genomes(cores[None], priorities[None])
        anneal(counter, rng, _TEMPERATURES)
