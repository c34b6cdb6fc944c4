"""A column of timestamps, as logs and spreadsheets write them."""

import contextlib
import re
import warnings
from datetime import datetime

from m3e_env.files.table import TextTable
from m3e_env.files.text import shown

_CLOCK = re.compile(r"\d:\d\d|\dT\d{4}")
# A spreadsheet shows 18:17:04.0 as 17:04.0, so a time without a date needs all three parts.
_WHOLE = re.compile(r"\d:\d\d:\d\d|\d.{4,}[ T,]\d\d?:\d\d(?![\d.,:])")
_NO_DATE = datetime(1, 1, 2)
_EXAMPLE = "2024-05-31 18:00:00.250"


def looks_like_timestamp(cell: str) -> bool:
    is_short = len(cell) < 60 and not re.search(r"[;|\t]|[^\W\d]{10}", cell)
    return is_short and _CLOCK.search(cell) is not None and _parsed(cell, day_first=False) is not None


def seconds_from_first(table: TextTable, cells: list[tuple[int, str]]) -> list[float]:
    """The seconds from the earliest to each of these (line, timestamp), to a microsecond."""
    month_first, day_first = (_seconds(table, cells, day_first) for day_first in (False, True))
    for (line, cell), one, other in zip(cells, month_first, day_first, strict=True):
        if one != other:
            raise table.error(line, f"{shown(cell)} may have the day or the month first; write {_EXAMPLE}")
    return month_first


def _seconds(table: TextTable, cells: list[tuple[int, str]], day_first: bool) -> list[float]:
    moments: list[datetime] = []
    for line, cell in cells:
        if (moment := _parsed(cell, day_first)) is None:
            raise table.error(line, f"{shown(cell)} is not a whole timestamp such as {_EXAMPLE}")
        if moments and _form(moment) != _form(moments[0]):
            raise table.error(
                line, f"{shown(cell)} and the first timestamp differ in having a date or a zone"
            )
        if moments and moment.year == _NO_DATE.year and moment < moments[-1]:
            raise table.error(line, f"{shown(cell)} may be on the next day; add the dates, or sort the rows")
        moments.append(moment)
    first = min(moments)
    return [(moment - first).total_seconds() for moment in moments]


def _form(moment: datetime) -> tuple[bool, bool]:
    return moment.tzinfo is None, moment.year == _NO_DATE.year


def _parsed(cell: str, day_first: bool) -> datetime | None:
    if len(cell) >= 60 or not _CLOCK.search(cell):
        return None
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(cell)
    if not _WHOLE.search(cell):
        return None
    from dateutil import parser  # slow to import, and seldom needed

    with contextlib.suppress(ValueError, ArithmeticError, Warning), warnings.catch_warnings():
        warnings.simplefilter("error")  # such as for a zone that it does not know
        moment = parser.parse(cell, default=_NO_DATE, dayfirst=day_first and not cell[:4].isdigit())
        moment.utcoffset()  # refuses a zone more than a day away
        return moment
    return None
