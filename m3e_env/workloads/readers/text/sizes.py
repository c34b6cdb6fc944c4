"""Output sizes, for the formats that give only a layer's input."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from m3e_env.base.errors import InputError
from m3e_env.files.text import listed_lines
from m3e_env.workloads.layer import Layer, Pair


def unpadded_layer(out_channels: int, in_channels: int, input: Pair, filter: Pair, **others: Any) -> Layer:
    """A convolution from a format with no padding. Where the filter overhangs its input, the output is 1."""
    covered = (max(input[0], filter[0]), max(input[1], filter[1]))
    layer = Layer.conv(out_channels, in_channels, covered, filter, **others)
    return layer if covered == input else dataclasses.replace(layer, input=input)


def overhangs(layer: Layer) -> bool:
    return layer.kind != "transposed" and (
        layer.filter[0] > layer.input[0] or layer.filter[1] > layer.input[1]
    )


def overhang_notice(lines: Iterable[int]) -> str:
    return (
        "a filter is larger than its input, since the format leaves out padding; "
        f"the output is 1 along that axis ({listed_lines(list(lines))})"
    )


def transposed_layer(
    out_channels: int,
    in_channels: int,
    input: Pair,
    filter: Pair,
    *,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    output_padding: Pair = (0, 0),
    **others: Any,
) -> Layer:
    output = []
    for axis in range(2):
        if output_padding[axis] >= max(stride[axis], dilation[axis]):
            raise InputError("output_padding must be smaller than the stride or the dilation")
        full = (input[axis] - 1) * stride[axis] + dilation[axis] * (filter[axis] - 1) + 1
        output.append(full - 2 * padding[axis] + output_padding[axis])
        if output[-1] < 1:
            raise InputError(f"the padding ({padding[axis]} a side) leaves nothing of the output ({full})")
    return Layer(
        "transposed",
        out_channels,
        in_channels,
        input=input,
        filter=filter,
        output=(output[0], output[1]),
        stride=stride,
        padding=padding,
        dilation=dilation,
        **others,
    )
