"""The builder that the zoo's generators write their operators into."""

import dataclasses
import itertools
from typing import Any, NamedTuple

from m3e_env.base.errors import InputError
from m3e_env.workloads.layer import Layer, Pair, Sources
from m3e_env.workloads.layer_graph import LayerGraph
from m3e_env.workloads.operators import Operator, Tensor, output_of
from m3e_env.workloads.readers.products import product


class Node(NamedTuple):
    """An operator that has been added, for later ones to read."""

    place: int
    tensor: Tensor
    sources: Sources

    @property
    def channels(self) -> int:
        return self.tensor.channels


class Network(LayerGraph):
    """One tenant's operators and layers, numbered in the order in which they are added."""

    def __init__(self, tenant: str, batch: int) -> None:
        super().__init__()
        self.tenant = tenant
        self.batch = batch
        self.operators: list[Operator] = []

    def image(self, size: int) -> Node:
        return self.input("image", Tensor(3, size, size, self.batch))

    def vectors(self, name: str, width: int, count: int = 1) -> Node:
        """An input of `count` vectors for each sample, such as embeddings that the host has looked up."""
        return self.input(name, self._rows(width, count))

    def input(self, name: str, tensor: Tensor) -> Node:
        return self._add("input", name, tensor)

    def conv(
        self,
        name: str,
        maps: Node,
        channels: int,
        filter: int | Pair = 1,
        *,
        stride: int = 1,
        padded: bool = True,
        groups: int = 1,
    ) -> Node:
        """A convolution. Padding keeps the size at stride 1."""
        height, width = (filter, filter) if isinstance(filter, int) else filter
        layer = Layer.conv(
            channels,
            maps.channels,
            (maps.tensor.height, maps.tensor.width),
            filter,
            stride=stride,
            padding=(height // 2, width // 2) if padded else 0,
            groups=groups,
            batch=self.batch,
            **self._labels(name),
        )
        return self._add_layer(layer, maps)

    def depthwise(self, name: str, maps: Node, filter: int, stride: int) -> Node:
        return self.conv(name, maps, maps.channels, filter, stride=stride, groups=maps.channels)

    def linear(
        self, name: str, data: Node, inputs: int, outputs: int, rows: int = 1, kind: str = "layer"
    ) -> Node:
        """One weight matrix, applied to `rows` vectors of every sample."""
        layer = product(rows, outputs, inputs, batch=self.batch, **self._labels(name))
        return self._add_layer(layer, data, kind=kind if rows > 1 else "layer")  # one step waits for none

    def mlp(self, name: str, data: Node, *widths: int, rows: int = 1) -> Node:
        for index, (inputs, outputs) in enumerate(itertools.pairwise(widths), 1):
            data = self.linear(f"{name}.fc{index}", data, inputs, outputs, rows)
        return data

    def product(self, name: str, left: Node, right: Node, m: int, n: int, k: int, count: int = 1) -> Node:
        """`count` products of two activations. Samples share no operand, so each is a group of its own."""
        layer = Layer.gemm(m, n, k, groups=count * self.batch, has_weights=False, **self._labels(name))
        return self._add_layer(layer, left, right)

    def experts(self, name: str, data: Node, inputs: int, outputs: int, rows: int, count: int) -> Node:
        """`count` weight matrices, each applied to `rows` vectors of its own."""
        layer = product(rows, outputs, inputs, groups=count, has_weights=True, **self._labels(name))
        return self._add_layer(layer, data)

    def pool(self, name: str, maps: Node, window: int, stride: int, padding: int = 0) -> Node:
        size = maps.tensor.height
        if window > size + 2 * padding:
            raise InputError(f"a pooling window ({window}) is larger than its input ({size})")
        size = (size + 2 * padding - window) // stride + 1
        tensor = dataclasses.replace(maps.tensor, height=size, width=size)
        return self._add("pool", name, tensor, maps, window=window, stride=stride, padding=padding)

    def global_pool(self, maps: Node) -> Node:
        return self._add("reduce", "global_pool", Tensor(maps.channels, batch=self.batch), maps)

    def elementwise(self, name: str, first: Node, *others: Node, channels: int | None = None) -> Node:
        """Such as a sum. It has the shape of `first`, but for its `channels`."""
        tensor = first.tensor if channels is None else dataclasses.replace(first.tensor, channels=channels)
        return self._add("elementwise", name, tensor, first, *others)

    def softmax(self, name: str, scores: Node) -> Node:
        return self._add("softmax", name, scores.tensor, scores)

    def normalize(self, name: str, states: Node) -> Node:
        return self._add("normalize", name, states.tensor, states)

    def reduce(self, name: str, data: Node, tensor: Tensor) -> Node:
        return self._add("reduce", name, tensor, data)

    def concatenate(self, *branches: Node) -> Node:
        """Along the channels."""
        if len(branches) == 1:
            return branches[0]
        channels = sum(branch.channels for branch in branches)
        return self._add("view", "", dataclasses.replace(branches[0].tensor, channels=channels), *branches)

    def view(self, width: int, count: int, *sources: Node) -> Node:
        """`count` vectors for each sample, cut from the `sources` or joined from them."""
        return self._add("view", "", self._rows(width, count), *sources)

    def returned(self, node: Node) -> None:
        """Make an output of a tensor that other operators read too."""
        self.operators[node.place] = dataclasses.replace(self.operators[node.place], is_output=True)

    def _rows(self, width: int, count: int) -> Tensor:
        # As in `product`, a batch of single vectors is one matrix.
        return Tensor(width, self.batch) if count == 1 else Tensor(width, count, batch=self.batch)

    def _add(self, kind: str, name: str, tensor: Tensor, *inputs: Node, **details: Any) -> Node:
        self.operators.append(Operator(kind, tensor, [node.place for node in inputs], name=name, **details))
        return Node(len(self.operators) - 1, tensor, self.join(*(node.sources for node in inputs)))

    def _add_layer(self, layer: Layer, *inputs: Node, kind: str = "layer") -> Node:
        node = self._add(kind, layer.name, output_of(layer), *inputs, layer=len(self.layers))
        return node._replace(sources=self.append(layer, node.sources))

    def _labels(self, name: str) -> dict[str, Any]:
        return {"name": name, "tenant": self.tenant, "position": len(self.layers)}
