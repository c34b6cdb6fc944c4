"""`m3e study`."""

import json
import sys
from typing import Annotated

from typer import Argument, Exit

from m3e_bench.cli.options import (
    JsonOption,
    MaxDrawsOption,
    OutOption,
    OverwriteOption,
    RayOption,
    TimeoutOption,
    UpdateOption,
    WorkersOption,
    comma_list,
    flag,
)
from m3e_bench.plain_text import printable

_OWN = "the study's own"


def study(
    names: Annotated[
        list[str],
        Argument(
            metavar="NAME...",
            help="methods, convergence, bandwidth, platforms, flexible, group-size, ablation, warm-start, "
            "jobs, load, or all.",
        ),
    ],
    out: OutOption,
    instances: Annotated[int | None, flag("GROUPS", "Groups of jobs in each setting.", _OWN)] = None,
    seeds: Annotated[int | None, flag("COUNT", "Solver seeds on each group.", _OWN)] = None,
    samples: Annotated[
        int | None, flag("MAPPINGS", "Mappings that each search may score.", "10000; 1000 in load")
    ] = None,
    solvers: Annotated[
        str | None,
        flag(
            "NAMES",
            "A comma list of the solvers in methods, convergence, bandwidth, group-size and load.",
            _OWN,
        ),
    ] = None,
    skip: Annotated[
        str | None, flag("NAMES", "Solvers to leave out of those, such as ppo,a2c.", "none")
    ] = None,
    cost_model: Annotated[
        str | None, flag("NAME", "maestro, traffic or traffic-v2.", "maestro; traffic-v2 in load")
    ] = None,
    scenario: Annotated[str, flag("SPEC", "The scenario of load, as m3e evaluate takes it.")] = "serving",
    platform: Annotated[str, flag("NAME", "The chip of load: a preset or a TOML file.")] = "S2",
    bandwidth: Annotated[float | None, flag("GB/S", "That chip's bandwidth, in GB/s.", "its own")] = None,
    max_draws: MaxDrawsOption = None,
    workers: WorkersOption = None,
    timeout: TimeoutOption = None,
    ray: RayOption = None,
    update: UpdateOption = False,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run studies, each with its figure and CSV. A study that was stopped resumes."""
    from m3e_bench.studies.catalogue import run_studies

    outcomes = run_studies(
        names,
        out,
        instances=instances,
        seeds=seeds,
        samples=samples,
        cost_model=cost_model,
        scenario=scenario,
        platform=platform,
        bandwidth=bandwidth,
        max_draws=max_draws,
        solvers=None if solvers is None else comma_list(solvers),
        skip=comma_list(skip or ""),
        workers=workers,
        ray_address=ray,
        timeout=timeout,
        overwrite=overwrite,
        update=update,
    )
    document, failed = {}, 0
    for outcome in outcomes:
        files = [str(path) for path in outcome.files]
        document[outcome.name] = {"files": files, "failed": outcome.failed, "rows": outcome.records}
        failed += outcome.failed
        if not as_json:
            print(f"{outcome.name}: {printable(', '.join(files))}", flush=True)
    if as_json:
        print(json.dumps({"format": "m3e-studies", "version": 1, "studies": document}, allow_nan=False))
    if failed:
        print(f"error: {failed:,} searches gave no result; results.csv in each run says why", file=sys.stderr)
        raise Exit(1)
