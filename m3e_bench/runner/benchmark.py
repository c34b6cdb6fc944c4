"""Running every method on every case, into a folder that can be resumed and added to."""

import collections
import dataclasses
import pickle
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from m3e_bench.records import Case, Method, Run, Scalar
from m3e_bench.runner import machine
from m3e_bench.runner.keys import digest_of, instance_key
from m3e_bench.runner.own_files import changed_files
from m3e_bench.runner.packed_solver import PackedSolver, pack_solver
from m3e_bench.runner.pool import checked_workers, dispatching
from m3e_bench.runner.progress import RunProgress
from m3e_bench.runner.results_table import RESULTS_NAME, write_results
from m3e_bench.runner.run_file import read_settings, save_run, searches_of
from m3e_bench.runner.store import LOG_NAME, SearchLog, row_of
from m3e_bench.runner.task import Outcome, Task, VerdictTask, holds_up
from m3e_bench.runner.verdict_log import VERDICTS_NAME, verdict_log, verdict_tasks, verdicts_in
from m3e_env import InputError
from m3e_env.base.checks import MAX_SEED, positive_number, whole_number
from m3e_env.base.errors import notify
from m3e_env.bound import bound_of
from m3e_env.files.run_folder import claim_folder
from m3e_env.files.storage import PathLike
from m3e_env.problem.instance import checked_instance
from m3e_env.problem.objectives import Objective, default_objective

MAX_SEARCHES = 1_000_000


def run_benchmark(
    cases: Iterable[Case],
    methods: Iterable[Method | str],
    out: PathLike,
    *,
    seeds: int | Sequence[int] = 1,
    samples: int | None = None,
    seconds: float | None = None,
    objective: str | None = None,
    most_draws: int | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    timeout: float | None = None,
    overwrite: bool = False,
    update: bool = False,
    notes: Sequence[str] = (),
    write_more: Callable[[Run, Path], object] | None = None,
) -> Run:
    """Run the searches that `out` does not hold yet, and write `results.csv` there.

    Results in `out` that this run has no place for are an error, unless `update` or `overwrite` is set.

    Args:
        cases: The instances.
        methods: What to run on each. A solver's name will do for a `Method`.
        out: The run's folder.
        seeds: The solvers' seeds, as a count or a list.
        samples: How many mappings a search may score, unless its method has a budget of its own.
        seconds: Likewise, the seconds that it may take.
        objective: What is minimised. By default, what the instances are about.
        most_draws: The cap on the draws for each verdict on cases with a random `source`, or 0 for no
            verdicts. By default 3,000, and fewer where that would pass 20 million jobs.
        workers: How many searches run at once, each in a process of its own. By default, one a CPU.
        ray_address: A Ray cluster to run them on.
        timeout: The seconds after which a search is killed, and recorded as timed out.
        overwrite: Drop all the results in `out`.
        update: Drop only those that this run has no place for.
        notes: What a reader of the report must know.
        write_more: `write_more(run, folder)` adds files, such as the report, which then belong to the run
            like its own.
    """
    cases = list(cases)
    if not all(isinstance(case, Case) for case in cases):
        raise InputError("give each instance a name, as in Case('mine', instance)")
    objective = common_objective(cases) if objective is None else objective
    plan = Run(
        cases,
        [method if isinstance(method, Method) else Method(method) for method in methods],
        (),
        seeds=_checked_seeds(seeds),
        samples=None if samples is None else whole_number("samples", samples),
        seconds=None if seconds is None else positive_number("seconds", seconds),
        objective=objective,
        notes=tuple(notes),
    )
    timeout = None if timeout is None else positive_number("timeout", timeout)
    most_draws = None if most_draws is None else whole_number("the most draws", most_draws, 0, MAX_SEARCHES)
    _check_plan(plan, timeout)
    workers = checked_workers(workers, ray_address)
    instances = [case.instance for case in plan.cases]
    solvers = {
        method.label: [pack_solver(name, method.options, objective, instances) for name in method.solvers]
        for method in plan.methods
    }
    tasks = _tasks(plan, solvers, timeout)
    keys = [task.key for task in tasks]
    judging = verdict_tasks(plan, solvers, most_draws, timeout)
    asked = {task.key: task for task in judging.values()}

    with claim_folder(out, "benchmark", overwrite=overwrite, resume=True) as folder:
        log = SearchLog(folder.reserve(LOG_NAME))
        folder.reserve(RESULTS_NAME)  # a clash with a user's file is found before the work, not after
        _drop_unsound(plan, keys, log)
        verdicts, failures = verdict_log(folder.reserve(VERDICTS_NAME)), []
        outdated = _outdated(tasks, log, update) | _outdated(list(asked.values()), verdicts, update)
        # Verdicts go first: they may be known as outdated only through the searches.
        verdicts.forget(
            key for key, task in asked.items() if outdated & {each.key for each in task.checkpoints}
        )
        log.forget(task.key for task in tasks if task.solver.key in outdated)
        pending = _pending(tasks, log, update)
        bounded = [_with_bound(case, plan.goal) for case in plan.cases]
        pending = _interleaved([task for key, task in asked.items() if key not in verdicts.outcomes], pending)

        def store(task: Task, outcome: Outcome) -> None:
            if not isinstance(task, VerdictTask):
                log.add(task.key, outcome)
            elif outcome["status"] == "ok":
                verdicts.add(task.key, outcome)
            else:
                failures.append(f"There is no verdict for {task.title}: {outcome['error']}")

        if pending:
            total = len({*keys, *asked})
            progress = RunProgress(total, total - len(pending))
            with dispatching(len(pending), store, progress, workers, ray_address) as dispatcher:
                dispatcher.run(pending, last=True)
            versions = machine.versions()
            hardware = machine.hardware(dispatcher.workers, on_ray=ray_address is not None)
        else:
            versions, hardware = _earlier_machine(folder.path)
        searches = zip(searches_of(bounded, plan.methods, plan.seeds), keys, strict=True)
        rows = [
            row_of(case.name, method.label, checkpoint, seed, log.outcomes[key])
            for (case, method, checkpoint, seed), key in searches
        ]
        training = {
            label: records
            for label, made in solvers.items()
            if (records := [solver.training for solver in made if solver.training])
        }
        run = dataclasses.replace(
            plan,
            cases=bounded,
            rows=rows,
            training=training,
            versions=versions,
            hardware=hardware,
            notes=(*plan.notes, *sorted(failures)),
            verdicts=verdicts_in(verdicts, judging),
        )
        with folder.staging(replace_all=True) as stage:
            log.write_copy(stage / LOG_NAME, keys)
            if kept := [key for key in verdicts.outcomes if not update or key in asked]:
                verdicts.write_copy(stage / VERDICTS_NAME, kept)
            save_run(run, keys, stage)
            write_results(run, stage)
            if write_more is not None:
                write_more(run, stage)
        folder.finish()
    return run


