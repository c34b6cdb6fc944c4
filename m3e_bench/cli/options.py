"""Flags that several commands share. Each takes its name and default from the parameter that uses it."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option


def flag(metavar: str, text: str, default: str | bool = True) -> Any:
    """An option with a value. The help gives `default` in words, or if True the parameter's own."""
    return Option(metavar=metavar, help=text, show_default=default)


def switch(name: str, text: str) -> Any:
    return Option(name, help=text, show_default="off")


WorkloadOption = Annotated[
    str | None,
    flag(
        "NAMES",
        "A task (vision, language, recommendation, mix), a model (see `m3e models`) or a file. "
        "A comma list runs together.",
        "mix",
    ),
]
ScenarioOption = Annotated[
    str | None,
    flag(
        "SPEC",
        "Requests in place of a workload: a TOML or XRBench file, a built-in scenario (glasses, "
        "serving, assistant), or models, as in resnet50,bert or mobilenet_v2:rate=60,vit:rate=30.",
        "none",
    ),
]
DurationOption = Annotated[
    str | None,
    flag(
        "TIME",
        "For how long a scenario's requests arrive: seconds, or as in 500ms.",
        "the scenario's, or 1 s",
    ),
]
JobsOption = Annotated[
    str | None,
    flag("COUNT", "In a scenario, a request's jobs in a row: a number, auto or layers.", "each tenant's"),
]
LateOption = Annotated[
    str | None,
    flag(
        "CHOICE",
        "In a scenario, whether a request that is late goes on (run) or not (drop).",
        "each tenant's",
    ),
]
SplitOption = Annotated[
    str | None,
    flag(
        "COUNT",
        "In a scenario, the most jobs that share a run of operators: a number, auto or fastest.",
        "each tenant's",
    ),
]
SharingOption = Annotated[
    str | None,
    flag(
        "RULE",
        "How running jobs share a short bandwidth: proportional or fair.",
        "fair in a scenario, else proportional",
    ),
]
PlatformOption = Annotated[str, flag("NAME", "A preset, such as S2 or kv260, or a TOML file.")]
BandwidthOption = Annotated[float | None, flag("GB/S", "Memory bandwidth, in GB/s.", "the platform's")]
CostModelOption = Annotated[
    str | None,
    flag(
        "NAME",
        "maestro, traffic or traffic-v2.",
        "maestro for the paper's tasks and job files on S1 to S6, else traffic-v2",
    ),
]
GroupSizeOption = Annotated[
    int | None, flag("JOBS", "Jobs to draw for each group.", "100 for a task; every layer of a model or file")
]
GroupSeedOption = Annotated[int, flag("NUMBER", "Which group of jobs, or which arrivals, to draw.")]
CostsOption = Annotated[
    Path | None, flag("FILE", "A CSV of measured costs, in place of a workload and a cost model.", "none")
]
MissingCostsOption = Annotated[
    bool, switch("--allow-missing-costs", "In --costs, a job with no row for a core type can't run there.")
]
ObjectiveOption = Annotated[
    str | None,
    flag(
        "NAME",
        "What to minimise, such as makespan (cycles), energy (joules) or misses (a share).",
        "misses with deadlines, antt with requests, else makespan",
    ),
]
MaxDrawsOption = Annotated[
    int | None,
    flag(
        "COUNT",
        "The most draws of a random scenario for each verdict on 99% on time; 0 for none.",
        "3000, or fewer in a large scenario",
    ),
]
OutOption = Annotated[Path, flag("FOLDER", "Where to write the results.")]
WorkersOption = Annotated[
    int | None, flag("PROCESSES", "Searches to run at once.", "one for each usable CPU")
]
TimeoutOption = Annotated[
    float | None,
    flag(
        "SECONDS", "Mark a search as timed out after this many seconds.", "when it takes no sample for 600 s"
    ),
]
RayOption = Annotated[str | None, flag("ADDRESS", "Run the searches on this Ray cluster.", "this machine")]
JsonOption = Annotated[bool, switch("--json", "Print the results as JSON.")]
UpdateOption = Annotated[
    bool, switch("--update", "Drop the folder's results whose inputs have changed, and keep the rest.")
]
OverwriteOption = Annotated[bool, switch("--overwrite", "Replace the run that is in the output folder.")]


def comma_list(text: str) -> list[str]:
    """The items of a comma list. The path of a file is one item, whatever commas it holds."""
    if os.path.isfile(text):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return [text]
    return [item.strip() for item in text.split(",") if item.strip()]
