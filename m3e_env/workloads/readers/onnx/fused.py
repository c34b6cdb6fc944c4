"""ONNX Runtime's own operators that are counted: those that its optimiser and quantisers write."""

import math

from m3e_env.workloads.layer import Sources
from m3e_env.workloads.readers import compound, products
from m3e_env.workloads.readers.graph import Operand
from m3e_env.workloads.readers.onnx import layers
from m3e_env.workloads.readers.onnx.inputs import EXAMPLE_HINT
from m3e_env.workloads.readers.onnx.layers import Counted, CountedNode

_FLOAT_BITS = {b"fp8": 8, b"fp4": 4, b"nvfp4": 4, b"wfp4afp8": 4}  # of QMoE's weights, by its quant_type
_FULL_CACHE = f"its attention takes the cache of past keys to be full; if it is not, {EXAMPLE_HINT}"


def _packed_matmul(node: CountedNode) -> Operand:
    (input, weights), given = node.operands, node.attributes
    n, k = (given["N"], given["K"]) if given.get("transB", 1) else (given["K"], given["N"])
    if input.shape[-1] != k:
        raise ValueError
    return compound.multiply(node.call, input, Operand((k, n), weights.sources, given.get("bits", 4), True))


def _distances(node: CountedNode) -> Operand:
    left, right = node.operands
    return compound.multiply(node.call, left, compound.transposed(right))


def _self_attention(node: CountedNode, length_at: int = -1) -> Operand | None:
    """One projection gives the queries, keys and values."""
    input, weights, past = node.operands
    made = compound.multiply(node.call, input, weights._replace(is_weight=True), input.sources, name="qkv")
    query, key, value = (
        compound.split_heads(
            made._replace(shape=(*input.shape[:2], width), bits=None), node.attributes["num_heads"]
        )
        for width in node.attributes.get("qkv_hidden_sizes", [weights.shape[1] // 3] * 3)
    )
    is_shared = bool(node.attributes.get("past_present_share_buffer"))
    keys = _keys(node, key, past, is_shared, length_at)
    result = layers.attend(node, query, [(past, key), (past, value)], keys)
    both = node.call.other_outputs  # one output holds the keys and the values
    both[1] = node.call.joined([both[1], both[2]._replace(shape=both[1].shape)], 0) if past.shape else both[1]
    return result


def _multi_head_attention(node: CountedNode) -> Operand | None:
    query, key, value, past, past_values = node.operands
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

    key = by_head(key)
    keys = _keys(node, key, past, 8 in node.values, 8)
    return layers.attend(node, by_head(query), [(past, key), (past_values, by_head(value))], keys)


def _keys(node: CountedNode, key: Operand, past: Operand, is_shared: bool, length_at: int) -> int:
    """A shared buffer holds the new keys too. The input at `length_at` says how many it held before."""
    if not (is_shared and past.shape):
        return layers.all_keys(key, past)
    if (earlier := node.longest(length_at)) is None:
        node.call.tally.remarks.append(_FULL_CACHE)
        return past.shape[-2]
    return min(past.shape[-2], earlier + key.shape[2])


def _group_query_attention(node: CountedNode) -> Operand | None:
    query, key, value, past, past_values = node.operands
    heads, shared = node.attributes["num_heads"], node.attributes["kv_num_heads"]
    if not key.shape:  # the query holds all three
        batch, tokens, packed = query.shape
        width = packed // (heads + 2 * shared)
        key = value = query._replace(shape=(batch, tokens, shared * width))
        query = query._replace(shape=(batch, tokens, heads * width))
    key, value = compound.split_heads(key, shared), compound.split_heads(value, shared)
    query = compound.split_heads(query, heads)
    keys, window = layers.all_keys(key, past), node.attributes.get("local_window_size", -1)
    if node.output and not node.attributes.get("sliding_window_cache"):
        keys = min(keys, node.output[2])  # the present, which may be the same buffer as the past
    if (last := node.longest(5)) is not None:
        keys = min(keys, last + 1)
    elif past.shape and past.shape[2]:
        node.call.tally.remarks.append(_FULL_CACHE)
    keys = min(keys, node.longest(6) or keys)
    caches = [  # a byte of the past may hold two values
        (old._replace(bits=old.bits and old.bits * old.shape[3] // query.shape[3]), new)
        for old, new in ((past, key), (past_values, value))
    ]
    return layers.attend(node, query, caches, min(keys, window) if window > 0 else keys)


def _experts(node: CountedNode, is_packed: bool = False) -> Operand:
    """Each token meets `k` experts: one or two matrices from its width, and one back."""
    input, *matrices = node.operands
    *tokens, width = input.shape
    given, experts = node.attributes, matrices[0].shape[0]

    def product(data: Operand, rows: int, expert: int, number: int, *after: Sources) -> Operand:
        weights = matrices[number - 1]._replace(is_weight=True)
        size = math.prod(weights.shape[1:]) // width
        if is_packed:  # into bytes
            stated = given.get(f"fc{number}_expert_weight_bits", given.get("expert_weight_bits", 4))
            bits = _FLOAT_BITS.get(given.get("quant_type", b"int"), stated)
            size, weights = math.prod(weights.shape[1:]) * 8 // bits // width, weights._replace(bits=bits)
        n, k = (width, size) if number == 2 else (size, width)
        layer = products.product(rows, n, k, name=f"expert{expert}.fc{number}")
        return node.call.add(layer, data, weights, *after)

    results, call = [], node.call
    for expert, rows in enumerate(compound.even_shares(call, math.prod(tokens) * given.get("k", 1), experts)):
        share = input._replace(shape=(rows, width))
        up = [product(share, rows, expert, number) for number in (1, 3) if matrices[number - 1].shape]
        inner = call.step("elementwise", up, name=f"expert{expert}.activation")
        results.append(product(inner, rows, expert, 2, inner.sources))
    # The router's weights, among the call's extras, are applied to this sum.
    return call.step("reduce", [call.joined(results, compound.ROWS)], input, "sum")


_PLAIN_PRODUCTS = (
    *("DynamicQuantizeMatMul", "FusedGemm", "FusedMatMul", "FusedMatMulActivation", "GemmFastGelu"),
    *("GemmFloat8", "MatMulInteger16", "MatMulIntegerToFloat", "TransposeMatMul"),
)
_OPERATORS: dict[str, Counted] = {
    "FusedConv": (layers.convolution, (0, 1)),
    "QLinearConv": (layers.convolution, (0, 3)),
    **dict.fromkeys(_PLAIN_PRODUCTS, (layers.matmul, (0, 1))),
    "QGemm": (layers.matmul, (0, 3)),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4"), (_packed_matmul, (0, 1))),
    "CDist": (_distances, (0, 1)),
    "DynamicQuantizeLSTM": (lambda node: layers.recurrent(node, inputs_first=True), (0, 1, 2)),
    "Attention": (lambda node: _self_attention(node, length_at=6), (0, 1, 4)),
    "QAttention": (_self_attention, (0, 1, 8)),
    "MultiHeadAttention": (_multi_head_attention, (0, 1, 2, 6, 7)),
    "GroupQueryAttention": (_group_query_attention, (0, 1, 2, 3, 4)),
    "MoE": (_experts, (0, 2, 4, 6)),
    "QMoE": (lambda node: _experts(node, is_packed=True), (0, 2, 5, 8)),
}
FUSED = {f"com.microsoft.{name}": entry for name, entry in _OPERATORS.items()}
