"""Choose a cost model, price each distinct shape on each distinct core once, and lay out the instance."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from m3e_env.checks import check_problem_size
from m3e_env.costs.custom import CostModel, custom_costs
from m3e_env.costs.maestro import maestro_work
from m3e_env.costs.shapes import Column, Shapes, Work, distinct_layers, shapes_of
from m3e_env.errors import InputError, unknown_name
from m3e_env.instance import Instance
from m3e_env.platform import PRESETS, Core, Platform
from m3e_env.workloads.layer import Layer

COST_MODELS = ("maestro",)


def cost_layers(
    layers: Sequence[Layer],
    platform: Platform,
    cost_model: str | CostModel | None = None,
    *,
    name: str,
    own_models: bool,
) -> Instance:
    """The instance with one job for each layer. The default is `maestro` on a preset, else `traffic`.

    `own_models` adds the notices that someone who asks about particular models must read.
    """
    check_problem_size(len(layers), len(platform.cores))
    model = "maestro" if cost_model is None else cost_model
    distinct, rows = distinct_layers(layers)
    if callable(model):
        label = "custom " + getattr(model, "__name__", type(model).__name__)
        price = functools.partial(custom_costs, model, distinct)
    elif model in COST_MODELS:
        label, price = model, functools.partial(_built_in_costs, model, shapes_of(distinct))
    else:
        raise unknown_name("cost model", model, COST_MODELS)
    kinds = {core: kind for kind, core in enumerate(dict.fromkeys(platform.cores))}
    costs = np.stack([price(core, platform) for core in kinds], axis=-1)
    columns = [kinds[core] for core in platform.cores]
    latency, demand, energy = (table.take(columns, axis=1).take(rows, axis=0) for table in costs)
    return Instance(
        latency,
        demand,
        platform.bandwidth / platform.clock_ghz,
        energy=energy,
        static_power=platform.energy.static_watts,
        clock_ghz=platform.clock_ghz,
        macs=np.array([layer.macs for layer in distinct], np.float64)[rows],
        name=name,
        cost_model=label,
        job_names=[layer.name or f"{layer.kind}{job}" for job, layer in enumerate(layers)],
        tenants=[layer.tenant or name for layer in layers],
        core_names=platform.core_names,
        notices=_notices(label, platform, own_models),
    )


def _is_preset(platform: Platform) -> bool:
    return platform.name in PRESETS and platform.cores == PRESETS[platform.name].cores


def _built_in_costs(model: str, shapes: Shapes, core: Core, platform: Platform) -> Column:
    """Latency, demand and energy: 3 × shapes."""
    if core.dataflow is None or core.rows is None or core.cols is None:
        raise InputError(
            f"the core {core.label!r} has no array, which the {model} cost model needs; give it a dataflow, "
            "rows and cols, or supply measured costs (--costs) or a cost model of your own"
        )
    arrays = _factor_pairs(core.rows * core.cols) if core.flexible else [(core.rows, core.cols)]
    work = functools.reduce(_faster, (maestro_work(shapes, core.dataflow, *array) for array in arrays))
    size = platform.bytes_per_element
    energy = platform.energy.joules(shapes.macs, work.buffer_elements * size, work.memory_elements * size)
    return np.array([work.cycles, work.demand * size, energy])


def _factor_pairs(product: int) -> list[tuple[int, int]]:
    small = [side for side in range(1, math.isqrt(product) + 1) if product % side == 0]
    return [(rows, product // rows) for rows in sorted({*small, *(product // side for side in small)})]


def _faster(one: Work, other: Work) -> Work:
    """For each shape, the work with fewer cycles, then less demand, then fewer buffer accesses."""
    wins = other.buffer_elements < one.buffer_elements
    for theirs, ours in ((other.demand, one.demand), (other.cycles, one.cycles)):
        wins = np.where(theirs == ours, wins, theirs < ours)
    return Work(*np.where(wins, other, one))


def _notices(model: str, platform: Platform, own_models: bool) -> list[str]:
    notices = []
    if own_models:
        notices.append(
            "layers are treated as independent jobs, so a makespan measures pipelined throughput, "
            "not one inference's latency"
        )
    if model == "maestro" and own_models:
        notices.append(
            "the maestro cost model's demand is one buffer fill, not real traffic, and can be far too low; "
            "use the traffic cost model for questions about real hardware"
        )
    if model == "maestro" and not _is_preset(platform) and any(core.buffer_kb for core in platform.cores):
        notices.append("the maestro cost model ignores the buffer sizes that you set; traffic uses them")
    return notices