def common_objective(cases: Sequence[Case]) -> str:
    """What the instances are about. Some draws of one scenario may lack deadlines that others have."""
    instances = [checked_instance(case.instance) for case in cases]
    timed = [case.instance for case in cases if case.has_deadlines]
    richest = timed or [each for each in instances if "requests" in each.features] or instances
    return default_objective(richest[0]) if richest else "makespan"


def _checked_seeds(seeds: int | Sequence[int]) -> tuple[int, ...]:
    if not isinstance(seeds, Iterable):
        return tuple(range(whole_number("seeds", seeds, high=MAX_SEARCHES)))
    return tuple(whole_number("a seed", seed, 0, MAX_SEED) for seed in seeds)


def _check_plan(plan: Run, timeout: float | None) -> None:
    named: dict[str, Sequence[object]] = {
        "case": [case.name for case in plan.cases],
        "method": [method.label for method in plan.methods],
        "seed": plan.seeds,
    }
    for kind, names in named.items():
        if not names:
            raise InputError(f"a run needs at least one {kind}")
        name, count = collections.Counter(names).most_common(1)[0]
        if count > 1:
            raise InputError(f"the {kind} {name!r:.80} is given twice; each needs a name of its own")
    searches = len(plan.cases) * len(plan.seeds) * sum(len(method.solvers) for method in plan.methods)
    whole_number("the number of searches", searches, high=MAX_SEARCHES)
    for case in plan.cases:
        plan.goal.check(checked_instance(case.instance))
    for method in plan.methods:
        samples, seconds = plan.budget(method)
        if samples is None and timeout and seconds and timeout <= seconds:
            raise InputError(
                f"the timeout must be above the {seconds:g} seconds that {method.label} is given"
            )


