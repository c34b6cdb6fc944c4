"""The layer that a MAESTRO type and its dimensions describe."""

from typing import Any

from m3e_env.base.errors import InputError
from m3e_env.workloads.layer import Layer, Pair
from m3e_env.workloads.readers.text.sizes import transposed_layer, unpadded_layer

DIMENSIONS = (*"NGKCRSYXM", "Y'", "X'")
TYPES = {  # each type's required dimensions, then its optional ones
    "CONV": ("KCRSYX", "N"),
    "DSCONV": ("CRSYX", "NK"),
    "NGCONV": ("GKCRSYX", "N"),
    "TRCONV": ("KCRSYX", "N"),
    "GEMM": ("MNK", ""),
}


def maestro_layer(kind: str, size: dict[str, int], strides: dict[str, int], labels: dict[str, Any]) -> Layer:
    stride = (strides.get("Y", 1), strides.get("X", 1))
    if kind == "TRCONV" and stride == (1, 1):  # MAESTRO's parser fixes the upsampling at 2
        stride = (2, 2)
    if kind != "GEMM":
        size = _with_inputs(size, stride, transposed=kind == "TRCONV")
    required, optional = TYPES[kind]
    if missing := [key for key in required if key not in size]:
        raise InputError(
            f"a {kind} layer needs the dimensions {', '.join(required)}; {missing[0]} is missing"
        )
    if extra := [key for key in size if key not in required + optional and size[key] != 1]:
        raise InputError(f"a {kind} layer has no dimension {extra[0]}")
    if kind == "GEMM":
        if stride != (1, 1):
            raise InputError("a GEMM layer has no Stride")
        return Layer.gemm(size["M"], size["N"], size["K"], **labels)
    filters, channels, groups = size.get("K", 1), size["C"], size.get("G", 1)
    window = ((size["Y"], size["X"]), (size["R"], size["S"]))
    labels = {"batch": size.get("N", 1), **labels}
    if kind == "TRCONV":
        return transposed_layer(filters, channels, *window, stride=stride, **labels)
    if kind == "DSCONV":
        if filters not in (1, channels):
            raise InputError(f"K ({filters}) is ambiguous in a DSCONV layer; write 1, or use NGCONV")
        filters, groups = 1, channels
    if channels % groups:
        raise InputError(f"G ({groups}) must divide C ({channels}), which counts the channels of all groups")
    return unpadded_layer(filters * groups, channels, *window, stride=stride, groups=groups, **labels)


def _with_inputs(given: dict[str, int], stride: Pair, *, transposed: bool) -> dict[str, int]:
    """The dimensions, with the output's Y' and X' replaced by the smallest input that gives them."""
    size = dict(given)
    for axis, window, step in zip("YX", "RS", stride, strict=True):
        output = size.pop(f"{axis}'", None)
        if output is None or window not in size:
            continue
        reach = size[window]
        if transposed:
            implied = (size.setdefault(axis, max(output - reach, 0) // step + 1) - 1) * step + reach
        else:
            implied = max(size.setdefault(axis, (output - 1) * step + reach) - reach, 0) // step + 1
        if implied != output:
            raise InputError(
                f"{axis}' is {output}, but an input of {size[axis]} gives {implied}; "
                f"state only {axis}, with its padding"
            )
    return size
