"""A real trace of 8,819 ResNet-50 requests through `m3e evaluate`: python benchmarks/long_trace.py

It needs Linux and ../shared/data. It exits with 1 if the command, with its report and all its files, passes a
minute or 2 GB. The memory is the peak of the command plus that of its worker, though the two do not coincide.
"""

import contextlib
import resource
import sys
import tempfile
import time
from pathlib import Path

from m3e_bench.cli import main as m3e

TRACE = Path(__file__).resolve().parents[2] / "shared/data/traces/AzureLLMInferenceTrace_code.csv"
MOST_SECONDS, MOST_BYTES = 60, 2e9


def evaluate(scenario: str) -> None:
    with tempfile.TemporaryDirectory() as out:
        try:
            m3e(["evaluate", "--scenario", scenario, "--solvers", "edf", "--out", out])
        except SystemExit as ending:
            if ending.code:
                raise


def main() -> int:
    with contextlib.redirect_stdout(None):
        evaluate("ncf:count=2:deadline=3x")  # compiles the kernels
    start = time.perf_counter()
    evaluate(f"resnet50:trace={TRACE}:deadline=3x")
    seconds = time.perf_counter() - start
    command = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    worker = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"\n{seconds:.1f} s; peak {command / 1e9:.2f} GB, and {worker / 1e9:.2f} GB in the worker")
    return int(seconds > MOST_SECONDS or command + worker > MOST_BYTES)


if __name__ == "__main__":
    sys.exit(main())
