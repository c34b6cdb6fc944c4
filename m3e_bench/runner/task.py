"""One search, or one verdict: what a worker is sent, and what it sends back."""

import pickle
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from m3e_bench.records import Scalar, Status
from m3e_bench.runner.own_files import watching
from m3e_bench.runner.packed_solver import PackedSolver
from m3e_bench.verdicts import judge
from m3e_env import InputError, Instance, Mapping, Result, SampleCounter, Schedule, Solver, simulate
from m3e_env.search.solver import warm_up_search

Outcome = dict[str, Any]  # a Row's fields from `status` on, in JSON's types, and the `files` that it read
INTERRUPTED = "interrupted"  # the status of an outcome that is shown, but never stored
_HEARTBEAT_SECONDS = 0.5


@dataclass(frozen=True)
class Task:
    key: str
    title: str
    instance: bytes  # pickled once for all of a case's tasks
    solver: PackedSolver
    seed: int
    samples: int | None
    seconds: float | None
    objective: str
    timeout: float | None


@dataclass(frozen=True)
class VerdictTask(Task):
    """Its `instance` is a generator. Each draw goes to one of the method's checkpoints, chosen by chance."""

    checkpoints: Sequence[PackedSolver]
    most_draws: int


@dataclass(frozen=True)
class FunctionTask(Task):
    """Its outcome has the `result` of `function(instance, solver, on_start)`, in JSON's types."""

    function: Callable[[bytes, Solver, Callable[[], None]], object]


def failure(task: Task, status: Status, error: str, seconds: float = 0.0) -> Outcome:
    kind = {"reads_tables": bool(task.solver.reads_tables), "online": bool(task.solver.online)}
    return {"status": status, "seconds": seconds, **kind, "error": error[:1000]}


def perform(task: Task, on_start: Callable[[], None], on_progress: Callable[[float], None]) -> Outcome:
    """Run the search. `on_start` follows all loading; `on_progress` is called while samples are taken."""
    if task.solver.own_source is None:
        return _performed(task, on_start, on_progress)
    with watching(task.solver.own_source) as files:
        outcome = _performed(task, on_start, on_progress)
    return outcome | {"files": files} if files and outcome["status"] == "ok" else outcome


def _performed(task: Task, on_start: Callable[[], None], on_progress: Callable[[float], None]) -> Outcome:
    next_beat, samples_seen = _HEARTBEAT_SECONDS, 0

    def beat(counter: SampleCounter) -> None:
        nonlocal next_beat, samples_seen
        if counter.seconds >= next_beat and counter.samples > samples_seen:
            next_beat, samples_seen = counter.seconds + _HEARTBEAT_SECONDS, counter.samples
            on_progress(counter.fraction_spent)

    try:
        if isinstance(task, VerdictTask):
            return _judged(task, on_start)
        if isinstance(task, FunctionTask):
            return {"status": "ok", "result": task.function(task.instance, task.solver.make(), on_start)}
        instance = pickle.loads(task.instance)
        solver = task.solver.make()
        warm_up_search(solver, instance, task.objective)  # compiling must not count against the timeout
        on_start()
        result = solver.solve(
            instance, task.samples, task.seed, seconds=task.seconds, objective=task.objective, progress=beat
        )
        return _confirmed(task, result)
    except (Exception, SystemExit) as error:
        return failure(task, "failed", _describe(error))


def _judged(task: VerdictTask, on_start: Callable[[], None]) -> Outcome:
    solvers, rng = [each.make() for each in task.checkpoints], np.random.default_rng(task.seed)
    source = pickle.loads(task.instance)
    warm_up_search(solvers[0], source(0), task.objective)

    def schedule(instance: Instance) -> Schedule:
        solver, seed = solvers[rng.integers(len(solvers))], int(rng.integers(2**32))
        on_start()  # the timeout is for each draw
        return one_pass(solver, instance, task.objective, seed)

    verdict = judge(source, schedule, task.most_draws)
    return {"status": "ok", "verdict": verdict and verdict.stored()}


def one_pass(solver: Solver, instance: Instance, objective: str, seed: int = 0) -> Schedule:
    """What an online solver makes of one draw."""
    result = solver.solve(instance, 1, seed, objective=objective, progress=False)
    if result.interrupted:
        raise KeyboardInterrupt
    return simulate(instance, result.mapping)


def holds_up(outcome: Outcome, instance: Instance, objective: str) -> bool:
    """Whether the simulator gives a stored search's mapping the scores that are stored with it."""
    try:
        schedule = simulate(instance, Mapping(outcome["queues"], outcome["not_before"] or None))
    except InputError:
        return False
    scores = {"makespan": schedule.makespan, "value": schedule.value(objective)}
    return all(_agrees(outcome[name], score) for name, score in scores.items())


def _agrees(claimed: float, simulated: float) -> bool:
    return abs(claimed - simulated) <= 1e-9 * simulated


def _confirmed(task: Task, result: Result) -> Outcome:
    """The outcome, with scores from the simulator and not from the solver's word."""
    schedule = simulate(pickle.loads(task.instance), result.mapping)
    value = schedule.value(task.objective)
    if not _agrees(result.value, value):
        raise InputError(f"it reported {result.value:.9g}, but the simulator gives {value:.9g}")
    if task.samples is not None and result.samples > task.samples:
        raise InputError(f"it took {result.samples:,} samples of the {task.samples:,} allowed")
    return {
        "status": INTERRUPTED if result.interrupted else "ok",
        "makespan": float(schedule.makespan),
        "value": float(value),
        "samples": int(result.samples),
        "seconds": float(result.seconds),
        "history": [[int(at), round(float(time), 7), float(best)] for at, time, best in result.history],
        "queues": result.mapping.queues,
        "not_before": result.mapping.not_before or [],
        "online": bool(result.online),
        "reads_tables": bool(result.reads_tables),
        "proven_optimal": bool(result.proven_optimal),
        "details": {str(name): _scalar(detail) for name, detail in result.details.items()},
    }


def _scalar(detail: object) -> Scalar:
    detail = detail.item() if isinstance(detail, np.generic) else detail
    if isinstance(detail, str | int) or (isinstance(detail, float) and np.isfinite(detail)):
        return detail
    return str(detail)


def _describe(error: BaseException) -> str:
    if isinstance(error, InputError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})"
