"""Random search: the floor that every other solver must clear."""

import numpy as np

from m3e_env import Instance, SampleCounter, Solver
from m3e_env.problem.instance import FEATURES
from m3e_env.problem.objectives import OBJECTIVES
from magma.genetic.generation import random_genomes, rows_between_checks


class RandomSearch(Solver):
    name = "random"
    reads_tables = False
    objectives = tuple(OBJECTIVES)
    supported_features = FEATURES

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        while remaining := counter.remaining:
            count = min(remaining, rows_between_checks(instance))
            counter.score_genomes(*random_genomes(instance, count, rng))
