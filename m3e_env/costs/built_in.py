"""Latency, demand and energy under `maestro` and `traffic`, on fixed and flexible arrays."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from m3e_env.base.errors import InputError
from m3e_env.costs.arrays import array_work
from m3e_env.costs.maestro import maestro_work
from m3e_env.costs.shapes import Column, Shapes, shapes_of
from m3e_env.costs.tiling import Tilings
from m3e_env.problem.platform import Core, Platform
from m3e_env.workloads.layer import Layer

COST_MODELS = ("maestro", "traffic")
DEFAULT_BUFFER_BYTES_A_PE = 64
_BLOCK = 4096  # shapes priced at once, so that their columns stay in the CPU's cache


def built_in_costs(model: str, layers: Sequence[Layer], cores: Sequence[Core], platform: Platform) -> Column:
    """Latency, demand and energy: 3 × layers × cores."""
    costs = np.empty((3, len(layers), len(cores)))
    for start in range(0, len(layers), _BLOCK):
        block = slice(start, start + _BLOCK)
        shapes = shapes_of(layers[block])
        tilings = Tilings(shapes)
        for column, core in enumerate(cores):
            costs[:, block, column] = _price(model, shapes, tilings, core, platform)
    return costs


def _price(model: str, shapes: Shapes, tilings: Tilings, core: Core, platform: Platform) -> list[Column]:
    if core.dataflow is None or core.rows is None or core.cols is None:
        raise InputError(
            f"the core {core.label!r} has no array, which the {model} cost model needs; give it a dataflow, "
            "rows and cols, or supply measured costs (--costs) or a cost model of your own"
        )
    dataflow, size, pes = core.dataflow, platform.bytes_per_element, core.rows * core.cols
    arrays = _factor_pairs(pes) if core.flexible else [(core.rows, core.cols)]
    if model == "maestro":
        options = (
            (*maestro_work(shapes, dataflow, *array), array_work(shapes, dataflow, *array)[1])
            for array in arrays
        )
        cycles, demand, accesses = functools.reduce(_lesser, map(np.array, options))
        moved = tilings.distinct_elements()  # for the energy: maestro's demand says nothing of real traffic
    else:
        work = (np.array(array_work(shapes, dataflow, *array)) for array in arrays)
        cycles, accesses = functools.reduce(_lesser, work)
        buffer_bytes = DEFAULT_BUFFER_BYTES_A_PE * pes if core.buffer_kb is None else 1024 * core.buffer_kb
        moved = tilings.least_traffic(dataflow, buffer_bytes / size)
        demand = moved / cycles
    energy = platform.energy.joules(shapes.macs, (accesses + moved) * size, moved * size)
    return [cycles, demand * size, energy]


def _factor_pairs(product: int) -> list[tuple[int, int]]:
    small = [side for side in range(1, math.isqrt(product) + 1) if product % side == 0]
    return [(rows, product // rows) for rows in sorted({*small, *(product // side for side in small)})]


def _lesser(one: Column, other: Column) -> Column:
    """For each shape, the column that is less in the first row that differs: cycles, then the tie-breaks."""
    wins = other[-1] < one[-1]
    for theirs, ours in zip(other[-2::-1], one[-2::-1], strict=True):
        wins = np.where(theirs == ours, wins, theirs < ours)
    return np.where(wins, other, one)
