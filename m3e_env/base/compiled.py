"""The one way in which the project compiles a function with numba.

Kernels check nothing: their callers validate every input first. Call each with one set of argument
types (writable, C-ordered, 64-bit), so that it is compiled once.
"""

import hashlib
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from m3e_env.base.errors import notify

Function = TypeVar("Function", bound=Callable[..., Any])

_source_digests: dict[str, str] = {}


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk and release the GIL.

    A kernel cannot allocate or return an array. Without reference counting, array views cost nothing in
    inner loops and compilation is about twice as fast.
    """
    assert isinstance(function, types.FunctionType)
    # numba notices changes to a kernel's own file only, so the cache's name covers those that it calls.
    function.__qualname__ += "_" + _source_digest(function)
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    try:
        return cast(Function, numba.jit(nopython=True, cache=True, **options)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache folder is writable
        return cast(Function, numba.jit(nopython=True, **options)(function))


def _source_digest(function: types.FunctionType) -> str:
    module = function.__module__
    if module not in _source_digests:
        called = {value.__module__ for value in function.__globals__.values() if hasattr(value, "py_func")}
        parts = [_source_digests.get(name, "") for name in sorted(called)]
        parts.append(inspect.getsource(sys.modules[module]))
        _source_digests[module] = hashlib.sha256("".join(parts).encode()).hexdigest()[:8]
    return _source_digests[module]


class _Announcer(event.Listener):
    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__ in _source_digests:
            notify("compiling for this machine, which takes a few seconds; the result is cached")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
