"""Runs (case, method, seed) searches in worker processes, here or on Ray, and stores each as it ends."""

from m3e_bench.runner.benchmark import run_benchmark
from m3e_bench.runner.run_file import load_run

__all__ = ["load_run", "run_benchmark"]