def _tasks(plan: Run, solvers: dict[str, list[PackedSolver]], timeout: float | None) -> list[Task]:
    packed = {case: (pickle.dumps(case.instance), instance_key(case.instance)) for case in plan.cases}
    tasks = []
    for case, method, checkpoint, seed in searches_of(plan.cases, plan.methods, plan.seeds):
        solver, (instance, contents) = solvers[method.label][checkpoint], packed[case]
        samples, seconds = plan.budget(method)
        if samples is None and seconds is None:
            samples = solver.default_samples
        key = digest_of(contents, solver.key, samples, seconds, seed, plan.objective)
        title = f"{method.label!r} on {case.name!r} with seed {seed}"
        tasks.append(Task(key, title, instance, solver, seed, samples, seconds, plan.objective, timeout))
    return tasks


def _drop_unsound(plan: Run, keys: Sequence[str], log: SearchLog) -> None:
    """A stored result counts only once its mapping has been scored again."""
    cases = {
        key: search[0]
        for search, key in zip(searches_of(plan.cases, plan.methods, plan.seeds), keys, strict=True)
    }
    unsound = [
        key
        for key, outcome in log.outcomes.items()
        if key in cases
        and outcome["status"] == "ok"
        and not holds_up(outcome, cases[key].instance, plan.objective)
    ]
    for key in unsound:
        del log.outcomes[key]
    if unsound:
        notify(f"{log.path}: the simulator does not confirm {len(unsound):,} of its results, which run again")


def _outdated(tasks: Sequence[Task], log: SearchLog, update: bool) -> set[str]:
    """The keys of the solvers whose weights or modules have changed since they gave a result in `log`."""
    own = [task for task in tasks if task.solver.own_source and task.key in log.outcomes]
    changed = changed_files({task.key: log.outcomes[task.key].get("files", {}) for task in own})
    if changed and not update:
        task = next(task for task in own if task.key in changed)
        raise InputError(
            f"{log.path.parent}: {changed[task.key]} has changed since {task.solver.name} read it; "
            "choose another --out, or pass --update to run that method again"
        )
    return {task.solver.key for task in own if task.key in changed}


def _pending(tasks: Sequence[Task], log: SearchLog, update: bool) -> list[Task]:
    """The tasks without a result. Those that failed or timed out are tried again."""
    wanted = {task.key: task for task in tasks}
    finished = {key for key, outcome in log.outcomes.items() if outcome["status"] == "ok"}
    if (unwanted := len(finished - wanted.keys())) and not update:
        raise InputError(
            f"{log.path.parent}: this run would drop {unwanted:,} of the {len(finished):,} results there, "
            "which it does not ask for, or whose inputs or M3E source have changed; "
            "choose another --out, or pass --update to drop those, or --overwrite to drop all"
        )
    if reused := len(finished & wanted.keys()):
        notify(f"{log.path.parent} already holds {reused:,} of the {len(wanted):,} searches")
    return [task for key, task in wanted.items() if key not in finished]


def _interleaved(*kinds: Sequence[Task]) -> list[Task]:
    """Each kind spread evenly, so that the pace so far tells the time that is left."""
    placed = [(index / len(tasks), task) for tasks in kinds for index, task in enumerate(tasks)]
    return [task for _, task in sorted(placed, key=lambda pair: pair[0])]


def _with_bound(case: Case, goal: Objective) -> Case:
    """With a bound on the run's objective or, if that has none, a group's on its makespan."""
    wanted = goal.name if goal.bounded else "makespan"
    if case.objective != wanted:
        case = dataclasses.replace(case, bound=None, bound_method="", best_known=None, objective=wanted)
    if case.bound is not None or (not goal.bounded and case.instance.features):
        return case
    value, method = bound_of(case.instance, wanted)
    return dataclasses.replace(case, bound=value, bound_method=method)


def _earlier_machine(folder: Path) -> tuple[dict[str, str], dict[str, Scalar]]:
    """With nothing left to run, the machine to name is the one that ran the searches."""
    try:
        stored = read_settings(folder)
    except InputError:  # the run was stopped after its last search
        return machine.versions(), machine.hardware(1, on_ray=False)
    return stored["versions"], stored["hardware"]
