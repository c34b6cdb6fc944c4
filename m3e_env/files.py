"""Reading and writing files safely: size limits, atomic writes and versioned JSON."""

import contextlib
import json
import os
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from m3e_env.errors import InputError

PathLike = str | os.PathLike[str]
MAX_FILE_BYTES = 64 * 2**20


def read_bytes(path: PathLike, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with Path(path).open("rb") as stream:
            content = stream.read(limit + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read ({getattr(error, 'strerror', None) or error})") from error
    if len(content) > limit:
        raise InputError(f"{path}: larger than the limit of {limit // 2**20} MiB; split it")
    return content


@contextlib.contextmanager
def atomic_writer(path: PathLike) -> Iterator[BinaryIO]:
    """A stream whose content replaces `path` in one step, or not at all."""
    target = Path(path)
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(f"{target}: cannot be written ({error.strerror or error})") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_atomic(path: PathLike, content: str | bytes) -> None:
    with atomic_writer(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def write_document(
    path: PathLike, kind: str, version: int, fields: dict[str, Any], *, indent: int | None = None
) -> None:
    """Write JSON that names its format and version."""
    document = {"format": kind, "version": version, **fields}
    write_atomic(path, json.dumps(document, indent=indent, allow_nan=False) + "\n")


def read_document(
    path: PathLike, kind: str, version: int, required: Collection[str], optional: Collection[str] = ()
) -> dict[str, Any]:
    """The fields of a file from `write_document`. Unknown fields are refused, never ignored."""
    return parse_document(path, read_bytes(path), kind, version, required, optional)


def parse_document(
    path: PathLike,
    content: str | bytes,
    kind: str,
    version: int,
    required: Collection[str],
    optional: Collection[str] = (),
) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except RecursionError as error:
        raise InputError(f"{path}: nested too deeply to be an {kind} file") from error
    except MemoryError as error:
        raise InputError(f"{path}: too large for the memory that is free") from error
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error})") from error
    if not isinstance(document, dict) or document.pop("format", None) != kind:
        raise InputError(f'{path}: not an {kind} file; it must hold "format": "{kind}"')
    found = document.pop("version", None)
    if found != version:
        raise InputError(
            f"{path}: {kind} version {found!r}, but this release reads version {version}; upgrade M3E"
        )
    if unknown := sorted(document.keys() - {*required, *optional}):
        raise InputError(f"{path}: unknown field {unknown[0]!r}; remove it, or upgrade M3E")
    if missing := sorted(set(required) - document.keys()):
        raise InputError(f"{path}: the field {missing[0]!r} is missing")
    return document


@contextlib.contextmanager
def errors_at(place: object) -> Iterator[None]:
    """Put a file's name, or a line in it, before any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from error
