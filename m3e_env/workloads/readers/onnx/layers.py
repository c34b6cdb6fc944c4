"""The ONNX operators that are counted, each as a function from its shapes to layers."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from m3e_env.base.errors import InputError
from m3e_env.workloads.layer import Layer
from m3e_env.workloads.readers import operators
from m3e_env.workloads.readers.operators import Shape


@dataclass(frozen=True)
class Node:
    """An operator with its operands' shapes. An optional operand that is absent has the shape ()."""

    operands: list[Shape]
    output: Shape
    attributes: dict[str, Any]


def _convolution(node: Node, transposed: bool = False) -> list[Layer]:
    (input, weight), output, given = node.operands, node.output, node.attributes
    axes = len(weight) - 2
    if axes < 1 or not len(input) == len(weight) == len(output):
        raise InputError(f"its input {input}, weights {weight} and output {output} do not match")
    strides, dilations = given.get("strides", [1] * axes), given.get("dilations", [1] * axes)
    pads, mode = given.get("pads", [0] * 2 * axes), given.get("auto_pad", b"NOTSET")
    if tuple(given.get("kernel_shape", weight[2:])) != weight[2:]:
        raise InputError(f"its kernel_shape differs from its weights {weight}")
    padding = []
    for axis in range(axes):
        size, result, reach = input[2 + axis], output[2 + axis], dilations[axis] * (weight[2 + axis] - 1) + 1
        if mode in (b"SAME_UPPER", b"SAME_LOWER") or "output_shape" in given:
            few, many = (size, result) if transposed else (result, size)
            extra = given.get("output_padding", [0] * axes)[axis]
            total = max(0, (few - 1) * strides[axis] + reach + extra - many)
            padding.append(total // 2 if mode == b"SAME_UPPER" else total - total // 2)
        else:
            total = pads[axis] + pads[axes + axis]
            padding.append(pads[axis])
        if reach > size + total and not transposed:
            raise InputError(f"the filter ({reach}) is larger than its padded input ({size + total})")
    settings = {"stride": strides, "padding": padding, "dilation": dilations, "groups": given.get("group", 1)}
    return [operators.convolution(input, weight, output, transposed=transposed, **settings)]


def _gemm(node: Node) -> list[Layer]:
    left, right = node.operands
    left = left[::-1] if node.attributes.get("transA") else left
    right = right[::-1] if node.attributes.get("transB") else right
    return _matmul(dataclasses.replace(node, operands=[left, right]))


def _matmul(node: Node) -> list[Layer]:
    left, right = node.operands
    if not (left and right and left[-1] == right[-2:][0]):
        raise InputError(f"the shapes {left} and {right} cannot be multiplied")
    return [operators.matmul(left, right)]


def _einsum(node: Node) -> list[Layer]:
    """A product of two operands with a summed index. Any other equation gives no layer."""
    terms, arrow, result = node.attributes["equation"].decode().replace(" ", "").partition("->")
    if terms.count(",") != 1:
        return []
    left, right = map(_sizes_by_index, terms.split(","), node.operands)
    summed = {
        index for index in left.keys() & right.keys() if index.isalpha() and not (arrow and index in result)
    }
    if not summed:
        return []
    # An index of size 1 is broadcast. One that appears nowhere else is summed before the product.
    left, right = (
        {
            index: size
            for index, size in sizes.items()
            if size > 1 and (index in summed or index in result or not (arrow and index.isalpha()))
        }
        for sizes in (left, right)
    )
    shared = left.keys() & right.keys()
    m = math.prod(left[index] for index in left.keys() - shared - summed)
    n = math.prod(right[index] for index in right.keys() - shared - summed)
    k = math.prod(left[index] for index in shared & summed)
    return [operators.product(m, n, k, groups=math.prod(left[index] for index in shared - summed))]


def _sizes_by_index(term: str, shape: Shape) -> dict[str, int]:
    """The axes of an ellipsis are numbered from its right end, as broadcasting aligns them."""
    before, _, after = term.partition("...")
    unnamed = [str(axis) for axis in range(len(shape) - len(before + after), 0, -1)]
    return dict(zip([*before, *unnamed, *after], shape, strict=True))


def _recurrent(node: Node) -> list[Layer]:
    input, input_weights, recurrent_weights = node.operands
    steps, batch = input[1::-1] if node.attributes.get("layout") else input[:2]
    if input_weights[0] > 2:
        raise InputError(f"its weights {input_weights} have more than two directions")
    return [
        operators.product(steps, weights[1], weights[2], batch=batch, name=name + suffix)
        for suffix in ("", "_reverse")[: input_weights[0]]
        for name, weights in (("input", input_weights), ("recurrent", recurrent_weights))
    ]


def _attention(node: Node) -> list[Layer]:
    query, key, value, past = node.operands
    if len(query) == 3:  # the heads are packed into the last axis
        heads = [node.attributes[name] for name in ("q_num_heads", "kv_num_heads", "kv_num_heads")]
        query, key, value = (
            (batch, count, tokens, width // count)
            for (batch, tokens, width), count in zip((query, key, value), heads, strict=True)
        )
    return operators.attention(query, (*key[:2], key[2] + (past[2] if past else 0), key[3]), value)


# Each operator's reader, and which of its inputs are that reader's operands.
COUNTED: dict[str, tuple[Callable[[Node], list[Layer]], tuple[int, ...]]] = {
    "Conv": (_convolution, (0, 1)),
    "ConvInteger": (_convolution, (0, 1)),
    "QLinearConv": (_convolution, (0, 3)),
    "DeformConv": (_convolution, (0, 1)),
    "ConvTranspose": (lambda node: _convolution(node, transposed=True), (0, 1)),
    "Gemm": (_gemm, (0, 1)),
    "MatMul": (_matmul, (0, 1)),
    "MatMulInteger": (_matmul, (0, 1)),
    "QLinearMatMul": (_matmul, (0, 3)),
    "Einsum": (_einsum, (0, 1)),
    "RNN": (_recurrent, (0, 1, 2)),
    "GRU": (_recurrent, (0, 1, 2)),
    "LSTM": (_recurrent, (0, 1, 2)),
    "Attention": (_attention, (0, 1, 2, 4)),
}
