"""A slow, literal walk of the tiled loops, with sets of elements."""

import math
from itertools import product

LOOP_ORDERS = {"nvdla": "kcx", "shidiannao": "xkc", "eyeriss": "xck"}


def steps_of(layer):
    return layer.input if layer.kind == "transposed" else layer.output


def reached(layer, axis, steps, clip=True):
    """The positions under the filter at those steps."""
    extent = (layer.output if layer.kind == "transposed" else layer.input)[axis]
    positions = {
        step * layer.stride[axis] + tap * layer.dilation[axis] - layer.padding[axis]
        for step in steps
        for tap in range(layer.filter[axis])
    }
    return {position for position in positions if not clip or 0 <= position < extent}


def elements(layer, filters, channels, images, rows, cols):
    """The weights, inputs and outputs of one tile of one group."""
    stepped = list(product(images, rows, cols))
    windowed = list(product(images, reached(layer, 0, rows), reached(layer, 1, cols)))
    inputs, outputs = (stepped, windowed) if layer.kind == "transposed" else (windowed, stepped)
    weights = product(filters, channels, *map(range, layer.filter))
    return set(weights), set(product(channels, inputs)), set(product(filters, outputs))


def sizes_of(layer):
    return (
        layer.out_channels // layer.groups,
        layer.in_channels // layer.groups,
        layer.batch,
        *steps_of(layer),
    )


def distinct_elements(layer):
    return layer.groups * sum(map(len, elements(layer, *map(range, sizes_of(layer)))))


def walk(layer, dataflow, tile, keep=True):
    """The elements that cross the memory interface, under one tiling."""
    cuts = [
        [range(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(sizes_of(layer), tile, strict=True)
    ]
    loops = {"k": cuts[0], "c": cuts[1], "x": list(product(*cuts[2:]))}
    order = LOOP_ORDERS[dataflow]
    moved = 0
    for _group in range(layer.groups):
        resident, begun = [None] * 3, set()
        for turn in product(*(loops[loop] for loop in order)):
            k, c, x = (turn[order.index(loop)] for loop in "kcx")
            needed = elements(layer, k, c, *x)
            for tensor, wanted in enumerate([(k, c), (c, x), (k, x)]):
                if not keep or resident[tensor] != wanted:
                    resident[tensor] = wanted
                    moved += len(needed[tensor])
                    if tensor == 2:  # partial sums that were written out earlier come back
                        moved += len(needed[2] & begun)
                        begun |= needed[2]
    return moved


def room(layer, tile):
    filters, channels, images, *steps = tile
    window = math.prod(
        min(
            len(reached(layer, axis, range(steps[axis]), clip=False)),
            len(reached(layer, axis, range(steps_of(layer)[axis]))),
        )
        for axis in range(2)
    )
    inputs, outputs = (math.prod(steps), window) if layer.kind == "transposed" else (window, math.prod(steps))
    return filters * channels * math.prod(layer.filter) + images * (channels * inputs + filters * outputs)


def candidates(layer):
    filters, channels, *pixels = sizes_of(layer)
    channel_tiles, pixel_tiles = [channels], [tuple(pixels)]
    while channel_tiles[-1] > 1:
        channel_tiles.append(math.ceil(channel_tiles[-1] / 2))
    while pixels != [1, 1, 1]:
        side = 0 if pixels[0] > 1 else 1 if pixels[1] >= pixels[2] else 2
        pixels[side] = math.ceil(pixels[side] / 2)
        pixel_tiles.append(tuple(pixels))
    return [(k, c, *x) for k in range(1, filters + 1) for c in channel_tiles for x in pixel_tiles]


def traffic_by_room(layer, dataflow):
    """(room needed, traffic) of every candidate, and of streaming, which needs no room."""
    tiled = [(room(layer, tile), walk(layer, dataflow, tile)) for tile in candidates(layer)]
    return [(0, walk(layer, dataflow, (1,) * 5, keep=False)), *tiled]
