"""From the steps that a source lists to the operators that a chip runs.

A reader adds every step with its plain shape. Reshapes then vanish, activations join the operator before
them, and a normalisation that was written out is one operator. Each shape becomes a `Tensor` whose rows are
those of the layer that it comes from.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from m3e_env.base.checks import MAX_JOBS, whole_number
from m3e_env.workloads.layer import Sources
from m3e_env.workloads.operators import Operator, Tensor
from m3e_env.workloads.readers.products import Shape

_FIELDS = "chwb"  # a Tensor's sizes, in its order
_MOST_SEARCHED_AXES = 6
_MOST_STEPS_OF_A_NORM = 8


class Operand(NamedTuple):
    """A tensor that an operator reads.

    `sources` are the layers that it waits for, and `bits` is None unless it is quantised. `writer` is the
    step whose values it holds, or a part of them. Constants have none.
    """

    shape: Shape
    sources: Sources = ()
    bits: int | None = None
    is_weight: bool = False
    writer: int | None = None

    @property
    def values(self) -> int:
        return math.prod(self.shape)


@dataclass
class _Step:
    kind: str
    name: str
    shape: Shape
    bits: int | None
    inputs: list[int]
    shapes_read: list[Shape]
    tensor: Tensor | None  # where the kind of step tells it
    wants: Tensor | None  # likewise its first input's
    details: dict[str, Any] = field(default_factory=dict)
    is_output: bool = False

    @property
    def values(self) -> int:
        return math.prod(self.shape)


class GraphBuilder:
    """`channels_last` is the layout of the source's images, where no layer shows it."""

    def __init__(self, *, channels_last: bool = False) -> None:
        self.channels_last = channels_last
        self._steps: list[_Step] = []

    def add(
        self,
        kind: str,
        name: str,
        inputs: Iterable[Operand],
        shape: Shape,
        bits: int | None,
        *,
        tensor: Tensor | None = None,
        wants: Tensor | None = None,
        **details: Any,
    ) -> int | None:
        """The new step, or None if its result is empty or constant. `details` are fields of `Operator`."""
        read = [(self._part(each), each.shape) for each in inputs if each.writer is not None and each.values]
        if not math.prod(shape) or not (read or kind == "input"):
            return None
        whole_number("the number of operators", len(self._steps) + 1, high=4 * MAX_JOBS)
        writers, shapes = [writer for writer, _ in read], [shape for _, shape in read]
        self._steps.append(_Step(kind, name, shape, bits, writers, shapes, tensor, wants, details))
        return len(self._steps) - 1

    def input(self, name: str, operand: Operand) -> Operand:
        """An operand that no step of the model writes, such as an image or looked-up embeddings."""
        return operand._replace(writer=self.add("input", name, (), operand.shape, operand.bits))

    def shape_of(self, step: int) -> Shape:
        return self._steps[step].shape

    def restate(self, step: int, shape: Shape, bits: int | None) -> None:
        """Give a layer's output the shape and the bits that the source gives it."""
        stated = self._steps[step]
        stated.bits = bits
        if math.prod(shape) == stated.values:
            stated.shape = shape

    def returned(self, operand: Operand) -> None:
        if operand.writer is not None and operand.values:
            self._steps[self._part(operand)].is_output = True

    def operators(self) -> list[Operator]:
        """The finished graph. The builder is used up."""
        steps = self._steps
        self._lay_out()
        kept = _with_whole_norms(steps, _folded(steps, _without_reshapes(steps)))
        operators: list[Operator] = []
        places: dict[int, int] = {}
        for index in _without_unused(steps, kept):
            step = steps[index]
            assert step.tensor is not None
            inputs = [places[source] for source in step.inputs]
            if step.kind == "pool" and step.wants:  # its window needs its input's true rows
                source = operators[inputs[0]].tensor
                if (seen := dataclasses.replace(step.wants, bits=source.bits)) != source:
                    operators.append(Operator("view", seen, inputs))
                    inputs = [len(operators) - 1]
            tensor, places[index] = dataclasses.replace(step.tensor, bits=step.bits), len(operators)
            details = {
                "name": step.name,
                "is_output": step.is_output and step.kind != "input",
                **step.details,
            }
            operators.append(Operator(step.kind, tensor, inputs, **details))
        return operators

    def _part(self, operand: Operand) -> int:
        """The step that gives just an operand's values: its writer, or a new view of that."""
        assert operand.writer is not None
        whole = self._steps[operand.writer]
        if operand.values == whole.values:
            return operand.writer
        view = _Step("view", "", operand.shape, whole.bits, [operand.writer], [whole.shape], None, None)
        self._steps.append(view)
        return len(self._steps) - 1

    def _lay_out(self) -> None:
        """An input is laid out as its first reader takes it, and any other tensor like its largest input."""
        steps, wanted = self._steps, dict[int, Tensor]()
        for index, step in reversed(list(enumerate(steps))):
            if tensor := step.wants or wanted.get(index):
                for source in step.inputs[:1] if step.wants else step.inputs:
                    if steps[source].values == tensor.values:
                        wanted[source] = tensor
        for index, step in enumerate(steps):
            if step.kind == "input":
                step.tensor = wanted.get(index) or usual_tensor(step.shape, self.channels_last)
            elif step.tensor is None:
                sources = [steps[source] for source in step.inputs]
                ranks = [(each.values, each.kind not in ("view", "input")) for each in sources]
                largest = ranks.index(max(ranks))
                like = step.shapes_read[largest], sources[largest].tensor
                step.tensor = _resized(*like, step.shape, self.channels_last)


