"""Users' own code: what counts as a solver, and importing a name from a module or a file."""

import hashlib
import importlib
import inspect
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from m3e_env import InputError, Instance, SampleCounter, Solver
from m3e_env.base.errors import unknown_name
from m3e_env.files.storage import read_bytes

OwnSolver = type[Solver] | Solver | Callable[..., None]


class FunctionSolver(Solver):
    """A function `search(instance, counter, rng, **options)` as a solver."""

    def __init__(self, function: Callable[..., None], options: dict[str, Any]) -> None:
        self._function, self._options = function, options

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        self._function(instance, counter, rng, **self._options)


def checked_solver(name: str, candidate: Any) -> OwnSolver:
    if isinstance(candidate, Solver):
        return candidate
    if isinstance(candidate, type) and issubclass(candidate, Solver):
        if inspect.isabstract(candidate):
            raise InputError(f"{name} lacks the method search(self, instance, counter, rng)")
        return candidate
    if not inspect.isfunction(candidate):
        raise InputError(f"{name} must be a Solver, or a function search(instance, counter, rng)")
    try:
        inspect.signature(candidate).bind_partial(None, None, None)
    except TypeError as error:
        raise InputError(f"the function {name} must take (instance, counter, rng)") from error
    return candidate


def import_solver(reference: str) -> tuple[OwnSolver, Path | None]:
    """The solver at `module:name` or `path/file.py:name`, and its file. This runs the module's code."""
    found, source = import_named(reference, "solver")
    return checked_solver(reference, found), source


def is_reference(text: str) -> bool:
    """Whether `text` has the form `module:name` or `path/file.py:name`."""
    place, _, attribute = text.rpartition(":")
    return attribute.isidentifier() and (
        place.endswith(".py") or all(map(str.isidentifier, place.split(".")))
    )


def import_named(reference: str, kind: str) -> tuple[Any, Path | None]:
    """Whatever is at `module:name` or `path/file.py:name`, and its file. This runs the module's code."""
    if not is_reference(reference):
        raise InputError(f"{reference!r:.200} is not a {kind}; write module:name or path/file.py:name")
    place, _, attribute = reference.rpartition(":")
    try:
        module = _import_file(Path(place)) if place.endswith(".py") else _import_module(place)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{reference}: cannot be imported ({_describe(error)})") from error
    if not hasattr(module, attribute):
        names = [name for name in vars(module) if not name.startswith("_")]
        raise unknown_name(f"name in {place}:", attribute, names)
    source = getattr(module, "__file__", None)
    return getattr(module, attribute), Path(source) if source else None


def _import_module(name: str) -> ModuleType:
    _search_last(Path.cwd())  # an installed command does not look in the current folder
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    source = read_bytes(path)
    path = path.resolve()
    # Named by place and content, so that an edited file is read again and shadows no other module.
    name = "m3e_solver_" + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    if name not in sys.modules:
        _search_last(path.parent)  # for the files beside it
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _search_last(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def _describe(error: Exception) -> str:
    """The error, with the line of the user's module that led to it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    place = f"{frames[0].filename}, line {frames[0].lineno}: " if frames else ""
    return f"{place}{type(error).__name__}: {error}"
