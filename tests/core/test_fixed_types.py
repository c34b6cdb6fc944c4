"""Kernels that skip numba's look at their arguments must get the same types from every kind of input."""

import pickle

import numba
import numpy as np

from m3e_env import Core, Instance, Platform, Request, Scenario, ScenarioGenerator, Tenant
from m3e_env.envs.online.tables import BareInstance
from m3e_env.generation import draw
from m3e_env.problem import graph

ONE_CORE = Platform([Core("nvdla", 8, 8)], 10)
TENANTS = [
    [Tenant("a", "ncf", jobs=1, split=1)],
    [Tenant("a", "ncf", rate=30, repeats=2, late="drop"), Tenant("b", "ncf", after="a", jobs="layers")],
    [Tenant("a", "ncf", rate=20), Tenant("b", "gpt2", after="a", prompt=8, tokens=3, jobs=2, split=1)],
]


def types_of_calls(monkeypatch, module, name):
    seen, kernel = set(), getattr(module, name)

    def spy(*arguments):
        seen.add(numba.typeof(arguments))
        assert len(seen) == 1
        kernel(*arguments)

    monkeypatch.setattr(module, name, spy)
    return seen


def test_draws_and_graphs_have_one_set_of_types(monkeypatch):
    draws, graphs = (
        types_of_calls(monkeypatch, draw, "_lay_out"),
        types_of_calls(monkeypatch, graph, "_complete"),
    )
    for tenants in TENANTS:
        for chip, noise in ((ONE_CORE, 0), (ONE_CORE, 0.1), ("S2", 0.1)):
            generator = ScenarioGenerator(Scenario(tenants, 0.1, noise=noise), chip)
            bare, whole = BareInstance(generator, 0), pickle.loads(pickle.dumps(generator))(0)
            assert np.array_equal(bare.graph.alone, whole.graph.alone)
    table, edges = np.ones((2, 3), np.float32).T, np.array([[2, 1], [1, 0]], np.uint8).T
    requests = [Request([2], np.int8(1), 9, weight=2, alone=3), Request([0, 1], token=np.int32(1))]
    assert Instance.from_tables(table, table, 1, edges=edges, requests=requests).graph.alone.tolist() == [
        3,
        4,
    ]
    assert len(draws) == len(graphs) == 1
