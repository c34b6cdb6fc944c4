"""What every scorer offers: values, ranks and schedules for the mappings of one instance."""

import abc

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.problem.instance import Instance
from m3e_env.problem.mapping import Mapping
from m3e_env.problem.schedule import Schedule


class Scorer(abc.ABC):
    """Get one from `scorer_for`. It is not for two threads at once.

    A rank is a value with its ties broken, which only those of `misses` need. A compiled search passes a
    scorer's `problem` and `scratch` to the kernels of that kind of scorer.
    """

    def __init__(self, instance: Instance, objective: str) -> None:
        self.instance, self.objective = instance, objective

    def warm_up(self) -> None:
        """Load the kernels, so that no search's clock runs while they compile."""
        jobs = self.instance.num_jobs
        self.score_genomes(np.empty((0, jobs), np.int64), np.empty((0, jobs)))

    @abc.abstractmethod
    def score_genomes(self, cores: Ints, priorities: Floats) -> tuple[Floats, Floats]:
        """The values and ranks of arrays from `as_genomes`."""

    @abc.abstractmethod
    def score_mapping(self, mapping: Mapping) -> tuple[float, float]:
        """The value and rank of a mapping, as it is given."""

    @abc.abstractmethod
    def decode(self, cores: Ints, priorities: Floats) -> Mapping:
        """The mapping of one genome."""

    @abc.abstractmethod
    def schedule(self, mapping: Mapping) -> Schedule: ...
