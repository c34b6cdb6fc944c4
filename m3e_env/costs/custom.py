"""A user's own cost model: any function from a layer and a core to a `Cost`."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from m3e_env.base.checks import positive_number
from m3e_env.base.errors import InputError, errors_at
from m3e_env.costs.built_in import layer_energy
from m3e_env.costs.shapes import NO_LABELS, Column, widths_of
from m3e_env.platform import Core, Platform
from m3e_env.workloads.layer import Layer


@dataclasses.dataclass(frozen=True)
class Cost:
    """What one layer takes on one core. Without `energy`, the platform's constants estimate it.

    Args:
        latency: Cycles with no stall.
        demand: The bytes a cycle that it needs to run at full speed.
        energy: Joules, without static power.
    """

    latency: float
    demand: float
    energy: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "latency", positive_number("latency", self.latency))
        object.__setattr__(self, "demand", positive_number("demand", self.demand, or_zero=True))
        if self.energy is not None:
            object.__setattr__(self, "energy", positive_number("energy", self.energy, or_zero=True))


CostModel = Callable[[Layer, Core, Platform], Cost]


def custom_costs(
    model: CostModel, layers: Sequence[Layer], cores: Sequence[Core], platform: Platform
) -> Column:
    """Latency, demand, energy and, unless the model gives an energy itself, its split: × layers × cores."""
    costs = [[_priced(model, layer, core, platform) for core in cores] for layer in layers]
    latency, demand, given = np.array(costs, np.float64).transpose(2, 0, 1)
    macs = np.array([layer.macs for layer in layers], np.float64) * widths_of(layers, platform).mac
    moved = latency * demand
    estimates = []
    for core, its_bytes in zip(cores, moved.T, strict=True):
        work = macs, 2 * its_bytes, its_bytes  # into the buffer and out again
        constants = layer_energy(core, platform)
        estimates.append([constants.joules(*work), *constants.split(*work)])
    joules, *split = np.array(estimates).transpose(1, 2, 0)
    estimated = np.isnan(given)
    return np.array(
        [latency, demand, np.where(estimated, joules, given), *(split if estimated.all() else ())]
    )


def _priced(model: CostModel, layer: Layer, core: Core, platform: Platform) -> tuple[float | None, ...]:
    place = f"the cost model, on layer {layer.name or layer.kind!r} and core {core.label!r}"
    with errors_at(place):
        try:
            # One answer serves every layer of this shape, so it must not depend on their labels.
            cost = model(dataclasses.replace(layer, **NO_LABELS), core, platform)
        except Exception as error:
            error.add_note(f"raised by {place}")
            raise
        if not isinstance(cost, Cost):
            raise InputError(f"it must return a Cost(latency, demand), not {cost!r:.80}")
    return cost.latency, cost.demand, cost.energy
