"""Calling HiGHS, SciPy's solver of linear programs, and proving a bound from its answer."""

import math
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.errors import notify


def on_one_thread(solve: Callable[..., Any], *arguments: Any, options: dict[str, Any], **named: Any) -> Any:
    """Call `linprog` or `milp` with no worker threads, whatever else the process has asked of HiGHS.

    HiGHS keeps a pool of workers for each thread that calls it, and refuses to change the pool's size. A
    forked child inherits the pool without its workers, and would wait for them for ever. A new thread
    has no pool yet.
    """
    with warnings.catch_warnings(), ThreadPoolExecutor(1) as thread:
        warnings.filterwarnings("ignore", "Unrecognized options")  # SciPy passes `threads` on, with a remark
        return thread.submit(solve, *arguments, options={**options, "threads": 1}, **named).result()


def solve_program(*arguments: Any, seconds: float = math.inf, **named: Any) -> Any | None:
    """The result of `linprog`, or None if it found no optimum. Only a lack of `seconds` passes in silence."""
    from scipy import optimize

    found = on_one_thread(optimize.linprog, *arguments, options={"time_limit": seconds}, **named)
    if not found.success and not (found.status == 1 and seconds < math.inf):
        notify(f"a linear program was not solved, so a lower bound is weaker than usual: {found.message}")
    return found if found.success else None


class LinearProgram:
    """Variables from zero to a limit, and rows that say Σ weight × variable ≤ room."""

    def __init__(self) -> None:
        self._limits: Floats = np.empty(0)
        self._room: Floats = np.empty(0)
        self._entries: list[list[np.ndarray]] = []

    def variables(self, limits: ArrayLike) -> Ints:
        first, self._limits = len(self._limits), np.append(self._limits, limits)
        return np.arange(first, len(self._limits))

    def rows(self, room: ArrayLike) -> Ints:
        first, self._room = len(self._room), np.append(self._room, room)
        return np.arange(first, len(self._room))

    def add(self, rows: ArrayLike, variables: ArrayLike, weights: ArrayLike) -> None:
        """Terms, whose three arrays are broadcast together."""
        self._entries.append([part.ravel() for part in np.broadcast_arrays(rows, variables, weights)])

    def proven_least(self, variable: int) -> float:
        """A value that `variable` is never below: its minimum, or zero if that was not found.

        Any duals that are not negative prove a bound, so HiGHS's tolerances cannot make it too high.
        """
        from scipy import sparse

        rows, columns, weights = map(np.concatenate, zip(*self._entries, strict=True))
        matrix = sparse.csr_array((weights, (rows, columns)), (len(self._room), len(self._limits)))
        cost = (np.arange(len(self._limits)) == variable).astype(float)
        found = solve_program(cost, matrix, self._room, method="highs-ipm")
        if found is None:
            return 0.0
        duals = np.maximum(-found.ineqlin.marginals, 0.0)
        return float(np.minimum(cost + duals @ matrix, 0.0) @ self._limits - duals @ self._room)
