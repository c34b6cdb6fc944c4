import csv
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_chip"
PROGRAMS = {"python": [sys.executable], "m3e": [sys.executable, "-m", "m3e_bench"]}


def test_the_commands_in_its_readme_map_three_models_onto_the_chip(tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLE.parents[1]))
    for name in ("chip.toml", "make_models.py"):
        shutil.copy(EXAMPLE / name, tmp_path)
    commands = (EXAMPLE / "README.md").read_text().split("```sh\n")[1].split("```")[0]
    for program, *arguments in map(shlex.split, commands.splitlines()):
        subprocess.run([*PROGRAMS[program], *arguments], cwd=tmp_path, check=True)

    with (tmp_path / "runs" / "own_chip" / "jobs.csv").open() as stream:
        jobs = list(csv.DictReader(stream))
    assert Counter(job["tenant"] for job in jobs) == {"segmenter": 5, "ranker": 3, "resnet50": 54}
    assert {job["core_name"] for job in jobs} == {"0: matrix", "1: matrix", "2: image"}
    assert {job["cost_model"] for job in jobs} == {"traffic"}
    ranker_macs = sum(float(job["macs"]) for job in jobs if job["tenant"] == "ranker")
    assert ranker_macs == 64 * 2048 * (512 + 2048 + 16)
