"""Our own workload CSV: one layer a row, under named columns."""

from collections import Counter
from pathlib import Path
from typing import Any

from m3e_env.base.errors import InputError, unknown_name
from m3e_env.files.table import TextRow, TextTable, label_from
from m3e_env.files.table_columns import Header, header_candidates
from m3e_env.files.table_numbers import NumberReader
from m3e_env.workloads.layer import KINDS, Layer
from m3e_env.workloads.readers.text.sizes import transposed_layer

_PAIRS = ("input", "filter", "stride", "padding", "dilation", "output_padding")
_SIZES = ("out_channels", "in_channels", *_PAIRS, "groups", "batch", "m", "n", "k")
_SPELLINGS = {column: column for column in ("name", "tenant", "kind", *_SIZES)}
_WINDOW = ("stride", "padding", "dilation", "groups", "batch")
_COLUMNS_OF = {  # each kind's required columns, then its optional ones
    "conv": (("out_channels", "in_channels", "input", "filter"), _WINDOW),
    "depthwise": (("in_channels", "input", "filter"), ("out_channels", *_WINDOW)),
    "transposed": (("out_channels", "in_channels", "input", "filter"), ("output_padding", *_WINDOW)),
    "fc": (("out_channels", "in_channels"), ("batch",)),
    "gemm": (("m", "n", "k"), ("groups", "batch")),
}


def find_layer_header(table: TextTable) -> Header | None:
    for header in header_candidates(table, _SPELLINGS):
        named = header.columns.keys()
        is_gemm = named >= {"m", "n", "k"} and named & {"kind", "tenant", "groups"}  # unlike SCALE-Sim's
        if is_gemm or named & {"in_channels", "out_channels", "input", "filter"}:
            return header
    return None


def read_layer_table(header: Header) -> list[Layer]:
    table = header.table
    header.refuse_others()
    header.accept(["kind"])
    numbers = NumberReader(table, [index for name, index in header.columns.items() if name in _SIZES])
    stem = Path(table.path).stem
    positions: Counter[str] = Counter()
    layers = []
    for row in header.full_rows():
        kind = header.cell(row, "kind").lower()
        if kind not in KINDS:
            raise table.error(row.line, unknown_name("kind of layer", kind, KINDS), header.columns["kind"])
        sizes = _sizes(header, numbers, row, kind)
        name, tenant = label_from(header.cell(row, "name")), label_from(header.cell(row, "tenant")) or stem
        try:
            layers.append(
                _layer(kind, {**sizes, "name": name, "tenant": tenant, "position": positions[tenant]})
            )
        except InputError as error:
            raise table.error(row.line, error) from error
        positions[tenant] += 1
    return layers


def _sizes(header: Header, numbers: NumberReader, row: TextRow, kind: str) -> dict[str, Any]:
    required, optional = _COLUMNS_OF[kind]
    sizes: dict[str, Any] = {}
    for name, column in header.columns.items():
        if name not in _SIZES or not row.cell(column):
            continue
        low = 0 if name.endswith("padding") else 1
        size = (numbers.pair if name in _PAIRS else numbers.whole)(row, column, name, low)
        if name in required or name in optional:
            sizes[name] = size
        elif size not in (low, (low, low)):  # the lowest value changes nothing, so a filled column is fine
            raise header.table.error(row.line, f"a {kind} layer has no {name}; leave it empty", column)
    for name in required:
        if name not in sizes:
            raise header.table.error(row.line, f"a {kind} layer needs {name}", header.columns.get(name))
    return sizes


def _layer(kind: str, fields: dict[str, Any]) -> Layer:
    if kind == "fc":
        return Layer("fc", **fields)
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
