"""The edges between a workload's layers: pairs of indices, from a layer to one that waits for it."""

import graphlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from m3e_env.base.checks import whole_number
from m3e_env.base.errors import InputError
from m3e_env.workloads.layer import Layer

Edge = tuple[int, int]
_NAMED_LAYERS = 12


class CheckedEdges(tuple[Edge, ...]):
    """Sorted, distinct edges with no circle, which remember how many layers they were checked for."""

    num_layers: int


def checked_edges(edges: Iterable[Any] | None, layers: Sequence[Layer]) -> CheckedEdges:
    """`None` is a chain in the layers' order."""
    if edges is None:
        checked = CheckedEdges(itertools.pairwise(range(len(layers))))
    else:
        checked = CheckedEdges(sorted(_index_pairs(edges, len(layers))))
        if any(first >= second for first, second in checked):
            _refuse_circles(checked, layers)
    checked.num_layers = len(layers)
    return checked


def tenant_chains(tenants: Iterable[str]) -> list[Edge]:
    """One chain for each tenant, given each layer's."""
    edges, last = [], dict[str, int]()
    for index, tenant in enumerate(tenants):
        if tenant in last:
            edges.append((last[tenant], index))
        last[tenant] = index
    return edges


def _index_pairs(edges: Iterable[Any], count: int) -> set[Edge]:
    try:
        pairs = [(first, second) for first, second in edges]
    except (TypeError, ValueError) as error:
        raise InputError("edges must be pairs of layers' indices, such as [(0, 1), (0, 2)]") from error
    what, last = "a layer's index in edges", count - 1
    return {(whole_number(what, a, 0, last), whole_number(what, b, 0, last)) for a, b in pairs}


def _refuse_circles(edges: Iterable[Edge], layers: Sequence[Layer]) -> None:
    sorter = graphlib.TopologicalSorter[int]()
    for first, second in edges:
        sorter.add(second, first)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        circle = error.args[1]
        names = [f"{layers[index].name[:40] or 'layer'} ({index})" for index in circle[:_NAMED_LAYERS]]
        path = " → ".join(names + ["…"] * (len(circle) > _NAMED_LAYERS))
        raise InputError(f"the layers wait for each other in a circle: {path}; remove an edge") from None
