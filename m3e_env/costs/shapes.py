"""Layers as columns of numbers, so that a cost model prices them all at once."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from m3e_env.platform import Platform
from m3e_env.workloads.layer import PRECISION_FIELDS, Layer

Column = NDArray[np.float64]  # floats, because products of sizes can pass 64 bits

NO_LABELS: dict[str, Any] = {"name": "", "tenant": "", "position": 0}  # the fields that no cost depends on
_shape_of = operator.attrgetter(*(f.name for f in dataclasses.fields(Layer) if f.name not in NO_LABELS))


class Axis(NamedTuple):
    """Height or width. Step `i` and tap `t` meet at `i·stride + t·dilation − padding`, if within `extent`.

    A convolution steps over its output, and `extent` is its input's size. A transposed one is the reverse.
    """

    steps: Column
    taps: Column
    stride: Column
    dilation: Column
    padding: Column
    extent: Column


class Widths(NamedTuple):
    """The room that one value takes, in the platform's elements."""

    weight: Column
    activation: Column
    partial_sum: Column

    @property
    def mac(self) -> Column:
        """One MAC's energy, over that of the platform's own: a multiplier grows with both operands."""
        return self.weight * self.activation


class Shapes(NamedTuple):
    out_channels: Column  # of one group
    in_channels: Column
    groups: Column
    batch: Column
    height: Axis
    width: Axis
    depthwise: NDArray[np.bool_]
    transposed: NDArray[np.bool_]
    widths: Widths
    fetched: Column | float = 1.0  # the share of the weights that comes from memory, not the weight buffer

    @property
    def taps(self) -> Column:
        return self.height.taps * self.width.taps

    @property
    def pixels(self) -> Column:
        return self.height.steps * self.width.steps

    @property
    def weights(self) -> Column:
        return self.groups * self.out_channels * self.in_channels * self.taps

    @property
    def macs(self) -> Column:
        return self.batch * self.pixels * self.weights

    def table(self) -> Column:
        """All the columns, as fields × shapes. `shapes_in` is the reverse."""
        sizes = self.out_channels, self.in_channels, self.groups, self.batch, *self.height, *self.width
        return np.array(
            np.broadcast_arrays(*sizes, self.depthwise, self.transposed, *self.widths, self.fetched)
        )


def shapes_in(table: Column) -> Shapes:
    axes, flags = (Axis(*table[4:10]), Axis(*table[10:16])), (table[16] > 0, table[17] > 0)
    return Shapes(table[0], table[1], table[2], table[3], *axes, *flags, Widths(*table[18:21]), table[21])


def distinct_layers(layers: Sequence[Layer]) -> tuple[list[Layer], NDArray[np.int64]]:
    """The first of all layers that differ only in their labels, and each layer's place among those."""
    places: dict[object, int] = {}
    rows = np.array([places.setdefault(_shape_of(layer), len(places)) for layer in layers], np.int64)
    return [layers[first] for first in np.unique(rows, return_index=True)[1].tolist()], rows


def shapes_of(layers: Sequence[Layer], platform: Platform) -> Shapes:
    table = np.array(
        [
            (
                *(layer.out_channels // layer.groups, layer.in_channels // layer.groups),
                *(layer.groups, layer.batch, *_axis(layer, 0), *_axis(layer, 1)),
            )
            for layer in layers
        ],
        np.float64,
    ).T.copy()
    kinds = np.array([layer.kind for layer in layers])
    axes = Axis(*table[4:10]), Axis(*table[10:])
    flags = kinds == "depthwise", kinds == "transposed"
    return Shapes(table[0], table[1], table[2], table[3], *axes, *flags, widths_of(layers, platform))


def widths_of(layers: Sequence[Layer], platform: Platform) -> Widths:
    element = platform.bytes_per_element
    bits = np.array(list(map(operator.attrgetter(*PRECISION_FIELDS), layers)), np.float64).T  # None is NaN
    weight, activation = np.nan_to_num(bits[:2] / (8 * element), nan=1.0)
    own_sum = platform.bytes_per_partial_sum
    default_sum = np.maximum(activation, (own_sum or element) / element)
    return Widths(weight, activation, np.where(np.isnan(bits[2]), default_sum, bits[2] / (8 * element)))


def folds(size: Column | float, lanes: Column | float) -> Column:
    """How many turns `lanes` take to cover `size`."""
    return np.ceil(size / lanes)


def lesser(one: Column, other: Column) -> Column:
    """For each shape, the column that is less in the first row that differs."""
    wins = other[-1] < one[-1]
    for theirs, ours in zip(other[-2::-1], one[-2::-1], strict=True):
        wins = np.where(theirs == ours, wins, theirs < ours)
    return np.where(wins, other, one)


def _axis(layer: Layer, axis: int) -> tuple[int, ...]:
    steps, extent = (layer.input, layer.output) if layer.kind == "transposed" else (layer.output, layer.input)
    window = (layer.filter, layer.stride, layer.dilation, layer.padding)
    return steps[axis], *(pair[axis] for pair in window), extent[axis]
