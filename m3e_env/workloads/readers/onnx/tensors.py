"""Which of an ONNX graph's tensors are weights, and the bits of those that are quantised."""

import math
import re

import onnx

from m3e_env.workloads.readers.onnx import nodes
from m3e_env.workloads.readers.onnx.shapes import Inference

# The input of which each of these reads only the shape or the type, and so need not wait for.
_SHAPE_ONLY = {
    **dict.fromkeys(("Shape", "Size", "EyeLike", "RandomNormalLike", "RandomUniformLike"), 0),
    "CastLike": 1,
}
# These give their first input's values in another order, or some of them.
_REARRANGING = """
    Concat DepthToSpace Dropout Expand ExpandDims Flatten Gather GatherElements GatherND GlobalMaxPool
    Identity MaxPool NhwcMaxPool Pad Reshape Resize Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze
    Upsample
"""
_KEEP_BITS = {*_REARRANGING.split(), "DequantizeLinear"}
_PREPARING = ("Cast", "DequantizeLinear", "Identity", "QuantizeLinear", "Reshape", "Transpose", "Unsqueeze")
_PRODUCTS = re.compile("Conv|Gemm|MatMul|Einsum|LSTM|GRU|RNN|MoE")
_BITS = {
    number: int(found[1] or found[2])
    for name, number in onnx.TensorProto.DataType.items()
    if (found := re.fullmatch(r"U?INT(2|4|8|16)|FLOAT(4|6|8)E\w+", name))
}


def values_read(node: onnx.NodeProto, graph: Inference) -> list[str]:
    """The tensors that must exist before a node runs. A shape that is known needs none."""
    operator, read = nodes.operator_name(node), nodes.tensors_read(node)
    if operator in _SHAPE_ONLY and read[_SHAPE_ONLY[operator] :][:1] and read[-1] in graph.known:
        del read[_SHAPE_ONLY[operator]]
    return read


def weights_in(model: onnx.ModelProto, graph: Inference) -> set[str]:
    """The tensors that are the same for every request: those stored, and those made of stored ones."""
    stored = nodes.stored_in(model.graph)
    weights = _with_derived(graph, stored)
    operands = (name for node in graph.nodes if _PRODUCTS.search(node.op_type) for name in node.input)
    if any(name in weights and len(graph.known.get(name, ())) > 1 for name in operands):
        return weights
    inputs = {entry.name for entry in model.graph.input}
    return _with_derived(graph, stored | _inputs_used_as_weights(graph, inputs, weights))


def _with_derived(graph: Inference, stored: set[str]) -> set[str]:
    weights = set(stored)
    for node in graph.nodes:
        read = values_read(node, graph)
        if node.op_type == "Gather" and read and len(graph.known.get(read[0], ())) > 2:
            read = read[:1]  # whichever experts are picked from a stack, they are weights
        is_work = _PRODUCTS.search(node.op_type) or node.op_type.startswith("Random")
        if weights.issuperset(read) and not is_work:
            weights.update(filter(None, node.output))
    return weights


def _inputs_used_as_weights(graph: Inference, inputs: set[str], stored: set[str]) -> set[str]:
    """A graph that was saved without its weights takes them as inputs, and only their use tells which."""
    origins, as_weights, as_data = {name: name for name in inputs}, set[str](), set[str]()
    for node in graph.nodes:
        for position, name in enumerate(node.input):
            if name in origins and position == 0 and node.op_type in _PREPARING:
                origins.update(dict.fromkeys(node.output, origins[name]))
            elif name in origins and node.op_type not in _SHAPE_ONLY:
                (as_weights if _takes_weights(node, position, graph, stored) else as_data).add(origins[name])
    return as_weights - as_data


def _takes_weights(node: onnx.NodeProto, position: int, graph: Inference, stored: set[str]) -> bool:
    shape = graph.known.get(node.input[position], ())
    if node.op_type.startswith("Gather"):
        return position == 0 and len(shape) > 1 and not stored.issuperset(node.input[1:2])
    if _PRODUCTS.search(node.op_type) or "Attention" in node.op_type:
        # A stack of matrices is more often a cache of keys than of experts.
        may_be_cache = re.search("(?<!Grouped)MatMul(?!NBits)|Einsum|Attention", node.op_type)
        return position > 0 and not (may_be_cache and len(shape) > 2)
    is_vector = math.prod(shape) == max(shape, default=1)  # such as a bias or a scale
    return (
        is_vector
        and node.op_type != "Concat"
        and any(
            name not in graph.known
            or (math.prod(graph.known[name]), len(graph.known[name])) > (math.prod(shape), len(shape))
            for name in filter(None, node.input)
        )
    )


def stored_bits(graph: Inference, weights: set[str]) -> dict[str, int]:
    """The bits of each quantised tensor. A dequantised one counts at the precision that it came from."""
    types = ((name, kind.tensor_type.elem_type) for name, kind in graph.types.items())
    bits = {name: _BITS[element] for name, element in types if element in _BITS}
    for node in graph.nodes:
        if not (node.input and node.output) or node.output[0] in bits:
            continue
        if found := _bits_of_output(node, bits, graph, weights):
            bits.update(dict.fromkeys(node.output if node.op_type == "Split" else node.output[:1], found))
    return bits


def _bits_of_output(
    node: onnx.NodeProto, bits: dict[str, int], graph: Inference, weights: set[str]
) -> int | None:
    """For an output whose own type does not tell: one that is float, or that the inference has lost."""
    operator, names = node.op_type, [*node.input, *[""] * 8]
    if operator == "QuantizeLinear":
        return bits.get(names[2]) or _BITS.get(nodes.attributes_of(node).get("output_dtype", 0), 8)
    if operator == "GemmFloat8":
        return _BITS.get(nodes.attributes_of(node).get("dtype", 0))
    if operator.startswith(("QLinear", "DynamicQuantizeLinear")) or (operator == "QGemm" and names[7]):
        return 8
    if operator == "Concat":
        return max(bits[name] for name in node.input) if bits.keys() >= set(node.input) else None
    if operator == "DequantizeLinear":
        return bits.get(names[0]) or bits.get(names[2])
    if operator in _KEEP_BITS:
        return bits.get(names[0])
    if node.output[0] in weights and operator not in _SHAPE_ONLY.keys() - {"CastLike"}:
        # Weights that are scaled or cast on the way are still stored as they were.
        return bits.get(max(node.input, key=lambda name: math.prod(graph.known.get(name, ()))))
    return None