def usual_tensor(shape: Shape, channels_last: bool) -> Tensor:
    """Up to three axes are a batch of sequences, and more a batch of images. Depth joins the batch."""
    return _tensor(shape, _usual_fields(len(shape), channels_last))


def _usual_fields(rank: int, channels_last: bool) -> str:
    if rank < 4:
        return "bhc"[3 - rank :]
    return "b" * (rank - 3) + "hwc" if channels_last else "bc" + "b" * (rank - 4) + "hw"


def _tensor(shape: Shape, fields: Iterable[str]) -> Tensor:
    return Tensor(*_sizes(shape, fields))


def _sizes(shape: Shape, fields: Iterable[str]) -> list[int]:
    sizes = dict.fromkeys(_FIELDS, 1)
    for size, name in zip(shape, fields, strict=True):
        sizes[name] *= size
    return list(sizes.values())


@functools.lru_cache(maxsize=1024)
def _resized(before: Shape, tensor: Tensor, after: Shape, channels_last: bool) -> Tensor:
    """What becomes of a `tensor` whose shape changes. Each axis stays a part of the same size of it."""
    values = math.prod(after)
    if values == tensor.values:
        return tensor
    sizes = [tensor.channels, tensor.height, tensor.width, tensor.batch]
    if len(before) <= _MOST_SEARCHED_AXES and (aligned := _with_dropped_axes(before, after, channels_last)):
        usual = _usual_fields(len(before), channels_last)
        choices = [
            name + _FIELDS.replace(name, "") * (size > 1) for size, name in zip(before, usual, strict=True)
        ]
        for fields in itertools.product(*choices):
            if _sizes(before, fields) == sizes:
                return _tensor(aligned, fields)
    channels, rest = divmod(values, math.prod(sizes[1:]))
    return usual_tensor(after, channels_last) if rest else Tensor(channels, *sizes[1:])


def _with_dropped_axes(before: Shape, after: Shape, channels_last: bool) -> Shape | None:
    """`after` with as many axes as `before`: a 1 for each that was summed or picked from."""
    if len(after) == len(before):
        return after
    order = -1 if channels_last else 1  # of equal sizes, the channels are the likeliest to stay
    left, aligned = list(after[::order]), []
    for size in before[::order]:
        aligned.append(left.pop(0) if left[:1] == [size] else 1)
    return None if left else tuple(aligned[::order])


