"""The torch operators without MACs: the kind of each for `Call.vector`, and its step in the graph."""

import functools
import re
from typing import Any

import torch

from m3e_env.workloads.readers.graph import Operand
from m3e_env.workloads.readers.torch.flow import tensors_in
from m3e_env.workloads.readers.torch.layers import Use

# These are taken whole, even where torch would build them of others.
_WHOLE = {
    "pool": r"(quantized_|mkldnn_)?(adaptive_)?(max|avg)_pool[123]d(_with_indices)?",
    "resize": r"upsample_\w+[123]d(_aa)?",
    "softmax": r"(safe_|masked_|log_)?softmax",
    "normalize": r"(native_|fused_)?(layer|rms)_norm",
    "standardize": r"(native_)?(group|instance)_norm",
    "lookup": r"embedding(_bag\w*|_byte|_4bit)?",
}
_FAMILIES = {
    "unknown": r"pool|loss|entropy|unique|softmax|padded|embedding"
    r"|^(cum|grid_sampler|nested_|foreach_(?!mm))",
    "input": r"^rand",
    "constant": r"_window$|^(new_|empty|assert|sym_|is_|q_|local_scalar)",
    "convert": r"^(de)?quantize_|^(to_|make_per)",
    "elementwise": r"(batch|weight)_norm|dropout$|^fake_quantize_|^(index|scatter)_(add|reduce)|^masked_fill",
    "view": r"_pad[123]d|_pad_nd|scatter|^(unsafe_)?(index|masked|split)|^resize",
}
_NAMES = {
    "elementwise": """
        add add_relu add_scalar bernoulli celu clamp complex elu exponential fill floor_divide gelu glu
        hardshrink hardsigmoid hardswish hardtanh ilshift irshift leaky_relu log_sigmoid_forward lshift mish
        mul mul_scalar normal poisson polar prelu prelu_kernel relu relu6 rrelu_with_noise rshift sigmoid silu
        softplus softshrink thnn_fused_gru_cell thnn_fused_lstm_cell threshold tril triu uniform zero
    """,
    "view": """
        block_diag cat cat_relu channel_shuffle chunk_cat clone copy diag_embed flip gather im2col int_repr
        lift lift_fresh pixel_shuffle pixel_unshuffle put repeat repeat_interleave reshape_copy roll rot90 set
        stack take unsafe_view
    """,
    "convert": "dequantize",
    "constant": """
        arange efficientzerotensor eye full full_like linspace logspace ones ones_like qscheme range
        scalar_tensor tril_indices triu_indices zeros zeros_like
    """,
    "reduce": """
        all allclose amax amin aminmax any argmax argmin count_nonzero equal linalg_vector_norm logsumexp max
        mean min nansum norm prod std std_mean sum trace var var_mean
    """,
    "unknown": """
        bincount bucketize col2im histc isin kthvalue logcumsumexp median mode multinomial nanmedian nonzero
        nonzero_static renorm searchsorted segment_reduce sort topk
    """,
}
_NAMED = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_TAGS = {"reduction": "reduce", "pointwise": "elementwise", "view_copy": "view", "inplace_view": "view"}
_RESIZE_WINDOWS = {"cubic": 4, "linear": 2}


@functools.cache
def whole_kind(name: str) -> str | None:
    plain = name.removeprefix("quantized::").strip("_")
    return next((kind for kind, pattern in _WHOLE.items() if re.fullmatch(pattern, plain)), None)


@functools.cache
def kind_of(operator: Any) -> str | None:
    """None for an operator that may hold MACs."""
    namespace, _, name = operator.name().partition(".")[0].rpartition("::")
    if namespace not in ("aten", "quantized"):
        return "constant" if namespace in ("prim", "profiler") else None
    name = name.strip("_")
    if getattr(operator, "is_view", False):
        return "view"
    if kind := whole_kind(name) or _NAMED.get(name):
        return kind
    if kind := next((kind for kind, pattern in _FAMILIES.items() if re.search(pattern, name)), None):
        return kind
    # Torch tags only some forms of an operator, and often not the one that works in place.
    plain = getattr(torch.ops.aten, name, None)
    forms = [operator, *(getattr(plain, overload) for overload in plain.overloads())] if plain else [operator]
    tags = {tag.name for form in forms for tag in form.tags}
    return next((kind for tag, kind in _TAGS.items() if tag in tags), None)


def add_vector_operator(use: Use, func: Any, args: Any, kwargs: Any, result: Operand) -> Operand:
    call, name, kind = use.call, use.name.strip("_"), kind_of(func) or "unknown"
    given = _by_name(func, args, kwargs)
    overwritten = {"out", "self"} if name == "copy" else {"out"}
    read = tensors_in([value for key, value in given.items() if key not in overwritten] if given else args)
    inputs = [use.flow.operand(tensor) for tensor in read]
    call.name = f"{call.name}.{name}" if call.name != use.name else name
    if kind == "pool":
        axes = int(name.removesuffix("_with_indices")[-2])
        batch = (1,) * (axes + 2 - len(result.shape))
        input, pooled = (each._replace(shape=batch + each.shape) for each in (inputs[0], result))
        return call.pool(input, pooled, *_window(given, axes))
    if kind == "resize":
        window = next((size for mode, size in _RESIZE_WINDOWS.items() if mode in name), 1)
        return call.step(kind, inputs[:1], result, window=window)
    if "batch_norm" in name and given.get("training"):  # it has no running figures
        kind = "standardize"
    elif name in ("index", "index_select", "gather", "take") and inputs[0].is_weight:
        kind = "lookup"
    return call.vector(kind, inputs, result)


def _by_name(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    names = [argument.name for argument in func._schema.arguments] if hasattr(func, "_schema") else []
    return dict(zip(names, args, strict=False)) | kwargs if names else {}


def _window(given: dict[str, Any], axes: int) -> tuple[list[int] | None, ...]:
    """A pool's reach, stride and padding. An adaptive one states none."""
    if "kernel_size" not in given:
        return None, None, None

    def sizes(name: str, default: list[int]) -> list[int]:
        stated = list(given.get(name) or default)
        return stated * (axes // len(stated))

    taps = sizes("kernel_size", [])
    reach = [step * (size - 1) + 1 for size, step in zip(taps, sizes("dilation", [1]), strict=True)]
    return reach, sizes("stride", taps), sizes("padding", [0])
