"""The size rule of a transposed convolution, for the formats that give only its input."""

from typing import Any

from m3e_env.base.errors import InputError
from m3e_env.workloads.layer import Layer, Pair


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
