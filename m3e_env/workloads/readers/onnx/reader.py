"""A workload from an ONNX model. Only shapes are read: no weights, and no file but the model's own."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import helper, inliner

from m3e_env.base.errors import InputError, errors_at
from m3e_env.files.storage import PathLike
from m3e_env.workloads.layer import Layer
from m3e_env.workloads.readers.onnx.file import DAMAGED, read_without_weights
from m3e_env.workloads.readers.onnx.layers import COUNTED, Node
from m3e_env.workloads.readers.onnx.shapes import Shapes, operator_name
from m3e_env.workloads.readers.operators import Tally
from m3e_env.workloads.workload import Workload

MAX_NODES = 200_000
_MAY_HOLD_MACS = {"If", "Loop", "Scan", "SequenceMap", "Einsum", "LinearAttention", "CausalConvWithState"}


def read_onnx(path: PathLike, dimensions: Mapping[str, int]) -> Workload:
    with errors_at(path):
        model = _load(path)
        shapes, tally, doubtful = Shapes(model, dimensions), Tally(Path(path).stem), set()
        for index, node in enumerate(model.graph.node, 1):
            operator = operator_name(node)
            name = str(node.name or f"{operator}_{index}")
            shapes.visit(node)
            with errors_at(f"{operator[:60]} node {name[:80]!r}"):
                layers = _layers(node, shapes) if operator in COUNTED else []
            tally.add(name, layers)
            if not layers and not _is_constant(node, shapes):
                tally.left_out[operator] += 1
                if operator in _MAY_HOLD_MACS or not onnx.defs.has(operator):
                    doubtful.add(operator)
        return tally.workload(doubtful)


def _load(path: PathLike) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(read_without_weights(path))
    except (DecodeError, UnicodeDecodeError) as error:
        raise InputError(DAMAGED) from error
    except MemoryError as error:
        raise InputError("too large for the memory that is free") from error
    if not (model.HasField("graph") and model.opset_import):
        raise InputError(DAMAGED)
    if len(model.graph.node) > MAX_NODES or (model.functions and _inlined_size(model) > MAX_NODES):
        raise InputError(f"its graph is past the limit of {MAX_NODES:,} nodes; split the model")
    try:
        return inliner.inline_local_functions(model) if model.functions else model
    except Exception as error:  # ONNX raises many kinds
        raise InputError(f"its functions cannot be inlined ({str(error)[:200]})") from error


def _inlined_size(model: onnx.ModelProto) -> int:
    """Nested function calls can grow exponentially, so they are counted before they are expanded."""
    bodies = {(entry.domain, entry.name, entry.overload): entry.node for entry in model.functions}

    def size(nodes: Iterable[onnx.NodeProto]) -> int:
        return sum(
            call_size((node.domain, node.op_type, node.overload))
            + sum(
                size(graph.node) for attribute in node.attribute for graph in (attribute.g, *attribute.graphs)
            )
            for node in nodes
        )

    @functools.cache
    def call_size(key: tuple[str, str, str]) -> int:
        return 1 + size(bodies.get(key, ()))

    try:
        return size(model.graph.node)
    except RecursionError as error:
        raise InputError("its functions call themselves, or are nested too deeply") from error


def _layers(node: onnx.NodeProto, shapes: Shapes) -> list[Layer]:
    read, positions = COUNTED[node.op_type]
    names = [node.input[position] if position < len(node.input) else "" for position in positions]
    operands = [shapes.of(name) if name else () for name in names]
    if any(0 in shape for shape in operands[:3]):  # an empty tensor needs no arithmetic
        return []
    try:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        return read(Node(operands, shapes.of(next(filter(None, node.output), "")), attributes))
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"its attributes do not suit its operands {operands}; export it again") from error


def _is_constant(node: onnx.NodeProto, shapes: Shapes) -> bool:
    """Weights and arithmetic on shapes are no work at inference, so they are not worth a notice."""
    return node.op_type in ("Constant", "ConstantOfShape") or (
        bool(node.output) and all(name in shapes.values for name in node.output)
    )
