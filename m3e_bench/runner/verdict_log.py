"""The verdicts that a run asks for, and the log that keeps each as it ends."""

import pickle
from pathlib import Path

from m3e_bench.records import Run
from m3e_bench.runner.keys import digest_of, instance_key, state_key
from m3e_bench.runner.packed_solver import PackedSolver
from m3e_bench.runner.store import SearchLog
from m3e_bench.runner.task import Outcome, VerdictTask
from m3e_bench.verdicts import Verdict, default_cap
from m3e_env.files.documents import Format

VERDICTS_NAME = "verdicts.jsonl"
_FORMAT = Format("m3e-verdicts")


def verdict_log(path: Path) -> SearchLog:
    return SearchLog(path, _FORMAT, _is_sound)


def verdict_tasks(
    plan: Run, solvers: dict[str, list[PackedSolver]], most_draws: int | None, timeout: float | None
) -> dict[tuple[str, str], VerdictTask]:
    """For each design of a random scenario, by its first case, and each online method."""
    firsts = {case.source: case for case in reversed(plan.cases) if case.source and case.source.draws}
    tasks = {}
    for source, case in reversed(firsts.items()):
        packed, cap = pickle.dumps(source), default_cap(case.instance) if most_draws is None else most_draws
        for label, made in solvers.items():
            if cap and all(solver.online for solver in made):
                inputs = instance_key(source.pool), state_key(source.scenario), [each.key for each in made]
                key = digest_of(*inputs, plan.objective, plan.seeds[0], cap)
                title = f"{label!r} on the draws of {case.name!r}"
                tasks[case.name, label] = VerdictTask(
                    key, title, packed, made[0], plan.seeds[0], 1, None, plan.objective, timeout, made, cap
                )
    return tasks


def verdicts_in(log: SearchLog, tasks: dict[tuple[str, str], VerdictTask]) -> dict[str, dict[str, Verdict]]:
    """As `Run.verdicts` has them. A task that failed has none, nor has one whose draws were all empty."""
    verdicts: dict[str, dict[str, Verdict]] = {}
    for (case, label), task in tasks.items():
        if stored := log.outcomes.get(task.key, {}).get("verdict"):
            verdicts.setdefault(case, {})[label] = Verdict.from_stored(stored)
    return verdicts


def _is_sound(outcome: Outcome) -> bool:
    try:
        if outcome["verdict"] is not None:
            Verdict.from_stored(outcome["verdict"])
    except (KeyError, TypeError, ValueError):
        return False
    return isinstance(outcome.get("files", {}), dict)
