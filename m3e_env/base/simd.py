"""Vectors: four values that a kernel works on in one instruction. Only observations and policies use them.

numba vectorises only plain loops over arrays. Vectors do the same for records that lie anywhere:

    row = at(rows, jobs)  # the four records with those indices
    slack = where(row.dated, max(row.deadline - now, 0.0), np.inf)

`+ - * / < <= == != > & ~`, `min` and `max` work on each element, and a plain number stands for four of it.
An element gets the bits that the plain number would, so one function can serve both.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
)
from numba.np.arrayobj import load_item

VECTOR_LENGTH = 4
Vector = Any  # for annotations: a vector, or where a function says so, a plain number

_ARITHMETIC = {  # each function's instruction, for floats and for whole numbers
    **dict.fromkeys((operator.add, operator.iadd), ("fadd", "add")),
    **dict.fromkeys((operator.sub, operator.isub), ("fsub", "sub")),
    operator.mul: ("fmul", "mul"),
    operator.truediv: ("fdiv", ""),
    operator.and_: ("", "and_"),
}
_COMPARISONS = {operator.lt: "<", operator.le: "<=", operator.eq: "==", operator.ne: "!=", operator.gt: ">"}
_EXTREMES = {min: "<", max: ">"}


def instruction(define: Callable[..., Any]) -> Callable[..., Any]:
    """For kernels: `define` takes the arguments' types, and gives the signature and what writes the code."""
    return cast(Callable[..., Any], intrinsic(define))


class _VectorOf(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"vector({element})")


@register_model(_VectorOf)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorOf) -> None:
        super().__init__(
            manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), VECTOR_LENGTH)
        )


def _element(*kinds: Any) -> Any:
    """What all of these numbers, or vectors of them, can be held as."""
    elements = [kind.element if isinstance(kind, _VectorOf) else kind for kind in kinds]
    for family, widest in ((types.Float, types.float64), (types.Integer, types.int64)):
        if any(isinstance(element, family) for element in elements):
            return widest
    return elements[0]


def _packed(builder: Any, values: list[Any]) -> Any:
    vector = ir.VectorType(values[0].type, VECTOR_LENGTH)(ir.Undefined)
    for position, value in enumerate(values):
        vector = builder.insert_element(vector, value, ir.IntType(32)(position))
    return vector


def elements_of(builder: Any, value: Any) -> list[Any]:
    """For an `instruction`: the four values of a vector."""
    return [builder.extract_element(value, ir.IntType(32)(position)) for position in range(VECTOR_LENGTH)]


def as_vector(context: Any, builder: Any, value: Any, kind: Any, element: Any) -> Any:
    """For an `instruction`: a vector or a plain number, as a vector of `element`."""
    if not isinstance(kind, _VectorOf):
        return _packed(builder, [context.cast(builder, value, kind, element)] * VECTOR_LENGTH)
    if kind.element == element:
        return value
    convert = builder.uitofp if kind.element == types.boolean else builder.sitofp
    return convert(value, ir.VectorType(ir.DoubleType(), VECTOR_LENGTH))


def _define(function: Any) -> None:
    @type_callable(function)
    def result(context: Any) -> Any:
        def of(left: Any, right: Any) -> Any:
            if isinstance(left, _VectorOf) or isinstance(right, _VectorOf):
                return _VectorOf(types.boolean if function in _COMPARISONS else _element(left, right))

        return of

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = _element(*signature.args)
        left, right = (
            as_vector(context, builder, *each, element)
            for each in zip(arguments, signature.args, strict=True)
        )
        compare = builder.fcmp_ordered if element == types.float64 else builder.icmp_signed
        if function in _COMPARISONS:
            return compare(_COMPARISONS[function], left, right)
        if function in _EXTREMES:
            return builder.select(compare(_EXTREMES[function], right, left), right, left)
        return getattr(builder, _ARITHMETIC[function][element != types.float64])(left, right)

    for plain in (types.Number, types.Boolean):
        lower_builtin(function, _VectorOf, plain)(generate)
        lower_builtin(function, plain, _VectorOf)(generate)
    lower_builtin(function, _VectorOf, _VectorOf)(generate)


for _function in (*_ARITHMETIC, *_COMPARISONS, *_EXTREMES):
    _define(_function)


