"""From an expanded ONNX graph and its shapes to layers, edges and operators."""

import re
from collections.abc import Iterator, Mapping

import onnx

from m3e_env.base.errors import InputError, errors_at
from m3e_env.workloads.readers.graph import Operand
from m3e_env.workloads.readers.onnx import nodes
from m3e_env.workloads.readers.onnx.fused import FUSED
from m3e_env.workloads.readers.onnx.layers import STANDARD, CountedNode
from m3e_env.workloads.readers.onnx.shapes import Inference
from m3e_env.workloads.readers.onnx.tensors import stored_bits, values_read, weights_in
from m3e_env.workloads.readers.onnx.vectors import KINDS, add_vector_operator, keeps_size
from m3e_env.workloads.readers.products import Shape
from m3e_env.workloads.readers.tally import Call, Tally

COUNTED = STANDARD | FUSED
_INTEGER_PRODUCTS = re.compile(r"QLinear\w+|QGemm|(Conv|MatMul)Integer(ToFloat)?")


def shapes_needed(graph: Inference) -> list[str]:
    """The tensors whose shapes the layers are made from."""
    counted = [node for node in graph.nodes if nodes.operator_name(node) in COUNTED]
    names = (name for node in counted for name in (*_operands(node), _output(node)))
    return list(dict.fromkeys(filter(None, names)))


def count(tally: Tally, model: onnx.ModelProto, graph: Inference, shapes: Mapping[str, Shape]) -> None:
    weights, functions = weights_in(model, graph), nodes.functions_of(model)
    bits, tensors, guessed = stored_bits(graph, weights), dict[str, Operand](), list[str]()

    def operand(name: str) -> Operand:
        return tensors.get(name) or Operand(shapes.get(name, ()), (), bits.get(name), name in weights)

    for name in (entry.name for entry in model.graph.input if entry.name not in weights):
        tensors[name] = tally.graph.input(str(name), operand(name))
    for index, node in enumerate(graph.nodes, 1):
        operator, read = nodes.operator_name(node), [operand(name) for name in values_read(node, graph)]
        name, outputs = str(node.name or f"{operator}_{index}"), list(filter(None, node.output))
        call = Call(tally, name, tally.join(*(each.sources for each in read)))
        given = [operand(name) if name else Operand(()) for name in node.input]
        result, made = operand(outputs[0] if outputs else ""), None
        is_sized = not outputs or outputs[0] in shapes
        with errors_at(f"{operator[:60]} node {name[:80]!r}"):
            if operator in COUNTED:
                made = _add_layers(node, call, given, shapes, graph)
            else:
                tally.doubtful.update(_unread(node, functions))
            if not is_sized:
                written = (each for each in read if each.writer is not None)
                largest = max(written, key=lambda each: each.values, default=result)
                result = result._replace(shape=(made or largest).shape)
            if made:
                result = call.finish(made, result)
            elif not result.is_weight:
                kind = "elementwise" if operator in COUNTED else KINDS.get(operator, "unknown")
                result = add_vector_operator(node, kind, call, given, read, result, is_sized)
                if not is_sized and result.writer is not None and not keeps_size(operator):
                    guessed.append(operator)
        if not call.added and not _is_constant(node, graph):
            tally.others[operator] += 1
        for position, output in enumerate(node.output):
            like = call.other_outputs.get(position, result)
            shape = shapes.get(output, like.shape)
            tensors[output] = Operand(shape, call.result(), bits.get(output), output in weights, like.writer)
    for entry in model.graph.output:
        tally.graph.returned(operand(entry.name))
    if guessed:
        listed = ", ".join(name[:60] for name in list(dict.fromkeys(guessed))[:20])
        tally.remarks.append(
            f"these are taken to give as much as they read, as their sizes are unknown: {listed}"
        )


def _operands(node: onnx.NodeProto) -> list[str]:
    positions = COUNTED[nodes.operator_name(node)][1] or range(len(node.input))
    return [node.input[position] if position < len(node.input) else "" for position in positions]


def _output(node: onnx.NodeProto) -> str:
    """The output whose shape a node's layers need."""
    if node.op_type == "GroupQueryAttention":
        return "".join(node.output[1:2])
    return next(filter(None, node.output), "") if "Conv" in node.op_type else ""


def _add_layers(
    node: onnx.NodeProto, call: Call, given: list[Operand], shapes: Mapping[str, Shape], graph: Inference
) -> Operand | None:
    """The result of a counted node, unless it has no arithmetic."""
    read, positions = COUNTED[nodes.operator_name(node)]
    positions = positions or tuple(range(len(given)))
    operands = [given[position] if position < len(given) else Operand(()) for position in positions]
    call.extras = [each for position, each in enumerate(given) if position not in positions]
    factors = operands[:1] if "Attention" in node.op_type else operands  # new keys or old ones may be absent
    if any(0 in operand.shape for operand in factors):
        return None
    if _INTEGER_PRODUCTS.fullmatch(node.op_type):  # also where an unknown operator hides an operand's type
        operands = [operand._replace(bits=operand.bits or 8) for operand in operands]
    try:
        values = {place: graph.values.get(name) for place, name in enumerate(node.input) if name}
        return read(
            CountedNode(call, operands, shapes.get(_output(node), ()), nodes.attributes_of(node), values)
        )
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        found = [operand.shape for operand in operands]
        raise InputError(f"its attributes do not suit its operands {found}; export it again") from error


def _unread(
    node: onnx.NodeProto, functions: Mapping[nodes.FunctionKey, onnx.FunctionProto], place: str = ""
) -> Iterator[str]:
    """The operators at or inside a node that may hold MACs, such as "MatMul in Loop"."""
    operator, function = nodes.operator_name(node), functions.get(nodes.function_key(node))
    if function is None and operator not in KINDS:
        yield operator + place
    body = function.node if function else [inner for graph in nodes.subgraphs(node) for inner in graph.node]
    for inner in body:
        yield from _unread(inner, functions, place or f" in {operator}")


def _is_constant(node: onnx.NodeProto, graph: Inference) -> bool:
    """Weights and arithmetic on shapes are no work at inference, so they are not worth a notice."""
    return node.op_type in ("Constant", "ConstantOfShape") or any(
        names and all(name in graph.values for name in names)
        for names in (nodes.tensors_read(node), node.output)
    )
