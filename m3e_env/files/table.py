"""Delimited text: reading it as people and spreadsheets save it, and writing it safely."""

import contextlib
import csv
import functools
import itertools
import re
import types
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from m3e_env.base.checks import MAX_JOBS
from m3e_env.base.errors import InputError
from m3e_env.files.storage import PathLike, atomic_writer
from m3e_env.files.text import listed_lines

MAX_LINES = MAX_JOBS
MAX_LINE_LENGTH = 20_000
HEAD_ROWS = 100  # the delimiter, the header and the format are all found within these
_COUNTED_CELLS = 32
_ROWS_A_CHUNK = 4096

_NUMBER_LIKE = re.compile(r"[-+−]?[.,]?\d[\d.,' _\u00a0\u202f]*(e[-+]?\d+)?", re.IGNORECASE)
_COMMENT = re.compile(r"\s*(//|#(?!N/A|[A-Z/0]+[!?]))")  # but not a spreadsheet's error, such as #REF!
# A leading apostrophe makes a spreadsheet show text. It also keeps '#' from starting a comment here.
_NEEDS_APOSTROPHE = re.compile(r"'*(\s*[=+\-@#＝＋－＠]|[\t\r\n])")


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

    def __init__(self, path: PathLike, text: str) -> None:
        self.path = path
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
                if len(row.cells) >= 3 and not row.is_comment:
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


def looks_like_number(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell) is not None


def label_from(cell: str) -> str:
    """A label as it was before `table_text` guarded it, with its accents in one form."""
    cell = unicodedata.normalize("NFC", cell)
    return cell[1:] if cell.startswith("'") and _guarded(cell[1:]) != cell[1:] else cell


def table_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no text can be a spreadsheet formula. Pass numbers as numbers; None is empty."""
    return b"".join(_table_chunks(header, rows)).decode()


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomic_writer(path) as stream:
        stream.writelines(_table_chunks(header, rows))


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
