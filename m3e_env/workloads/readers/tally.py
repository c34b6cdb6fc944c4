"""What a reader has found in one model: its layers, which of them feed which, and its other operators."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

from m3e_env.base.checks import MAX_EDGES, MAX_JOBS, whole_number
from m3e_env.base.errors import InputError
from m3e_env.workloads.layer import Layer, Sources
from m3e_env.workloads.layer_graph import LayerGraph
from m3e_env.workloads.operators import input_of, output_of
from m3e_env.workloads.readers.graph import GraphBuilder, Operand, usual_tensor
from m3e_env.workloads.readers.products import Shape, last_two
from m3e_env.workloads.workload import Workload


class Tally(LayerGraph):
    """`others` counts the operators that give no layer, and `doubtful` holds those that may have MACs."""

    def __init__(self, name: str, *, channels_last: bool = False) -> None:
        super().__init__()
        self.name = name
        self.graph = GraphBuilder(channels_last=channels_last)
        self.others: Counter[str] = Counter()
        self.doubtful: set[str] = set()
        self.remarks: list[str] = []

    def add(self, name: str, layer: Layer, after: Sources) -> Sources:
        position = whole_number("the number of layers", len(self.layers) + 1, high=MAX_JOBS) - 1
        whole_number("the number of edges", len(self.edges) + len(after), low=0, high=MAX_EDGES)
        label = f"{name}.{layer.name}" if layer.name else name
        return self.append(dataclasses.replace(layer, name=label, tenant=self.name, position=position), after)

    def workload(self) -> Workload:
        counts = ", ".join(f"{name[:60]} × {count:,}" for name, count in self.others.most_common(60))
        if len(self.others) > 60:
            counts += f" and {len(self.others) - 60:,} more kinds"
        doubtful = ", ".join(name[:60] for name in sorted(self.doubtful)[:60])
        if not self.layers:
            unread = f"; these may hold some, but are not read: {doubtful}" if doubtful else ""
            raise InputError(
                f"no convolution or matrix product to count; its operators: {counts or 'none'}{unread}"
            )
        notices = (
            [f'operators without MACs, which groups and jobs="layers" leave out: {counts}'] if counts else []
        )
        if doubtful:
            notices.append(f"its MACs may be too low, because these are not read: {doubtful}")
        notices += dict.fromkeys(self.remarks)
        notices = [f"{self.name}: {text}" for text in notices]
        return Workload(self.name, self.layers, notices, self.edges, operators=self.graph.operators())


class Call:
    """One use of a source's operator, which adds its layers and its other steps to a tally.

    `inputs` are all its operands' sources. `extras` are the operands that its layers don't multiply, such as
    a residual or a mask. `other_outputs` holds its results after the first, by position, where they differ.
    """

    def __init__(self, tally: Tally, name: str, inputs: Sources) -> None:
        self.tally = tally
        self.name = name
        self.inputs = inputs
        self.added: list[Sources] = []
        self.extras: list[Operand] = []
        self.other_outputs: dict[int, Operand] = {}

    def add(
        self, layer: Layer, input: Operand, weights: Operand, *after: Sources, kind: str = "layer"
    ) -> Operand:
        """A layer, at its operands' precision. Without `after`, it waits for all the operator's inputs.

        `weights` stands where weights do, but may be an activation.
        """
        tally = self.tally
        layer = dataclasses.replace(
            layer, activation_bits=input.bits, weight_bits=weights.bits, has_weights=weights.is_weight
        )
        self.added.append(tally.add(self.name, layer, tally.join(*after) if after else self.inputs))
        operands = [input] if weights.is_weight else [input, weights]
        operands = [self.from_memory(each) if each.writer is None else each for each in operands]
        made, (index,) = output_of(layer), self.added[-1]
        shape = (made.batch, made.channels, made.height, made.width)
        details: dict[str, Any] = {"tensor": made, "wants": input_of(layer), "layer": index}
        writer = tally.graph.add(kind, tally.layers[index].name, operands, shape, input.bits, **details)
        return Operand(shape, self.added[-1], input.bits, writer=writer)

    def from_memory(self, operand: Operand) -> Operand:
        return self.tally.graph.input(self.name, operand)

    def step(
        self,
        kind: str,
        inputs: Sequence[Operand],
        like: Operand | None = None,
        name: str = "",
        **details: Any,
    ) -> Operand:
        """A step without MACs. Its result has the shape and the bits of `like`, or of its first input."""
        like = like or inputs[0]
        label = f"{self.name}.{name}" if name else self.name
        writer = self.tally.graph.add(kind, label, inputs, like.shape, like.bits, **details)
        return Operand(
            like.shape, self.tally.join(*(each.sources for each in inputs)), like.bits, writer=writer
        )

    def joined(self, parts: Sequence[Operand], axis: int) -> Operand:
        """The parts, one after another along an axis."""
        first = parts[0].shape
        shape = (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :])
        return self.step("view", parts, parts[0]._replace(shape=shape))

    def vector(self, kind: str, inputs: Sequence[Operand], result: Operand) -> Operand:
        """An operator without MACs. Beside the kinds of `Operator`, it may be one of these.

        `constant` reads no values. `convert` changes the type, which is work only if the bits change.
        `lookup` takes rows of a table. `standardize` scales by figures of whole images, like a group norm.
        """
        inputs = [each for each in inputs if each.writer is not None and each.values]
        if kind == "input":
            return self.from_memory(result)
        if kind == "constant" or not inputs:
            return result._replace(writer=None)
        if kind == "lookup":
            if not any(each.sources for each in inputs):
                return self.from_memory(result)
            kind = "elementwise"  # it must follow the layers that chose the rows
        elif kind == "convert":
            kind = "view" if inputs[0].bits == result.bits else "elementwise"
        elif kind == "standardize":
            figures = result._replace(shape=(*result.shape[:2], *[1] * len(result.shape[2:])))
            kind, inputs = "elementwise", [*inputs, self.step("reduce", inputs, figures, "statistics")]
        elif kind == "reduce" and len(inputs) > 1 and result.values >= max(each.values for each in inputs):
            kind = "elementwise"  # such as the larger of two tensors
        return self.step(kind, inputs, result)

    def pool(
        self,
        input: Operand,
        result: Operand,
        window: Sequence[int] | None,
        stride: Sequence[int] | None = None,
        padding: Sequence[int] | None = None,
        *,
        channels_last: bool = False,
    ) -> Operand:
        """Shapes have a batch and channels. What is None is whatever gives the result's size."""
        if not (input.values and result.values):
            return result._replace(writer=None)
        before, after = (
            usual_tensor(shape if len(shape) > 3 else _as_image(shape, channels_last), channels_last)
            for shape in (input.shape, result.shape)
        )
        if after.height == after.width == 1 or (window is None and before == after):
            kind = "view" if before == after else "reduce"
            return self.step(kind, [input], result, tensor=after, wants=before)
        axes = [(before.height, after.height), (before.width, after.width)]
        steps = last_two(stride, 1) if stride else [max(many // few, 1) for many, few in axes]
        uncovered = [many - (few - 1) * step for (many, few), step in zip(axes, steps, strict=True)]
        taps = last_two(window, 1) if window else [max(rest, 1) for rest in uncovered]
        even = [max(reach - rest, 0) // 2 for reach, rest in zip(taps, uncovered, strict=True)]
        pads = last_two(padding, 0) if padding else even
        return self.step(
            "pool", [input], result, tensor=after, wants=before, window=taps, stride=steps, padding=pads
        )

    def finish(self, made: Operand, result: Operand) -> Operand:
        """From what its layers `made` to its `result`, which has the source's own shape and bits."""
        if extras := [each for each in self.extras if each.writer is not None]:
            made = self.step("elementwise", [made, *extras], made, "add")
        if made.writer is not None:
            self.tally.graph.restate(made.writer, result.shape, result.bits)
        return result._replace(writer=made.writer)

    def result(self) -> Sources:
        """The sources of the operator's outputs."""
        return self.tally.join(self.inputs, *self.added)


def _as_image(sequence: Shape, channels_last: bool) -> Shape:
    """Of one row."""
    batch, first, second = (1, 1, *sequence)[-3:]
    return (batch, 1, first, second) if channels_last else (batch, first, 1, second)
