"""The size columns of our workload CSV: from their values to a layer, and back."""

import contextlib
from typing import Any

from m3e_env.base.errors import InputError
from m3e_env.workloads.layer import PRECISION_FIELDS, Layer
from m3e_env.workloads.readers.text.sizes import transposed_layer

PAIRS = ("input", "filter", "stride", "padding", "dilation", "output_padding", "output")
SIZES = ("out_channels", "in_channels", *PAIRS, "groups", "batch", "m", "n", "k", *PRECISION_FIELDS)
_WINDOW = ("stride", "padding", "dilation", "groups", "batch")
_COLUMNS_OF = {  # each kind's required columns, then its optional ones
    "conv": (("out_channels", "in_channels", "input", "filter"), _WINDOW),
    "depthwise": (("in_channels", "input", "filter"), ("out_channels", *_WINDOW)),
    "transposed": (("out_channels", "in_channels", "input", "filter"), ("output_padding", *_WINDOW)),
    "fc": (("out_channels", "in_channels"), ("batch",)),
    "gemm": (("m", "n", "k"), ("groups", "batch")),
}
# A row that states its output is a Layer field by field, whatever its kind.
_STATED = (("out_channels", "in_channels", "input", "filter", "output"), _WINDOW)


def columns_of(kind: str, *, states_output: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A row's required columns, then its optional ones."""
    required, optional = _STATED if states_output else _COLUMNS_OF[kind]
    return required, (*optional, *PRECISION_FIELDS)


def lowest(column: str) -> int:
    return 0 if column.endswith("padding") else 1


def layer_from(kind: str, fields: dict[str, Any]) -> Layer:
    if kind == "fc" or "output" in fields:
        return Layer(kind, **fields)
    if kind == "gemm":
        return Layer.gemm(**fields)
    if kind == "transposed":
        return transposed_layer(**fields)
    if kind == "depthwise":
        channels = fields["in_channels"]
        fields = {"out_channels": channels, "groups": channels, **fields}
        if fields["groups"] != channels:
            raise InputError(f"a depthwise layer has one group a channel ({channels}); leave groups empty")
    return Layer.conv(**fields)


def sizes_of(layer: Layer) -> dict[str, Any]:
    """The values from which `layer_from` makes this layer. The output is stated only where it must be."""
    usual = _values(layer, states_output=False)
    labels = {"name": layer.name, "tenant": layer.tenant, "position": layer.position}
    with contextlib.suppress(InputError):
        if layer_from(layer.kind, usual | labels) == layer:
            return usual
    return _values(layer, states_output=True)


def _values(layer: Layer, *, states_output: bool) -> dict[str, Any]:
    required, optional = columns_of(layer.kind, states_output=states_output)
    product = {
        "m": layer.input[0],
        "n": layer.out_channels // layer.groups,
        "k": layer.in_channels // layer.groups,
    }
    values = {}
    for column in (*required, *optional):
        value, low = product.get(column, getattr(layer, column, None)), lowest(column)
        is_default = column not in required + PRECISION_FIELDS and value in (low, (low, low))
        if value is not None and not is_default:
            values[column] = value
    return values
