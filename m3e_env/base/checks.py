"""The project's limits, and the checks that hold single arguments to them."""

import numbers
import os
from typing import Any

import numpy as np

from m3e_env.base.errors import InputError

MAX_JOBS = 1_000_000
MAX_EDGES = 8_000_000
MAX_CORES = 1024
MAX_TABLE_CELLS = 2**25  # jobs × cores; 131,072 jobs on 256 cores
MAX_SIZE = 2**63 - 1  # any one dimension, and a layer's MACs
MAX_SEED = 2**63 - 1
MAX_WORKING_BYTES = 2**30  # one batch of observations, rollouts or genomes
# Costs stay in a range where no product or sum of them can overflow or vanish.
SMALLEST_COST = 1e-30
LARGEST_COST = 1e30

FIRST_TRAINING_SEED = 2**32  # instance seeds below it are kept for evaluation


def whole_number(name: str, value: object, low: int = 1, high: int = MAX_SIZE) -> int:
    if type(value) is int and low <= value <= high:  # the check below is slow, and readers make millions
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {_shown(value)}")
    return int(value)


def positive_number(name: str, value: Any, *, or_zero: bool = False) -> float:
    low = 0.0 if or_zero else SMALLEST_COST
    is_number = type(value) in (float, int) or (
        isinstance(value, numbers.Real) and not isinstance(value, bool)
    )
    if not is_number or not low <= value <= LARGEST_COST:
        raise InputError(f"{name} must be a number from {low:g} to {LARGEST_COST:g}, not {_shown(value)}")
    return float(value)


def true_or_false(name: str, value: object) -> bool:
    """Text such as "no" would otherwise count as true."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false, not {_shown(value)}")
    return bool(value)


def check_problem_size(jobs: int, cores: int) -> None:
    whole_number("the number of jobs", jobs, high=MAX_JOBS)
    whole_number("the number of cores", cores, high=MAX_CORES)
    if jobs * cores > MAX_TABLE_CELLS:
        raise InputError(
            f"{jobs:,} jobs × {cores:,} cores is past the limit of {MAX_TABLE_CELLS:,} pairs; split the group"
        )


def check_memory(what: str, size_bytes: float, fix: str) -> None:
    """Refuse a large allocation before it is made."""
    if size_bytes > MAX_WORKING_BYTES:
        raise InputError(
            f"{what} would take {size_bytes / 2**30:,.1f} GiB, "
            f"past the limit of {MAX_WORKING_BYTES / 2**30:g} GiB; {fix}"
        )


def _shown(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 200:
        return f"a number of {value.bit_length()} bits"
    return repr(value)[:80]


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
