"""The MAGMA authors' job files: tenant, position, six dimensions and a kind, with no header."""

import dataclasses
from pathlib import Path

from m3e_env.base.errors import InputError
from m3e_env.files.table import TextRow, TextTable, label_from, looks_like_number
from m3e_env.files.table_numbers import NumberReader
from m3e_env.workloads.layer import Layer

_COLUMNS = 9
_KINDS = (  # by their number in the file; None marks a dimension that must be 1
    ("fully connected", ("out", "in", None, None, None, None)),
    ("convolution", ("K", "C", "Y", "X", "R", "S")),
    ("depthwise", (None, "C", "Y", "X", "R", "S")),
    ("GEMM", ("M", "N", "K", None, None, None)),
)


def is_job_file(table: TextTable) -> bool:
    """Whether its first row of data has a job's width, or is all numbers and so probably a faulty job."""
    for row in table.head:
        if not row.is_comment and not _precedes_jobs(row):
            return len(row.cells) == _COLUMNS or row.numbers == len(row.cells)
    return False


def read_job_file(table: TextTable) -> list[Layer]:
    numbers = NumberReader(table)
    stem = Path(table.path).stem
    first = next(row.line for row in table.head if not row.is_comment and not _precedes_jobs(row))

    def is_title(row: TextRow) -> bool:
        return row.line < first or not any(map(looks_like_number, row.cells))

    tenants = {_tenant(row) for row in table.rows() if not row.is_comment and not is_title(row)}
    return [
        _layer(numbers, row, stem if len(tenants) == 1 else f"{stem}/{_tenant(row)}")
        for row in table.data_rows(0, is_title)
    ]


def _precedes_jobs(row: TextRow) -> bool:
    return not looks_like_number(row.cells[0]) and row.numbers < 3


def _tenant(row: TextRow) -> str:
    whole, mark, fraction = row.cells[0].replace(",", ".").partition(".")
    return whole if mark and whole.isdigit() and not fraction.strip("0") else label_from(row.cells[0])


def _layer(numbers: NumberReader, row: TextRow, tenant: str) -> Layer:
    table = numbers.table
    table.refuse_totals(row)
    if len(row.cells) != _COLUMNS:
        cause = "is short or cut off" if len(row.cells) < _COLUMNS else "is too long"
        raise table.error(
            row.line,
            f"the row {cause}: it has {len(row.cells)} values, and a job has {_COLUMNS} "
            "(tenant, position, six dimensions, kind)",
        )
    kind = numbers.whole(row, 8, "the kind", low=0)
    if kind >= len(_KINDS):
        known = ", ".join(f"{number} ({name})" for number, (name, _) in enumerate(_KINDS))
        raise table.error(row.line, f"the kind is {kind}; it must be one of {known}", 8)
    position = numbers.whole(row, 1, "the position", low=0)
    kind_name, names = _KINDS[kind]
    sizes = [numbers.whole(row, 2 + axis, name or "this dimension") for axis, name in enumerate(names)]
    for axis, name in enumerate(names):
        if name is None and sizes[axis] != 1:
            cause = f"a {kind_name} job (kind {kind}) must have 1 here, not {sizes[axis]}"
            raise table.error(row.line, cause, 2 + axis)
    try:
        return _shaped(kind, sizes, tenant=tenant, position=position)
    except InputError as error:
        raise table.error(row.line, error) from error


def _shaped(kind: int, sizes: list[int], *, tenant: str, position: int) -> Layer:
    k, c, y, x, r, s = sizes
    if kind == 0:
        return Layer("fc", k, c, name=f"fc {k}x{c}", tenant=tenant, position=position)
    if kind == 3:
        return Layer.gemm(k, c, y, name=f"gemm {k}x{c}x{y}", tenant=tenant, position=position)
    if kind == 1:
        name = f"conv {k}x{c} {y}x{x} {r}x{s}"
        return Layer.conv(k, c, (y, x), (r, s), name=name, tenant=tenant, position=position)
    name = f"depthwise {c} {y}x{x} {r}x{s}"
    layer = Layer.conv(c, c, (y, x), (r, s), groups=c, name=name, tenant=tenant, position=position)
    return layer if c > 1 else dataclasses.replace(layer, kind="depthwise")
