"""Looking into ONNX nodes: their subgraphs, and the bodies that can stand in their place."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx
from onnx import helper

from m3e_env.base.errors import InputError

FunctionKey = tuple[str, str, str]


def operator_name(node: onnx.NodeProto) -> str:
    return str(node.op_type) if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def described(node: onnx.NodeProto) -> str:
    return f"{operator_name(node)[:60]} {(node.name or next(iter(node.output), ''))[:80]!r}"


def function_key(node: onnx.NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def functions_of(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    return {(entry.domain, entry.name, entry.overload): entry for entry in model.functions}


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def tensors_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the tensors that its subgraphs take from outside."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = _defined(graph)
        used = [name for inner in graph.node for name in tensors_read(inner)]
        names += [name for name in (*used, *(entry.name for entry in graph.output)) if name not in own]
    return list(filter(None, names))


def stored_in(graph: onnx.GraphProto) -> set[str]:
    """The tensors whose values are part of the model."""
    sparse = (entry.values for entry in graph.sparse_initializer)
    return {tensor.name for tensor in (*graph.initializer, *sparse)}


def _defined(graph: onnx.GraphProto) -> set[str]:
    inputs = (entry.name for entry in graph.input)
    return stored_in(graph).union(inputs, *(node.output for node in graph.node)) - {""}


def expanded_size(model: onnx.ModelProto) -> int:
    """Nested function calls can grow exponentially, so they are counted before they are expanded."""
    functions = functions_of(model)

    def size(nodes: Iterable[onnx.NodeProto]) -> int:
        return sum(
            call_size(function_key(node)) + sum(size(graph.node) for graph in subgraphs(node))
            for node in nodes
        )

    @functools.cache
    def call_size(key: FunctionKey) -> int:
        return 1 + (size(functions[key].node) if key in functions else 0)

    try:
        return size(model.graph.node)
    except RecursionError as error:
        raise InputError("its functions call themselves, or are nested too deeply") from error


def function_body(call: onnx.NodeProto, function: onnx.FunctionProto, prefix: str) -> list[onnx.NodeProto]:
    """ONNX's own inliner drops default attributes, and skips a function of another opset."""
    body = helper.make_graph(function.node, "", [], [])
    names = {name: prefix + name for name in _defined(body)}
    names |= dict.fromkeys(function.input, "") | dict(zip(function.input, call.input, strict=False))
    _rename(body, names)
    _bind(body, {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)})
    return _in_place_of(call, body, [names.get(name, name) for name in function.output])


def branch_body(node: onnx.NodeProto, branch: onnx.GraphProto, prefix: str) -> list[onnx.NodeProto]:
    """The nodes of the branch that an `If` takes."""
    constants = [helper.make_node("Constant", [], [entry.name], value=entry) for entry in branch.initializer]
    body = helper.make_graph([*constants, *branch.node], "", [], branch.output)
    _rename(body, {name: prefix + name for name in _defined(body)})
    return _in_place_of(node, body, [entry.name for entry in body.output])


def _in_place_of(node: onnx.NodeProto, body: onnx.GraphProto, results: list[str]) -> list[onnx.NodeProto]:
    """The body's results take the node's output names: directly if it computes them, or else by a copy."""
    own, names, copies = _defined(body), dict[str, str](), []
    for result, output in zip(results, node.output, strict=False):
        if output and result in own and result not in names:
            names[result] = output
        elif output:
            copies.append(helper.make_node("Identity", [names.get(result, result)], [output]))
    _rename(body, names)
    return [*body.node, *copies]


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for entry in graph.output:
        entry.name = names.get(entry.name, entry.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            own = _defined(inner)
            _rename(inner, {old: new for old, new in names.items() if old not in own})


def _bind(graph: onnx.GraphProto, given: Mapping[str, onnx.AttributeProto]) -> None:
    """Fill in the attributes that refer to the function's own. One that nobody gave is dropped."""
    for node in graph.node:
        for inner in subgraphs(node):
            _bind(inner, given)
        for index, attribute in reversed(list(enumerate(node.attribute))):
            name, reference = attribute.name, attribute.ref_attr_name
            if reference and reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = name
            elif reference:
                del node.attribute[index]
