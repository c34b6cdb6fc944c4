"""`m3e score`: the price of a mapping that the user wrote."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from m3e_bench.cli.options import (
    BandwidthOption,
    CostModelOption,
    CostsOption,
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
    seed: Annotated[int, Option(metavar="NUMBER", help="Which group of jobs to draw.")] = 0,
    costs: CostsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Simulate a mapping, and say where its time goes."""
    from m3e_bench.evaluation.summary import explanation_text
    from m3e_env import InputError, Instance, Mapping, simulate
    from m3e_env.analysis import explain
    from m3e_env.bound import lower_bound
    from m3e_env.costs.measured import read_costs
    from m3e_env.files import errors_at

    queues = Mapping.load(mapping)
    if costs is None:
        spec = comma_list("mix" if workload is None else workload)
        instance = Instance.build(
            spec, platform, bandwidth=bandwidth, cost_model=cost_model, group_size=group_size, seed=seed
        )
    elif (workload, cost_model, group_size, seed) == (None, None, None, 0):
        instance = read_costs(costs, platform, bandwidth=bandwidth)
    else:
        raise InputError(
            "--costs gives the jobs, so leave out --workload, --cost-model, --group-size and --seed"
        )
    with errors_at(mapping):
        schedule = simulate(instance, queues)
    bound = lower_bound(instance)
    gap = max(0.0, schedule.makespan / bound - 1.0)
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
