"""What a search gives back."""

from dataclasses import dataclass, field

from m3e_env.bound import lower_bound
from m3e_env.problem.instance import Instance
from m3e_env.problem.mapping import Mapping
from m3e_env.problem.objectives import objective_named
from m3e_env.search.counter import Improvement


@dataclass(frozen=True, kw_only=True)
class Result:
    """The best mapping of one search, and what finding it cost."""

    solver: str
    instance: Instance
    mapping: Mapping
    makespan: float  # cycles
    objective: str
    value: float  # of the objective
    samples: int
    seconds: float
    seed: int
    history: list[Improvement] = field(repr=False)
    reads_tables: bool
    proven_optimal: bool
    interrupted: bool
    details: dict[str, str | int | float | bool]
    online: bool = False  # it never saw the future; any other solver is clairvoyant

    @property
    def cost_model(self) -> str:
        return self.instance.cost_model

    @property
    def gap(self) -> float | None:
        """How far the value can be above the optimum: a share of the bound, or for `misses` a difference.

        It is None for `energy` and `edp`, which have no bound.
        The bound is computed on first use, once for an instance, and outside `seconds`.
        """
        goal = objective_named(self.objective)
        bound = lower_bound(self.instance, self.objective) if goal.bounded else None
        return goal.proven_gap(self.value, bound, self.proven_optimal)
