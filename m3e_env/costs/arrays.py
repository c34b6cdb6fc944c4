"""What the array does to work through a layer tile by tile: its cycles, and its accesses to the buffer."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from m3e_env.costs.dataflows import CHANNELS, FILTERS, PIXELS, Layout
from m3e_env.costs.shapes import Column, Shapes, folds

# A tile streams for at least this many times the cycles that fill and drain a systolic array.
_STREAM_OVER_FILL = 2


class Tile(NamedTuple):
    """The part of a layer that the buffer holds. It has several groups only if it has all their filters."""

    groups: Column
    filters: Column
    channels: Column
    batch: Column
    high: Column
    wide: Column


def whole_layer(shapes: Shapes) -> Tile:
    channels = shapes.groups, shapes.out_channels, shapes.in_channels
    return Tile(*channels, shapes.batch, shapes.height.steps, shapes.width.steps)


def tile_units(shapes: Shapes, layout: Layout) -> list[Tile]:
    """The sizes that tiles are multiples of, largest first.

    One turn fills the array as far as whole channels and lines can. A systolic array also needs a stream
    that is long beside its fill and drain.
    """
    lanes = [layout.lines, layout.filters, layout.weights]
    turn = _tile_on(shapes, layout, lanes)
    if layout.fill_cycles is None:
        return [turn]
    lanes[layout.order[-1]] = _STREAM_OVER_FILL * layout.fill_cycles
    return [_tile_on(shapes, layout, lanes), turn]


def array_work(shapes: Shapes, layout: Layout, tile: Tile) -> tuple[Column, Column]:
    """Cycles, and the elements that the array reads from or writes to its buffer."""
    whole = whole_layer(shapes)
    turns, tiles = _turns(layout, whole, tile), _tile_counts(whole, tile)
    outer, middle, inner = layout.order
    # The innermost loop runs on from tile to tile, unless the array has other turns to take in between.
    one_turn = (turns[outer] == tiles[outer]) & (turns[middle] == tiles[middle])
    runs = np.where(one_turn, 1.0, tiles[inner])

    if layout.fill_cycles is None:
        # Groups share the array, so depthwise layers and attention heads need no rule of their own.
        shared = _summed_folds(layout.filters, whole.filters, (whole.groups, tile.groups))
        filter_turns = np.where(tile.groups > 1, shared, whole.groups * turns[FILTERS])
        cycles = filter_turns * turns[CHANNELS] * turns[PIXELS] * (shapes.taps / layout.spread_taps)
    else:
        streams = whole.groups * turns[outer] * turns[middle] * (turns[inner] + runs * layout.fill_cycles)
        # SCALE-Sim reports the last cycle's index. That is too few only for a single PE.
        cycles = np.maximum(streams - 1, folds(shapes.macs, layout.filters * layout.weights * layout.lines))

    visits = list(turns)
    if layout.slides:
        visits[PIXELS] = turns[PIXELS] / whole.wide * folds(whole.wide, tile.wide)
    else:
        visits[inner] = runs
    widths = shapes.widths
    inputs = visits[FILTERS] * (shapes.taps if layout.unrolled else 1.0) * widths.activation
    outputs = 2 * (visits[CHANNELS] - 1) * widths.partial_sum + widths.activation
    a_pixel = shapes.in_channels * inputs + shapes.out_channels * outputs
    weights = shapes.weights * visits[PIXELS] * widths.weight
    return cycles, weights + shapes.batch * shapes.pixels * shapes.groups * a_pixel


def _tile_on(shapes: Shapes, layout: Layout, lanes: list[Column | float]) -> Tile:
    whole = whole_layer(shapes)
    line = whole.wide if layout.systolic else 1.0
    sizes = (
        1.0 if layout.systolic else lanes[FILTERS] / whole.filters,
        lanes[FILTERS],
        lanes[CHANNELS] / layout.spread_taps,
        lanes[PIXELS] / (line * whole.high),
        lanes[PIXELS] / line,
        lanes[PIXELS] if layout.systolic else layout.columns,
    )
    return Tile(*(np.clip(np.floor(size), 1, most) for size, most in zip(sizes, whole, strict=True)))


def _turns(layout: Layout, whole: Tile, tile: Tile) -> tuple[Column, Column, Column]:
    """The array's turns along each loop of one group. A tile's last turn may leave lanes empty."""
    lines, columns = [(whole.batch, tile.batch), (whole.high, tile.high)], (whole.wide, tile.wide)
    if layout.systolic:
        pixels = _summed_folds(layout.lines, 1.0, *lines, columns)
    else:
        pixels = _summed_folds(layout.lines, 1.0, *lines) * _summed_folds(layout.columns, 1.0, columns)
    filters = _summed_folds(layout.filters, 1.0, (whole.filters, tile.filters))
    return pixels, filters, _summed_folds(layout.weights, layout.spread_taps, (whole.channels, tile.channels))


def _tile_counts(whole: Tile, tile: Tile) -> tuple[Column, Column, Column]:
    _, filters, channels, batch, high, wide = map(folds, whole, tile)
    return batch * high * wide, filters, channels


def _summed_folds(lanes: Column | float, each: Column | float, *cuts: tuple[Column, Column]) -> Column:
    """The turns that `lanes` take over all tiles, where `cuts` are (size, tile) and an item takes `each`."""
    pieces = []
    for size, tile in cuts:
        full = np.floor(size / tile)
        rest = size - full * tile
        pieces.append([(full, tile), (1.0, rest)] if rest.any() else [(full, tile)])
    total = np.zeros(1)
    for piece in itertools.product(*pieces):
        counts, sides = zip(*piece, strict=True)
        total = total + math.prod(counts) * folds(each * math.prod(sides), lanes)
    return total
