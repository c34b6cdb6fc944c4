"""The MAGMA authors' job files: tenant, position, six dimensions and a kind, with no header."""

import unicodedata
from pathlib import Path

from m3e_env.files.table import TextRow, TextTable, label_from, looks_like_number
from m3e_env.workloads.layer import Layer
from m3e_env.workloads.readers.text.job_shapes import JobShapes

_COLUMNS = 9


def is_job_file(table: TextTable) -> bool:
    """Whether its first row of data has a job's width, or is all numbers and so probably a faulty job."""
    for row in table.head:
        if not row.is_comment and not _precedes_jobs(row):
            return len(row.cells) == _COLUMNS or row.numbers == len(row.cells)
    return False


def read_job_file(table: TextTable) -> list[Layer]:
    shapes = JobShapes(table, range(2, _COLUMNS))
    stem = Path(table.path).stem
    first = next(row.line for row in table.head if not row.is_comment and not _precedes_jobs(row))

    def is_title(row: TextRow) -> bool:
        return row.line < first or not any(map(looks_like_number, row.cells))

    tenants = {_tenant(row) for row in table.rows() if not row.is_comment and not is_title(row)}
    layers = [
        _layer(shapes, row, stem if len(tenants) == 1 else f"{stem}/{_tenant(row)}")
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


def _layer(shapes: JobShapes, row: TextRow, tenant: str) -> Layer:
    table = shapes.table
    table.refuse_totals(row)
    if len(row.cells) != _COLUMNS:
        cause = "is short or cut off" if len(row.cells) < _COLUMNS else "is too long"
        raise table.error(
            row.line,
            f"the row {cause}: it has {len(row.cells)} values, and a job has {_COLUMNS} "
            "(tenant, position, six dimensions, kind)",
        )
    position = shapes.numbers.whole(row, 1, "the position", low=0)
    return shapes.layer(row, tenant=tenant, position=position)
