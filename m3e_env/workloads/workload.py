"""A workload: a model's named layers."""

from dataclasses import dataclass

from m3e_env.base.checks import MAX_JOBS, whole_number
from m3e_env.workloads.layer import Layer


@dataclass(frozen=True)
class Workload:
    """A model's layers in order. `notices` say what its source held that is not counted."""

    name: str
    layers: tuple[Layer, ...]
    notices: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))
        whole_number(f"{self.name}: the number of layers", len(self.layers), high=MAX_JOBS)
