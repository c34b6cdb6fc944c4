"""How magma-plus scales: python benchmarks/scaling.py

It prints the gap at 1,000 jobs on S6, and how a sample's time and a search's memory grow to 10,000 jobs.
It exits with 1 if a figure misses its target.
"""

import argparse
import math
import sys
import time
import tracemalloc

from agents import make_solver
from m3e_env import Instance, SampleCounter
from m3e_env.workloads import TASKS

SMALL, LARGE = 1_000, 10_000
SAMPLES = 5_000
MOST_GAP = 0.02


def sample_seconds(solver: str, instance: Instance) -> float:
    """The CPU time of a sample, over a search's later four fifths: the start is paid only once."""
    marks: list[tuple[int, float]] = []

    def mark(counter: SampleCounter) -> None:
        if counter.samples >= SAMPLES // 5:
            marks.append((counter.samples, time.process_time()))

    make_solver(solver).solve(instance, SAMPLES, progress=mark)
    (first, began), (last, ended) = marks[0], marks[-1]
    return (ended - began) / (last - first)


def peak_bytes(solver: str, instance: Instance) -> int:
    """What Python and NumPy allocate. Kernels allocate nothing, and HiGHS's own memory is not seen."""
    tracemalloc.start()
    make_solver(solver).solve(instance, SAMPLES // 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10.0, help="a search (default: %(default)s)")
    seconds = parser.parse_args().seconds
    met = True
    print(f"magma-plus on S6, {SMALL:,} jobs, {seconds:g} s (target: a gap of {MOST_GAP:.0%} at most)")
    for cost_model in ("maestro", "traffic"):
        for task in TASKS:
            instance = Instance.build(task, "S6", cost_model=cost_model, group_size=SMALL)
            result = make_solver("magma-plus").solve(instance, seconds=seconds)
            assert result.gap is not None
            met &= result.gap <= MOST_GAP
            print(f"{cost_model:<9}{task:<16}{result.gap:8.3%}{result.samples:>12,} samples", flush=True)

    linear = LARGE / SMALL
    n_log_n = linear * math.log(LARGE) / math.log(SMALL)
    print(f"\n{LARGE:,} jobs against {SMALL:,} (targets: time ×{n_log_n:.1f}, memory ×{linear:.0f} at most)")
    small, large = (Instance.build("mix", "S6", bandwidth=16, group_size=jobs) for jobs in (SMALL, LARGE))
    for solver in ("anneal", "magma-plus"):
        times = [(sample_seconds(solver, small), sample_seconds(solver, large)) for _ in range(3)]
        fastest_small, fastest_large = map(min, zip(*times, strict=True))
        slower = fastest_large / fastest_small
        larger = peak_bytes(solver, large) / peak_bytes(solver, small)
        met &= slower <= n_log_n and larger <= 1.05 * linear  # lists grow in steps
        print(f"{solver:<12}time of a sample ×{slower:.1f}, peak memory ×{larger:.1f}", flush=True)
    sys.exit(not met)


if __name__ == "__main__":
    main()
