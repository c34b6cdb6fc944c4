"""`m3e design`: from a scenario and a budget to a chip."""

import json
from pathlib import Path
from typing import Annotated

from m3e_bench.cli.options import (
    DurationOption,
    JsonOption,
    OverwriteOption,
    RayOption,
    WorkersOption,
    comma_list,
    flag,
)

_Scenario = Annotated[
    str,
    flag("SPEC", "The work, with deadlines: a TOML or XRBench file, a built-in scenario, or models.", False),
]
_Pes = Annotated[int, flag("COUNT", "The most PEs, in all the cores together.", False)]
_Buffer = Annotated[str, flag("SIZE", "The most buffer bytes in all the cores, as in 1152KB or 2MB.", False)]
_Bandwidths = Annotated[
    str | None, flag("GB/S", "A comma list of the memory bandwidths on offer, in GB/s.", "the base chip's")
]
_Base = Annotated[
    str | None,
    flag(
        "NAME", "A base chip, whose clock, energy and calibrated constants carry over.", "1 GHz, and defaults"
    ),
]
_Dataflows = Annotated[
    str | None, flag("NAMES", "A comma list of those that cores may have.", "all, and dpu if the base has it")
]
_MaxCores = Annotated[int, flag("COUNT", "The most cores.")]
_Jobs = Annotated[str | None, flag("COUNT", "Fix every tenant's jobs: a number, auto or layers.", "searched")]
_Split = Annotated[
    str | None, flag("COUNT", "Fix every tenant's split: a number, auto or fastest.", "searched")
]
_Designs = Annotated[int, flag("COUNT", "How many designs to try. A finished run goes on to a higher count.")]
_Seed = Annotated[int, flag("NUMBER", "The search's seed. The draws of the scenario stay the same.")]
_MaxDraws = Annotated[
    int | None, flag("COUNT", "The most fresh draws for a verdict.", "3000, or fewer in a large scenario")
]
_Out = Annotated[
    Path | None, flag("FOLDER", "Where to write the results.", "runs/design-HASH, named by the inputs")
]


def design(
    scenario: _Scenario,
    pes: _Pes,
    buffer: _Buffer,
    bandwidth: _Bandwidths = None,
    platform: _Base = None,
    duration: DurationOption = None,
    dataflows: _Dataflows = None,
    max_cores: _MaxCores = 16,
    jobs: _Jobs = None,
    split: _Split = None,
    designs: _Designs = 400,
    seed: _Seed = 0,
    max_draws: _MaxDraws = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
    out: _Out = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find the chip that keeps a scenario on time with the least bandwidth, and then the least energy."""
    from m3e_bench.design.output import screen, source_of, write_files
    from m3e_bench.design.question import pose
    from m3e_bench.design.run import run_design
    from m3e_bench.design.space import Budget
    from m3e_bench.design.tables import answer_data
    from m3e_bench.evaluation.cases import parsed_bandwidth
    from m3e_env import InputError, read_scenario
    from m3e_env.files.units import KILOBYTES, quantity
    from m3e_env.platform_file import resolve_platform

    base = None if platform is None else resolve_platform(platform)
    if bandwidth is not None:
        bandwidths = tuple(map(parsed_bandwidth, comma_list(bandwidth)))
    elif base is not None:
        bandwidths = (base.bandwidth,)
    else:
        raise InputError(
            "give the bandwidths on offer, as in --bandwidth 6.4,12.8, or a base chip with --platform"
        )
    budget = Budget(pes, quantity("--buffer", buffer, KILOBYTES, "1152KB"), bandwidths)
    question = pose(
        read_scenario(scenario, duration=duration),
        budget,
        base,
        dataflows=None if dataflows is None else comma_list(dataflows),
        most_cores=max_cores,
        jobs=jobs,
        split=split,
    )
    answer, out = run_design(
        question,
        out,
        write_files,
        designs=designs,
        seed=seed,
        most_draws=max_draws,
        workers=workers,
        ray_address=ray,
        overwrite=overwrite,
    )
    if as_json:
        document = {
            "format": "m3e-design",
            "version": 1,
            "out": str(out),
            **answer_data(answer, source_of(answer)),
        }
        print(json.dumps(document, allow_nan=False), flush=True)
    else:
        print(screen(answer, out), flush=True)
