import csv
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_chip"
PROGRAMS = {"python": [sys.executable], "m3e": [sys.executable, "-m", "m3e_bench"]}


def test_the_commands_in_its_readme_give_the_table_and_the_reading_there(tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLE.parents[1]))
    for path in (*EXAMPLE.glob("*.toml"), EXAMPLE / "make_models.py"):
        shutil.copy(path, tmp_path)
    readme = (EXAMPLE / "README.md").read_text(encoding="utf-8")
    commands, table = (readme.split(f"```{kind}\n")[1].split("```")[0] for kind in ("sh", "text"))
    for program, *arguments in map(shlex.split, commands.splitlines()):
        text = subprocess.check_output([*PROGRAMS[program], *arguments], cwd=tmp_path, text=True)
    assert table in text

    def read(name):
        with (tmp_path / "runs" / "own_chip" / name).open(encoding="utf-8") as stream:
            return list(csv.DictReader(stream))

    assert [
        (chip["pes"], float(chip["buffer_kb"]), chip["on_time_gbps"]) for chip in read("tables/chips.csv")
    ] == [("2304", 1152, least) for least in ("12.8", "6.4", "")]
    jobs = read("jobs.csv")
    first_ranker = next(job["request"] for job in jobs if job["tenant"] == "ranker")
    assert sum(float(job["macs"]) for job in jobs if job["request"] == first_ranker) == 64 * 2048 * (
        512 + 2048 + 16
    )
