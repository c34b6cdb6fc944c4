"""`m3e evaluate`: solvers and trained policies on the same instances and seeds."""

import collections
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit

from m3e_bench.cli.options import (
    CostModelOption,
    CostsOption,
    DurationOption,
    GroupSizeOption,
    JobsOption,
    JsonOption,
    LateOption,
    MaxDrawsOption,
    MissingCostsOption,
    ObjectiveOption,
    OverwriteOption,
    RayOption,
    ScenarioOption,
    SharingOption,
    TimeoutOption,
    UpdateOption,
    WorkersOption,
    WorkloadOption,
    comma_list,
    flag,
)
from m3e_bench.plain_text import printable

if TYPE_CHECKING:
    from m3e_bench.records import Run

_MOST_FAILURES = 10


_Platforms = Annotated[
    str | None, flag("NAMES", "Presets (S2, kv260, ...) or TOML files. A comma list compares them.", "S2")
]
_Bandwidths = Annotated[
    str | None, flag("GB/S", "Memory bandwidth, in GB/s. A comma list compares them.", "the platform's")
]
_Instances = Annotated[
    int | None, flag("COUNT", "Groups of jobs, or a scenario's arrivals, to draw with seeds from 0 up.", "1")
]
_Suite = Annotated[
    str | None,
    flag(
        "NAME", "quick, paper, hard, graphs, realtime, realtime-v2, or your own TOML file or folder.", "none"
    ),
]
_Split = Annotated[
    str | None,
    flag(
        "NAME",
        "A built-in suite's split, such as validation. In a scenario, the most jobs that share a run of "
        "operators: a number, auto or fastest.",
        "test; each tenant's",
    ),
]
_Every = Annotated[int, flag("N", "Run only every N-th instance.")]
_Limit = Annotated[int | None, flag("INSTANCES", "Run only this many instances, the first ones.", "all")]
_Solvers = Annotated[
    list[str] | None,
    flag(
        "METHODS",
        "A comma list of [LABEL=]NAME[:OPTION=VALUE...]. A name is a solver, nevergrad:Name or file.py:name. "
        "The options samples and seconds set that method's own budget.",
        "fcfs,lpt,magma,magma-plus; online rules and magma-plus in a scenario; or the suite's",
    ),
]
_Policies = Annotated[
    list[str] | None,
    flag(
        "FOLDERS",
        "A comma list of training runs to add, each as a greedy pass and as the best of several rollouts. "
        "LABEL=A+B+C makes one method of several.",
        "none",
    ),
]
_Samples = Annotated[
    int | None,
    flag(
        "MAPPINGS",
        "Mappings that each search may score.",
        "10000, or fewer in a large scenario; no limit with --seconds",
    ),
]
_Seconds = Annotated[float | None, flag("S", "Seconds that each search may take.", "no limit")]
_PolicySamples = Annotated[
    int | None,
    flag("ROLLOUTS", "Rollouts of which a policy keeps the best.", "64, or --samples if that is less"),
]
_Seeds = Annotated[int | None, flag("COUNT", "Solver seeds on each instance.", "1, or the suite's")]
_Out = Annotated[
    Path | None, flag("FOLDER", "Where to write the results.", "runs/evaluate-HASH, named by the inputs")
]


def evaluate(
    workload: WorkloadOption = None,
    scenario: ScenarioOption = None,
    duration: DurationOption = None,
    jobs: JobsOption = None,
    late: LateOption = None,
    platform: _Platforms = None,
    bandwidth: _Bandwidths = None,
    cost_model: CostModelOption = None,
    sharing: SharingOption = None,
    group_size: GroupSizeOption = None,
    instances: _Instances = None,
    max_draws: MaxDrawsOption = None,
    costs: CostsOption = None,
    allow_missing_costs: MissingCostsOption = False,
    suite: _Suite = None,
    split: _Split = None,
    every: _Every = 1,
    limit: _Limit = None,
    solvers: _Solvers = None,
    policy: _Policies = None,
    samples: _Samples = None,
    seconds: _Seconds = None,
    policy_samples: _PolicySamples = None,
    seeds: _Seeds = None,
    objective: ObjectiveOption = None,
    workers: WorkersOption = None,
    timeout: TimeoutOption = None,
    ray: RayOption = None,
    out: _Out = None,
    update: UpdateOption = False,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Compare solvers, policies or designs. A run that was stopped resumes, and methods can be added."""
    from m3e_bench.evaluation.cases import Selection, missing_kinds, subset
    from m3e_bench.evaluation.files import write_files
    from m3e_bench.evaluation.methods import choose_methods
    from m3e_bench.evaluation.scenarios import scenario_notes
    from m3e_bench.evaluation.summary import summary_data, summary_text
    from m3e_bench.runner import run_benchmark
    from m3e_bench.runner.keys import code_key, digest_of, instance_key

    selection = Selection(
        workload=None if workload is None else comma_list(workload),
        platform=None if platform is None else comma_list(platform),
        bandwidth=None if bandwidth is None else comma_list(bandwidth),
        scenario=scenario,
        duration=duration,
        cost_model=cost_model,
        sharing=sharing,
        group_size=group_size,
        instances=instances,
        costs=costs,
        allow_missing_costs=allow_missing_costs or None,
        suite=suite,
        split=split,
        jobs=jobs,
        late=late,
    )
    chosen = selection.load() if out is None or overwrite else selection.load_for(out)
    cases, notes = subset(chosen.cases, every, limit)
    objective = chosen.objective if objective is None else objective
    if samples is None and seconds is None:
        samples = chosen.samples
    names = chosen.solvers if solvers is None else _items(solvers)
    methods, policy_notes = choose_methods(names, _items(policy or []), samples, seconds, policy_samples)
    if out is None:
        inputs = [instance_key(case.instance) for case in cases], repr(methods), samples, seconds, seeds
        out = Path("runs", f"evaluate-{digest_of(*inputs, objective, code_key())[:8]}")
    run = run_benchmark(
        cases,
        methods,
        out,
        seeds=chosen.seeds if seeds is None else seeds,
        samples=samples,
        seconds=seconds,
        objective=objective,
        most_draws=max_draws,
        workers=workers,
        ray_address=ray,
        timeout=timeout,
        overwrite=overwrite,
        update=update,
        notes=scenario_notes(chosen.cases) + notes + missing_kinds(chosen.cases, cases) + policy_notes,
        write_more=write_files,
    )
    if as_json:
        document = {"format": "m3e-evaluation", "version": 1, "out": str(out), **summary_data(run)}
        print(json.dumps(document, allow_nan=False), flush=True)
    else:
        print(summary_text(run), flush=True)
    written = "results.csv, requests.csv" if run.has_requests else "results.csv"
    rest = f"Wrote {written}, trace.json and the mappings in {out}. Its report.html has every table."
    print(printable(rest), file=sys.stderr)
    _exit_on_failures(run)


def _items(lists: list[str]) -> list[str]:
    return [item for text in lists for item in comma_list(text)]


def _exit_on_failures(run: "Run") -> None:
    causes = collections.Counter((row.method, row.error) for row in run.rows if row.status != "ok")
    for (method, error), count in causes.most_common(_MOST_FAILURES):
        total = sum(row.method == method for row in run.rows)
        print(
            printable(f"error: {method} gave no result in {count:,} of {total:,}: {error}"), file=sys.stderr
        )
    if causes:
        raise Exit(1)
