"""The MAGMA authors' job files, and the model files of GAMMA and ConfuciuX.

Both give a layer as six dimensions and a kind. A job file puts a tenant and a position before those, and has
no header.
"""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from m3e_env.base.errors import InputError
from m3e_env.files.table import Header, NumberReader, TextRow, TextTable, label_from, looks_like_number
from m3e_env.files.text import shown
from m3e_env.workloads.layer import Layer
from m3e_env.workloads.readers.unpadded import overhang_notice, overhangs, unpadded_layer

_KINDS = (  # by their number in the file; None marks a dimension that the kind lacks
    ("fully connected", ("out", "in", None, None, None, None)),
    ("convolution", ("K", "C", "Y", "X", "R", "S")),
    ("depthwise", (None, "C", "Y", "X", "R", "S")),
    ("GEMM", ("M", "N", "K", None, None, None)),
)
_JOB_WIDTH = 9
_GAMMA_COLUMNS = tuple("KCYXRST")
# Files of matrix products or of fully connected layers head the same columns by their own kind's dimensions.
_OTHER_HEADINGS = re.compile(r"(M N K|O I|OUT IN) .*|K C( [^A-Z ]*)+")
_GAMMA_SPELLINGS = {
    **{column: column for column in _GAMMA_COLUMNS},
    **dict.fromkeys(("name", "layer", "layer name"), "name"),
}


class _JobShapes:
    """Makes layers of a table's rows. `columns` are those of the six dimensions, then the kind's."""

    def __init__(self, table: TextTable, columns: Sequence[int]) -> None:
        self.table, self.columns = table, columns
        self.numbers = NumberReader(table, columns)
        self._overhanging_lines: list[int] = []

    def layer(self, row: TextRow, **labels: Any) -> Layer:
        *columns, kind_column = self.columns
        kind = self.numbers.whole(row, kind_column, "the kind", low=0)
        if kind >= len(_KINDS):
            known = ", ".join(f"{number} ({name})" for number, (name, _) in enumerate(_KINDS))
            raise self.table.error(row.line, f"the kind is {kind}; it must be one of {known}", kind_column)
        kind_name, names = _KINDS[kind]
        sizes = [
            self.numbers.whole(row, column, name or "this dimension", low=1 if name else 0)
            for column, name in zip(columns, names, strict=True)
        ]
        for column, name, size in zip(columns, names, sizes, strict=True):
            repeats_channels = kind_name == "depthwise" and size == sizes[1]
            if name is None and size > 1 and not repeats_channels:
                cause = f"a {kind_name} job (kind {kind}) must have 1 here, not {size}"
                raise self.table.error(row.line, cause, column)
        try:
            layer = _shaped(kind, sizes, labels)
        except InputError as error:
            raise self.table.error(row.line, error) from error
        if overhangs(layer):
            self._overhanging_lines.append(row.line)
        return layer

    def note_overhangs(self) -> None:
        if self._overhanging_lines:
            self.table.note(overhang_notice(self._overhanging_lines))


def _shaped(kind: int, sizes: list[int], labels: dict[str, Any]) -> Layer:
    def named(description: str) -> dict[str, Any]:
        return {**labels, "name": labels.get("name") or description}

    k, c, y, x, r, s = sizes
    if kind == 0:
        return Layer("fc", k, c, **named(f"fc {k}x{c}"))
    if kind == 3:
        return Layer.gemm(k, c, y, **named(f"gemm {k}x{c}x{y}"))
    if kind == 1:
        return unpadded_layer(k, c, (y, x), (r, s), **named(f"conv {k}x{c} {y}x{x} {r}x{s}"))
    layer = unpadded_layer(c, c, (y, x), (r, s), groups=c, **named(f"depthwise {c} {y}x{x} {r}x{s}"))
    return layer if c > 1 else dataclasses.replace(layer, kind="depthwise")


def is_job_file(table: TextTable) -> bool:
    """Whether its first row of data has a job's width, or is all numbers and so probably a faulty job."""
    for row in table.head:
        if not row.is_comment and not _precedes_jobs(row):
            return len(row.cells) == _JOB_WIDTH or row.numbers == len(row.cells)
    return False


def read_job_file(table: TextTable) -> list[Layer]:
    shapes = _JobShapes(table, range(2, _JOB_WIDTH))
    stem = Path(table.path).stem
    first = next(row.line for row in table.head if not row.is_comment and not _precedes_jobs(row))

    def is_title(row: TextRow) -> bool:
        return row.line < first or not any(map(looks_like_number, row.cells))

    tenants = {_tenant(row) for row in table.rows() if not row.is_comment and not is_title(row)}
    layers = [
        _job(shapes, row, stem if len(tenants) == 1 else f"{stem}/{_tenant(row)}")
        for row in table.data_rows(0, is_title)
    ]
    shapes.note_overhangs()
    return layers


def _precedes_jobs(row: TextRow) -> bool:
    return not looks_like_number(row.cells[0]) and row.numbers < 3


def _tenant(row: TextRow) -> str:
    whole, _, fraction = row.cells[0].replace(",", ".").partition(".")
    is_number = whole.isdecimal() and not fraction.strip("0")
    return unicodedata.normalize("NFKC", whole) if is_number else label_from(row.cells[0])


def _job(shapes: _JobShapes, row: TextRow, tenant: str) -> Layer:
    table = shapes.table
    table.refuse_totals(row)
    if len(row.cells) != _JOB_WIDTH:
        cause = "is short or cut off" if len(row.cells) < _JOB_WIDTH else "is too long"
        raise table.error(
            row.line,
            f"the row {cause}: it has {len(row.cells)} values, and a job has {_JOB_WIDTH} "
            "(tenant, position, six dimensions, kind)",
        )
    position = shapes.numbers.whole(row, 1, "the position", low=0)
    return shapes.layer(row, tenant=tenant, position=position)


def find_gamma_header(table: TextTable) -> Header | None:
    for row in table.head:
        letters = [cell.upper() for cell in row.cells]
        if sorted(letters) == sorted(_GAMMA_COLUMNS[:6]):
            raise table.error(row.line, "the header lacks the column 'T', which gives each layer's kind")
        if row.is_comment or "T" not in letters:
            continue
        start = letters.index("T") - 6
        if start >= 0 and _OTHER_HEADINGS.fullmatch(" ".join(letters[start : start + 6])):
            letters[start : start + 7] = _GAMMA_COLUMNS
        if set(letters) >= set(_GAMMA_COLUMNS):
            cells = [
                new if new in _GAMMA_COLUMNS else old for old, new in zip(row.cells, letters, strict=True)
            ]
            return Header(table, row._replace(cells=cells), _GAMMA_SPELLINGS)
    return None


def read_gamma(header: Header) -> list[Layer]:
    table = header.table
    header.accept(_GAMMA_COLUMNS)
    table.skipped_columns.update({index: shown(title) for index, title in header.others.items() if title})
    shapes = _JobShapes(table, [header.columns[name] for name in _GAMMA_COLUMNS])
    tenant = Path(table.path).stem
    layers = []
    for position, row in enumerate(header.full_rows()):
        table.refuse_totals(row)
        name = label_from(header.cell(row, "name"))
        layers.append(shapes.layer(row, name=name, tenant=tenant, position=position))
    shapes.note_overhangs()
    return layers
