"""Numbers in a table's cells, with either decimal mark and with or without thousands separators."""

import functools
import re
from collections.abc import Iterable
from decimal import Decimal

from m3e_env.base.checks import LARGEST_COST, MAX_SIZE, SMALLEST_COST
from m3e_env.files.table import TextRow, TextTable
from m3e_env.files.text import shown

_LONGEST = 60
_TIMES = re.compile(r" ?[xX×] ?")
_PLAIN = re.compile(r"\d{1,30}(\.\d{1,2}|\.\d{4,30})?(e[-+]\d\d)?")  # what no locale reads another way
_OTHER = {".": ",", ",": "."}
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other}' _\u00a0\u202f]\d{{3}})+)"
        rf"([{mark}]\d*)?([eE][-+]?\d{{1,3}})?"
    )
    for mark, other in _OTHER.items()
}


class NumberReader:
    """Reads 1,234 and 1.234 by the one decimal mark of their file, and refuses to guess where it is in doubt.

    Only `columns` (by default all) are asked for that mark, since labels may look like numbers too.
    """

    def __init__(self, table: TextTable, columns: Iterable[int] | None = None) -> None:
        self.table = table
        self._columns = None if columns is None else tuple(columns)
        self._first_marked: dict[str, tuple[int, str]] = {}  # each mark's first line and cell

    def whole(self, row: TextRow, column: int, name: str, low: int = 1) -> int:
        cell = row.cell(column)
        plain = cell.isascii() and cell.isdigit() and len(cell) < _LONGEST
        value = int(cell) if plain else self._value(row, column, name, whole=True)
        if value > MAX_SIZE:
            raise self.table.error(row.line, f"{name} is {shown(cell)}, which overflows 64 bits", column)
        if value < low or value != int(value):
            cause = f"{name} must be a whole number of at least {low}, not {shown(cell)}"
            raise self.table.error(row.line, cause, column)
        return int(value)

    def pair(self, row: TextRow, column: int, name: str, low: int = 1) -> tuple[int, int]:
        """Height and width, from one number for both or from a cell such as 3x1."""
        sides = _TIMES.split(row.cell(column))
        if len(sides) != 2 or not all(sides):
            return (self.whole(row, column, name, low),) * 2
        height, width = (
            self.whole(row._replace(cells=[*row.cells[:column], side]), column, name, low) for side in sides
        )
        return height, width

    def real(
        self, row: TextRow, column: int, name: str, *, or_zero: bool = False, is_count: bool = False
    ) -> Decimal:
        """A measurement. One that `is_count` is seldom a fraction, so 150.000 needs more evidence there."""
        cell = row.cell(column)
        if _PLAIN.fullmatch(cell):
            value, marks = Decimal(cell), ["."] if "." in cell else [".", ","]
        else:
            value, marks = self._value(row, column, name, is_count=is_count), list(_readings(cell))
        if len(marks) == 1:
            self._hold_to_one_mark(row, column, marks[0])
        low = 0.0 if or_zero else SMALLEST_COST
        if not low <= float(value) <= LARGEST_COST:
            cause = f"{name} must be from {low:g} to {LARGEST_COST:g}, not {shown(cell)}"
            raise self.table.error(row.line, cause, column)
        return value

    def _value(
        self, row: TextRow, column: int, name: str, *, whole: bool = False, is_count: bool = False
    ) -> Decimal:
        cell = row.cell(column)
        if not cell:
            cause = "is empty" if column < len(row.cells) else "is missing: the row is short, or cut off"
            raise self.table.error(row.line, f"{name} {cause}", column)
        readings = _readings(cell)
        if not readings:
            raise self.table.error(row.line, f"{name} must be a number, not {shown(cell)}", column)
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        mark = self._mark_for(cell, column, whole=whole, is_count=is_count)
        if not mark:
            small, large = sorted(readings.values())
            cause = f"{name} {shown(cell)} is ambiguous; write {large}, or {small}0 if the mark is decimal"
            raise self.table.error(row.line, cause, column)
        return readings[mark]

    def _mark_for(self, cell: str, column: int, *, whole: bool, is_count: bool) -> str | None:
        """The decimal mark under which to read a cell that makes sense under both."""
        if len(self._shown_marks) == 1:
            ((mark, columns),) = self._shown_marks.items()
            # Taking the other mark for a thousands separator is a factor of 1,000 on a measurement, and
            # columns are often pasted from different tools. So its own column must bear that out.
            return mark if whole or mark in cell or column in columns else None
        # Semicolons suggest a decimal comma. Elsewhere a point is a point, and sizes have no fractions.
        delimiter = self.table.delimiter
        if self._shown_marks or delimiter == ";" or (is_count and delimiter != ","):
            return None
        return "." if "." in cell or (whole and cell[-3:] != "000") else None

    @functools.cached_property
    def _shown_marks(self) -> dict[str, set[int]]:
        """Each decimal mark that some cell needs, with the columns of such cells."""
        marks: dict[str, set[int]] = {}
        for row in self.table.rows():
            if row.is_comment:
                continue
            for column in self._columns or range(len(row.cells)):
                if len(readings := _readings(row.cell(column))) == 1:
                    marks.setdefault(next(iter(readings)), set()).add(column)
        return marks

    def _hold_to_one_mark(self, row: TextRow, column: int, mark: str) -> None:
        self._first_marked.setdefault(mark, (row.line, row.cell(column)))
        if other := self._first_marked.get(_OTHER[mark]):
            cause = (
                f"{shown(row.cell(column))} needs {mark!r} as its decimal mark, but {shown(other[1])} "
                f"on line {other[0]} needs {_OTHER[mark]!r}; use one mark throughout the file"
            )
            raise self.table.error(row.line, cause, column)


def _readings(cell: str) -> dict[str, Decimal]:
    """The cell's value under each decimal mark that makes sense of it."""
    cell = cell.replace("−", "-")
    return {
        mark: Decimal(re.sub(rf"[^-+\deE{mark}]", "", cell).replace(",", "."))
        for mark, spelling in _SPELLINGS.items()
        if len(cell) <= _LONGEST and spelling.fullmatch(cell)
    }
