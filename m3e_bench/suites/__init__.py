"""The frozen suites, their training distributions, and users' own suites."""

from m3e_bench.suites.suite import Suite, load_suite
from m3e_bench.suites.training import train_generator

__all__ = ["Suite", "load_suite", "train_generator"]
