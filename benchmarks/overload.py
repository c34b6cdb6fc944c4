"""The named rules under overload, at two lengths of stream: python benchmarks/overload.py"""

import time

from agents import make_solver
from agents.online.priorities import RULES
from m3e_env import Scenario, Tenant

SECONDS, TURNS = (0.02, 0.2), 3  # about 20,000 and 200,000 jobs
TENANTS = [
    Tenant("camera", "squeezenet", rate=20_000, arrivals="poisson", deadline="3x"),
    Tenant("scene", "resnet50", rate=10_000, arrivals="poisson", deadline="5x", weight=2),
]


def cpu_seconds(solver, instance):
    started = time.process_time()
    solver.solve(instance)
    return time.process_time() - started


if __name__ == "__main__":
    streams = [
        Scenario(TENANTS, duration=each).instance("S2", bandwidth=16, jobs="layers") for each in SECONDS
    ]
    print(f"{streams[0].num_jobs:,} and {streams[1].num_jobs:,} jobs")
    for name in RULES:
        solver = make_solver(name)
        turns = [[cpu_seconds(solver, stream) for stream in streams] for _ in range(TURNS)]
        short, long = map(min, zip(*turns, strict=True))
        print(f"{name:<12}{short:8.3f} s{long:8.3f} s{long / short:7.1f}×", flush=True)