def _without_reshapes(steps: list[_Step]) -> list[int]:
    """A view of all of one tensor is that tensor."""
    same, kept = list(range(len(steps))), []
    for index, step in enumerate(steps):
        step.inputs = [same[source] for source in step.inputs]
        if "layer" not in step.details:
            step.inputs = list(dict.fromkeys(step.inputs))
        if step.kind == "view" and len(step.inputs) == 1 and steps[step.inputs[0]].values == step.values:
            same[index] = step.inputs[0]
            steps[same[index]].is_output |= step.is_output
        else:
            kept.append(index)
    return kept


def _readers(steps: list[_Step], order: list[int]) -> dict[int, set[int]]:
    readers: dict[int, set[int]] = {index: set() for index in order}
    for index in order:
        for source in steps[index].inputs:
            readers[source].add(index)
    return readers


def _folded(steps: list[_Step], order: list[int]) -> list[int]:
    """A function of one tensor's values, in however many steps, is part of the step that writes that tensor.

    Where others read the tensor too, or it is an input, the function stays as one step.
    """
    readers = _readers(steps, order)

    def is_function(index: int) -> bool:
        step = steps[index]
        return (
            step.kind == "elementwise"
            and len(step.inputs) == 1
            and steps[step.inputs[0]].values == step.values
        )

    def only_feeds(source: int, reader: int) -> bool:
        return readers[source] == {reader} and not steps[source].is_output

    def absorbing(source: int, reader: int) -> list[int]:
        """The steps that can apply the reader's function: the source, or all the work behind a view."""
        takers, waiting = [], [(source, reader)]
        for source, reader in waiting:
            if not only_feeds(source, reader) or steps[source].kind == "input":
                return []
            takers.append(source)
            waiting += [(part, source) for part in steps[source].inputs if steps[source].kind == "view"]
        return takers

    for index in order:
        step = steps[index]
        if step.kind != "elementwise":
            continue
        inner = [source for source in step.inputs if is_function(source) and only_feeds(source, index)]
        roots = {steps[source].inputs[0] if source in inner else source for source in step.inputs}
        if len(roots) > 1:
            continue
        step.inputs = [root := roots.pop()]
        readers[root].difference_update(inner)
        readers[root].add(index)
        for source in inner:
            del readers[source]
        if is_function(index) and (takers := absorbing(root, index)):
            for taker in takers:
                steps[taker].bits = step.bits
            steps[root].is_output = step.is_output
            readers[root] = readers.pop(index)
            for reader in readers[root]:
                steps[reader].inputs = [
                    root if source == index else source for source in steps[reader].inputs
                ]
    return list(readers)


def _with_whole_norms(steps: list[_Step], order: list[int]) -> list[int]:
    """Steps that scale one tensor's rows by those rows' own sums are a normalisation, written out."""
    readers = _readers(steps, order)
    for index in reversed(order):
        last, inner, waiting = steps[index], {index}, set(steps[index].inputs)
        if last.kind != "elementwise" or index not in readers:
            continue
        while len(inner) <= _MOST_STEPS_OF_A_NORM:
            step = steps[latest := max(waiting)]
            is_own = readers[latest] <= inner and not step.is_output
            if not (is_own and (step.kind == "elementwise" or _sums_rows(step, last))):
                break
            inner.add(latest)
            waiting = waiting - {latest} | set(step.inputs)
            if (
                len(waiting) == 1
                and steps[max(waiting)].values == last.values
                and any(steps[each].kind == "reduce" for each in inner)
            ):
                last.kind, last.inputs = "normalize", list(waiting)
                readers[max(waiting)] = readers[max(waiting)] - inner | {index}
                for each in inner - {index}:
                    readers.pop(each, None)
    return list(readers)


def _sums_rows(step: _Step, whole: _Step) -> bool:
    assert step.tensor and whole.tensor
    return (
        step.kind == "reduce"
        and step.tensor.channels == 1
        and step.values * whole.tensor.channels == whole.values
    )


def _without_unused(steps: list[_Step], order: list[int]) -> list[int]:
    """All work stays, but not the inputs and views that lead to none."""
    used = set[int]()
    for index in reversed(order):
        step = steps[index]
        if index in used or step.kind not in ("input", "view") or (step.is_output and step.kind == "view"):
            used.update((index, *step.inputs))
    return sorted(used)
