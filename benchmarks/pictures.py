"""What the pictures of a large schedule cost: python benchmarks/pictures.py

It prints each one's CPU time at a tenth of the size and at the whole, 8,819 ResNet-50 requests, and the
process's peak memory on Linux. It exits with 1 if ten times the jobs take over twenty times as long.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from agents import make_solver
from m3e_bench.records import Case
from m3e_bench.report.gantt import Shown, charts_of
from m3e_env import Scenario, Schedule, Tenant, simulate
from m3e_env.plots import gantt_figure, save_figure, write_trace
from m3e_env.plots.gantt import gantt_text

REQUESTS = 8_819
MOST_GROWTH = 20


def schedule_of(requests: int) -> Schedule:
    tenant = Tenant("images", "resnet50", rate=150, arrivals="bursty", deadline=0.03, count=requests)
    instance = Scenario([tenant], duration=requests / 75).instance("S2", bandwidth=32, jobs="layers")
    return simulate(instance, make_solver("fcfs").solve(instance, objective="misses").mapping)


def cpu_seconds(draw: Callable[[Schedule], object], schedule: Schedule) -> float:
    began = time.process_time()
    draw(schedule)
    return time.process_time() - began


def main() -> None:
    small, large = schedule_of(REQUESTS // 10), schedule_of(REQUESTS)
    print(f"{'jobs':<14}{small.instance.num_jobs:>10,}{large.instance.num_jobs:>10,}")
    met = True
    with tempfile.TemporaryDirectory() as name:
        trace = Path(name) / "trace.json"
        pictures: dict[str, Callable[[Schedule], object]] = {
            "figure": lambda schedule: save_figure(gantt_figure(schedule), Path(name) / "gantt.png"),
            "text": gantt_text,
            "report chart": lambda each: charts_of([Shown(Case("", each.instance), "", 0, each)]),
            "trace": lambda schedule: write_trace(trace, schedule),
        }
        for picture, draw in pictures.items():
            draw(small)  # imports and fonts are paid for once
            few, many = cpu_seconds(draw, small), cpu_seconds(draw, large)
            met &= many <= MOST_GROWTH * few
            print(f"{picture:<14}{few:>8.2f} s{many:>8.2f} s", flush=True)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"the trace is {trace.stat().st_size / 1e6:.0f} MB; the process peaked at {peak:.0f} MiB")
    sys.exit(not met)


if __name__ == "__main__":
    main()
