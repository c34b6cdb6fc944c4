"""A workload from a torch module: one forward pass, watched at the dispatcher so that every call counts."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from m3e_env.base.errors import InputError, errors_at
from m3e_env.workloads.readers.graph import Operand
from m3e_env.workloads.readers.tally import Call, Tally
from m3e_env.workloads.readers.torch.flow import Flow, tensors_in
from m3e_env.workloads.readers.torch.layers import COUNTED, Use
from m3e_env.workloads.readers.torch.state import SavedState, memory_of
from m3e_env.workloads.readers.torch.vectors import add_vector_operator, kind_of, whole_kind
from m3e_env.workloads.workload import Workload


def read_module(module: torch.nn.Module, example_input: Any) -> Workload:
    name = type(module).__name__
    with errors_at(name):
        if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
            raise InputError("it has lazy layers; run it once before reading it")
        saved = SavedState(module, example_input)
        recorder = _Recorder(Tally(name), saved, module.buffers())
        own = {id(tensor) for tensor in module.buffers()}
        for index, tensor in enumerate(reversed(SavedState(example_input).tensors), 1):
            if not isinstance(tensor, torch.nn.Parameter) and id(tensor) not in own:
                recorder.flow.take(f"input{index}", tensor)
        with _plain_torch():
            try:
                for buffer in module.buffers():  # batch normalisation writes to these unannounced
                    saved.before_write(buffer)
                with _Recorder(Tally(name), saved):  # an overridden eval() may merge weights
                    _evaluation_mode(module)
                with _named(module, recorder.scopes), _Exits(recorder.flow), recorder:
                    result = _forward(module, example_input)
                # What the example or the buffers hold afterwards, such as a cache, is a result too.
                for tensor in SavedState(result, example_input, list(module.buffers())).tensors:
                    recorder.tally.graph.returned(recorder.flow.operand(tensor))
            finally:
                saved.restore()
        return recorder.tally.workload()


def _evaluation_mode(module: torch.nn.Module) -> None:
    try:
        module.eval()
    except NotImplementedError:  # an exported program, whose mode is fixed
        pass
    except Exception as error:  # the user's own code
        raise InputError(f"its eval() failed ({type(error).__name__}: {error})") from error


def _forward(module: torch.nn.Module, example_input: Any) -> Any:
    try:
        if isinstance(example_input, Mapping):
            return module(**example_input)
        return module(*(example_input if type(example_input) is tuple else (example_input,)))
    except InputError:
        raise
    except Exception as error:  # the user's own code, which can raise anything
        raise InputError(
            f"it failed on example_input ({type(error).__name__}: {error}); pass a tensor, "
            "a tuple of arguments or a dict of keyword arguments"
        ) from error


@contextlib.contextmanager
def _plain_torch() -> Iterator[None]:
    """Settings under which the operators depend on the module and its input alone."""
    with contextlib.ExitStack() as stack:
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)  # it drops padded tokens, and the submodules' names
        stack.enter_context(torch.backends.opt_einsum.flags(enabled=False))
        stack.enter_context(torch.jit.optimized_execution(False))
        if hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.default_generator.manual_seed(0)
        # Below autograd, composite operators arrive whole. Inference mode does that too, but its tensors
        # would spoil any cache that keeps them.
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch._C._AutoDispatchBelowAutograd())
        versions = torch._C.DispatchKeySet(torch._C.DispatchKey.ADInplaceOrView)
        stack.enter_context(torch._C._ExcludeDispatchKeyGuard(versions))
        yield


class _Recorder(TorchDispatchMode):
    """Composite operators that are not counted are opened, to look inside."""

    supports_higher_order_operators = True

    def __init__(self, tally: Tally, saved: SavedState, buffers: Iterable[torch.Tensor] = ()) -> None:
        super().__init__()
        self.tally = tally
        self.saved = saved
        self.flow = Flow(tally, buffers)
        self.scopes = [""]
        self.depth = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.name().partition(".")[0].removeprefix("aten::")
        layers_before, result = len(self.tally.layers), NotImplemented
        if name.rstrip("_") not in COUNTED and not whole_kind(name):
            self.depth += 1
            try:
                result = self._open(func, name, args, kwargs)
            finally:
                self.depth -= 1
        if result is NotImplemented:
            result = self._run(func, name, args, kwargs)
        is_work = tensors_in(args) and not getattr(func, "is_view", False)
        if self.depth == 0 and is_work and len(self.tally.layers) == layers_before:
            self.tally.others[name.strip("_")] += 1
        return result

    def _open(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        with self:
            if name == "cond":
                return args[1 if args[0] else 2](*args[3])
            return func.decompose(*args, **kwargs) if hasattr(func, "decompose") else NotImplemented

    def _run(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        written, inputs = _written(func, args, kwargs), tensors_in(args, kwargs)
        for tensor in written:
            self.saved.before_write(tensor)
        result = func(*args, **kwargs)
        reads_values = not (name.endswith("_like") or name.startswith("new_"))
        call = Call(self.tally, self.scopes[-1] or name, self.flow.sources(inputs if reads_values else []))
        use, made = Use(name, call, self.flow, result), None
        if name.rstrip("_") in COUNTED:
            made = self._count(use, args)
        elif kind_of(func) is None:
            self.tally.doubtful.add(name)
        if name in ("_local_scalar_dense", "equal", "allclose"):
            self.flow.read_by_python(inputs)
        viewed = {id(memory_of(tensor)) for tensor in inputs}
        fresh = [tensor for tensor in tensors_in(result) if id(memory_of(tensor)) not in viewed]
        if not (fresh or written):
            return result
        # Whichever experts are picked from a stack, they are weights.
        read = (
            inputs[:1] if name in ("index", "index_select") and inputs[0].ndim > 2 else inputs * reads_values
        )
        if made or name.startswith("rand") or not all(map(self.flow.is_weight, read)):
            self._produce(use, func, args, kwargs, fresh, written, made)
        pointwise = torch.Tag.pointwise in getattr(func, "tags", ())
        repeats, sources = self.flow.repeats_after(name, pointwise, args, result), call.result()
        for tensor in (*fresh, *written):
            self.flow.derive(tensor, read)
            self.flow.write(tensor, sources, repeats)
        return result

    def _produce(
        self,
        use: Use,
        func: Any,
        args: Any,
        kwargs: Any,
        fresh: list[torch.Tensor],
        written: list[torch.Tensor],
        made: Operand | None,
    ) -> None:
        """Add the step that makes the first result. Any other result is taken for a part of that."""
        flow, call = self.flow, use.call
        for tensor in written:
            flow.open_cache(call, tensor)
        first = flow.operand((*fresh, *written)[0])
        made = call.finish(made, first) if made else add_vector_operator(use, func, args, kwargs, first)
        for tensor in fresh:
            flow.produce(call, tensor, made, in_place=False)
        for tensor in written:
            flow.produce(call, tensor, made, in_place=True)

    def _count(self, use: Use, args: Any) -> Operand | None:
        if not all(operand.numel() for operand in tensors_in(args[:3])):
            return None  # an empty tensor needs no arithmetic
        try:
            return COUNTED[use.name.rstrip("_")](use, *args)
        except InputError:
            raise
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):  # such as ragged tensors
            self.tally.doubtful.add(use.name)
            return None


def _written(func: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
    """The arguments that an operator changes in place."""
    if not isinstance(func, torch._ops.OpOverload):
        return []
    changed = [
        args[index] if index < len(args) else kwargs.get(argument.name)
        for index, argument in enumerate(func._schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    ]
    return tensors_in(changed)


class _Exits(TorchFunctionMode):
    """Sees the ways out of torch that pass no dispatcher."""

    def __init__(self, flow: Flow) -> None:
        super().__init__()
        self.flow = flow

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__):
            self.flow.read_by_python(args[:1])
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _named(module: torch.nn.Module, scopes: list[str]) -> Iterator[None]:
    """Keep the running submodule's name at the end of `scopes`."""
    names = {id(part): name for name, part in module.named_modules()}

    def enter(part: torch.nn.Module, arguments: Any) -> None:
        scopes.append(names.get(id(part), scopes[-1]))

    def leave(part: torch.nn.Module, arguments: Any, result: Any) -> None:
        scopes.pop()

    with contextlib.ExitStack() as hooks:
        for part in module.modules():
            if not isinstance(part, torch.jit.ScriptModule):  # which takes no hooks
                hooks.enter_context(part.register_forward_pre_hook(enter))
                hooks.enter_context(part.register_forward_hook(leave))
        yield
