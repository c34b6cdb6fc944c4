"""Sets of whole numbers that list their least members in a time that does not depend on their size.

A job's place in the order of the offer never changes, so the ready jobs are a set of places. A set is a row
of bits in three levels, where a bit says whether a word of the level below holds any. A `lane` is one set.
"""

from m3e_env.base.arrays import Ints
from m3e_env.base.compiled import inner, kernel, trailing_zeros

NONE = -1


@kernel
def words_for(places: int) -> int:
    """The length of a lane that holds the numbers below `places`."""
    return _top_start(places) + (places >> 18) + 2


@inner
def _middle_start(places: int) -> int:
    return (places >> 6) + 2  # with a spare word, since a search may look one past the end


@inner
def _top_start(places: int) -> int:
    return _middle_start(places) + (places >> 12) + 2


@kernel
def insert(lane: Ints, places: int, place: int) -> None:
    lane[place >> 6] |= 1 << (place & 63)
    lane[_middle_start(places) + (place >> 12)] |= 1 << ((place >> 6) & 63)
    lane[_top_start(places) + (place >> 18)] |= 1 << ((place >> 12) & 63)


@kernel
def remove(lane: Ints, places: int, place: int) -> None:
    lane[place >> 6] &= ~(1 << (place & 63))
    if lane[place >> 6] == 0:
        middle = _middle_start(places) + (place >> 12)
        lane[middle] &= ~(1 << ((place >> 6) & 63))
        if lane[middle] == 0:
            lane[_top_start(places) + (place >> 18)] &= ~(1 << ((place >> 12) & 63))


@kernel
def least_from(lane: Ints, places: int, place: int) -> int:
    """The least member that is `place` or more, or `NONE`."""
    word = place >> 6
    bits = lane[word] & (-1 << (place & 63))
    if bits == 0:
        word += 1
        middle = word >> 6
        bits = lane[_middle_start(places) + middle] & (-1 << (word & 63))
        if bits == 0:
            middle += 1
            top = middle >> 6
            bits = lane[_top_start(places) + top] & (-1 << (middle & 63))
            while bits == 0:
                top += 1
                if top > places >> 18:
                    return NONE
                bits = lane[_top_start(places) + top]
            middle = (top << 6) + trailing_zeros(bits)
            bits = lane[_middle_start(places) + middle]
        word = (middle << 6) + trailing_zeros(bits)
        bits = lane[word]
    return (word << 6) + trailing_zeros(bits)
