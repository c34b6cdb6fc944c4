"""How each dataflow spreads a layer over a `rows × cols` array under the `traffic` cost model.

The output channels of all groups are spread together, so depthwise layers and attention heads share the
array and need no rule of their own.
"""

import numpy as np

from m3e_env.costs.shapes import Column, Shapes, folds


def array_work(shapes: Shapes, dataflow: str, rows: int, cols: int) -> tuple[Column, Column]:
    """Cycles, and the elements that the array reads from or writes to its buffer."""
    return _DATAFLOWS[dataflow](shapes, rows, cols)


def _nvdla(shapes: Shapes, rows: int, cols: int) -> tuple[Column, Column]:
    """A row holds one filter and a column one of its weights, while the pixels stream past."""
    sums = folds(shapes.in_channels * shapes.taps, cols)
    cycles = folds(shapes.groups * shapes.out_channels, rows) * sums * shapes.batch * shapes.pixels
    return cycles, _accesses(shapes, 1.0, folds(shapes.out_channels, rows) * shapes.taps, sums)


def _shidiannao(shapes: Shapes, rows: int, cols: int) -> tuple[Column, Column]:
    """A PE holds one output until it is complete. Spare columns take more output channels."""
    tiles = folds(shapes.batch * shapes.height.steps, rows) * folds(shapes.width.steps, cols)
    abreast = np.maximum(np.floor(cols / shapes.width.steps), 1)
    cycles = tiles * folds(shapes.groups * shapes.out_channels, abreast) * shapes.in_channels * shapes.taps
    return cycles, _accesses(shapes, tiles, folds(shapes.out_channels, abreast), 1.0)


def _eyeriss(shapes: Shapes, rows: int, cols: int) -> tuple[Column, Column]:
    """A PE slides one filter row along one input row. Spare rows take more output channels."""
    filter_rows = shapes.in_channels * shapes.height.taps
    sums, tiles = folds(filter_rows, rows), folds(shapes.batch * shapes.height.steps, cols)
    stacked = np.maximum(np.floor(rows / filter_rows), 1)
    turns = sums * tiles * folds(shapes.groups * shapes.out_channels, stacked)
    cycles = turns * shapes.width.steps * shapes.width.taps
    return cycles, _accesses(shapes, tiles, folds(shapes.out_channels, stacked), sums)


def _accesses(
    shapes: Shapes, weight_reads: Column | float, input_reads: Column, sums: Column | float
) -> Column:
    """Each weight and input is read that often, and each output is added up in `sums` parts."""
    a_pixel = shapes.in_channels * input_reads + shapes.out_channels * (2 * sums - 1)
    return shapes.weights * weight_reads + shapes.batch * shapes.pixels * shapes.groups * a_pixel


_DATAFLOWS = {"nvdla": _nvdla, "shidiannao": _shidiannao, "eyeriss": _eyeriss}
