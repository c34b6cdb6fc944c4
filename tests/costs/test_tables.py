import dataclasses

import numpy as np
import pytest

from m3e_env import Cost, InputError, Instance, Workload, read_scenario
from m3e_env.platform import PRESETS, Core, EnergyConstants, Platform
from m3e_env.workloads.layer import Layer
from tests.costs.layers import PLAIN_DATAFLOWS, price, random_layer

LAYERS = [random_layer(seed, channels=100, side=30) for seed in range(60)]
CORE = Core("nvdla", 8, 8, buffer_kb=4)
every_model = pytest.mark.parametrize("model", ["maestro", "traffic", "traffic-v2"])


def build(platform, model=None):
    return Instance.build(Workload("test", LAYERS[:3]), platform, cost_model=model)


@pytest.mark.parametrize(
    ("workload", "platform", "expected"),
    [
        ("mix", "S2", "maestro"),
        (["vision", "recommendation"], dataclasses.replace(PRESETS["S6"], bandwidth=1), "maestro"),
        ("ncf", "S2", "traffic-v2"),
        (["recommendation", "ncf"], "S2", "traffic-v2"),
        (Workload("mix", LAYERS[:3]), "S2", "traffic-v2"),
        ("recommendation", Platform([CORE], 16, name="S2"), "traffic-v2"),
        ("recommendation", Platform(PRESETS["S2"].cores, 16), "traffic-v2"),
    ],
)
def test_maestro_is_the_default_only_for_the_papers_workloads_on_its_platforms(workload, platform, expected):
    assert Instance.build(workload, platform).cost_model == expected


def test_by_default_a_token_reads_every_weight():
    instance = Instance.build("llama_decode", "S1")
    assert 7.5e9 < (instance.latency * instance.demand)[:, 0].sum() < 8.03e9  # Llama 3 8B, less its embedding


@pytest.mark.parametrize(
    ("workload", "platform", "model", "expected"),
    [
        ("vision", PRESETS["S2"], None, []),
        ("ncf", PRESETS["S2"], "maestro", ["independent", "not real traffic"]),
        ("ncf", PRESETS["S2"], "traffic", ["independent"]),
        ("vision", Platform([CORE], 1), "maestro", ["ignores the buffer"]),
        ("vision", Platform([CORE], 1), None, []),
        ("vision", Platform([Core("nvdla", 8, 8)], 1), "maestro", []),
        ("vision", Platform([Core("nvdla", 8, 8)], 1), None, ["64 bytes for each PE"]),
    ],
)
def test_notices(workload, platform, model, expected):
    notices = Instance.build(workload, platform, cost_model=model).notices
    for notice, words in zip(notices, expected, strict=True):
        assert words in notice


def test_only_a_group_is_told_that_its_jobs_are_independent():
    assert read_scenario("ncf:rate=10").instance("S2").notices == ()


def test_maestro_heeds_every_field_but_the_buffer():
    def tables(core=CORE, **fields):
        instance = price(LAYERS, [core], "maestro", **fields)
        return instance.fingerprint

    assert tables(dataclasses.replace(CORE, buffer_kb=1)) == tables()
    changes = [{"bytes_per_element": 2}, {"clock_ghz": 2}, {"energy": EnergyConstants(mac_pj=1)}]
    changes.append({"core": dataclasses.replace(CORE, flexible=True)})
    assert all(tables(**change) != tables() for change in changes)


def test_the_default_buffer_is_64_bytes_a_pe():
    demand = price(LAYERS, [CORE, Core("nvdla", 8, 8)], "traffic").demand
    np.testing.assert_array_equal(*demand.T)


