"""The samples that an earlier release's manual showed still run, and the seeded ones print what they did."""

import subprocess
import sys
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "samples"
PRINTED = {  # by 0.1.0
    "README": " 5337582.08",
    "benchmark": "vision S2 100 jobs #3100000 1.154426",
    "cost-models": "(0: big) takes 75% of the makespan 0.001188389",
    "evaluate": "mix 1 small magma 1 ok 5955946.77",
    "integrations": "1.027981",
    "models": "97 11023810560",
    "optimality": "at most 0.10% above the optimum",
    "report": "2 magma 0.563481",
    "solvers": "3848276.62",
    "training": " 1806337.0",
}


def test_the_first_manuals_samples_run(tmp_path):
    command = [sys.executable, Path(__file__).with_name("released_programs.py"), SAMPLES / "programs-v1.md"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    pages = dict(page.split("\n", 1) for page in done.stdout.split("## ")[1:])
    for page, printed in PRINTED.items():
        assert printed in pages[page], page
