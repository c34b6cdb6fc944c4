"""Traffic between memory and a core's buffer, under the best tiling that fits.

Three loops step over tiles: of output channels, of input channels and of pixels. The buffer holds one tile
each of the weights, the inputs and the outputs, and replaces a tile only when the loops move off it.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from m3e_env.costs.shapes import Column, Shapes, folds
from m3e_env.costs.windows import Window

# Each loop leaves one tensor's tile unchanged: the weights, the inputs and the outputs, in this order.
_PIXELS, _OUT_CHANNELS, _IN_CHANNELS = range(3)
_LOOP_ORDERS = {  # outermost first
    "nvdla": (_OUT_CHANNELS, _IN_CHANNELS, _PIXELS),  # the weights stay
    "shidiannao": (_PIXELS, _OUT_CHANNELS, _IN_CHANNELS),  # the outputs stay
    "eyeriss": (_PIXELS, _IN_CHANNELS, _OUT_CHANNELS),  # the input rows stay
}


class _PixelTile(NamedTuple):
    """One way to cut batch, height and width. The sizes are in elements of one channel."""

    tiles: Column
    inputs_held: Column  # by one tile
    outputs_held: Column
    inputs_touched: Column  # summed over the tiles, so halos count twice
    outputs_touched: Column


class Tilings:
    """The candidate tilings of some shapes. They are the same for every core."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._windows = Window(shapes.height), Window(shapes.width)
        self._whole = self._pixel_tile(shapes.batch, shapes.height.steps, shapes.width.steps)

    def distinct_elements(self) -> Column:
        """The weights, inputs and outputs that each layer touches: its traffic when everything fits."""
        return self._moved(self._whole, [1.0, 1.0, 1.0])

    def least_traffic(self, dataflow: str, capacity: float) -> Column:
        """The elements that cross the memory interface, with a buffer of `capacity` elements."""
        shapes, taps = self._shapes, self._shapes.taps
        single = self._pixel_tiles[-1]
        # Where not even one filter's window fits, it streams through and nothing is kept.
        least = self._moved(single, [single.tiles, shapes.out_channels, shapes.in_channels])
        for channels in _halvings(shapes.in_channels):
            channel_tiles = folds(shapes.in_channels, channels)
            for tile in self._pixel_tiles:
                # More output channels never add traffic, so take all that the rest of the buffer holds.
                filters = np.floor(
                    (capacity - channels * tile.inputs_held) / (channels * taps + tile.outputs_held)
                )
                trips = [tile.tiles, folds(shapes.out_channels, np.maximum(filters, 1)), channel_tiles]
                moved = self._moved(tile, _passes(trips, _LOOP_ORDERS[dataflow]))
                np.minimum(least, moved, out=least, where=filters >= 1)
        return least

    @functools.cached_property
    def _pixel_tiles(self) -> list[_PixelTile]:
        """From the whole layer to one pixel: halve the batch down to 1, then always the longer side."""
        batch, high, wide = self._shapes.batch, self._shapes.height.steps, self._shapes.width.steps
        tiles = [self._whole]
        while (batch * high * wide).max() > 1:
            batch, high, wide = (
                folds(batch, 2),
                np.where((batch == 1) & (high >= wide), folds(high, 2), high),
                np.where((batch == 1) & (high < wide), folds(wide, 2), wide),
            )
            tiles.append(self._pixel_tile(batch, high, wide))
        return tiles

    def _pixel_tile(self, batch: Column, high: Column, wide: Column) -> _PixelTile:
        shapes, (rows, cols) = self._shapes, self._windows
        tiles = (
            folds(shapes.batch, batch) * folds(shapes.height.steps, high) * folds(shapes.width.steps, wide)
        )
        stepped = batch * high * wide, shapes.batch * shapes.pixels
        windowed = (
            batch * rows.held(high) * cols.held(wide),
            shapes.batch * rows.touched(high) * cols.touched(wide),
        )
        inputs = np.where(shapes.transposed, stepped, windowed)
        outputs = np.where(shapes.transposed, windowed, stepped)
        return _PixelTile(tiles, inputs[0], outputs[0], inputs[1], outputs[1])

    def _moved(self, tile: _PixelTile, passes: list[Column | float]) -> Column:
        shapes = self._shapes
        inputs = passes[_OUT_CHANNELS] * tile.inputs_touched
        # Every visit to an output writes it, and every visit but the first reads its partial sum back.
        outputs = 2 * passes[_IN_CHANNELS] * tile.outputs_touched - self._whole.outputs_touched
        activations = shapes.groups * (shapes.in_channels * inputs + shapes.out_channels * outputs)
        return passes[_PIXELS] * shapes.weights + activations


def _passes(trips: list[Column], order: tuple[int, int, int]) -> list[Column | float]:
    """How often each loop goes over the tensor that it leaves unchanged: once, unless an inner loop moves."""
    outer, middle, inner = order
    passes: list[Column | float] = [1.0, 1.0, 1.0]
    passes[middle] = np.where(trips[inner] > 1, trips[middle], 1.0)
    passes[outer] = np.where(trips[middle] * trips[inner] > 1, trips[outer], 1.0)
    return passes


def _halvings(size: Column) -> Iterator[Column]:
    yield size
    while size.max() > 1:
        size = folds(size, 2)
        yield size
