"""The problem: workloads, platforms, costs, the simulator, the solver protocol and the environments."""

from m3e_env.counter import SampleCounter
from m3e_env.errors import InputError
from m3e_env.instance import Instance
from m3e_env.mapping import Mapping
from m3e_env.simulator import Schedule, simulate, simulate_batch
from m3e_env.solver import Result, Solver

__version__ = "0.1.0"

__all__ = [
    "InputError",
    "Instance",
    "Mapping",
    "Result",
    "SampleCounter",
    "Schedule",
    "Solver",
    "simulate",
    "simulate_batch",
]