@every_model
@pytest.mark.parametrize("dataflow", PLAIN_DATAFLOWS)
def test_a_flexible_core_costs_what_its_best_fixed_shape_costs(model, dataflow):
    fixed = [Core(dataflow, rows, 36 // rows) for rows in range(1, 37) if 36 % rows == 0]
    instance = price(LAYERS, [Core(dataflow, 4, 9, flexible=True), *fixed], model)
    for flexible, *others in np.stack([instance.latency, instance.demand, instance.energy], -1).tolist():
        assert flexible == min(others)
    assert len(set(instance.latency[:, 1:].argmin(axis=1))) > 1


@every_model
def test_a_layers_cost_does_not_depend_on_the_others(model):
    cores = [CORE, Core("eyeriss", 4, 4), CORE]
    filler = [Layer.gemm(m, 7, 5) for m in range(1, 4100)]  # more than are priced at once
    together = price([*LAYERS[:10], *filler, *LAYERS[19::-1]], cores, model)
    for job, layer in enumerate(LAYERS[:20], 1):
        alone = price([layer], cores, model)
        for table in ("latency", "demand", "energy", "macs"):
            np.testing.assert_array_equal(getattr(together, table)[-job], getattr(alone, table)[0])


@every_model
def test_the_largest_sizes_are_priced_or_clearly_refused(model):
    huge = [Layer.gemm(2**21, 2**21, 2**20), Layer.conv(1, 1, (2**62, 1), (3, 1), stride=2**61)]
    assert (price(huge, [CORE], model).latency[:, 0] >= [2**62 / 64, 1]).all()
    with pytest.raises(InputError, match="check the filters' sizes"):
        price([Layer.conv(1, 1, (2**40, 1), (2**40, 1))], [CORE], model)


def test_labels_and_units():
    layers = [Layer.gemm(2, 3, 4, name="up", tenant="bert"), Layer.gemm(5, 3, 4)]
    cores = [CORE, CORE, Core("eyeriss", 2, 2, name="little")]
    instance = price(layers, cores, "traffic", clock_ghz=0.5, energy=EnergyConstants(static_watts=3))
    assert instance.core_names == ("0: nvdla 8x8", "1: nvdla 8x8", "2: little")
    assert (instance.job_names, instance.tenants) == (("up", "gemm1"), ("bert", "test"))
    assert instance.macs.tolist() == [24, 60]
    assert (instance.bytes_per_cycle, instance.bandwidth, instance.static_power) == (32, 16, 3)


@every_model
def test_a_core_with_no_array_is_refused(model):
    with pytest.raises(InputError, match=r"'npu' has no array.*--costs"):
        price(LAYERS, [Core(name="npu")], model)


def test_a_mistyped_model_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'traffic'"):
        price(LAYERS, [CORE], "trafic")


@pytest.mark.parametrize("value", [-1, float("nan"), "1", True])
def test_bad_energy_constants_are_refused(value):
    with pytest.raises(InputError, match="mac_pj"):
        EnergyConstants(mac_pj=value)


def test_a_users_model_is_asked_once_for_each_shape_and_core():
    asked = []

    def roofline(layer, core, platform):
        asked.append(layer.name)
        return Cost(layer.macs, 2, energy=7) if core.name == "slow" else Cost(layer.macs / 4, 8)

    layers = [Layer.gemm(2, 2, 2, name="a"), Layer.gemm(4, 2, 2), Layer.gemm(2, 2, 2, name="b")]
    cores = [Core(name="slow"), Core(name="fast"), Core(name="slow")]
    constants = EnergyConstants(mac_pj=1, buffer_pj_per_byte=10, memory_pj_per_byte=100)
    instance = price(layers, cores, roofline, energy=constants)
    assert asked == [""] * 4
    assert instance.cost_model == "custom roofline"
    assert instance.latency.tolist() == [[8, 2, 8], [16, 4, 16], [8, 2, 8]]
    assert instance.demand[0].tolist() == [2, 8, 2]
    np.testing.assert_allclose(instance.energy[0], [7, (8 + 2 * 16 * 10 + 16 * 100) * 1e-12, 7])
    assert instance.mac_energy is None  # the model's own joules cannot be split
    fast = price(layers, cores[1:2], roofline, energy=constants)
    parts = [fast.mac_energy[0, 0], fast.buffer_energy[0, 0], fast.memory_energy[0, 0]]
    assert parts == pytest.approx([8e-12, 320e-12, 1600e-12], abs=0)


def test_a_users_model_tells_weights_from_a_second_activation():
    layers = [Layer.gemm(4, 4, 4), Layer.gemm(4, 4, 4, has_weights=False)]
    instance = price(layers, [CORE], lambda layer, *_: Cost(1, 5 if layer.has_weights else 0))
    assert instance.demand[:, 0].tolist() == [5, 0]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda: (1, 2), "must return a Cost"),
        (lambda: Cost(0, 1), "latency"),
        (lambda: Cost(float("inf"), 1), "latency"),
        (lambda: Cost(1, float("nan")), "demand"),
        (lambda: Cost(1, 0, -1), "energy"),
    ],
)
def test_a_bad_answer_names_the_layer_and_the_core(answer, cause):
    with pytest.raises(InputError, match=f"layer 'up' and core 'nvdla 8x8'.*{cause}"):
        price([Layer.gemm(2, 2, 2, name="up")], [CORE], lambda *_: answer())


def test_a_users_own_exception_passes_through_with_the_layers_name():
    with pytest.raises(ZeroDivisionError) as caught:
        price([Layer.gemm(2, 2, 2, name="up")], [CORE], lambda *_: 1 / 0)
    assert "layer 'up'" in caught.value.__notes__[0]
