"""Numbers in a table's cells, with either decimal mark and with or without thousands separators."""

import re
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
    """Reads 1,234 and 1.234 as the rest of their column shows, and refuses to guess where it doesn't."""

    def __init__(self, table: TextTable) -> None:
        self.table = table
        self._marks: dict[int, str | None] = {}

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

    def real(self, row: TextRow, column: int, name: str, *, or_zero: bool = False) -> Decimal:
        cell = row.cell(column)
        value = Decimal(cell) if _PLAIN.fullmatch(cell) else self._value(row, column, name, whole=False)
        low = 0.0 if or_zero else SMALLEST_COST
        if not low <= float(value) <= LARGEST_COST:
            cause = f"{name} must be from {low:g} to {LARGEST_COST:g}, not {shown(cell)}"
            raise self.table.error(row.line, cause, column)
        return value

    def _value(self, row: TextRow, column: int, name: str, *, whole: bool) -> Decimal:
        cell = row.cell(column)
        if not cell:
            cause = "is empty" if column < len(row.cells) else "is missing: the row is short, or cut off"
            raise self.table.error(row.line, f"{name} {cause}", column)
        readings = _readings(cell)
        if not readings:
            raise self.table.error(row.line, f"{name} must be a number, not {shown(cell)}", column)
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        mark = self._column_mark(column)
        # Semicolons suggest a decimal comma. Elsewhere a point is a point, and sizes have no fractions.
        if not mark and self.table.delimiter != ";" and ("." in cell or (whole and cell[-3:] != "000")):
            mark = "."
        if not mark:
            small, large = sorted(readings.values())
            cause = f"{name} {shown(cell)} is ambiguous; write {large}, or {small}0 if the mark is decimal"
            raise self.table.error(row.line, cause, column)
        return readings[mark]

    def _column_mark(self, column: int) -> str | None:
        if column not in self._marks:
            cells = (row.cell(column) for row in self.table.rows() if not row.is_comment)
            marks = {mark for found in map(_readings, cells) if len(found) == 1 for mark in found}
            self._marks[column] = marks.pop() if len(marks) == 1 else None
        return self._marks[column]


def _readings(cell: str) -> dict[str, Decimal]:
    """The cell's value under each decimal mark that makes sense of it."""
    cell = cell.replace("−", "-")
    return {
        mark: Decimal(re.sub(rf"[^-+\deE{mark}]", "", cell).replace(",", "."))
        for mark, spelling in _SPELLINGS.items()
        if len(cell) <= _LONGEST and spelling.fullmatch(cell)
    }