@type_callable(operator.invert)
def _inverse(context: Any) -> Any:
    return lambda flags: flags if isinstance(flags, _VectorOf) else None


@lower_builtin(operator.invert, _VectorOf)
def _invert(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.not_(arguments[0])


@infer_getattr
class _Fields(AttributeTemplate):
    key = _VectorOf

    def generic_resolve(self, records: _VectorOf, name: str) -> Any:  # type: ignore[override]
        return _VectorOf(_element(records.element.typeof(name)))


@lower_getattr_generic(_VectorOf)
def _field(context: Any, builder: Any, records: _VectorOf, value: Any, name: str) -> Any:
    read, kind = context.get_getattr(records.element, name), records.element.typeof(name)
    fields = [read(context, builder, records.element, each, name) for each in elements_of(builder, value)]
    return _packed(builder, [context.cast(builder, field, kind, _element(kind)) for field in fields])


@instruction
def counting(typing_context: Any, first: Any, stop: Any) -> Any:
    """A vector that counts up from `first`, and repeats the last number below `stop`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, stop = arguments
        last, numbers = builder.sub(stop, stop.type(1)), []
        for position in range(VECTOR_LENGTH):
            number = builder.add(first, first.type(position))
            numbers.append(builder.select(builder.icmp_signed("<", number, last), number, last))
        return _packed(builder, numbers)

    return _VectorOf(types.int64)(types.int64, types.int64), generate


@instruction
def at(typing_context: Any, array: Any, *indices: Any) -> Any:
    """`array[indices]` for each element. No index may be negative."""
    bundled = isinstance(indices[0], types.BaseTuple)  # numba passes the types of *indices either way
    kinds: Any = indices[0] if bundled else types.StarArgTuple.from_types(indices)
    element = _element(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(array)(context, builder, arguments[0])
        checked = context.enable_boundscheck
        given = zip(cgutils.unpack_tuple(builder, arguments[1]), kinds, strict=True)
        axes = [elements_of(builder, as_vector(context, builder, *each, types.int64)) for each in given]
        items = []
        for place in zip(*axes, strict=True):
            pointer = cgutils.get_item_pointer(context, builder, array, source, place, boundscheck=checked)
            item = load_item(context, builder, array, pointer)
            items.append(context.cast(builder, item, array.dtype, element))
        return _packed(builder, items)

    return _VectorOf(element)(array, kinds), generate


@instruction
def where(typing_context: Any, flags: Any, chosen: Any, other: Any) -> Any:
    """`chosen if flags else other` for each element, or for plain numbers. Both are worked out."""
    element = _element(chosen, other)
    plain = not any(isinstance(kind, _VectorOf) for kind in (flags, chosen, other))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = zip(arguments, signature.args, (types.boolean, element, element), strict=True)
        if plain:
            return builder.select(*(context.cast(builder, *each) for each in given))
        return builder.select(*(as_vector(context, builder, *each) for each in given))

    return (element if plain else _VectorOf(element))(flags, chosen, other), generate


@instruction
def any_of(typing_context: Any, flags: Any) -> Any:
    """Whether any element, or the plain flag, is true."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not isinstance(flags, _VectorOf):
            return arguments[0]
        bits = builder.bitcast(arguments[0], ir.IntType(VECTOR_LENGTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(flags), generate


# What numba finds by type, so that no kernel's code names it. The cache of kernels must still watch it.
DEFINITIONS = (_define, _invert, _field, _Fields.generic_resolve, _VectorModel.__init__)


@instruction
def prefetch(typing_context: Any, array: Any, index: Any, lines: Any) -> Any:
    """Begin to bring so many cache `lines`, a constant, from `array[index]` on. Any index is safe."""
    if not isinstance(lines, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        held, flag = context.make_array(array)(context, builder, arguments[0]), ir.IntType(32)
        offset = builder.mul(arguments[1], builder.extract_value(held.strides, 0))
        first = builder.gep(builder.bitcast(held.data, cgutils.voidptr_t), [offset])
        kind = ir.FunctionType(ir.VoidType(), [first.type, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [first.type], kind)
        for line in range(lines.literal_value):
            builder.call(hint, [builder.gep(first, [flag(64 * line)]), flag(0), flag(3), flag(1)])

    return types.void(array, types.int64, lines), generate
