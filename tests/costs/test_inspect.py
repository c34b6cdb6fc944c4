import json

import pytest

from m3e_bench.cli import main
from m3e_env import Instance
from m3e_env.workloads import MODELS


@pytest.fixture
def m3e(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def test_models_lists_the_zoo(m3e):
    listed = {entry["name"]: entry for entry in json.loads(m3e("models", "--json"))["models"]}
    assert list(listed) == list(MODELS)
    assert (listed["resnet50"]["layers"], listed["resnet50"]["macs"]) == (54, 4_089_184_256)
    assert (listed["resnet50"]["tasks"], listed["vit"]["tasks"]) == (["vision", "mix"], [])
    assert m3e("models").splitlines()[2].split()[:4] == ["resnet50", "vision", "54", "4,089,184,256"]


def test_inspect_gives_the_instances_tables(m3e):
    flags = "--workload vision --platform S2 --bandwidth 2 --cost-model traffic --group-size 7 --seed 3"
    found = json.loads(m3e("inspect", *flags.split(), "--json"))
    instance = Instance.build("vision", "S2", cost_model="traffic", group_size=7, seed=3)
    assert (found["cost_model"], found["bandwidth_gb_per_s"]) == ("traffic", 2)
    assert [entry["cores"] for entry in found["core_types"]] == [[0, 1, 2], [3]]
    assert [job["latency_cycles"] for job in found["jobs"]] == instance.latency[:, [0, 3]].tolist()
    assert [job["demand_bytes_per_cycle"] for job in found["jobs"]] == instance.demand[:, [0, 3]].tolist()


def test_a_template_reads_back_to_the_same_table_and_is_not_replaced_unasked(m3e, tmp_path):
    path = tmp_path / "costs.csv"
    written = json.loads(m3e("inspect", "--workload", "ncf,dlrm", "--template", path, "--json"))
    read = json.loads(m3e("inspect", "--costs", path, "--json"))
    assert (read["cost_model"], read["jobs"]) == ("measured", written["jobs"])
    before = path.read_bytes()
    assert "--overwrite" in m3e("inspect", "--template", path, status=2)
    assert path.read_bytes() == before
    m3e("inspect", "--template", path, "--overwrite")
    assert path.read_bytes() != before


def test_a_missing_cost_is_shown_as_missing(m3e, tmp_path):
    path = tmp_path / "costs.csv"
    m3e("inspect", "--workload", "ncf", "--template", path)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    flags = "inspect", "--costs", path, "--allow-missing-costs"
    *whole, last = json.loads(m3e(*flags, "--json"))["jobs"]
    assert last["latency_cycles"][1] is None and all(all(job["latency_cycles"]) for job in whole)
    assert [line.split()[-2:] for line in m3e(*flags).splitlines()[-2:]] == [["-", "-"]] * 2


def test_measured_costs_are_shown_in_cycles_and_gb_a_second(m3e, tmp_path):
    costs, chip = tmp_path / "costs.csv", tmp_path / "chip.toml"
    costs.write_text("job,tenant,core_type,latency_us,bytes\n[red]a,t,npu,1,3000\nb,t,npu,3,1000\n")
    chip.write_text('bandwidth = "8 GB/s"\nclock = "2 GHz"\n[[cores]]\nname = "npu"\ncount = 2\n')
    lines = m3e("inspect", "--costs", costs, "--platform", chip).splitlines()
    assert lines[1] == "type 1: 2 × npu"
    assert [line.split() for line in lines[-3:]] == [
        ["0", "t", "[red]a", "2,000", "3"],
        ["1", "t", "b", "6,000", "0.333"],
        ["all", "8,000", "1"],
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--workload resnet5", "'resnet50'"),
        ("--cost-model trafic", "'traffic'"),
        ("--costs a --seed 1", "leave out"),
    ],
)
def test_bad_flags_get_one_line(m3e, flags, words):
    assert words in m3e("inspect", *flags.split(), status=2)
