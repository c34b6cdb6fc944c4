"""A real trace of 8,819 ResNet-50 requests, from its file to a schedule: python benchmarks/long_trace.py

It needs ../shared/data, and exits with 1 if the whole passes a minute or 2 GB.
"""

import resource
import sys
import time
from pathlib import Path

from agents import make_solver
from m3e_env import Scenario, Tenant

TRACE = Path(__file__).resolve().parents[2] / "shared/data/traces/AzureLLMInferenceTrace_code.csv"
MOST_SECONDS, MOST_BYTES = 60, 2e9


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> int:
    solver = make_solver("fcfs")
    solver.solve(Scenario([Tenant("warm-up", "ncf", count=2)]).instance("S2"), objective="antt")
    start = time.perf_counter()
    instance = Scenario([Tenant("code", "resnet50", trace=TRACE, deadline="3x")]).instance("S2")
    print(f"built {instance}: {time.perf_counter() - start:.1f} s, peak {peak_bytes() / 1e9:.2f} GB")
    misses = solver.solve(instance, objective="misses").value
    seconds = time.perf_counter() - start
    print(f"fcfs misses {misses:.1%}: {seconds:.1f} s in all, peak {peak_bytes() / 1e9:.2f} GB")
    return int(seconds > MOST_SECONDS or peak_bytes() > MOST_BYTES)


if __name__ == "__main__":
    sys.exit(main())
