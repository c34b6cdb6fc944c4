"""How many positions a sliding filter touches along one axis, with stride, dilation and padding."""

import numpy as np

from m3e_env.base.checks import check_memory
from m3e_env.costs.shapes import Axis, Column

_BYTES_A_TAP = 128  # about sixteen temporary columns


class Window:
    """Counts in closed form, one term a filter tap.

    Step `i` with tap `t` meets the same position as step `i + lag` with tap `t − period`. So a tile touches
    one position for each pair that lands inside the extent, less the pairs whose twin is in the tile too.
    """

    def __init__(self, axis: Axis) -> None:
        check_memory("the filters' taps", _BYTES_A_TAP * axis.taps.sum(), "check the filters' sizes")
        common = np.gcd(*(np.minimum(gap, 2**53).astype(np.int64) for gap in (axis.stride, axis.dilation)))
        self._lag, period = axis.dilation / common, axis.stride / common
        self._taps, self._twinned_taps = axis.taps, np.maximum(axis.taps - period, 0)

        taps = axis.taps.astype(np.int64)
        layer = np.repeat(np.arange(len(taps)), taps)
        tap = np.arange(len(layer)) - (np.cumsum(taps) - taps)[layer]
        steps, stride, extent = axis.steps[layer], axis.stride[layer], axis.extent[layer]
        offset = tap * axis.dilation[layer] - axis.padding[layer]
        first = np.clip(np.ceil(-offset / stride), 0, steps)
        stop = np.clip(np.ceil((extent - offset) / stride), first, steps)
        self._pairs: Column = np.bincount(layer, stop - first).astype(np.float64)

        twin_stop = np.minimum(stop, steps - self._lag[layer])
        twinned = (tap >= period[layer]) & (twin_stop > first)
        self._layer, self._twin_steps = layer[twinned], np.array([first[twinned], twin_stop[twinned]])
        self.distinct = self.touched(axis.steps)

    def touched(self, tile: Column) -> Column:
        """The positions that each tile of that many steps touches, summed over the tiles."""
        size = tile[self._layer]
        with_twin = np.maximum(size - self._lag[self._layer], 0)  # the leading steps of each tile
        whole_tiles, rest = np.divmod(self._twin_steps, size)
        before_first, before_stop = whole_tiles * with_twin + np.minimum(rest, with_twin)
        return self._pairs - np.bincount(self._layer, before_stop - before_first, len(tile))

    def held(self, tile: Column) -> Column:
        """The room for one tile: what it touches away from the edges, or the whole axis if that is less."""
        inside = tile * self._taps - self._twinned_taps * np.maximum(tile - self._lag, 0)
        return np.minimum(inside, self.distinct)
