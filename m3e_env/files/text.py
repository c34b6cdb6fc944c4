"""Text files as editors and spreadsheets save them."""

import codecs
import re

from m3e_env.base.errors import InputError
from m3e_env.files.storage import MAX_FILE_BYTES, PathLike, read_bytes

_MARKS = (  # UTF-32's little-endian mark starts like UTF-16's, so it comes first
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_text(path: PathLike, limit: int = MAX_FILE_BYTES) -> str:
    """A file's text, with no byte-order mark and with line feeds for line ends."""
    content = read_bytes(path, limit)
    if content.startswith(_SPREADSHEETS):
        raise InputError(f"{path}: a workbook or an archive, not text; save a spreadsheet as CSV")
    encodings = [name for mark, name in _MARKS if content.startswith(mark)][:1] or ["utf-8", "cp1252"]
    for encoding in encodings:
        try:
            text = content.decode(encoding)
            break
        except UnicodeDecodeError:
            continue
    else:
        raise InputError(f"{path}: not a text file, or a damaged one; save it as UTF-8")
    if "\0" in text:
        raise InputError(f"{path}: not a text file; if it should be one, save it as UTF-8")
    text = text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = text.removesuffix("\x1a")  # DOS's end-of-file mark
    if not re.search(r"\S", text):
        raise InputError(f"{path}, line 1: the file is empty")
    return text


def shown(text: object) -> str:
    """A user's text for a message: quoted, short, and with no control characters."""
    quoted = repr(text[:61] if isinstance(text, str) else text)
    return quoted if len(quoted) <= 62 else quoted[:60] + "…"


def listed_lines(lines: list[int]) -> str:
    more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:5]))}{more}"
