"""SCALE-Sim's topology files: convolutions, or GEMMs."""

import re
from pathlib import Path

from m3e_env.base.errors import InputError
from m3e_env.files.table import TextRow, TextTable, label_from, looks_like_number
from m3e_env.files.table_columns import Header, header_candidates
from m3e_env.files.table_numbers import NumberReader
from m3e_env.files.text import listed_lines, shown
from m3e_env.workloads.layer import Layer

_CONVOLUTION = (
    "IFMAP Height",
    "IFMAP Width",
    "Filter Height",
    "Filter Width",
    "Channels",
    "Num Filter",
    "Strides",
)
_GEMM = ("M", "N", "K")
_NAME = dict.fromkeys(("Layer name", "Layer", "Name"), "name")
_CONVOLUTION_SPELLINGS = {
    **_NAME,
    **{column: column for column in _CONVOLUTION},
    **{"Channel": "Channels", "Num Filters": "Num Filter", "Filters": "Num Filter", "Stride": "Strides"},
}
_GEMM_SPELLINGS = {**_NAME, **{column: column for column in _GEMM}}
# SCALE-Sim looks for DP anywhere. In another case it must stand apart, or `endpoint` would count.
_DEPTHWISE = re.compile(r"DP|(?<![A-Za-z])[Dd][Pp](?![A-Za-z])")


def find_scalesim_header(table: TextTable) -> Header | None:
    for header in header_candidates(table, _CONVOLUTION_SPELLINGS):
        return header
    for header in header_candidates(table, _GEMM_SPELLINGS):
        return header
    return None


def read_scalesim(header: Header) -> list[Layer]:
    table = header.table
    is_gemm = header.spellings is _GEMM_SPELLINGS
    names = _GEMM if is_gemm else _CONVOLUTION
    if 0 in header.others:  # SCALE-Sim itself takes the first column for the name, whatever it is called
        header.columns.setdefault("name", 0)
    header.accept(names)
    numbers, tenant = NumberReader(table), Path(table.path).stem
    layers: list[Layer] = []
    depthwise_lines, doubtful_lines = [], []
    for row in table.data_rows(header.line, lambda row: _is_title(row, table.delimiter)):
        table.refuse_totals(row)
        sizes = [numbers.whole(row, header.columns[name], name) for name in names]
        _skip_other_cells(header, row)
        name, position = label_from(header.cell(row, "name")), len(layers)
        try:
            if is_gemm:
                layers.append(Layer.gemm(*sizes[:3], name=name, tenant=tenant, position=position))
            else:
                layers.append(_convolution(sizes, name, tenant, position))
        except InputError as error:
            raise table.error(row.line, error) from error
        if layers[-1].kind == "depthwise":
            depthwise_lines.append(row.line)
        elif not is_gemm and "dp" in name.lower():
            doubtful_lines.append(row.line)
    if depthwise_lines:
        table.note(
            f"DP marks a depthwise layer, with Num Filter filters a channel ({listed_lines(depthwise_lines)})"
        )
    if doubtful_lines:
        table.note(f"read as ordinary convolutions; write DP for depthwise ({listed_lines(doubtful_lines)})")
    return layers


def _is_title(row: TextRow, delimiter: str) -> bool:
    one_phrase = len(row.cells) == 1 or (delimiter == " " and not row.numbers)
    return one_phrase and not looks_like_number(row.cells[0])


def _skip_other_cells(header: Header, row: TextRow) -> None:
    if len(row.cells) == len(header.columns) == header.width:
        return
    used = set(header.columns.values())
    for index, cell in enumerate(row.cells):
        if not cell or index in used:
            continue
        title = header.others.get(index)
        if not title and index == max(used) + 1 and looks_like_number(cell):
            raise header.table.error(
                row.line,
                f"{shown(cell)} is one number too many, so the row is ambiguous; look for a stray "
                f"{header.table.delimiter!r}, or name this column in the header to skip it",
                index,
            )
        header.table.skipped_columns.setdefault(index, shown(title) if title else f"column {index + 1}")


def _convolution(sizes: list[int], name: str, tenant: str, position: int) -> Layer:
    height, width, filter_height, filter_width, channels, filters, stride = sizes
    output = []
    for size, reach in ((height, filter_height), (width, filter_width)):
        if reach > size:
            raise InputError(
                f"the filter ({reach}) is larger than its input ({size}), which includes any padding"
            )
        output.append(-(-(size - reach + stride) // stride))
    is_depthwise = _DEPTHWISE.search(name) is not None
    groups = channels if is_depthwise else 1
    return Layer(
        "depthwise" if is_depthwise else "conv",
        filters * groups,
        channels,
        input=(height, width),
        filter=(filter_height, filter_width),
        output=(output[0], output[1]),
        stride=(stride, stride),
        groups=groups,
        name=name,
        tenant=tenant,
        position=position,
    )
