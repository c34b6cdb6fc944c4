"""A table's header: finding it under any titles, and matching its names to a format's columns."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from m3e_env.base.errors import InputError, errors_at, unknown_name
from m3e_env.files.documents import Format
from m3e_env.files.storage import MAX_FILE_BYTES, PathLike, write_atomic
from m3e_env.files.table import MAX_LINE_LENGTH, MAX_LINES, TextRow, TextTable, table_text
from m3e_env.files.text import shown

_MARKER = re.compile(r"(?:#|//)\W*(m3e[-_ ][a-z]+)\W+(?:version|v)\W*(\d{1,9}(?:\.\d{1,9})?)", re.IGNORECASE)
_NOTES = ("note", "notes", "comment", "comments", "remark", "remarks")
_MOST_WORDS = 3


def folded_name(name: str) -> str:
    """A column's name without case, spaces or punctuation: `Latency (µs)` is `latency_us`."""
    return re.sub(r"[\W_]", "", name.casefold().replace("μ", "u"))


def version_marker(stored: Format) -> str:
    return f"# {stored.kind} version {stored.version}\n"


def write_marked_table(
    path: PathLike, stored: Format, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write a table under its version line, unless it would be too large to read back."""
    text = version_marker(stored) + table_text(header, itertools.islice(rows, MAX_LINES))
    content, lines = text.encode(), text.split("\n")
    if len(content) > MAX_FILE_BYTES or len(lines) > MAX_LINES + 1 or max(map(len, lines)) > MAX_LINE_LENGTH:
        raise InputError(
            f"{path}: the table would pass the limits of a CSV file ({MAX_FILE_BYTES // 2**20} MiB, "
            f"{MAX_LINES:,} lines of {MAX_LINE_LENGTH:,} characters); split it"
        )
    write_atomic(path, content)


def migrated_table(path: PathLike, text: str, stored: Format) -> TextTable:
    """A file's table in today's version. One with no marker is version 1.

    A table's migrations get the one field "text", and keep each line in its place for messages.
    """
    table = TextTable(path, text)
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
    return table if current == text else TextTable(path, current)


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

    def cell(self, row: TextRow, column: str) -> str:
        return row.cell(self.columns[column]) if column in self.columns else ""


def header_candidates(table: TextTable, spellings: Mapping[str, str]) -> list[Header]:
    """The first rows that name at least three columns, those that name most first."""
    headers = [
        Header(table, row, spellings) for row in table.head if row.numbers < 2 and len(row.cells) < 200
    ]
    return sorted((h for h in headers if len(h.columns) >= 3), key=lambda header: -len(header.columns))


def _marker(row: TextRow) -> re.Match[str] | None:
    return _MARKER.match(" ".join(row.cells)[:200])


def _joined_words(words: list[str], known: Collection[str]) -> list[str]:
    """In a file split by spaces, put names such as `Filter Height` together again."""
    cells, start = [], 0
    while start < len(words):
        lengths = range(_MOST_WORDS, 0, -1)
        length = next((n for n in lengths if folded_name("".join(words[start : start + n])) in known), 1)
        cells.append(" ".join(words[start : start + length]))
        start += length
    return cells
