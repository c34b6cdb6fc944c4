"""A binary heap for kernels: `heap[:size]` holds indices, first the one with the least key and then index."""

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import kernel


@kernel
def push(heap: Ints, size: int, keys: Floats, item: int) -> int:
    """Add `item`, and return the new size."""
    place = size
    while place > 0 and _before(keys, item, heap[(place - 1) >> 1]):
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place] = item
    return size + 1


@kernel
def remove(heap: Ints, size: int, keys: Floats, place: int) -> int:
    """Take out `heap[place]`, and return the new size."""
    size -= 1
    last = heap[size]
    if place < size:
        while 2 * place + 1 < size:
            child = 2 * place + 1
            child += _before(keys, heap[child + 1], heap[child])  # past the end there is still `last`
            if not _before(keys, heap[child], last):
                break
            heap[place] = heap[child]
            place = child
        push(heap, place, keys, last)
    return size


@kernel
def _before(keys: Floats, item: int, other: int) -> bool:
    return (keys[item] < keys[other]) | ((keys[item] == keys[other]) & (item < other))
