"""A design run on the runner's workers, in a folder that it can resume from."""

import functools
import math
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from m3e_bench.design.answer import Recommendation, recommend
from m3e_bench.design.question import Question
from m3e_bench.design.space import Candidate
from m3e_bench.design.tables import cores_text
from m3e_bench.design.trial import OBJECTIVE, SCHEDULER, Judgement, Trial, judge_design, try_design
from m3e_bench.runner.benchmark import MAX_SEARCHES
from m3e_bench.runner.keys import digest_of, state_key
from m3e_bench.runner.packed_solver import pack_solver
from m3e_bench.runner.pool import Dispatcher, checked_workers, dispatching
from m3e_bench.runner.progress import RunProgress
from m3e_bench.runner.store import SearchLog
from m3e_bench.runner.task import FunctionTask, Outcome, Task
from m3e_env import InputError
from m3e_env.base.checks import MAX_SEED, whole_number
from m3e_env.base.errors import notify
from m3e_env.files.documents import Format
from m3e_env.files.run_folder import claim_folder

MAX_DESIGNS = 20_000
LOG_NAME = "trials.jsonl"
_FORMAT = Format("m3e-trials")
_MOST_AT_ONCE = 64  # workers; a round seldom has more designs


def run_design(
    question: Question,
    out: Path | None,
    write: Callable[[Recommendation, Path, Path], object],
    *,
    designs: int,
    seed: int = 0,
    most_draws: int | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    overwrite: bool = False,
) -> tuple[Recommendation, Path]:
    """Answer `question`, with the trials that `out` holds. `write(answer, stage, out)` adds the files."""
    designs, seed = (
        whole_number("--designs", designs, high=MAX_DESIGNS),
        whole_number("--seed", seed, 0, MAX_SEED),
    )
    most_draws = None if most_draws is None else whole_number("--max-draws", most_draws, high=MAX_SEARCHES)
    workers = checked_workers(workers, ray_address)
    trials = _StoredTrials(question, designs, seed, most_draws)
    out = Path("runs", f"design-{trials.inputs[:8]}") if out is None else out
    with claim_folder(out, "design", overwrite=overwrite, resume=True) as folder:
        trials.resume(trial_log(folder.reserve(LOG_NAME)))
        with dispatching(_MOST_AT_ONCE, trials.store, trials.progress, workers, ray_address) as dispatcher:
            trials.dispatcher = dispatcher
            answer = recommend(question, trials, designs, seed)
        with folder.staging() as stage:
            write(answer, stage, out)
        folder.finish()
    return answer, out


def trial_log(path: Path) -> SearchLog:
    return SearchLog(path, _FORMAT, _is_sound)


class _StoredTrials:
    """Runs only what the log lacks. The search is played again from its start, and so takes the same path."""

    dispatcher: Dispatcher
    _log: SearchLog

    def __init__(self, question: Question, designs: int, seed: int, most_draws: int | None) -> None:
        self._packed, self._solver = pickle.dumps(question.demand), pack_solver(SCHEDULER, {}, OBJECTIVE)
        self._designs, self._most_draws, self._asked = designs, most_draws, 0
        self._failure = ""
        self.inputs = digest_of(state_key(question.demand), repr(question[1:]), self._solver.key, seed)
        self.progress = RunProgress(designs, 0, "trials")

    def resume(self, log: SearchLog) -> None:
        self._log = log
        if not all(key.startswith(self.inputs) for key in log.outcomes):
            cause = "of another scenario, budget, seed or M3E source"
        elif sum(":search:" in key for key in log.outcomes) > self._designs:
            cause = f"of more than {self._designs:,} designs"
        else:
            if log.outcomes:
                notify(f"{log.path.parent} already holds {len(log.outcomes):,} trials")
            return
        raise InputError(
            f"{log.path.parent}: holds a search {cause}; choose another --out, or pass --overwrite"
        )

    def try_all(self, designs: Sequence[tuple[Candidate, float]], stage: str = "search") -> list[Trial]:
        found = self._results(stage, try_design, designs)
        return [Trial(*each) for each in found]

    def judge(self, design: Candidate, risk: float) -> Judgement:
        return Judgement.from_stored(
            self._results("verdict", judge_design, [(design, self._most_draws, risk)])[0]
        )

    def store(self, task: Task, outcome: Outcome) -> None:
        if outcome["status"] == "ok":
            self._log.add(task.key, outcome)
        else:
            self._failure = f"{task.title} failed ({outcome['error']}); run the same command to resume"

    def _results(
        self, stage: str, function: Callable[..., object], calls: Sequence[tuple[Any, ...]]
    ) -> list[Any]:
        keys = [f"{self.inputs}:{stage}:{digest_of(repr(arguments))}" for arguments in calls]
        tasks = [
            self._task(key, function, arguments)
            for key, arguments in zip(keys, calls, strict=True)
            if key not in self._log.outcomes
        ]
        self._asked += len(calls)
        self.progress.expect(max(self._designs, self._asked), len(calls) - len(tasks))
        self.dispatcher.run(tasks)
        if self._failure:
            raise InputError(self._failure)
        return [self._log.outcomes[key]["result"] for key in keys]

    def _task(self, key: str, function: Callable[..., object], arguments: tuple[Any, ...]) -> Task:
        title, call = f"the trial of {cores_text(arguments[0])}", functools.partial(function, *arguments)
        return FunctionTask(key, title, self._packed, self._solver, 0, 1, None, OBJECTIVE, None, call)


def _is_sound(outcome: Outcome) -> bool:
    try:
        result = outcome["result"]
        if len(result) == len(Trial._fields):
            return all(map(math.isfinite, result[:-1])) and isinstance(result[-1], str)
        return math.isfinite(Judgement.from_stored(result).missed)
    except (KeyError, TypeError, ValueError):
        return False
