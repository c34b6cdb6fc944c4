"""Each guide is followed as a reader would, and must print what it shows."""

import csv
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAMS = {"python": [sys.executable], "m3e": [sys.executable, "-m", "m3e_bench"]}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTHONUTF8", "1")


def follow(guide, **more_flags):
    """Yields each block of output that the guide shows, with what the step before it printed."""
    page = (ROOT / "docs" / "guides" / guide).read_text(encoding="utf-8")
    script = printed = ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "text":
            yield block, printed
        elif language == "toml":
            assert block in [path.read_text(encoding="utf-8") for path in Path().glob("*.toml")]
        elif name := re.match(r"# (\w+\.py)\n", block):
            Path(name[1]).write_text(block, encoding="utf-8")
        elif language == "python":
            script += block  # a later sample may use the names of an earlier one
            printed = subprocess.check_output([sys.executable, "-c", script], encoding="utf-8")
        else:
            program, *arguments = shlex.split(block.replace("\\\n", ""))
            arguments += more_flags.get(arguments[0], "").split()
            printed = subprocess.check_output([*PROGRAMS[program], *arguments], encoding="utf-8")


def missing_lines(shown, printed):
    """A guide may leave out a table's last columns, which hold times."""
    return [line for line in shown.splitlines() if f"\n{line}" not in f"\n{printed}"]


def test_add_a_solver():
    outputs = list(follow("add-a-solver.md", evaluate="--workers 1"))
    assert [missing_lines(*output) for output in outputs] == [[], [], []]


def test_train_an_agent():
    """Training is cut short, so only the words of the output can be compared."""
    shorter = {
        "train": "--steps 2000 --evaluations 1 --eval-instances 2",
        "evaluate": "--limit 5 --workers 1",
    }
    outputs = list(follow("train-an-agent.md", **shorter))
    assert len(outputs) == 2
    for shown, printed in outputs:
        assert set(re.findall(r"[a-z][a-z-]+", shown)) <= set(re.findall(r"[a-z][a-z-]+", printed))


def test_choose_a_chip():
    pytest.importorskip("onnx")
    example = ROOT / "examples" / "own_chip"
    for path in (*example.glob("*.toml"), example / "make_models.py"):
        shutil.copy(path, ".")
    assert [missing_lines(*output) for output in follow("choose-a-chip.md")] == [[], []]

    def read(name):
        with Path("runs", "own_chip", name).open(encoding="utf-8") as stream:
            return list(csv.DictReader(stream))

    assert [
        (chip["pes"], float(chip["buffer_kb"]), chip["on_time_gbps"]) for chip in read("tables/chips.csv")
    ] == [("2304", 1152, least) for least in ("12.8", "6.4", "")]
    jobs = read("jobs.csv")
    first_ranker = next(job["request"] for job in jobs if job["tenant"] == "ranker")
    assert sum(float(job["macs"]) for job in jobs if job["request"] == first_ranker) == 64 * 2048 * (
        512 + 2048 + 16
    )
