"""Tables in delimited text: read as people and spreadsheets save them, and written safely.

`TextTable` splits a file into rows, `Header` finds its columns, and `NumberReader` reads its numbers.
"""

import contextlib
import csv
import functools
import itertools
import re
import types
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from m3e_env.base.checks import LARGEST_COST, MAX_JOBS, MAX_SIZE, SMALLEST_COST
from m3e_env.base.errors import InputError, errors_at, unknown_name
from m3e_env.files.documents import Format
from m3e_env.files.storage import MAX_FILE_BYTES, PathLike, atomic_writer, write_atomic
from m3e_env.files.text import listed_lines, shown

MAX_LINES = MAX_JOBS
MAX_LINE_LENGTH = 20_000
HEAD_ROWS = 100  # the delimiter, the header and the format are all found within these
NO_TENANT = "rows with no tenant"  # how a notice begins
_COUNTED_CELLS = 32
_ROWS_A_CHUNK = 4096

_NUMBER_LIKE = re.compile(r"[-+−]?[.,]?\d[\d.,' _\u00a0\u202f]*(e[-+]?\d+)?", re.IGNORECASE)
_COMMENT = re.compile(r"\s*(//|#(?!N/A|[A-Z/0]+[!?]))")  # but not a spreadsheet's error, such as #REF!
# A leading apostrophe makes a spreadsheet show text. It also keeps '#' from starting a comment here.
_NEEDS_APOSTROPHE = re.compile(r"'*(\s*[=+\-@#＝＋－＠]|[\t\r\n])")
_MARKER = re.compile(r"(?:#|//)\W*(m3e[-_ ][a-z]+)\W+(?:version|v)\W*(\d{1,9}(?:\.\d{1,9})?)", re.IGNORECASE)
_NOTES = ("note", "notes", "comment", "comments", "remark", "remarks")
_MOST_WORDS = 3

_LONGEST_NUMBER = 60
_TIMES = re.compile(r" ?[xX×] ?")
_PLAIN = re.compile(r"\d{1,30}(\.\d{1,2}|\.\d{4,30})?(e[-+]\d\d)?")  # what no locale reads another way
_OTHER_MARK = {".": ",", ",": "."}
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other}' _\u00a0\u202f]\d{{3}})+)"
        rf"([{mark}]\d*)?([eE][-+]?\d{{1,3}})?"
    )
    for mark, other in _OTHER_MARK.items()
}


