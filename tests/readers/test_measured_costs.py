import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3e_env import Core, Instance, Platform, Scenario, Tenant
from m3e_env.base.errors import InputError
from m3e_env.costs.measured import read_costs, write_costs
from m3e_env.files.table import write_table
from tests.readers.samples import COSTS, SAMPLES, TABLE_SAVINGS, saved

CHIP = Platform([Core(name="big"), Core(name="big"), Core(name="little")], 25.6, clock_ghz=0.8)
AWKWARD = [
    "=1+1",
    "'=1+1",
    "+x",
    "-x",
    "@x",
    "# x",
    "// x",
    "'x",
    "a,b",
    'a"b',
    "a\nb",
    "1;2;3;4;5",
    "job",
    "7",
]


@pytest.fixture
def read(tmp_path):
    return lambda content, chip=CHIP: read_costs(saved(tmp_path, content, "costs.csv"), chip)


def test_the_sample_gives_tables_in_cycles():
    instance = read_costs(SAMPLES / "costs-v1.csv", SAMPLES / "platform-v1.toml", bandwidth=8)
    assert instance.latency.tolist() == [[10000, 10000, 32000], [1600, 1600, 2200], [6400, 6400, 25000]]
    assert instance.demand.tolist() == [[15, 15, 3.75], [1280, 1280, 2048000 / 2200], [0, 0, 2.56]]
    assert instance.energy[0].tolist() == [3.25e-6, 3.25e-6, 1.5e-6]
    assert (instance.bytes_per_cycle, instance.static_power, instance.macs) == (10, 0.25, None)
    assert instance.job_names == ("stem", "head", "scores")
    assert instance.tenants == ("camera", "camera", "speech")
    assert instance.core_names == ("0: big", "1: big", "2: little")
    assert (instance.cost_model, instance.notices) == ("measured", ())


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("latency_cycles", "1600"),
        ("latency_ns", "2e3"),
        ("Latency (µs)", "2"),
        ("latency_ms", ".002"),
        ("latency_s", "2E-6"),
    ],
)
def test_latency_units(read, column, value):
    instance = read(f"job,core type,{column},bytes moved\na,big,{value},0\na,little,{value},0\n")
    assert instance.latency.tolist() == [[1600] * 3]
    assert (instance.energy, instance.tenants, instance.notices) == (None, ("costs",), ())


def test_a_file_reads_the_same_however_it_is_saved(read):
    expected = read(COSTS).fingerprint
    for name, save in {**TABLE_SAVINGS, "spaces": lambda text: text.replace(",", " ")}.items():
        assert read(save(COSTS)).fingerprint == expected, name


@pytest.mark.parametrize(("other", "cycles"), [("2,5", 1.234), ("2.5", 1234), ("1.000.000", 1.234)])
def test_the_rest_of_a_column_settles_its_decimal_mark(read, other, cycles):
    assert (
        read(f"job;core_type;latency_cycles;bytes\na;big;1,234;0\na;little;{other};0\n").latency[0, 0]
        == cycles
    )


