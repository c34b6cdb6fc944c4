"""Which runs of operators parallel jobs share, and how, by dynamic programming over estimated times.

Pricing every run would take a cost model's search for each. The partition prices only those that are chosen.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import inner, kernel
from m3e_env.jobs.operator_table import BATCH, CHANNELS, ROWS, OperatorTable
from m3e_env.jobs.parts import (
    OperatorArrays,
    OperatorRun,
    Part,
    arrays_of,
    forget_needs,
    part_of_read,
    take_part,
)

_LONGEST_RUN = 32  # operators that the search joins; unsplit neighbours are joined afterwards
# Jobs lengthen episodes, so a run on all the cores must save this share of a perfectly split request's time.
_PRICE_OF_A_RUN = 0.002
_PRICE_OF_TRAFFIC = 0.05  # of its time, since other tenants want the bandwidth too


class Speeds(NamedTuple):
    """Of each type of core that the tenant may use."""

    cores: Ints
    cycles: Floats  # types × operators: to compute each whole
    turn: Floats  # types × axes × operators: the pieces that fill the array
    overhead: Floats  # cycles an operator
    port: Floats  # bytes a cycle
    buffer: Floats
    fetched: Floats  # each operator's weights that come from memory
    bandwidth: float
    fusion: bool


class _SplitSearch(NamedTuple):
    grids: Ints  # the ways to split a run: bands, slices and axis
    splits: Ints
    prices: Floats  # of a job, for each of the splits
    best: Floats  # splits × places: the least cycles and prices of the operators before
    choices: Ints  # and the last run's first operator and grid
    needs: NDArray
    parts: NDArray
    times: Floats


def fastest_runs(
    table: OperatorTable, speeds: Speeds, splits: Sequence[int]
) -> dict[tuple[OperatorRun, ...], float]:
    """For each of the rising `splits`, which begin at 1, the runs with at most that many parts.

    Each distinct choice has its estimated cycles.
    """
    grids = [(n // k, k, CHANNELS) for n in splits for k in range(1, n + 1) if n % k == 0]
    grids += [(1, n, BATCH) for n in splits[1:] if n <= table.pieces[BATCH].max()]
    unsplit = speeds.cycles.sum(axis=1).min() + speeds.fetched.sum() / speeds.bandwidth
    size = len(splits), len(table.work) + 1
    search = _SplitSearch(
        np.array(grids),
        np.array(splits),
        _PRICE_OF_A_RUN * unsplit / np.square(splits),
        np.full(size, np.inf),
        np.zeros((*size, 2), np.int64),
        np.zeros(len(table.size), Part.dtype),
        np.zeros(len(table.work), Part.dtype),
        np.empty(len(speeds.cores)),
    )
    search.best[:, 0] = 0.0
    _search(arrays_of(table), speeds, search)
    found = [_runs_of(choices, grids) for choices in search.choices.tolist()]
    paid = search.prices * [sum(run.parts for run in runs) for runs in found]
    return dict(zip(found, (search.best[:, -1] - paid).tolist(), strict=True))


def _runs_of(choices: list[list[int]], grids: Sequence[tuple[int, int, int]]) -> tuple[OperatorRun, ...]:
    runs: list[OperatorRun] = []
    stop = len(choices) - 1
    while stop:
        run = OperatorRun(choices[stop][0], stop, *grids[choices[stop][1]])
        if runs and run.parts == runs[-1].parts == 1:
            run = run._replace(stop=runs.pop().stop)
        runs.append(run)
        stop = run.first
    return tuple(runs[::-1])


@kernel
def _search(graph: OperatorArrays, speeds: Speeds, search: _SplitSearch) -> None:
    for stop in range(1, len(search.parts) + 1):
        earliest = max(stop - _LONGEST_RUN, 0)
        for index, grid in enumerate(search.grids):
            forget_needs(search.needs, earliest, stop)
            for first in range(stop - 1, earliest - 1, -1):
                run, parts = OperatorRun(first, stop, grid[0], grid[1], grid[2]), grid[0] * grid[1]
                if not take_part(graph, first, run, search.needs, search.parts[first]):
                    break
                cycles = _estimate(graph, speeds, run, search.parts, search.times)
                for level, split in enumerate(search.splits):
                    cost = search.best[level, first] + cycles + search.prices[level] * parts
                    if parts <= split and cost < search.best[level, stop]:
                        search.best[level, stop] = cost
                        search.choices[level, stop, 0], search.choices[level, stop, 1] = first, index


@inner
def _estimate(
    graph: OperatorArrays, speeds: Speeds, run: OperatorRun, parts: NDArray, times: Floats
) -> float:
    """A run's cycles on the slowest of the cores that it takes, while its parts share the bandwidth."""
    for kind in range(len(times)):
        alone = traffic = 0.0
        for operator in range(run.first, run.stop):
            part, rows = parts[operator], graph.work[operator].rows
            cycles = speeds.cycles[kind, operator]
            cycles *= _turns((part.end - part.begin) / rows, rows, speeds.turn[kind, ROWS, operator])
            cycles *= _turns(
                part.share, graph.pieces[run.axis, operator], speeds.turn[kind, run.axis, operator]
            )
            moved = _estimated_bytes(graph, speeds, speeds.buffer[kind], run, parts, operator)
            alone += speeds.overhead[kind] + max(cycles, moved / speeds.port[kind])
            traffic += moved
        transfer = traffic * run.bands * run.slices / speeds.bandwidth
        times[kind] = max(alone, transfer) + _PRICE_OF_TRAFFIC * transfer
    slowest = np.inf
    for time in times:
        cores = 0
        for kind in range(len(times)):
            cores += speeds.cores[kind] * (times[kind] <= time)
        if cores >= run.bands * run.slices:
            slowest = min(slowest, time)
    return slowest


@inner
def _turns(share: float, pieces: int, turn: float) -> float:
    """The share of the array's turns that a share of the pieces takes."""
    return share if turn == 1 else np.ceil(share * pieces / turn - 1e-9) / np.ceil(pieces / turn)


@inner
def _estimated_bytes(
    graph: OperatorArrays, speeds: Speeds, buffer: float, run: OperatorRun, parts: NDArray, operator: int
) -> float:
    work, part = graph.work[operator], parts[operator]
    share = part.share if run.axis == CHANNELS else 1.0
    weights, inputs = speeds.fetched[operator] * share, 0.0
    for index in range(work.first_read, work.stop_read):
        tensor = graph.reads[index].tensor
        if not (run.first <= tensor < run.stop and _stays(graph, speeds, buffer, run, parts, tensor)):
            inputs += part_of_read(graph, index, run, part)[0]
    # Whichever of the weights and the inputs does not fit has the other read again.
    room = 0.85 * buffer
    again = min(weights * np.floor(inputs / room), inputs * np.floor(work.weights * share / room))
    is_kept = graph.last_reader[operator] < run.stop and _stays(graph, speeds, buffer, run, parts, operator)
    written = graph.returned[operator] if is_kept else graph.size[operator]
    return weights + inputs + again + written * part.share * (part.end - part.begin) / work.rows


@inner
def _stays(
    graph: OperatorArrays, speeds: Speeds, buffer: float, run: OperatorRun, parts: NDArray, tensor: int
) -> bool:
    """A guess: a tensor stays on chip if it fits whole, or a few rows do beside its writer's weights."""
    part, work = parts[tensor], graph.work[tensor]
    row = graph.size[tensor] * part.share / work.rows
    stripe = 4 * row + work.weights * (part.share if run.axis == CHANNELS else 1.0)
    return speeds.fusion and min(row * (part.end - part.begin), stripe) <= buffer / 2
