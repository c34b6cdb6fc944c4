"""The torch operators known to hold no convolution or matrix product. Any other that is not counted warns."""

import functools
import re
from typing import Any

import torch

_TAGS = {"pointwise", "reduction", "view_copy", "inplace_view"}
_FAMILIES = re.compile(
    r"pool|upsample|_pad[123]d|_pad_nd|padded|(batch|layer|group|instance|weight|rms)_norm|softmax|loss|entropy"
    r"|embedding|dropout$|^(fake_|de)?quantize_|^q_|scatter|^(unsafe_)?(index|masked|split)|unique|_window$"
    r"|^(new_|empty|rand|cum|foreach_(?!mm)|assert|sym_|is_|nested_|to_|make_per|grid_sampler|local_scalar|resize)"
)
_NAMES = """
    add add_relu add_scalar all allclose amax amin aminmax any arange argmax argmin bernoulli bincount
    block_diag bucketize cat cat_relu celu channel_shuffle chunk_cat clamp col2im complex copy count_nonzero
    dequantize diag_embed efficientzerotensor elu equal exponential eye fill flip floor_divide full full_like
    gather gelu glu hardshrink hardsigmoid hardswish hardtanh histc ilshift im2col int_repr irshift isin
    kthvalue leaky_relu lift lift_fresh linalg_vector_norm linspace log_sigmoid_forward logcumsumexp logspace
    logsumexp lshift max mean median min mish mode mul mul_scalar multinomial nanmedian nansum nonzero
    nonzero_static norm normal ones ones_like pixel_shuffle pixel_unshuffle poisson polar prelu prelu_kernel
    prod put qscheme range relu relu6 renorm repeat repeat_interleave reshape_copy roll rot90 rrelu_with_noise
    rshift scalar_tensor searchsorted segment_reduce set sigmoid silu softplus softshrink sort stack std
    std_mean sum take thnn_fused_gru_cell thnn_fused_lstm_cell threshold topk trace tril tril_indices triu
    triu_indices uniform unsafe_view var var_mean zero zeros zeros_like
"""
_QUIET = set(_NAMES.split())


@functools.cache
def holds_no_macs(operator: Any) -> bool:
    namespace, _, name = operator.name().partition(".")[0].rpartition("::")
    if namespace not in ("aten", "quantized"):
        return namespace in ("prim", "profiler")
    name = name.strip("_")
    # Torch tags only some forms of an operator, and often not the one that works in place.
    plain = getattr(torch.ops.aten, name, None)
    forms = [operator, *(getattr(plain, overload) for overload in plain.overloads())] if plain else [operator]
    tags = {tag.name for form in forms for tag in form.tags}
    return bool(operator.is_view or tags & _TAGS or name in _QUIET or _FAMILIES.search(name))