class TextRow(NamedTuple):
    line: int
    cells: list[str]  # stripped, without the empty ones at the end
    width: int  # the number of cells, with those

    @property
    def numbers(self) -> int:
        return sum(map(looks_like_number, self.cells[:_COUNTED_CELLS]))

    @property
    def is_comment(self) -> bool:
        return _COMMENT.match(self.cells[0]) is not None

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class TextTable:
    """A file's rows, and a record of what its reader skipped. Only empty rows go unmentioned."""

    def __init__(self, path: PathLike, text: str, fewest_columns: int = 3) -> None:
        self.path, self._fewest_columns = path, fewest_columns
        if text.count("\n") > MAX_LINES:
            raise InputError(f"{path}: more than the limit of {MAX_LINES:,} lines; split it")
        self._lines = text.split("\n")
        if max(map(len, self._lines)) > MAX_LINE_LENGTH:
            line = next(n for n, text in enumerate(self._lines, 1) if len(text) > MAX_LINE_LENGTH)
            raise self.error(line, f"longer than the limit of {MAX_LINE_LENGTH:,} characters")
        if re.match(r'"?sep=.?"?$', self._lines[0]):  # Excel's hint
            self._lines[0] = ""
        self.delimiter = max(",;\t|", key=self._fit)
        if not self._fit(self.delimiter)[0] and self._fit(" ")[0]:
            self.delimiter = " "
        self.head = list(itertools.islice(self.rows(), HEAD_ROWS))
        if not self.head:
            raise self.error(1, "the file is empty")
        self._notes: list[str] = []
        self._skipped_lines: list[int] = []
        self.skipped_columns: dict[int, str] = {}

    def rows(self, delimiter: str | None = None) -> Iterator[TextRow]:
        delimiter = delimiter or self.delimiter
        lines = enumerate(self._lines, 1)
        for line, text in lines:
            if '"' in text and not _COMMENT.match(text):
                text = text.replace("\t", " ").strip() if delimiter == " " else text
                cells = self._quoted_cells(line, text, (more for _, more in lines), delimiter)
                width = len(cells)
            elif delimiter == " ":
                cells = text.split()
                width = len(cells)
            else:
                cells, width = text.rstrip(delimiter + " ").split(delimiter), text.count(delimiter) + 1
            cells = [cell.strip() for cell in cells]
            if any(cells):
                while not cells[-1]:
                    cells.pop()
                yield TextRow(line, cells, width)

    def data_rows(self, after: int, is_title: Callable[[TextRow], bool]) -> Iterator[TextRow]:
        """The rows past line `after`, less comments and titles. A file that was cut off is refused."""
        count, narrowest, all_closed = 0, MAX_LINE_LENGTH, True
        for row in self.rows():
            if row.line <= after:
                continue
            if row.line == len(self._lines) and not row.is_comment:
                # Only these two signs tell a cut from a file that merely lacks its last line end.
                lost_its_delimiter = count and all_closed and len(row.cells) == row.width < narrowest
                if lost_its_delimiter or (count and is_title(row)):
                    cause = "the file seems cut off inside this row; if it is whole, add a line end"
                    raise self.error(row.line, cause)
                if self._lines[-1][-1].isdigit():
                    self.note(f"line {row.line} has no line end; check that its last value is whole")
            if row.is_comment or is_title(row):
                self.skip(row)
                continue
            count, narrowest = count + 1, min(narrowest, row.width)
            all_closed = all_closed and row.width > len(row.cells)
            yield row
        if not count:
            raise self.error(max(after, 1), "no rows of data follow; is the file cut off?")

    def refuse_totals(self, row: TextRow) -> None:
        """For formats in which a spreadsheet's row of sums would pass for one more layer."""
        if row.cells[0].lower().removesuffix(":") in ("total", "totals", "grand total"):
            raise self.error(row.line, "this looks like a row of totals; remove it, or rename the layer")

    def note(self, notice: str) -> None:
        self._notes.append(notice)

    def note_doubtful_tenants(self, tenants: Collection[str], unlabelled: list[int]) -> None:
        """A slip in a name makes a tenant of its own, as do the `unlabelled` lines of merged cells."""
        if unlabelled and len(tenants) > 1:
            self.note(f"{NO_TENANT} belong to {shown(Path(self.path).stem)} ({listed_lines(unlabelled)})")
        spellings: dict[str, str] = {}
        for tenant in tenants:
            if (first := spellings.setdefault(loosely_spelled(tenant), tenant)) != tenant:
                both = f"{shown(first)} and {shown(tenant)}"
                self.note(f"{both} are two tenants; if they are one, spell them alike")

    def skip(self, row: TextRow) -> None:
        self._skipped_lines.append(row.line)

    @property
    def notices(self) -> tuple[str, ...]:
        skipped = []
        if self._skipped_lines:
            skipped.append(f"titles and comments ({listed_lines(self._skipped_lines)})")
        if self.skipped_columns:
            names = [name for _, name in sorted(self.skipped_columns.items())]
            skipped.append(f"other columns ({', '.join(names[:8])}{', …' * (len(names) > 8)})")
        notes = [f"skipped {' and '.join(skipped)}"] if skipped else []
        return tuple(f"{self.path}: {note}" for note in notes + self._notes)

    def error(self, line: int, cause: object, column: int | None = None) -> InputError:
        place = "" if column is None else f", column {column + 1}"
        return InputError(f"{self.path}, line {line}{place}: {cause}")

    def _fit(self, delimiter: str) -> tuple[int, int, int]:
        """How well a delimiter splits the first rows. Labels may hold other delimiters, and numbers too."""
        numbers = []
        with contextlib.suppress(InputError):  # quotes that this delimiter makes no sense of
            for row in itertools.islice(self.rows(delimiter), HEAD_ROWS):
                if len(row.cells) >= self._fewest_columns and not row.is_comment:
                    numbers.append(row.numbers)
        return sum(min(count, 2) for count in numbers), len(numbers), sum(numbers)

    def _quoted_cells(self, line: int, text: str, following: Iterator[str], delimiter: str) -> list[str]:
        taken = []

        def feed() -> Iterator[str]:
            for more in itertools.chain([text], following):
                taken.append(more + "\n")
                yield taken[-1]
                if sum(map(len, taken)) > MAX_LINE_LENGTH or len(taken) > HEAD_ROWS:
                    break
            raise csv.Error

        try:
            cells = next(csv.reader(feed(), delimiter=delimiter, skipinitialspace=True))
            if len(taken) > 1:  # a stray quote must not swallow the rows after it
                next(csv.reader(taken, delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            raise self.error(line, "a quote opens and never closes; is the file cut off?") from None
        return cells


def migrated_table(path: PathLike, text: str, stored: Format, fewest_columns: int = 3) -> TextTable:
    """A file's table in today's version. One with no marker is version 1.

    A table's migrations get the one field "text", and keep each line in its place for messages.
    """
    table = TextTable(path, text, fewest_columns)
    marked = []
    for row in table.head:
        if marker := _marker(row):
            if folded_name(marker[1]) != folded_name(stored.kind):
                raise table.error(row.line, f"this is an {marker[1]} file, not an {stored.kind} file")
            version = float(marker[2])
            with errors_at(f"{path}, line {row.line}"):
                fields = stored.migrate({"text": text}, int(version) if version.is_integer() else version)
            marked.append(fields)
    current = (marked[0] if marked else stored.migrate({"text": text}, 1))["text"]
    return table if current == text else TextTable(path, current, fewest_columns)


def _marker(row: TextRow) -> re.Match[str] | None:
    return _MARKER.match(" ".join(row.cells)[:200])


class Header:
    """Where a row puts each known column. `spellings` maps each accepted name to its column."""

    def __init__(self, table: TextTable, row: TextRow, spellings: Mapping[str, str]) -> None:
        self.table, self.line, self.spellings = table, row.line, spellings
        known = {folded_name(spelling): column for spelling, column in spellings.items()}
        cells = _joined_words(row.cells, known) if table.delimiter == " " else row.cells
        self.titles, self.width = cells, len(cells)
        self.columns: dict[str, int] = {}
        self.others: dict[int, str] = {}
        self.repeated: dict[int, str] = {}
        for index, cell in enumerate(cells):
            column = known.get(folded_name(cell))
            if column is None:
                self.others[index] = cell
            elif self.columns.setdefault(column, index) != index:
                self.repeated[index] = column

    def accept(self, required: Collection[str]) -> None:
        """Take this row as the header, and the rows above it as titles."""
        if self.repeated:
            raise self.table.error(self.line, "this column repeats an earlier one", min(self.repeated))
        for column in required:
            if column not in self.columns:
                raise self.table.error(self.line, f"the header lacks the column {column!r}")
        for row in self.table.head:
            if row.line >= self.line or _marker(row):
                continue
            if row.numbers > 2 and not row.is_comment:
                raise self.table.error(row.line, f"a row of data lies above the header (line {self.line})")
            self.table.skip(row)

    def refuse_others(self) -> None:
        for index, cell in self.others.items():
            if cell and folded_name(cell) not in _NOTES:
                cause = unknown_name("column", cell, [*dict.fromkeys(self.spellings.values()), "notes"])
                raise self.table.error(self.line, cause, index)

    def full_rows(self) -> Iterator[TextRow]:
        """The rows of data, each with a cell for every column and no value outside one."""
        needed = max(self.columns.values()) + 1
        unnamed = [index for index, cell in self.others.items() if not cell]
        for row in self.table.data_rows(self.line, lambda row: False):
            if row.width < needed:
                cause = f"the row is short or cut off: it has {row.width} of {self.width} cells"
                raise self.table.error(row.line, cause)
            for index in (*unnamed, *range(self.width, len(row.cells))):
                if row.cell(index):
                    cause = f"{shown(row.cell(index))} is under no column's name; quote text that holds"
                    raise self.table.error(row.line, f"{cause} {self.table.delimiter!r}", index)
            yield row

    def refuse_split_number(self, row: TextRow, last: int) -> None:
        """An unquoted 1,5 or 150 000 pushes the number in the `last` column of numbers into the notes."""
        if last + 1 in self.others and self.table.delimiter in ", " and looks_like_number(row.cell(last + 1)):
            cause = (
                f"the note {shown(row.cell(last + 1))} is a bare number, so a value before it may have been "
                "split in two; write 1.5 for 1,5 and 1500 for 1,500, or add a word to the note"
            )
            raise self.table.error(row.line, cause, last + 1)

    def cell(self, row: TextRow, column: str) -> str:
        return row.cell(self.columns[column]) if column in self.columns else ""


def header_candidates(
    table: TextTable, spellings: Mapping[str, str], fewest_columns: int = 3
) -> list[Header]:
    """The first rows that name at least that many columns, those that name most first."""
    headers = [
        Header(table, row, spellings) for row in table.head if row.numbers < 2 and len(row.cells) < 200
    ]
    return sorted(
        (h for h in headers if len(h.columns) >= fewest_columns), key=lambda header: -len(header.columns)
    )


def folded_name(name: str) -> str:
    """A column's name without case, spaces or punctuation: `Latency (µs)` is `latency_us`."""
    return re.sub(r"[\W_]", "", name.casefold().replace("μ", "u"))


def _joined_words(words: list[str], known: Collection[str]) -> list[str]:
    """In a file split by spaces, put names such as `Filter Height` together again."""
    cells, start = [], 0
    while start < len(words):
        lengths = range(_MOST_WORDS, 0, -1)
        length = next((n for n in lengths if folded_name("".join(words[start : start + n])) in known), 1)
        cells.append(" ".join(words[start : start + length]))
        start += length
    return cells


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
        plain = cell.isascii() and cell.isdigit() and len(cell) < _LONGEST_NUMBER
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
        if other := self._first_marked.get(_OTHER_MARK[mark]):
            cause = (
                f"{shown(row.cell(column))} needs {mark!r} as its decimal mark, but {shown(other[1])} "
                f"on line {other[0]} needs {_OTHER_MARK[mark]!r}; use one mark throughout the file"
            )
            raise self.table.error(row.line, cause, column)


def _readings(cell: str) -> dict[str, Decimal]:
    """The cell's value under each decimal mark that makes sense of it."""
    cell = cell.replace("−", "-")
    return {
        mark: Decimal(re.sub(rf"[^-+\deE{mark}]", "", cell).replace(",", "."))
        for mark, spelling in _SPELLINGS.items()
        if len(cell) <= _LONGEST_NUMBER and spelling.fullmatch(cell)
    }


def looks_like_number(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell) is not None


def label_from(cell: str) -> str:
    """A label as it was before `write_table` guarded it, with its accents in one form."""
    cell = unicodedata.normalize("NFC", cell)
    return cell[1:] if cell.startswith("'") and _guarded(cell[1:]) != cell[1:] else cell


def loosely_spelled(label: str) -> str:
    """A label without the slips of typing it again: case, the width of letters, and a last full stop."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """CSV in which no text can be a spreadsheet formula. Pass numbers as numbers; None is empty."""
    with atomic_writer(path) as stream:
        stream.writelines(_table_chunks(header, rows))


def write_marked_table(
    path: PathLike, stored: Format, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write a table under its version line, unless it would be too large to read back."""
    marker = f"# {stored.kind} version {stored.version}\n".encode()
    content = b"".join([marker, *_table_chunks(header, itertools.islice(rows, MAX_LINES))])
    lines = content.decode().split("\n")
    if len(content) > MAX_FILE_BYTES or len(lines) > MAX_LINES + 1 or max(map(len, lines)) > MAX_LINE_LENGTH:
        raise InputError(
            f"{path}: the table would pass the limits of a CSV file ({MAX_FILE_BYTES // 2**20} MiB, "
            f"{MAX_LINES:,} lines of {MAX_LINE_LENGTH:,} characters); split it"
        )
    write_atomic(path, content)


def _table_chunks(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    lines: list[str] = []
    # With CRLF as its line end, the writer quotes cells that hold either character.
    writer = csv.writer(types.SimpleNamespace(write=lines.append))
    remaining, guarded = itertools.chain([header], rows), functools.lru_cache(_ROWS_A_CHUNK)(_guarded)
    while chunk := list(itertools.islice(remaining, _ROWS_A_CHUNK)):
        writer.writerows([guarded(cell) if isinstance(cell, str) else cell for cell in row] for row in chunk)
        text = "".join(line.removesuffix("\r\n") + "\n" for line in lines)
        lines.clear()
        yield text.replace("\0", "\\0").encode(errors="backslashreplace")


def _guarded(text: str) -> str:
    return f"'{text}" if _NEEDS_APOSTROPHE.match(text) or text.lstrip("' ").startswith("//") else text