def test_one_column_shows_the_decimal_mark_of_another(read):
    instance = read("job;core_type;latency_cycles;bytes\n1.5;big;1,234;2,5\n1.5;little;2;0\n")
    assert instance.latency[0, 0] == 1.234


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "job\tcore_type\tlatency_us\tbytes\na\tbig\t1,5\t150.000\na\tlittle\t2,25\t120.000\n",
            "line 2, column 4: bytes '150.000' is ambiguous",
        ),
        (
            "job\tcore_type\tlatency_us\tbytes\na\tbig\t1\t150.000\na\tlittle\t2\t120.000\n",
            "line 2, column 4: bytes '150.000' is ambiguous",
        ),
        (
            "job;core_type;latency_us;bytes\na;big;1,5;7\na;little;2;7.5\n",
            "line 3, column 4: '7.5' needs '.' as its decimal mark, but '1,5' on line 2",
        ),
        ("job,core_type,latency (?s),bytes\na,big,1,5\na,little,2,5\n", "line 1, column 3: .* is damaged"),
        ("job,core_type,latency_\ufffds,bytes\na,big,1,5\na,little,2,5\n", "line 1, column 3: .* is damaged"),
        ("job,core_type,latency (s),bytes,energy [_J]\na,big,1,5,1\n", "line 1, column 5: .* is damaged"),
        (
            "job,core_type,latency_us,bytes,notes\na,big,1,5,150000\na,little,2,25,120000\n",
            "line 2, column 5: the note '150000' is a bare number",
        ),
    ],
)
def test_a_doubtful_number_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_repeated_names_pair_up_in_order(read):
    rows = "a,big,1,0\na,big,2,0\nb,big,3,0\nb,little,30,0\na,little,10,0\na,little,20,0\n"
    instance = read("job,core_type,latency_cycles,bytes\n" + rows)
    assert instance.latency[:, 1:].tolist() == [[1, 10], [2, 20], [3, 30]]


@pytest.mark.parametrize(
    ("slip", "cause"),
    [("", r"rows with no tenant belong to 'jobs' \(line 3\)"), ("Camera", "'camera' and 'Camera'")],
)
@pytest.mark.parametrize(
    ("key", "rows"),
    [
        ("costs", "job,tenant,core_type,latency_us,bytes\nstem,camera,npu,1,1\nhead,{},npu,2,2\n"),
        ("model", "name,tenant,kind,out_channels,in_channels\nstem,camera,fc,8,8\nhead,{},fc,4,8\n"),
    ],
)
def test_a_tenant_never_runs_without_a_job_that_a_slip_took_from_it(tmp_path, key, rows, slip, cause):
    def instance(owner):
        scenario = Scenario([Tenant("camera", **{key: saved(tmp_path, rows.format(owner), "jobs.csv")})])
        return scenario.instance(Platform([Core("nvdla", 8, 8, name="npu")], 8), jobs="layers")

    assert (instance("camera").job_names, instance("other").job_names) == (("stem", "head"), ("stem",))
    with pytest.raises(InputError, match=cause):
        instance(slip)


def test_rows_for_absent_core_types_are_mentioned(read):
    instance = read(COSTS, Platform([Core(name="little")], 8))
    assert instance.latency.tolist() == [[40000], [2750], [31250]]
    assert "core types that the platform lacks ('big')" in instance.notices[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version 1", "version 3", "line 1: m3e-costs version 3, but"),
        ("latency_us", "latency", "line 2, column 4: latency needs its unit"),
        ("energy_uj", "latency_ms", "line 2: the header needs exactly one of"),
        ("energy_uj", "power", "line 2, column 6: unknown column 'power'"),
        ("bytes", "notes", "line 2: the header lacks the column 'bytes'"),
        ("12.5", "0", "line 3, column 4: 150000 bytes can't move in no time"),
        ("12.5", "-1", "line 3, column 4: latency_us must be from"),
        ("12.5", "NaN", "line 3, column 4: latency_us must be a number"),
        ("12.5", "1e29", "line 3: .* is out of range"),
        ("150000", "-1", "line 3, column 5: bytes must be from 0"),
        ("150000", '"150,000"', "line 3, column 5: bytes '150,000' is ambiguous"),
        ("150000", "150,000", "line 3, column 7: '3.25' is under no column's name"),
        (",3.25", ",", "line 3, column 6: energy_uj is"),
        ("head,camera,little", "head,camera,litle", "line 6, column 3: unknown core type 'litle'"),
        ("0.75\n", "0.75\nlast,speech,litle,1,1,1\n", "line 9, column 3: unknown core type 'litle'"),
        (
            "head,camera,little",
            "hed,camera,little",
            "line 5: the job 'head' .* no row for the core type 'little'",
        ),
        ("0.75\n", "0.75\nstem,camera,big,1,1,1\n", r"line 9: the job 'stem' .*repeat 1"),
        (",64000,0.75\n", ",64", "line 8: the row is short or cut off"),
    ],
)
def test_a_fault_gets_file_line_and_cause(read, old, new, message):
    with pytest.raises(InputError, match=r"costs\.csv, " + message):
        read(COSTS.replace(old, new))


