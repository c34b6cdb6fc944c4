"""The stage from a model's graph and a chip to jobs: their tables and their edges.

`operator_table` turns the graph into arrays, `splitting` and `cuts` choose runs of operators, `parts` gives
what one job of each run does, the cost model prices that, and `fusion` decides what stays on chip.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.checks import MAX_EDGES, check_problem_size, whole_number
from m3e_env.costs.arrays import array_work, tile_units, whole_layer
from m3e_env.costs.built_in import (
    TABLES,
    array_of,
    buffer_bytes,
    core_energy,
    lane_operations,
    layer_work,
    layouts_of,
    operator_cycles,
)
from m3e_env.costs.dataflows import layout_of
from m3e_env.costs.shapes import Axis, Shapes, shapes_in
from m3e_env.costs.tables import cost_notices
from m3e_env.costs.tiling import Tilings
from m3e_env.jobs.cuts import cut_evenly
from m3e_env.jobs.fusion import BufferPlan, fused, unfused
from m3e_env.jobs.operator_table import AXES, OperatorTable, operator_table
from m3e_env.jobs.parts import OperatorRun, Parts, parts_of
from m3e_env.jobs.splitting import Speeds, fastest_runs
from m3e_env.platform import Core, Platform
from m3e_env.workloads.workload import Workload

PARTITIONED_COST_MODELS = ("traffic", "traffic-v2")  # those that count real bytes
# A systolic array fills and drains for each stripe, so a stripe holds several of its least tiles.
_SYSTOLIC_TILES_A_STRIPE = 4
# The splits that are tried, beside all the cores. A larger limit only adds to them, so it is never slower.
_SPLITS = (*range(1, 11), *(factor << power for power in range(2, 9) for factor in (3, 4)))
_MOST_SHARED_SHAPES = 1024  # for each type of core
_DOUBT = 1.3  # how far an estimated time may be out
_TASK_FIELDS = ("least_step", "tiled", "deep_tile", "flat_tile", "sums_a_row")  # those that a core decides


class CoreWork(NamedTuple):
    """One part of each operator on one type of core."""

    tasks: NDArray
    plan: BufferPlan
    array_cycles: Floats
    accesses: Floats  # bytes, between the buffer and the array or the vector lanes


@dataclasses.dataclass(frozen=True, eq=False)
class Partition:
    """A model cut into runs of operators. Each run is one job or several equal ones, and follows the last."""

    name: str
    platform: Platform
    cost_model: str
    table: OperatorTable
    parts: Parts
    on: dict[Core, CoreWork]

    @property
    def runs(self) -> Sequence[OperatorRun]:
        return self.parts.runs

    def floor(self) -> float:
        """The model's floor in bytes, less the weights that stay in the weight buffer."""
        weights, fetched = self.parts.tasks["weights"], self.parts.tasks["fetched"]
        kept = np.divide(weights - fetched, weights, out=np.zeros(len(weights)), where=weights > 0)
        return self.table.floor() - float(kept @ self.table.work["weights"])

    def moved(self, core: Core) -> Floats:
        """The bytes between memory and that type of core, for one part of each operator."""
        return self.on[core].plan.decisions["moved"]

    def cycles(self, core: Core, sharers: Ints | int = 1) -> Floats:
        """The time of one part of each operator, where that many parts share the bandwidth."""
        return operator_cycles(core, self.platform, *self.amounts(core), self.platform.bandwidth / sharers)

    def amounts(self, core: Core) -> tuple[Floats, Floats, Floats]:
        """What `operator_cycles` takes. A core's efficiency, port, overhead and lanes change none of it."""
        operations = lane_operations(core, self.parts.operations, self.table.pools())
        return self.on[core].array_cycles, operations, self.moved(core)

    def run_name(self, run: OperatorRun) -> str:
        first, last = self.table.names[run.first], self.table.names[run.stop - 1]
        return first if run.stop - run.first == 1 else f"{first} to {last}"

    def instance_fields(self) -> dict[str, Any]:
        """The fields of the instance that holds one request."""
        chip, firsts = self.platform, np.array([run.first for run in self.runs])
        parts = self.parts.sharers[firsts]
        check_problem_size(parts.sum(), len(chip.cores))
        whole_number("the number of edges", parts[:-1] @ parts[1:], 0, MAX_EDGES)
        costs = {core: self._costs(core, firsts) for core in self.on}
        tables = np.stack([costs[core] for core in chip.cores], axis=2).repeat(parts, axis=1)
        names = [self.run_name(run) + label for run in self.runs for label in _part_labels(run)]
        return dict(
            zip(TABLES, tables, strict=True),
            bytes_per_cycle=chip.bandwidth / chip.clock_ghz,
            static_power=chip.energy.static_watts,
            clock_ghz=chip.clock_ghz,
            macs=np.add.reduceat(self.parts.macs, firsts).repeat(parts),
            name=self.name,
            cost_model=self.cost_model,
            job_names=names,
            tenants=[self.name] * len(names),
            core_names=chip.core_names,
            notices=(*self.table.notices, *cost_notices(self.cost_model, chip, True)),
            edges=edges_between_runs(parts),
        )

    def _costs(self, core: Core, firsts: Ints) -> Floats:
        """The `TABLES` × runs. A vector operation takes the energy of a MAC."""
        chip, arithmetic = self.platform, self.parts.macs.copy()
        arithmetic[self.table.work["layer"] >= 0] *= self.table.shapes.widths.mac
        amounts = (
            self.cycles(core),
            arithmetic + self.parts.operations,
            self.on[core].accesses,
            self.moved(core),
            self.parts.tasks["weights"] - self.parts.tasks["fetched"],
        )
        latency, operations, accesses, moved, kept = np.add.reduceat(np.array(amounts), firsts, axis=1)
        energy = np.array(core_energy(core, chip).split(operations, accesses + moved, moved))
        if chip.weight_buffer_kb:
            energy += chip.energy.scaled_to(chip.weight_buffer_kb, 1).split(0 * kept, kept, 0 * kept)
        demand = np.minimum(moved / latency, chip.bandwidth / chip.clock_ghz)  # only rounding can pass it
        return np.array([latency, demand, energy.sum(axis=0), *energy])


