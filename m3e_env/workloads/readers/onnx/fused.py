"""ONNX Runtime's own operators that are counted: those that its optimiser and quantisers write."""

import math

from m3e_env.workloads.layer import Layer
from m3e_env.workloads.readers import compound, operators
from m3e_env.workloads.readers.onnx import layers
from m3e_env.workloads.readers.onnx.layers import Counted, Node
from m3e_env.workloads.readers.tally import Operand


def _packed_matmul(node: Node) -> None:
    (input,), given = node.operands, node.attributes
    n, k = (given["N"], given["K"]) if given.get("transB", 1) else (given["K"], given["N"])
    if input.shape[-1] != k:
        raise ValueError
    node.call.add(compound.quantised(operators.matmul(input.shape, (k, n)), None, given.get("bits", 4)))


def _distances(node: Node) -> None:
    left, right = node.shapes
    node.add(operators.matmul(left, right[::-1]))


def _self_attention(node: Node) -> None:
    """One projection gives the queries, keys and values."""
    input, weights, past = node.operands
    projection = operators.matmul(input.shape, weights.shape, name="qkv")
    sources = node.call.add(compound.quantised(projection, input.bits, weights.bits), input.sources)
    query, key, value = (
        compound.split_heads(Operand((*input.shape[:2], width), sources), node.attributes["num_heads"])
        for width in node.attributes.get("qkv_hidden_sizes", [weights.shape[1] // 3] * 3)
    )
    _attend(node, query, key, value, past)


def _multi_head_attention(node: Node) -> None:
    query, key, value, past = node.operands
    if len(query.shape) == 5:  # (batch, tokens, heads, 3, width) holds all three
        key = query
    if len(key.shape) == 5:
        value = key

    def by_head(tensor: Operand) -> Operand:
        if len(tensor.shape) == 5:
            batch, tokens, heads, _, width = tensor.shape
            return tensor._replace(shape=(batch, heads, tokens, width))
        return (
            compound.split_heads(tensor, node.attributes["num_heads"]) if len(tensor.shape) == 3 else tensor
        )

    _attend(node, by_head(query), by_head(key), by_head(value), past)


def _group_query_attention(node: Node) -> None:
    query, key, value, past = node.operands
    heads, shared = node.attributes["num_heads"], node.attributes["kv_num_heads"]
    if not key.shape:  # the query holds all three
        batch, tokens, packed = query.shape
        width = packed // (heads + 2 * shared)
        key = value = query._replace(shape=(batch, tokens, shared * width))
        query = query._replace(shape=(batch, tokens, heads * width))
    key, value = compound.split_heads(key, shared), compound.split_heads(value, shared)
    _attend(node, compound.split_heads(query, heads), key, value, past)


def _attend(node: Node, query: Operand, key: Operand, value: Operand, past: Operand) -> None:
    if past.shape and past.shape[-2]:
        node.call.tally.remarks.append("its fused attention takes the cache of past keys to be full")
    compound.attention(node.call, query, layers.with_past(node, key, past), value)


def _experts(node: Node) -> None:
    """Each token meets `k` experts: one or two matrices from its width, and one back."""
    input, *matrices = node.operands
    *tokens, width = input.shape
    given, experts = node.attributes, matrices[0].shape[0]

    def product(rows: int, expert: int, number: int) -> Layer:
        weights, bits = matrices[number - 1], None
        size = math.prod(weights.shape[1:]) // width
        if weights.bits:  # packed into bytes
            bits = given.get(f"fc{number}_expert_weight_bits", given.get("expert_weight_bits", 4))
            size = math.prod(weights.shape[1:]) * 8 // bits // width
        n, k = (width, size) if number == 2 else (size, width)
        return operators.product(rows, n, k, name=f"expert{expert}.fc{number}", weight_bits=bits)

    for expert, rows in enumerate(
        compound.even_shares(node.call, math.prod(tokens) * given.get("k", 1), experts)
    ):
        up = [node.call.add(product(rows, expert, number)) for number in (1, 3) if matrices[number - 1].shape]
        node.call.add(product(rows, expert, 2), *up)


_PLAIN_PRODUCTS = (
    *("DynamicQuantizeMatMul", "FusedGemm", "FusedMatMul", "FusedMatMulActivation", "GemmFastGelu"),
    *("GemmFloat8", "MatMulInteger16", "MatMulIntegerToFloat", "TransposeMatMul"),
)
_OPERATORS: dict[str, Counted] = {
    "FusedConv": (layers.convolution, (0, 1)),
    "QLinearConv": (layers.convolution, (0, 3)),
    **dict.fromkeys(_PLAIN_PRODUCTS, (layers.matmul, (0, 1))),
    "QGemm": (layers.matmul, (0, 3)),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4"), (_packed_matmul, (0,))),
    "CDist": (_distances, (0, 1)),
    "DynamicQuantizeLSTM": (lambda node: layers.recurrent(node, inputs_first=True), (0, 1, 2)),
    "Attention": (_self_attention, (0, 1, 4)),
    "QAttention": (_self_attention, (0, 1, 8)),
    "MultiHeadAttention": (_multi_head_attention, (0, 1, 2, 6)),
    "GroupQueryAttention": (_group_query_attention, (0, 1, 2, 3)),
    "MoE": (_experts, (0, 2, 4, 6)),
    "QMoE": (_experts, (0, 2, 5, 8)),
}
FUSED = {f"com.microsoft.{name}": entry for name, entry in _OPERATORS.items()}
