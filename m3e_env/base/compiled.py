"""The one way in which the project compiles a function with numba.

Kernels check nothing: their callers validate every input first. From Python, call each with one set of
argument types (writable, C-ordered, 64-bit), so that it is compiled once.

Left to itself, numba optimises and assembles each function with all that it calls, so a function is compiled
again at every level above it. Here only a kernel that Python calls becomes machine code.
"""

import contextlib
import gc
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, codegen, compiler, event, registry, serialize, sigutils
from numba.core.datamodel import models, register_default
from numba.cpython.unsafe import numbers

from m3e_env.base.code_digest import digest_of
from m3e_env.base.errors import notify
from m3e_env.base.simd import DEFINITIONS

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_CHECKSUM_BYTES = hashlib.sha256().digest_size

trailing_zeros = cast(Callable[[Any], Any], numbers.trailing_zeros)  # of a word that is not 0, in a kernel

_kernels: set[Callable[..., Any]] = set()


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk and release the GIL. Python and other kernels can call it.

    A kernel cannot allocate or return an array. Without reference counting, array views cost nothing in
    inner loops and compilation is about twice as fast.
    """
    _kernels.add(function)
    compiled: Any = _FromPython(function, targetoptions=dict(_OPTIONS))
    compiled.callee = _FromKernels(function, inline=False)
    with contextlib.suppress(RuntimeError):  # neither the package's folder nor the user's cache is writable
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def inner(function: Function) -> Function:
    """A kernel that only kernels call. It joins their machine code, so large arguments cost nothing."""
    return cast(Function, _FromKernels(function, inline=True))


def inlined(function: Function) -> Function:
    """A kernel that is pasted into the kernels that call it. It may return a tuple of records and views."""
    return cast(Function, numba.jit(inline="always", **_OPTIONS)(function))


def of_fixed_types(compiled: Function) -> Function:
    """A kernel for a caller whose arguments always have the types that they had at its first call.

    Finding the types of tuples of arrays takes numba several times as long as a short kernel runs.
    """
    dispatcher: Any = compiled
    entries: list[Callable[..., Any]] = []

    def call(*arguments: Any) -> Any:
        if not entries:
            entries.append(dispatcher.compile(tuple(map(dispatcher.typeof_pyval, arguments))))
        return entries[0](*arguments)

    return cast(Function, call)


class _FromPython(registry.CPUDispatcher):
    """A kernel as Python calls it. Other kernels see its `callee`."""

    callee: Any

    def compile(self, sig: Any) -> Any:
        # Compiling makes millions of objects that all live on, so looking for garbage among them is wasted.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile(sig)
        finally:
            if was_collecting:
                gc.enable()

    @property
    def _numba_type_(self) -> Any:
        return self.callee._numba_type_


class _FromKernels(registry.CPUDispatcher):
    """A function as kernels call it. Constants and 32-bit integers come as 64 bits, so one copy serves."""

    def __init__(self, function: Callable[..., Any], inline: bool) -> None:
        options = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": inline}
        super().__init__(function, targetoptions=options, pipeline_class=_CalleeCompiler)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        plain = map(numba.types.unliteral, args)
        narrow = numba.int32, numba.uint32
        return super().get_call_template(
            tuple(numba.int64 if kind in narrow else kind for kind in plain), kws
        )

    def add_overload(self, cres: Any) -> None:
        self.overloads[tuple(cres.signature.args)] = cres  # and not in the table that Python's calls use


class _CalleeCompiler(compiler.Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        context = self.state.targetctx
        self.state.library = _Unassembled(context.codegen(), function.__qualname__)
        self.state.flags = _QuickFlags(self.state.flags)
        self.state.flags.no_compile = True
        result = super().compile_extra(function)

        def entry_point(*arguments: object) -> None:
            raise TypeError(f"only kernels can call {function.__name__}")

        context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)


class _QuickFlags(compiler.Flags):
    """numba hashes and compares a function's flags for each operator in it, through every option."""

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _QuickFlags) and self._values == other._values


@register_default(numba.types.NamedTuple)
class _WholeTuple(models.TupleModel):
    """Our named tuples are one argument each. Left to numba, every call takes them apart, array by array."""

    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind)
        if kind.instance_class.__module__.partition(".")[0] in ("m3e_env", "magma", "agents"):
            self.get_argument_type = self.get_value_type  # type: ignore[method-assign]
            self.as_argument = self.from_argument = lambda builder, value: value  # type: ignore[method-assign]


class _Unassembled(codegen.JITCodeLibrary):
    """A callee's code, which waits to be optimised and assembled with the kernel that Python calls."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Cache(caching.FunctionCache):
    """One file for each compiled kernel, named after all that went into it, in the folder that numba picks.

    numba's own cache watches the kernel's file. It misses a constant, a callee or a tuple's field order that
    changes elsewhere, and it compiles again for a new comment.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Unlike numba's, this does not load the compiler, which takes a quarter of a second."""
        try:
            stored = self._path(sig, target_context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() != checksum:  # damaged machine code could crash, or be wrong
            return None
        return self._impl.rebuild(target_context, pickle.loads(payload))

    def save_overload(self, sig: Any, data: Any) -> None:
        if not self._impl.check_cachable(data):
            return
        payload = serialize.dumps(self._impl.reduce(data))
        path = self._path(sig, data.codegen)
        partial = path.with_suffix(f".{uuid.uuid4().hex[:8]}")
        with contextlib.suppress(OSError):  # a full disk only costs the next process its time
            self._impl.locator.ensure_cache_path()
            partial.write_bytes(hashlib.sha256(payload).digest() + payload)
            partial.replace(path)

    def _path(self, sig: Any, machine: Any) -> Path:
        tools = (sys.implementation.cache_tag, numba.__version__, np.__version__, machine.magic_tuple())
        settings = (_OPTIONS, numba.config.BOUNDSCHECK, DEFINITIONS)  # type: ignore[attr-defined]
        digest = digest_of((self._py_func, sigutils.normalize_signature(sig)[0], tools, settings))
        module = self._py_func.__module__.rpartition(".")[2]
        return Path(self.cache_path, f"{module}.{self._py_func.__name__}-{digest}.nbc")


class _Announcer(event.Listener):
    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func in _kernels:
            notify("compiling for this machine, which takes a few seconds; the result is cached")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