@pytest.mark.parametrize("cost_model", ["maestro", "traffic"])
def test_a_template_reads_back_to_the_same_instance(tmp_path, cost_model):
    instance = Instance.build("mix", "S5", cost_model=cost_model, group_size=300)
    assert len(set(zip(instance.job_names, instance.tenants, strict=True))) < 300
    write_costs(tmp_path / "costs.csv", instance, "S5")
    again = read_costs(tmp_path / "costs.csv", "S5")
    assert again.fingerprint == instance.fingerprint
    assert np.array_equal(again.macs, instance.macs)
    for labels in ("job_names", "tenants", "core_names"):
        assert getattr(again, labels) == getattr(instance, labels)


@given(st.data())
def test_any_template_reads_back_exactly(tmp_path_factory, data):
    def several(strategy, count):
        return data.draw(st.lists(strategy, min_size=count, max_size=count))

    names = st.sampled_from(AWKWARD) | st.text("ab1 ,;|\t\"'=#/{}", min_size=1).map(str.strip).filter(bool)
    jobs = data.draw(st.integers(1, 4))
    chip = Platform(
        [Core(name=name) for name in data.draw(st.sets(names, min_size=1, max_size=3).map(sorted))], 4
    )
    row = st.lists(st.floats(1e-9, 1e12), min_size=len(chip.cores), max_size=len(chip.cores))
    labels = {"job_names": several(names, jobs), "tenants": several(names, jobs)}
    instance = Instance.from_tables(several(row, jobs), several(row, jobs), 4, **labels)
    path = tmp_path_factory.getbasetemp() / "template.csv"
    write_costs(path, instance, chip)
    again = read_costs(path, chip)
    assert np.array_equal(again.latency, instance.latency)
    assert np.array_equal(again.demand, instance.demand)
    assert (again.job_names, again.tenants) == (instance.job_names, instance.tenants)


def test_a_template_needs_one_cost_for_each_type(tmp_path):
    with pytest.raises(InputError, match="cores 0 and 1 are both 'big' but differ in cost"):
        write_costs(tmp_path / "costs.csv", Instance.from_tables([[1, 2, 3]], [[0, 0, 0]], 1), CHIP)
    with pytest.raises(InputError, match="the platform has 3 cores, but the instance has 1"):
        write_costs(tmp_path / "costs.csv", Instance.from_tables([[1]], [[0]], 1), CHIP)


def test_text_is_never_a_formula_and_numbers_stay_numbers(tmp_path):
    texts = ["=1+1", " =1", "\t1", "\r=1", "+1", "-1", "@a"]
    write_table(tmp_path / "t.csv", ["=name", "value"], [[name, -1.5] for name in texts] + [["plain", None]])
    text = (tmp_path / "t.csv").read_bytes().decode()
    assert list(csv.reader(io.StringIO(text, newline=""))) == [
        ["'=name", "value"],
        *([f"'{name}", "-1.5"] for name in texts),
        ["plain", ""],
    ]


@pytest.mark.parametrize("zero", ["0", "0.000", "0e0", "-0"])
def test_a_layer_that_was_fused_away_costs_one_cycle(read, zero):
    rows = f"job,core_type,latency_us,bytes\nconv,npu,30,9000\nrelu,npu,{zero},0\n"
    chip = Platform([Core(name="npu")], 16)
    instance = read(rows, chip)
    assert (instance.latency.tolist(), instance.demand.tolist()) == ([[30_000], [1]], [[0.3], [0]])
    assert "take one cycle each (1)" in instance.notices[0]
    with pytest.raises(InputError, match="every row's time is 0"):
        read(rows.replace("30,9000", "0,0"), chip)
