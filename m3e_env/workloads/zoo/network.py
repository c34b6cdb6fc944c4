"""The builder that the zoo's generators write their layers into."""

import itertools
from typing import Any, NamedTuple

from m3e_env.base.errors import InputError
from m3e_env.workloads.layer import Layer, Pair
from m3e_env.workloads.readers import operators


class Maps(NamedTuple):
    """A stack of square feature maps."""

    channels: int
    size: int

    def pooled(self, window: int, stride: int, padding: int = 0) -> "Maps":
        if window > self.size + 2 * padding:
            raise InputError(f"a pooling window ({window}) is larger than its input ({self.size})")
        return Maps(self.channels, (self.size + 2 * padding - window) // stride + 1)


def concatenated(*branches: Maps) -> Maps:
    return Maps(sum(branch.channels for branch in branches), branches[0].size)


class Network:
    """One tenant's layers, numbered in the order in which they are added."""

    def __init__(self, tenant: str, batch: int) -> None:
        self.tenant = tenant
        self.batch = batch
        self.layers: list[Layer] = []

    def conv(
        self,
        name: str,
        maps: Maps,
        channels: int,
        filter: int | Pair = 1,
        *,
        stride: int = 1,
        padded: bool = True,
        groups: int = 1,
    ) -> Maps:
        """A convolution. Padding keeps the size at stride 1."""
        height, width = (filter, filter) if isinstance(filter, int) else filter
        layer = Layer.conv(
            channels,
            maps.channels,
            maps.size,
            filter,
            stride=stride,
            padding=(height // 2, width // 2) if padded else 0,
            groups=groups,
            batch=self.batch,
            **self._labels(name),
        )
        self.layers.append(layer)
        return Maps(channels, layer.output[0])

    def depthwise(self, name: str, maps: Maps, filter: int, stride: int) -> Maps:
        return self.conv(name, maps, maps.channels, filter, stride=stride, groups=maps.channels)

    def token_conv(self, name: str, tokens: int, length: int, inputs: int, outputs: int, filter: int) -> None:
        """An unpadded one-dimensional convolution along each token's `length` characters."""
        self.layers.append(
            Layer.conv(outputs, inputs, (tokens, length), (1, filter), batch=self.batch, **self._labels(name))
        )

    def linear(self, name: str, inputs: int, outputs: int, rows: int = 1) -> None:
        """One weight matrix, applied to `rows` vectors of every sample."""
        self.layers.append(operators.product(rows, outputs, inputs, batch=self.batch, **self._labels(name)))

    def mlp(self, name: str, *widths: int, rows: int = 1) -> None:
        for index, (inputs, outputs) in enumerate(itertools.pairwise(widths), 1):
            self.linear(f"{name}.fc{index}", inputs, outputs, rows)

    def product(self, name: str, m: int, n: int, k: int, count: int = 1) -> None:
        """`count` products of two activations. Samples share no operand, so each is a group of its own."""
        self.layers.append(Layer.gemm(m, n, k, groups=count * self.batch, **self._labels(name)))

    def _labels(self, name: str) -> dict[str, Any]:
        return {"name": name, "tenant": self.tenant, "position": len(self.layers)}
