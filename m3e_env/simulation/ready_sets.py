"""Each core's ready jobs, as a set of their places in the order of priority.

A set is a tree of 64-bit words in which a bit says that the word below it is not empty. So adding a place
and taking the first need a step or two each, and no branch that depends on the data.
"""

import numpy as np
from numpy.typing import NDArray

from m3e_env.base.compiled import inner, trailing_zeros

Words = NDArray[np.uint64]


def new_ready_sets(cores: int, places: int) -> tuple[Words, Words]:
    """Empty sets, one a row, and the column at which each level starts, from the single top word down."""
    widths = [-(-places // 64)]
    while widths[0] > 1:
        widths.insert(0, -(-widths[0] // 64))
    return np.zeros((cores, sum(widths)), np.uint64), np.cumsum([0, *widths[:-1]]).astype(np.uint64)


@inner
def add_ready(sets: Words, levels: Words, core: np.uint64, place: np.uint64) -> None:
    for level in range(len(levels) - 1, -1, -1):
        bit, place = np.uint64(1) << (place & np.uint64(63)), place >> np.uint64(6)
        sets[core, levels[np.uint64(level)] + place] |= bit


@inner
def take_first(sets: Words, levels: Words, core: np.uint64) -> np.uint64:
    """Remove the first place from a set that is not empty."""
    first = np.uint64(0)
    for start in levels:
        first = (first << np.uint64(6)) | trailing_zeros(sets[core, start + first])
    place, emptied = first, np.uint64(1)
    for level in range(len(levels) - 1, -1, -1):
        place >>= np.uint64(6)
        column = levels[np.uint64(level)] + place
        sets[core, column] &= sets[core, column] - emptied  # clears the lowest bit, or none
        emptied = np.uint64(sets[core, column] == 0)
    return first
