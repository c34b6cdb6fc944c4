"""Runs for the report's tests: ones with given numbers, and one from real searches."""

import numpy as np

from agents import make_solver
from m3e_bench.records import Case, Method, Row, Run
from m3e_env.bound import lower_bound
from m3e_env.problem.instance import Instance
from m3e_env.search.counter import Improvement

TINY = Instance.from_tables([[60.0, 90.0], [40.0, 70.0]], [[1.0, 1.0], [1.0, 1.0]], 4.0)


def search(method, history, *, case="i0", seed=0, spent=None, **fields):
    """A row from (samples, seconds, value) records. It ends at `spent`, or else at its last record."""
    samples, seconds = spent or history[-1][:2]
    records = [Improvement(*record) for record in history]
    value = records[-1].value
    return Row(
        case, method, seed, makespan=value, value=value, samples=samples, seconds=seconds,
        history=records, queues=[[0], [1]], **fields,
    )  # fmt: skip


def run_of(values, *, bound=100.0, best_known=None, **fields):
    """`values[method]` is instances × seeds, or instances × checkpoints × seeds. NaN is a failed search."""
    arrays = {label: np.array(each, float) for label, each in values.items()}
    arrays = {label: each[:, None] if each.ndim == 2 else each for label, each in arrays.items()}
    instances, _, seeds = next(iter(arrays.values())).shape
    cases = [Case(f"i{index}", TINY, bound=bound, best_known=best_known) for index in range(instances)]
    methods = [Method(label, [label] * each.shape[1]) for label, each in arrays.items()]
    rows = [
        Row(f"i{index}", label, seed, checkpoint=checkpoint, status="failed", error="it broke")
        if np.isnan(value)
        else search(label, [(100, 1.0, float(value))], case=f"i{index}", seed=seed, checkpoint=checkpoint)
        for label, each in arrays.items()
        for (index, checkpoint, seed), value in np.ndenumerate(each)
    ]
    return Run(cases, methods, rows, seeds=list(range(seeds)), samples=100, **fields)


def searched_run(solvers, *, objective="makespan", names=("conv", "fc"), **fields):
    """Real searches on two groups of jobs at two bandwidths. `names` name the jobs, tenants and all else."""
    rng, jobs, cases = np.random.default_rng(0), 12, []
    for group in range(2):
        tables = rng.uniform(50, 400, (jobs, 3)), rng.uniform(0, 4, (jobs, 3))
        energy, macs = rng.uniform(1e-6, 1e-5, (jobs, 3)), rng.uniform(1e3, 1e4, jobs)
        labels = [names[job % len(names)] for job in range(jobs)]
        for bandwidth in (1.0, 8.0):
            instance = Instance.from_tables(
                *tables, bandwidth, energy=energy, macs=macs, job_names=labels, tenants=labels,
                core_names=labels[:3], notices=names,
            )  # fmt: skip
            tags = {"workload": names[group], "platform": names[-1]}
            name = f"{names[0]} {len(cases)}"
            cases.append(
                Case(name, instance, suite=names[0], split="test", labels=tags, bound=lower_bound(instance))
            )
    rows = []
    for case in cases:
        for label, solver in solvers.items():
            for seed in (0, 1):
                result = make_solver(solver).solve(
                    case.instance, 300, seed, objective=objective, progress=False
                )
                kept = {
                    key: getattr(result, key)
                    for key in ("makespan", "value", "samples", "seconds", "history")
                }
                rows.append(Row(case.name, label, seed, queues=result.mapping.queues, **kept))
    methods = [Method(label, [solver]) for label, solver in solvers.items()]
    return Run(cases, methods, rows, seeds=(0, 1), samples=300, objective=objective, **fields)


def solved_run(cases, solvers, objective="misses", samples=20):
    """Real searches in this process. `solvers` maps each method's label to a solver's name."""
    rows = []
    for case in cases:
        for label, solver in solvers.items():
            result = make_solver(solver).solve(case.instance, samples, objective=objective, progress=False)
            kept = ("makespan", "value", "samples", "seconds", "history", "online", "details")
            found = {"queues": result.mapping.queues, "not_before": result.mapping.not_before}
            rows.append(Row(case.name, label, 0, **found, **{key: getattr(result, key) for key in kept}))
    methods = [Method(label, [solver]) for label, solver in solvers.items()]
    return Run(cases, methods, rows, samples=samples, objective=objective)
