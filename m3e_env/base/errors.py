"""How the project tells a user that something is wrong, or worth knowing."""

import contextlib
import difflib
import functools
import importlib
import logging
from collections.abc import Iterable, Iterator
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message names the file, line or argument, and the fix."""


class MissingExtraError(InputError, ImportError):
    """An optional dependency is not installed."""


def unknown_name(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a mistyped name, with the nearest known one."""
    known = {choice.lower(): choice for choice in choices}
    shown = repr(name)[:80]
    typed = str(name)[:80].lower()
    nearest = max(known, key=lambda choice: _likeness(typed, choice), default="")
    hint = f" Did you mean {known[nearest]!r}?" if nearest and _likeness(typed, nearest) >= 0.5 else ""
    listing = f" Choose from: {', '.join(known.values())}." if len(known) <= 60 else ""
    return InputError(f"unknown {kind} {shown}.{hint}{listing}")


def _likeness(typed: str, choice: str) -> float:
    """From 0 to 1. Shared letters count beside shared runs, which alone punish two swapped letters."""
    matcher = difflib.SequenceMatcher(None, typed, choice)
    return (matcher.ratio() + matcher.quick_ratio()) / 2


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say in one line how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{purpose} needs {module}: run pip install ".[{extra}]" in your M3E checkout'
        ) from error


@functools.cache
def notify(message: str) -> None:
    """Log a notice once a process. Without a logging set-up it goes to standard error."""
    logging.getLogger("m3e").warning("note: %s", message)


@contextlib.contextmanager
def errors_at(place: object) -> Iterator[None]:
    """Put a file's name, or a line in it, before any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from error
