import json

import pytest

from m3e_bench.cli import main
from m3e_env import InputError
from m3e_env.calibration import read_timings
from m3e_env.platform_file import resolve_platform

CHIP = 'name = "mine"\nbandwidth = 8\ncores = [{ dataflow = "nvdla", rows = 16, cols = 16 }]\n'
TIMES = "model,latency_ms\nncf,0.05\ndlrm,1.2\nwide_deep,0.93\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chip.toml").write_text(CHIP)
    (tmp_path / "times.csv").write_text(TIMES)


def command(capsys, flags):
    with pytest.raises(SystemExit) as stopped:
        main(["calibrate", "--measured", "times.csv", *flags.split()])
    return stopped.value.code, *capsys.readouterr()


def test_the_written_chip_gives_the_printed_times_and_is_not_replaced_unasked(capsys, tmp_path):
    fit = json.loads(command(capsys, "--platform chip.toml --out fitted.toml --fit port --json")[1])
    chip = resolve_platform("fitted.toml")
    assert (chip.name, chip.cores[0].port) == ("fitted", fit["fitted"]["port"])
    assert (tmp_path / "fitted.png").read_bytes().startswith(b"\x89PNG")
    again = json.loads(command(capsys, "--platform fitted.toml --fit none --json")[1])
    assert [row["before_seconds"] for row in again["timings"]] == [
        row["predicted_seconds"] for row in fit["timings"]
    ]
    status, _, error = command(capsys, "--platform chip.toml --out fitted.toml")
    assert (status, "--overwrite" in error) == (2, True)
    assert resolve_platform("fitted.toml") == chip


@pytest.mark.parametrize(
    "text",
    [
        "model,latency_ms,fps\nncf,2.5,\ndlrm,,400\n",
        "\ufeffOur board\r\n\r\nModel;Latency (ms);FPS;Notes\r\nncf;2,5;;warm\r\ndlrm;;400;\r\n",
        "fps\tnetwork\tlatency_us\n\tncf\t2500\n400\tdlrm\t\n",
    ],
)
def test_tables_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "times.csv").write_bytes(text.encode())
    found = [(each.name, each.seconds, each.busy) for each in read_timings("times.csv")]
    assert found == [("ncf", pytest.approx(0.0025), False), ("dlrm", pytest.approx(0.0025), True)]


def test_two_columns_are_enough_and_a_model_lies_beside_the_table(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "net.csv").write_text("name,M,N,K\nfc,4,8,16\n")
    (tmp_path / "lab" / "times.csv").write_text("model;latency_ms\nnet.csv;1,5\n")
    (timing,) = read_timings("lab/times.csv")
    assert (timing.seconds, timing.models[0].layers[0].macs) == (0.0015, 512)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ncf,1\n", "line 1: timings need a header"),
        ("model,latency\nncf,1\n", "line 1, column 2: latency needs its unit"),
        ("model,notes\nncf,fast\n", "line 1: the header needs"),
        ("model,fps,batch\nncf,1,4\n", "column 3: unknown column 'batch'"),
        ("model,fps\nncf,\n", "line 2: the row has no fps"),
        ("model,fps\n,3\n", "line 2, column 1: model is empty"),
        ("model,fps\nncf,0\n", "line 2, column 2: fps must be from"),
        ("model,fps\nncf,1,5\n", "line 2, column 3"),
        ("model,fps,notes\nncf,1,5\n", "split in two"),
        ("model,ttft_ms,prompt,notes\ngpt2,812,5,128,\n", "column 4: the note '128' .* split in two"),
        ("model,fps\nresnet5,3\n", "line 2: .*Did you mean 'resnet50'"),
        ("model,fps\n" + "ncf,3\n" * 101, "line 102: more than the limit"),
    ],
    ids=range(12),
)
def test_a_bad_table_is_refused_by_line(tmp_path, text, message):
    (tmp_path / "times.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_timings("times.csv")
