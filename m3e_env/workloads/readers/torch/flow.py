"""What is known of each tensor in a forward pass: the steps that it comes from, and where it repeats."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from m3e_env.workloads.layer import Sources
from m3e_env.workloads.readers.graph import Operand
from m3e_env.workloads.readers.tally import Call, Tally
from m3e_env.workloads.readers.torch.state import memory_of

_BITS = {"qint8": 8, "quint8": 8, "int8": 8, "uint8": 8, "quint4x2": 4, "float8": 8}


class Repeat(NamedTuple):
    """Along `axis`, each run of `length` entries comes `times` times over."""

    axis: int
    length: int
    times: int


def tensors_in(*values: Any) -> list[torch.Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _shape(tensor: torch.Tensor) -> tuple[int, ...]:
    return (tensor.numel(),) if tensor.is_nested else tuple(tensor.shape)


class Flow:
    """Facts are kept by memory, so a view shares them, and a write through a view reaches its base."""

    def __init__(self, tally: Tally, stored: Iterable[torch.Tensor] = ()) -> None:
        """`stored` are the module's buffers, which become activations if a cache is written into them."""
        self.tally = tally
        self.steering: Sources = ()  # results that Python has read, and on which anything later may depend
        self._sources = WeakIdKeyDictionary()
        self._repeats = WeakIdKeyDictionary()  # (a run's length in elements, times)
        self._writers = WeakIdKeyDictionary()  # of the activations; None for an empty one
        self._stored = WeakIdKeyDictionary({memory_of(tensor): tuple(tensor.shape) for tensor in stored})
        self._stored_bits = WeakIdKeyDictionary()  # of weights that were dequantised on the way

    def sources(self, tensors: Iterable[torch.Tensor]) -> Sources:
        return self.tally.join(self.steering, *(self._sources.get(memory_of(each), ()) for each in tensors))

    def operand(self, tensor: torch.Tensor) -> Operand:
        kind = str(tensor.dtype).removeprefix("torch.").partition("_")[0]
        bits = _BITS.get(kind) or self._stored_bits.get(memory_of(tensor))
        writer = self._writers.get(memory_of(tensor))
        return Operand(_shape(tensor), self.sources([tensor]), bits, self.is_weight(tensor), writer)

    def is_weight(self, tensor: torch.Tensor) -> bool:
        """Whether it is the same for every request, because nothing of the example leads to it."""
        return memory_of(tensor) not in self._writers

    def derive(self, tensor: torch.Tensor, weights: list[torch.Tensor]) -> None:
        """Note that a result is made of those weights alone."""
        if weights and self.is_weight(tensor):
            self._stored_bits[memory_of(tensor)] = self.operand(max(weights, key=torch.numel)).bits

    def take(self, name: str, tensor: torch.Tensor) -> None:
        """Make an input of the model of a tensor."""
        if self.is_weight(tensor):
            self._writers[memory_of(tensor)] = self.tally.graph.input(name, self.operand(tensor)).writer

    def produce(self, call: Call, tensor: torch.Tensor, made: Operand, *, in_place: bool) -> None:
        """Note that a tensor holds an activation. If it is a part of its memory, the rest stays as it was."""
        memory = memory_of(tensor)
        self._stored_bits.pop(memory, None)
        if in_place and made.values < (whole := self._whole(tensor)).values:
            made = call.step("view", [whole, made])
        self._writers[memory] = made.writer

    def open_cache(self, call: Call, tensor: torch.Tensor) -> None:
        """A buffer that is about to get an activation is a cache, whose contents are an input."""
        if self.is_weight(tensor) and (shape := self._stored.get(memory_of(tensor))) is not None:
            cache = call.from_memory(self.operand(tensor)._replace(shape=shape))
            self._writers[memory_of(tensor)] = cache.writer

    def _whole(self, tensor: torch.Tensor) -> Operand:
        operand, memory = self.operand(tensor), memory_of(tensor)
        if operand.writer is not None:
            return operand._replace(shape=self.tally.graph.shape_of(operand.writer))
        is_plain = isinstance(memory, torch.UntypedStorage)
        return operand._replace(shape=(memory.nbytes() // tensor.element_size(),)) if is_plain else operand

    def shared_operand(self, tensor: torch.Tensor) -> Operand:
        """A stack of matrices without its copies, such as key heads repeated for each query head."""
        shape = list(tensor.shape)
        for axis, _, times in self.repeats(tensor):
            if axis < tensor.ndim - 2:
                shape[axis] //= times
        return self.operand(tensor)._replace(shape=tuple(shape))

    def write(self, tensor: torch.Tensor, sources: Sources, repeats: Iterable[Repeat] = ()) -> None:
        memory = memory_of(tensor)
        self._sources[memory] = self.tally.join(self._sources.get(memory, ()), sources)
        self._repeats[memory] = [(length * tensor.stride(axis), times) for axis, length, times in repeats]

    def read_by_python(self, tensors: Iterable[torch.Tensor]) -> None:
        self.steering = self.sources(tensors)

    def repeats(self, tensor: torch.Tensor) -> list[Repeat]:
        if tensor.layout != torch.strided or tensor.is_nested:
            return []
        found = []
        for axis, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
            if stride == 0 and size > 1:
                found.append(Repeat(axis, 1, size))
            for run, times in self._repeats.get(memory_of(tensor), ()) if stride and size else ():
                starts_whole = tensor.storage_offset() % (run * times) < run
                if starts_whole and run % stride == 0 and size * stride % (run * times) == 0:
                    found.append(Repeat(axis, run // stride, times))
        return found

    def repeats_after(self, name: str, pointwise: bool, arguments: Any, result: Any) -> list[Repeat]:
        """The repeats in an operator's result: those that it makes, or that a copy inherits."""
        inputs = [tensor for tensor in tensors_in(arguments) if tensor.ndim]
        if len(inputs) != 1 or not isinstance(result, torch.Tensor) or result.ndim != inputs[0].ndim:
            return []
        if name == "repeat":
            pairs = enumerate(zip(inputs[0].shape, arguments[1], strict=True))
            return [Repeat(axis, size, times) for axis, (size, times) in pairs if size and times > 1]
        is_copy = (pointwise or name in ("clone", "_to_copy")) and result.layout == torch.strided
        return self.repeats(inputs[0]) if is_copy and memory_of(result) is not memory_of(inputs[0]) else []
