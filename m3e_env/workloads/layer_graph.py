"""A model's layers and edges while the zoo or a reader collects them."""

from m3e_env.workloads.layer import Edge, Layer, Sources

# Ancestors are remembered this many layers back. An edge that only a longer path implies stays, harmlessly.
_REMEMBERED = (1 << 4096) - 1


class LayerGraph:
    """Layers in the order in which they are added, with no edge that a longer path implies."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.edges: list[Edge] = []
        self._ancestors: list[int] = []  # bit k of entry i: layer i − k is layer i, or leads to it

    def join(self, *groups: Sources) -> Sources:
        """All these layers, but for those that lead to another of them."""
        distinct = set(filter(None, groups))
        if len(distinct) < 2:
            return next(iter(distinct), ())
        kept, covered, previous = [], 0, len(self.layers)
        for layer in sorted(set().union(*distinct), reverse=True):
            covered, previous = covered >> (previous - layer), layer
            if not covered & 1:
                kept.append(layer)
            covered |= self._ancestors[layer]
        return tuple(kept)

    def append(self, layer: Layer, after: Sources) -> Sources:
        """Add a layer that waits for those of a `join`, and give the sources of its output."""
        position, ancestors = len(self.layers), 1
        for source in after:
            self.edges.append((source, position))
            if position - source < _REMEMBERED.bit_length():
                ancestors |= self._ancestors[source] << (position - source)
        self.layers.append(layer)
        self._ancestors.append(ancestors & _REMEMBERED)
        return (position,)
