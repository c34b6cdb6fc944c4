"""`cp-sat` as a solver."""

import contextlib
from concurrent import futures
from types import ModuleType
from typing import Any

import numpy as np

from agents.cp_sat.model import SchedulingModel
from m3e_env import InputError, Instance, SampleCounter, Solver
from m3e_env.base.checks import whole_number
from m3e_env.base.errors import import_extra
from m3e_env.bound.paths import bandwidth_can_bind
from m3e_env.problem.instance import FEATURES
from m3e_env.search.counter import BudgetExhausted

MAX_PAIRS = 100_000  # jobs × cores
_WORK_A_SAMPLE = 1e-3  # in CP-SAT's deterministic time, whose unit is about a second
_PROOF_TOLERANCE = 1e-6  # the model's steps round every time


class CpSat(Solver):
    """OR-Tools' CP-SAT. The simulator scores each plan that it finds, and that is a sample.

    A budget in samples also limits its work, to about a millisecond for each, in a way that a seed repeats.

    Args:
        workers: Its threads. With more than one, it takes more than the one core that other solvers get.
    """

    name = "cp-sat"
    objectives = ("makespan", "energy", "misses", "antt")
    supported_features = FEATURES

    def __init__(self, *, workers: int = 1) -> None:
        self._workers = whole_number("workers", workers, high=1024)

    def warm_up(self) -> None:
        _library()

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        if instance.latency.size > MAX_PAIRS:
            raise InputError(
                f"cp-sat takes at most {MAX_PAIRS:,} jobs × cores, and this instance has "
                f"{instance.latency.size:,}; use magma-plus"
            )
        problem, seed = SchedulingModel(_library(), instance, counter.objective), int(rng.integers(2**31))
        work = (counter.max_samples or np.inf) * _WORK_A_SAMPLE
        engine, status = self._run(problem, counter, seed, work)
        counter.details["status"] = status.lower()
        if not counter.samples:
            counter.details["status"] = "no plan in time, so each job is on its fastest core"
            counter.score_genomes([instance.times_alone().argmin(axis=1)], [instance.graph.order.argsort()])
        elif not bandwidth_can_bind(instance):
            bound = engine.best_objective_bound * problem.worth
            counter.proven_optimal = bool(counter.best_value <= bound * (1.0 + _PROOF_TOLERANCE))
        if status == "OPTIMAL" and counter.objective == "misses" and not counter.exhausted:
            problem.keep_misses_of(engine)
            problem.minimise_antt()
            self._run(problem, counter, seed, max(work - engine.deterministic_time, 0.0))

    def _run(
        self, problem: SchedulingModel, counter: SampleCounter, seed: int, work: float
    ) -> tuple[Any, str]:
        cp_model = _library()

        class Scoring(cp_model.CpSolverSolutionCallback):  # type: ignore[name-defined]
            def on_solution_callback(self) -> None:
                for plan in problem.plans(self)[: counter.remaining]:
                    with contextlib.suppress(BudgetExhausted):
                        counter.score(plan)

        engine = cp_model.CpSolver()
        settings = engine.parameters
        settings.num_workers, settings.random_seed, settings.catch_sigint_signal = self._workers, seed, False
        settings.interleave_search = True  # its whole portfolio takes turns, in an order that repeats
        settings.max_deterministic_time = work
        if counter.max_seconds is not None:
            settings.max_time_in_seconds = max(counter.max_seconds - counter.seconds, 0.0)
        with futures.ThreadPoolExecutor(1) as thread:  # the main thread stays free to hear Ctrl-C
            running = thread.submit(engine.solve, problem.model, Scoring())
            while not futures.wait([running], timeout=0.01).done:
                if counter.exhausted or counter.stopped:
                    engine.stop_search()
        return engine, engine.status_name(running.result())


def _library() -> ModuleType:
    return import_extra("ortools.sat.python.cp_model", "cp-sat", "the solver cp-sat")
