"""The scale that features are stored on: x → ±log2(1 + |x|), exact at powers of two and straight between.

A float's bits are that function already, so it costs almost nothing and is the same on any machine.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from m3e_env.base.compiled import kernel
from m3e_env.base.simd import VECTOR_LENGTH, as_vector, elements_of, instruction

FEATURE_LIMIT = 8
_ONE = int(np.float32(1.0).view(np.int32))
_AT_ONCE = 2 * VECTOR_LENGTH  # of 32 bits, where vectors have 64


def _compressed(builder: Any, raw: Any) -> Any:
    """The code for one 32-bit float, or for a vector of them."""
    floats, whole = raw.type, ir.IntType(32)
    whole = ir.VectorType(whole, floats.count) if isinstance(floats, ir.VectorType) else whole
    size = builder.bitcast(builder.and_(builder.bitcast(raw, whole), whole(2**31 - 1)), floats)
    bits = builder.sub(builder.bitcast(builder.fadd(size, floats(1.0)), whole), whole(_ONE))
    limit = whole(FEATURE_LIMIT * 2**23)
    size = builder.sitofp(builder.select(builder.icmp_signed("<", bits, limit), bits, limit), floats)
    size = builder.fmul(size, floats(2.0**-23))
    return builder.select(builder.fcmp_ordered("<", raw, floats(0.0)), builder.fneg(size), size)


@instruction
def _compress_one(typing_context: Any, raw: Any) -> Any:
    return types.float32(types.float32), lambda context, builder, _, given: _compressed(builder, given[0])


@kernel
def compress(features: np.ndarray) -> None:
    for place in range(len(features)):
        features[place] = _compress_one(features[place])


@instruction
def write_compressed_row(typing_context: Any, target: Any, start: Any, features: Any) -> Any:
    """Write a tuple of plain floats, whose length is a multiple of eight, from `target[start]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = cgutils.unpack_tuple(builder, arguments[2])
        data, narrow = (
            context.make_array(target)(context, builder, arguments[0]).data,
            ir.VectorType(ir.FloatType(), _AT_ONCE),
        )
        row = builder.bitcast(builder.gep(data, [arguments[1]]), narrow.as_pointer())
        for part in range(len(values) // _AT_ONCE):
            wide = ir.VectorType(ir.DoubleType(), _AT_ONCE)(ir.Undefined)
            for position in range(_AT_ONCE):
                wide = builder.insert_element(
                    wide, values[part * _AT_ONCE + position], ir.IntType(32)(position)
                )
            stored = _compressed(builder, builder.fptrunc(wide, narrow))
            builder.store(stored, builder.gep(row, [ir.IntType(32)(part)]), align=4)

    return types.void(target, types.int64, types.UniTuple(types.float64, len(features))), generate


@instruction
def write_compressed(typing_context: Any, target: Any, starts: Any, wanted: Any, features: Any) -> Any:
    """Write each `wanted` element's features in a row of the flat `target`, from its place in `starts`.

    `features` is a tuple of vectors and plain numbers, whose length is a multiple of eight.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = zip(cgutils.unpack_tuple(builder, arguments[3]), features, strict=True)
        narrow = ir.VectorType(ir.FloatType(), VECTOR_LENGTH)
        columns = [
            builder.fptrunc(as_vector(context, builder, *each, types.float64), narrow) for each in given
        ]
        parts = [
            [_compressed(builder, row) for row in _transposed(builder, columns[first : first + _AT_ONCE])]
            for first in range(0, len(columns), _AT_ONCE)
        ]
        data = context.make_array(target)(context, builder, arguments[0]).data
        places = elements_of(builder, arguments[1])
        for position, is_wanted in enumerate(elements_of(builder, arguments[2])):
            with builder.if_then(is_wanted, likely=True):
                row = builder.bitcast(builder.gep(data, [places[position]]), parts[0][0].type.as_pointer())
                for number, part in enumerate(parts):
                    builder.store(part[position], builder.gep(row, [ir.IntType(32)(number)]), align=4)

    return types.void(target, starts, wanted, features), generate


def _transposed(builder: Any, columns: list[Any]) -> list[Any]:
    """Four vectors of eight from eight of four, by shuffles that are one instruction each."""

    def shuffled(left: Any, right: Any, *picks: int) -> Any:
        return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), _AT_ONCE)(list(picks)))

    a, b, c, d = (
        shuffled(columns[each], columns[each + VECTOR_LENGTH], *range(_AT_ONCE))
        for each in range(VECTOR_LENGTH)
    )
    rows = []
    for half in ((0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)):
        ab, cd = shuffled(a, b, *half), shuffled(c, d, *half)
        rows += [shuffled(ab, cd, 0, 1, 8, 9, 4, 5, 12, 13), shuffled(ab, cd, 2, 3, 10, 11, 6, 7, 14, 15)]
    return rows
