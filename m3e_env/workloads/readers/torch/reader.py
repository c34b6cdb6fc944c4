"""A workload from a torch module: one forward pass, watched at the dispatcher so that every call counts."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from m3e_env.base.errors import InputError, errors_at
from m3e_env.workloads.layer import Layer
from m3e_env.workloads.readers import operators
from m3e_env.workloads.workload import Workload

# Operators from extensions, and torch's special kernels for products.
_MAY_HOLD_MACS = re.compile(
    r"^(?!prim|profiler)\w+::|conv(?!ert)|(linear|mm)(_|$)|matmul|attention|rnn|lstm|gru"
)


def read_module(module: torch.nn.Module, example_input: Any) -> Workload:
    recorder = _Recorder(type(module).__name__)
    with errors_at(recorder.tally.name):
        if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
            raise InputError("it has lazy layers; run it once before reading it")
        with _borrowed(module), _named(module, recorder.scopes), torch.inference_mode(), recorder:
            try:
                if isinstance(example_input, Mapping):
                    module(**example_input)
                else:
                    module(*(example_input if type(example_input) is tuple else (example_input,)))
            except InputError:
                raise
            except Exception as error:  # the user's own code, which can raise anything
                raise InputError(
                    f"it failed on example_input ({type(error).__name__}: {error}); pass a tensor, "
                    "a tuple of arguments or a dict of keyword arguments"
                ) from error
        return recorder.tally.workload(recorder.doubtful)


class _Recorder(TorchDispatchMode):
    """In inference mode composite operators arrive whole. Those not counted are opened, to look inside."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.tally = operators.Tally(name)
        self.scopes = [""]
        self.doubtful: set[str] = set()
        self.depth = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.name().partition(".")[0].removeprefix("aten::")
        operands = [value for value in tree_leaves(args) if isinstance(value, torch.Tensor)]
        if read := _COUNTED.get(name.rstrip("_")):
            result = func(*args, **kwargs)
            if all(operand.numel() for operand in operands):  # an empty tensor needs no arithmetic
                self.tally.add(self.scopes[-1] or name, read(result, *args))
            return result
        layers_before = len(self.tally.layers)
        self.depth += 1
        try:
            with self:
                result = func.decompose(*args, **kwargs)
        finally:
            self.depth -= 1
        if result is NotImplemented:
            result = func(*args, **kwargs)
            if _MAY_HOLD_MACS.search(name):
                self.doubtful.add(name)
        if self.depth == 0 and operands and not func.is_view and len(self.tally.layers) == layers_before:
            self.tally.left_out[name.strip("_")] += 1
        return result


def _convolution(result: Any, input: Any, weight: Any, bias: Any, *settings: Any) -> list[Layer]:
    stride, padding, dilation = (list(sizes) * ((weight.ndim - 2) // len(sizes)) for sizes in settings[:3])
    return [
        operators.convolution(
            tuple(input.shape),
            tuple(weight.shape),
            tuple(result.shape),
            stride=stride,
            padding=padding,
            dilation=dilation,
            transposed=settings[3],
            groups=settings[5],
        )
    ]


def _linear(result: Any, input: Any, weight: Any, *bias: Any) -> list[Layer]:
    return [operators.matmul(tuple(input.shape), tuple(weight.shape)[::-1])]


def _matmul(result: Any, left: Any, right: Any, *options: Any) -> list[Layer]:
    return [operators.matmul(tuple(left.shape), tuple(right.shape))]


def _add_matmul(result: Any, addend: Any, *operands: Any) -> list[Layer]:
    return _matmul(result, *operands)


def _attention(result: Any, query: Any, key: Any, value: Any, *options: Any) -> list[Layer]:
    return operators.attention(tuple(query.shape), tuple(key.shape), tuple(value.shape))


def _recurrent(result: Any, input: Any, *rest: Any) -> list[Layer]:
    """Each weight matrix meets every step of every sample once."""
    if input.ndim == 2:  # packed: the samples' steps one after another
        batch, steps, parameters = 1, len(input), rest[2]
    else:
        batch_first, parameters = rest[-1], rest[1]
        batch, steps = input.shape[:2] if batch_first else input.shape[1::-1]
    matrices = [parameter.shape for parameter in parameters if parameter.ndim == 2]
    return [
        operators.product(steps, outputs, inputs, batch=batch, name=f"weight{index}")
        for index, (outputs, inputs) in enumerate(matrices, 1)
    ]


_COUNTED: dict[str, Callable[..., list[Layer]]] = {
    **dict.fromkeys(("convolution", "_convolution"), _convolution),
    "linear": _linear,
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot", "_int_mm", "_scaled_mm"), _matmul),
    **dict.fromkeys(("addmm", "baddbmm", "addbmm", "addmv"), _add_matmul),
    "scaled_dot_product_attention": _attention,
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), _recurrent),
}


@contextlib.contextmanager
def _borrowed(module: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode on copied buffers. Afterwards the attributes and torch's settings are as before."""
    saved = [
        (part, part.training, dict(vars(part)), dict(part._buffers.items())) for part in module.modules()
    ]
    fused = torch.backends.mha.get_fastpath_enabled()
    try:
        torch.backends.mha.set_fastpath_enabled(False)  # the fused transformer layer hides its products
        for part, _, _, buffers in saved:
            part.training = False
            for name, buffer in buffers.items():
                part._buffers[name] = None if buffer is None else buffer.clone()
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
        for part, training, attributes, buffers in saved:
            for name in set(vars(part)) - set(attributes):
                del vars(part)[name]
            vars(part).update(attributes)
            part.training = training
            for name in set(part._buffers.keys()) - set(buffers):
                del part._buffers[name]
            for name, buffer in buffers.items():
                part._buffers[name] = buffer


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
