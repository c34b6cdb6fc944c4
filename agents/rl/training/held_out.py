"""The instances that a run is judged on while it trains, with what other solvers reach on them."""

import numpy as np

from agents.registry import make_solver
from m3e_env import Result, Solver, lower_bound
from m3e_env.base.checks import check_memory
from m3e_env.generation.groups import InstanceGenerator
from m3e_env.problem.objectives import objective_named

# Training draws below 2**53 and reported results use seeds below 2**32, so neither meets these.
_FIRST_SEED = 2**62
_BASELINES = {"lpt": 1, "random": 1, "magma": 10_000}  # and their samples


class HeldOut:
    def __init__(self, generator: InstanceGenerator, count: int, objective: str) -> None:
        size = count * generator.max_jobs * (24 * generator.max_cores + 64)  # three tables, labels, a mapping
        check_memory(f"{count:,} held-out groups", size, "lower eval_instances")
        drawn = map(generator, range(_FIRST_SEED, _FIRST_SEED + count))
        self.instances = list({instance.fingerprint: instance for instance in drawn}.values())
        self._goal = objective_named(objective)
        self._values = {
            name: _values(self.solve(make_solver(name), samples)) for name, samples in _BASELINES.items()
        }
        self._bounds = list(map(lower_bound, self.instances)) if self._goal.bounded else None

    def solve(self, solver: Solver, samples: int = 1) -> list[Result]:
        results = []
        for instance in self.instances:
            results.append(solver.solve(instance, samples, objective=self._goal.name, progress=False))
            if results[-1].interrupted:
                raise KeyboardInterrupt
        return results

    def scores(self, results: list[Result]) -> dict[str, float]:
        """Geometric means: the objective over `lpt`'s, and the makespan's gap to the bound."""
        return self._scores(_values(results))

    def baseline_scores(self) -> dict[str, dict[str, float]]:
        return {name: self._scores(values) for name, values in self._values.items()}

    def _scores(self, values: np.ndarray) -> dict[str, float]:
        scores = {"over_lpt": float(np.exp(np.log(values / self._values["lpt"]).mean()))}
        if self._bounds is not None:
            scores["gap_to_bound"] = float(self._goal.gaps(np.exp(np.log(values / self._bounds).mean()), 1.0))
        return scores


def _values(results: list[Result]) -> np.ndarray:
    return np.maximum([result.value for result in results], 1e-300)  # an energy may be zero
