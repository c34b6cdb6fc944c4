"""MAGMA+ as a solver."""

import functools

import numpy as np

from m3e_env import Instance, SampleCounter
from m3e_env.search.solver import GeneralSolver
from m3e_env.simulation.scorers import EventScorer, Scorer
from magma.annealing import Anneal
from magma.plus.groups import search_group
from magma.plus.requests import search_requests


class MagmaPlus(GeneralSolver):
    """The project's strongest search. It reads the cost tables, and stops early at a proven optimum.

    On a group, `details["start"]` says whether it could afford the linear program.
    """

    name = "magma-plus"

    def warm_up(self) -> None:
        _search_three_jobs("proportional")
        Anneal().warm_up()  # that search meets its bound before it anneals

    def _warm_up_for(self, scorer: Scorer) -> None:
        _search_three_jobs("fair") if isinstance(scorer, EventScorer) else self.warm_up()

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        (search_requests if isinstance(counter.scorer, EventScorer) else search_group)(counter, rng)


@functools.cache
def _search_three_jobs(sharing: str) -> None:
    """Load SciPy and the kernels. Under `proportional` the jobs are a group, and under `fair` a request."""
    tiny = Instance.from_tables([[2.0, 3.0], [3.0, 5.0], [5.0, 7.0]], [[0.7, 0.9]] * 3, 1.0, sharing=sharing)
    MagmaPlus().search(tiny, SampleCounter(tiny, samples=30), np.random.default_rng(0))
