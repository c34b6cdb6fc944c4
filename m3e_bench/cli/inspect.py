"""`m3e models` and `m3e inspect`: what there is to map, and what each job costs."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from m3e_bench.cli.options import (
    BandwidthOption,
    CostModelOption,
    CostsOption,
    GroupSeedOption,
    GroupSizeOption,
    JobsOption,
    JsonOption,
    MissingCostsOption,
    PlatformOption,
    ScenarioOption,
    SplitOption,
    WorkloadOption,
    comma_list,
    flag,
    switch,
)
from m3e_bench.plain_text import format_table, printable

if TYPE_CHECKING:
    from m3e_bench.evaluation.cases import Selection
    from m3e_env.platform import Platform

_TemplateOption = Annotated[
    Path | None, flag("FILE", "Also write the table as a CSV that --costs reads.", "none")
]
_FigureOption = Annotated[
    Path | None, flag("FILE", "Also draw a scenario's jobs, as PNG, SVG or PDF.", "none")
]
_ReplaceOption = Annotated[bool, switch("--overwrite", "Replace the template or figure if it exists.")]


def models(as_json: JsonOption = False) -> None:
    """List the built-in models, with their layers and MACs."""
    from m3e_env.workloads import MODELS, TASKS, load_model

    listed: list[dict[str, Any]] = []
    for name, model in MODELS.items():
        layers = load_model(name).layers
        listed.append(
            {
                "name": name,
                "family": model.family,
                "layers": len(layers),
                "macs": sum(layer.macs for layer in layers),
                "tasks": [task for task, members in TASKS.items() if name in members],
                "options": dict(model.options),
                "description": model.description,
            }
        )
    if as_json:
        print(json.dumps({"format": "m3e-models", "version": 1, "models": listed}, indent=2))
        return
    rows = [
        [
            *(entry["name"] + "*" * (not entry["tasks"]), entry["family"]),
            *(f"{entry['layers']:,}", f"{entry['macs']:,}"),
            " ".join(f"{option}={value}" for option, value in entry["options"].items() if option != "batch"),
            entry["description"],
        ]
        for entry in listed
    ]
    print(
        format_table(["model", "family", "layers", "MACs", "at batch=1 and", "description"], rows, "<<>><<")
    )
    print("\n* In no task, so that training never sees it.")
    print("Options follow a model's name, as in resnet50:batch=4:image_size=160.")
    print("All take a precision too: weight_bits, activation_bits, psum_bits, or bits for the first two.")


def inspect(
    workload: WorkloadOption = None,
    scenario: ScenarioOption = None,
    jobs: JobsOption = None,
    split: SplitOption = None,
    platform: PlatformOption = "S2",
    bandwidth: BandwidthOption = None,
    cost_model: CostModelOption = None,
    group_size: GroupSizeOption = None,
    seed: GroupSeedOption = 0,
    costs: CostsOption = None,
    template: _TemplateOption = None,
    figure: _FigureOption = None,
    overwrite: _ReplaceOption = False,
    as_json: JsonOption = False,
    allow_missing_costs: MissingCostsOption = False,
) -> None:
    """Show each job's latency and bandwidth demand on each type of core, or a scenario's jobs."""
    from m3e_bench.evaluation.cases import Selection
    from m3e_bench.evaluation.inspection import costs_data, costs_text
    from m3e_env.base.errors import InputError, notify
    from m3e_env.costs.measured import write_costs
    from m3e_env.platform_file import resolve_platform

    if figure is not None and scenario is None:
        raise InputError("--figure draws a scenario's jobs, so give a --scenario")
    if template is not None and scenario is not None:
        raise InputError("--template lists a workload's layers, so give --workload in place of --scenario")
    if (path := template or figure) and path.exists() and not overwrite:
        raise InputError(f"{path}: already exists; choose another name, or pass --overwrite")
    chip = resolve_platform(platform, bandwidth)
    selection = Selection(
        workload=None if workload is None else comma_list(workload),
        scenario=scenario,
        jobs=jobs,
        split=split,
        platform=[platform],
        bandwidth=None if bandwidth is None else [str(bandwidth)],
        cost_model=cost_model,
        group_size=group_size,
        costs=costs,
        allow_missing_costs=allow_missing_costs or None,
    )
    if scenario is not None:
        _inspect_scenario(selection, chip, figure, as_json)
        return
    instance = selection.one_case(seed).instance
    if template is not None:
        write_costs(template, instance, chip)
        notify(f"wrote {printable(str(template))}; put in your measurements and pass it as --costs")
    if as_json:
        print(json.dumps({"format": "m3e-inspection", "version": 1, **costs_data(instance, chip)}))
    else:
        print(costs_text(instance, chip))


def _inspect_scenario(selection: "Selection", chip: "Platform", figure: Path | None, as_json: bool) -> None:
    from m3e_bench.evaluation.inspection import plans_text
    from m3e_env.analysis.partition import tenant_plans

    source, labels = selection.one_source(chip)
    plans, pool = tenant_plans(source, chip), source.pool
    design = f"{chip.name} at {chip.bandwidth:g} GB/s"
    title = f"{pool.name} on {design}: {pool.cost_model} costs, {labels['partition']}"
    if figure is not None:
        from m3e_env.plots import save_figure
        from m3e_env.plots.partition import partition_figure

        save_figure(partition_figure(plans, title), figure)
    document = {"format": "m3e-scenario-inspection", "version": 1, "name": pool.name, "platform": chip.name}
    document |= {"bandwidth_gb_per_s": chip.bandwidth, "cost_model": pool.cost_model, **labels}
    document |= {"notices": pool.notices, "tenants": list(map(dataclasses.asdict, plans))}
    print(json.dumps(document) if as_json else plans_text(title, plans))
