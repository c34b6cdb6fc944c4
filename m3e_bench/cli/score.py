"""`m3e score`: the price of a mapping that the user wrote."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

from typer import Argument

from m3e_bench.cli.options import (
    BandwidthOption,
    CostModelOption,
    CostsOption,
    GroupSeedOption,
    GroupSizeOption,
    JsonOption,
    PlatformOption,
    WorkloadOption,
    comma_list,
)
from m3e_bench.plain_text import printable


def score(
    mapping: Annotated[Path, Argument(metavar="MAPPING", help="A mapping's JSON file.")],
    workload: WorkloadOption = None,
    platform: PlatformOption = "S2",
    bandwidth: BandwidthOption = None,
    cost_model: CostModelOption = None,
    group_size: GroupSizeOption = None,
    seed: GroupSeedOption = 0,
    costs: CostsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Simulate a mapping, and say where its time goes."""
    from m3e_bench.evaluation.cases import one_instance
    from m3e_bench.evaluation.summary import explanation_text
    from m3e_env import Mapping, lower_bound, simulate
    from m3e_env.analysis import explain
    from m3e_env.base.errors import errors_at
    from m3e_env.problem.objectives import OBJECTIVES
    from m3e_env.problem.platform_file import resolve_platform

    queues = Mapping.load(mapping)
    names = None if workload is None else comma_list(workload)
    instance = one_instance(names, resolve_platform(platform, bandwidth), cost_model, group_size, seed, costs)
    with errors_at(mapping):
        schedule = simulate(instance, queues)
    bound = lower_bound(instance)
    gap = OBJECTIVES["makespan"].proven_gap(schedule.makespan, bound)
    energy = None if instance.energy is None else schedule.value("energy")
    if as_json:
        header = {"format": "m3e-score", "version": 1, "cost_model": instance.cost_model}
        figures = {"lower_bound": bound, "gap": gap, "energy_j": energy}
        print(json.dumps(header | figures | dataclasses.asdict(explain(schedule))))
        return
    spent = "" if energy is None else f", {energy:.4g} J"
    print(
        printable(f"{instance.name}, {instance.cost_model} costs: at most {gap:.2%} above the optimum{spent}")
    )
    print(explanation_text(schedule))