class Partitioner:
    """Partitions one model for one chip, and prices each shape of layer only once.

    Args:
        workload: The model.
        platform: The chip.
        cost_model: One of `PARTITIONED_COST_MODELS`.
        cores: Those that its jobs may run on.
        weight_room: The bytes of the chip's weight buffer that it may take. Its first weights stay there.
    """

    def __init__(
        self,
        workload: Workload,
        platform: Platform,
        cost_model: str,
        cores: Sequence[Core],
        weight_room: float,
    ) -> None:
        self._name, self._platform, self._cost_model = workload.name, platform, cost_model
        self._cores, self._types = cores, list(dict.fromkeys(platform.cores))
        self.table = table = operator_table(workload, platform)
        self._is_layer, weights = table.work["layer"] >= 0, table.work["weights"]
        kept = np.clip(weight_room - (np.cumsum(table.keepable) - table.keepable), 0, table.keepable)
        self.kept_weights = float(kept.sum())
        self._fetched = 1 - np.divide(kept, weights, out=np.zeros(len(kept)), where=weights > 0)
        self._priced: list[dict[bytes, bytes]] = [{} for _ in self._types]
        self._estimates: dict[int, dict[tuple[OperatorRun, ...], float]] = {}  # by the most parallel jobs

    def splits(self, most: int, *, only_fastest: bool = False) -> list[Partition]:
        """Fast partitions with ever more parallel jobs, from one up to `most`.

        `only_fastest` leaves out those that look far slower than the best, which saves pricing them.
        """
        if most == 1:
            return self.partitions([[OperatorRun(0, len(self.table.work))]])
        if most not in self._estimates:
            splits = [split for split in sorted({*_SPLITS, len(self._cores)}) if split <= most]
            self._estimates[most] = fastest_runs(self.table, self._speeds(), splits)
        estimates = self._estimates[most]
        limit = _DOUBT * min(estimates.values()) if only_fastest else np.inf
        return self.partitions([runs for runs, cycles in estimates.items() if cycles <= limit])

    def cut(self, whole: Partition, jobs: int, longest: float) -> Partition:
        """`whole` with more cuts: at least `jobs` runs, of at most `longest` cycles on the best core."""
        cycles = min(
            (whole.cycles(core, whole.parts.sharers) for core in dict.fromkeys(self._cores)), key=np.sum
        )
        runs = cut_evenly(whole.runs, cycles, self.table.live_bytes(), jobs, longest)
        return whole if len(runs) == len(whole.runs) else self.partitions([runs])[0]

    def partitions(self, choices: Sequence[Sequence[OperatorRun]]) -> list[Partition]:
        """The partition for each choice of runs. Their layers are priced together, which is much faster."""
        all_parts = [parts_of(self.table, runs, self._fetched) for runs in choices]
        partitions = []
        for parts, priced in zip(all_parts, self._price([each.shapes for each in all_parts]), strict=True):
            on = {core: self._work(parts, core, its) for core, its in zip(self._types, priced, strict=True)}
            partitions.append(Partition(self._name, self._platform, self._cost_model, self.table, parts, on))
        return partitions

    def _speeds(self) -> Speeds:
        chip, table, types = self._platform, self.table, list(dict.fromkeys(self._cores))
        shapes, count = table.shapes, len(table.work)
        cycles, turn = np.zeros((len(types), count)), np.ones((len(types), len(AXES), count))
        for index, core in enumerate(types):
            layouts = layouts_of(shapes, core, self._cost_model)
            on_array = [array_work(shapes, layout, whole_layer(shapes))[0] for layout in layouts]
            cycles[index, self._is_layer] = np.min(on_array, axis=0)
            work = (
                cycles[index],
                lane_operations(core, table.work["operations"], table.pools()),
                np.zeros(count),
            )
            cycles[index] = operator_cycles(dataclasses.replace(core, overhead=0.0), chip, *work, np.inf)
            if not core.flexible:
                unit = tile_units(shapes, layouts[0])[-1]
                channels = np.where(shapes.groups > 1, unit.groups, unit.filters)
                turn[index][:, self._is_layer] = (
                    np.where(table.lying(shapes), unit.wide, unit.high),
                    channels,
                    unit.batch,
                )
        return Speeds(
            np.array([self._cores.count(core) for core in types]),
            cycles,
            turn,
            np.array([core.overhead * chip.clock_ghz * 1e9 for core in types]),
            np.array([min(core.port or np.inf, chip.bandwidth) / chip.clock_ghz for core in types]),
            np.array([buffer_bytes(core) for core in types]),
            table.work["weights"] * self._fetched,
            chip.bandwidth / chip.clock_ghz,
            chip.fusion,
        )

    def _price(self, tables: Sequence[Floats]) -> list[Floats]:
        """For each table of shapes: types of core × the rows of `_layer_costs` × layers."""
        keys = [table.T.copy().view(f"V{table.itemsize * len(table)}").ravel().tolist() for table in tables]
        new = [key for key in dict.fromkeys(itertools.chain(*keys)) if key not in self._priced[0]]
        element = self._platform.bytes_per_element

        @functools.cache
        def tilings_of(wanted: tuple[bytes, ...]) -> tuple[Shapes, Tilings]:
            shapes = shapes_in(np.frombuffer(b"".join(wanted)).reshape(len(wanted), -1).T.copy())
            return shapes, Tilings(shapes)

        for core, own in zip(self._types, self._priced, strict=True):
            shared = _shared_prices(self._cost_model, core, element, self.table.is_signal)
            if len(shared) > _MOST_SHARED_SHAPES:
                shared.clear()
            own.update((key, shared[key]) for key in new if key in shared)
            if missing := tuple(key for key in new if key not in own):
                columns = self._layer_costs(*tilings_of(missing), core).T
                found = dict(zip(missing, map(np.ndarray.tobytes, columns), strict=True))
                own.update(found)
                shared.update(itertools.islice(found.items(), _MOST_SHARED_SHAPES))
        return [
            np.frombuffer(b"".join(own[key] for own in self._priced for key in each))
            .reshape(len(self._types), len(each), 2 + len(_TASK_FIELDS))
            .transpose(0, 2, 1)
            for each in keys
        ]

    def _layer_costs(self, shapes: Shapes, tilings: Tilings, core: Core) -> Floats:
        """The array's cycles, its accesses in bytes, and the `_TASK_FIELDS`, with no output in `tiled`."""
        cycles, _, moved, accesses = layer_work(self._cost_model, shapes, tilings, core, self._platform)
        layout, element = (
            layout_of(shapes, *array_of(core, self._cost_model), core.pixels),
            self._platform.bytes_per_element,
        )
        units = tile_units(shapes, layout)
        lying = self.table.lying(shapes)
        rows, across = (
            Axis(*each)
            for each in np.where(lying, (shapes.width, shapes.height), (shapes.height, shapes.width))
        )
        step = np.where(lying, units[0].wide, units[0].high) * (
            _SYSTOLIC_TILES_A_STRIPE if layout.systolic else 1
        )
        step = step * np.where(shapes.transposed, rows.stride, 1)
        turn, wide = units[-1], np.where(shapes.transposed, across.extent, across.steps)
        a_channel = turn.groups * turn.filters * shapes.taps * shapes.widths.weight * element
        sums = turn.groups * turn.filters * shapes.widths.partial_sum * element
        deep = a_channel * shapes.in_channels + sums * turn.batch * turn.high * turn.wide
        rooms = deep, a_channel * turn.channels, sums * shapes.batch * wide
        moved = moved - tilings.finished_outputs()  # the graph knows their precision, which the layer doesn't
        return np.array([cycles, accesses * element, step, moved * element, *rooms])

    def _work(self, parts: Parts, core: Core, layer_costs: Floats) -> CoreWork:
        tasks, made = parts.tasks.copy(), parts.tensors[: len(parts.tasks)]
        # A vector operator streams its tensors. One that sums its rows holds its result meanwhile.
        read = np.bincount(parts.reads["reader"], parts.reads["size"], len(tasks))
        held = made["size"] * (made["row"] == 0)
        costs = np.array(np.broadcast_arrays(0, read + made["size"], 1, read, held, held, 0))
        costs[:, self._is_layer] = layer_costs
        for field, values in zip(_TASK_FIELDS, costs[2:], strict=True):
            tasks[field] = values
        # A recurrent layer is priced for one step. Each reads the weights again, unless they fit.
        steps = np.where(tasks["is_recurrent"], tasks["height"], 1)
        fits = (steps > 1) & (tasks["weights"] + (read + made["size"]) / steps <= buffer_bytes(core))
        tasks["tiled"] = np.where(fits, tasks["fetched"] + read, steps * tasks["tiled"]) + made["size"]
        plan = (fused if self._platform.fusion else unfused)(
            tasks, parts.reads, parts.tensors, buffer_bytes(core)
        )
        return CoreWork(tasks, plan, steps * costs[0], steps * costs[1])


@functools.lru_cache(maxsize=128)
def _shared_prices(
    cost_model: str, core: Core, bytes_per_element: float, is_signal: bool
) -> dict[bytes, bytes]:
    """Each shape's `_layer_costs` so far. The arguments are all else that those depend on."""
    return {}


def _part_labels(run: OperatorRun) -> list[str]:
    bands = [f" rows {band + 1}/{run.bands}" * (run.bands > 1) for band in range(run.bands)]
    slices = [f" {AXES[run.axis]} {at + 1}/{run.slices}" * (run.slices > 1) for at in range(run.slices)]
    return [f" ({(band + slice).strip()})" * (run.parts > 1) for band in bands for slice in slices]


def edges_between_runs(parts: Ints) -> Ints:
    """From each job of a run to each of the next."""
    following = np.append(parts[1:], 0).repeat(parts)
    earlier = np.arange(parts.sum()).repeat(following)
    place = np.arange(len(earlier)) - (np.cumsum(following) - following).repeat(following)
    return np.column_stack([earlier, np.cumsum(parts).repeat(parts)[earlier] + place])
