"""The `maestro` cost model: closed forms of what MAESTRO reports for the MAGMA authors' dataflows."""

import numpy as np

from m3e_env.costs.shapes import Column, Shapes, folds


def maestro_work(shapes: Shapes, dataflow: str, rows: int, cols: int) -> tuple[Column, Column]:
    """Cycles, and demand in elements a cycle: one fill of half the double buffer, over the whole job."""
    cycles, fill = _DATAFLOWS[dataflow](shapes, rows, cols)
    depthwise_cycles, depthwise_fill = _depthwise(shapes, cols)
    # Groups run one after another, each with a fill of its own. A batch shares one.
    cycles = shapes.batch * np.where(shapes.depthwise, depthwise_cycles, shapes.groups * cycles)
    fill = np.where(shapes.depthwise, depthwise_fill, shapes.groups * fill)
    return cycles + 1, fill / cycles


def _nvdla(shapes: Shapes, rows: int, cols: int) -> tuple[Column, Column]:
    turns = folds(shapes.out_channels, rows) * folds(shapes.in_channels, cols)
    filters, channels = np.minimum(shapes.out_channels, rows), np.minimum(shapes.in_channels, cols)
    outputs = np.maximum(filters - (filters < rows), 1)  # MAESTRO counts one fewer where rows are idle
    fill = _fill(shapes, filters * channels * shapes.taps, channels * shapes.taps + outputs)
    return turns * shapes.pixels * (shapes.taps + 1), fill


def _shidiannao(shapes: Shapes, rows: int, cols: int) -> tuple[Column, Column]:
    strip = shapes.height.taps
    turns, fill = _output_tiles(shapes, rows * strip, strip, cols)
    return turns * (strip * shapes.taps + 1), fill


def _eyeriss(shapes: Shapes, rows: int, cols: int) -> tuple[Column, Column]:
    turns, fill = _output_tiles(shapes, rows * cols, cols, shapes.width.taps)
    return turns * (shapes.taps + 1), fill


def _output_tiles(
    shapes: Shapes, tile_height: Column | int, strip: Column | int, tile_width: Column | int
) -> tuple[Column, Column]:
    """Turns and fill for one pair of channels at a time, where each `strip` of rows has its own halo."""
    height, width = shapes.height, shapes.width
    tiles = folds(height.steps, tile_height) * folds(width.steps, tile_width)
    high, wide = np.minimum(height.steps, tile_height), np.minimum(width.steps, tile_width)
    inputs = (high + folds(high, strip) * (height.taps - 1)) * (wide + width.taps - 1)
    return shapes.out_channels * shapes.in_channels * tiles, _fill(shapes, shapes.taps, inputs + high * wide)


def _depthwise(shapes: Shapes, cols: int) -> tuple[Column, Column]:
    channels = shapes.groups * shapes.in_channels
    cycles = shapes.out_channels * shapes.pixels * np.minimum(channels, cols) * shapes.taps
    # MAESTRO leaves out one row of outputs where the channels fill several rows exactly.
    uncounted = cols * ((channels > cols) & (channels % cols == 0))
    return cycles, _fill(shapes, channels * shapes.taps, channels * (shapes.taps + 1) - uncounted)


def _fill(shapes: Shapes, weights: Column, activations: Column) -> Column:
    return weights * shapes.widths.weight + activations * shapes.widths.activation


_DATAFLOWS = {"nvdla": _nvdla, "shidiannao": _shidiannao, "eyeriss": _eyeriss}
