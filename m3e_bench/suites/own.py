"""A user's own suite, workloads × platforms × bandwidths, from a TOML file or a folder of workloads."""

import itertools
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from m3e_bench.records import Case, chip_labels, labels_of
from m3e_env.base.checks import check_memory, positive_number, whole_number
from m3e_env.base.errors import InputError, errors_at
from m3e_env.costs.built_in import DEFAULT_COST_MODEL
from m3e_env.files.documents import Format
from m3e_env.files.text import shown
from m3e_env.files.toml import read_toml
from m3e_env.generation.groups import GroupGenerator
from m3e_env.platform import Platform
from m3e_env.platform_file import PLATFORM_NAMES, resolve_platform
from m3e_env.workloads import MODELS, TASKS
from m3e_env.workloads.resolve import resolve_workload
from m3e_env.workloads.zoo.catalogue import find_name

_FORMAT = Format("m3e-own-suite")
_KEYS = (
    "version",
    "name",
    "workloads",
    "platforms",
    "bandwidths",
    "cost_model",
    "group_size",
    "instances",
    "samples",
    "seeds",
)
MAX_CASES = 10_000


def read_settings(path: Path) -> dict[str, Any]:
    """A suite file's keys, or the workloads in a folder. Paths in a file are relative to that file."""
    if path.is_dir():
        files = sorted(each for each in path.iterdir() if each.is_file() and not each.name.startswith("."))
        if not files:
            raise InputError(f"{path}: holds no files; a suite's folder holds one file for each workload")
        return {"name": path.resolve().name, "workloads": files}
    top = read_toml(path, _FORMAT)
    top.check_keys(_KEYS)
    settings = top.values
    with errors_at(path):
        if "workloads" not in settings:
            raise InputError("the key 'workloads' is missing; list them, as in workloads = [\"resnet50\"]")
        for key in ("name", "cost_model"):
            if not isinstance(settings.get(key, ""), str):
                raise InputError(f"{key} must be text in quotes, not {shown(settings[key])}")
        settings["workloads"] = [
            [_located(path, "workloads", item) for item in _listed("workloads", together)]
            for together in _listed("workloads", settings["workloads"])
        ]
        if "platforms" in settings:
            names = _listed("platforms", settings["platforms"])
            settings["platforms"] = [_located(path, "platforms", name) for name in names]
    return {"name": path.stem, **settings}


def grid_cases(
    name: str,
    workloads: Sequence[Any],
    platforms: Any = None,
    bandwidths: Any = None,
    cost_model: str | None = None,
    group_size: int | None = None,
    instances: int = 1,
) -> list[Case]:
    """A case for each combination. Drawn groups use the seeds from 0 up, the same on every design."""
    if platforms is None:
        raise InputError("no platform is given; list some in the suite's file, or pass --platform")
    named_chips = named_platforms(_listed("platforms", platforms))
    chips = [chip for _, chip in named_chips]
    rates: list[float | None] = [None]
    if bandwidths is not None:
        rates = [positive_number("a bandwidth (GB/s)", rate) for rate in _listed("bandwidths", bandwidths)]
    instances = whole_number("instances", instances, high=MAX_CASES)
    count = len(workloads) * len(chips) * len(rates) * instances
    whole_number("the suite's number of instances", count, high=MAX_CASES)
    if cost_model is None and not all(
        [*(chip.is_preset for chip in chips), *(resolve_workload(each).from_paper for each in workloads)]
    ):
        cost_model = DEFAULT_COST_MODEL  # a run's figures compare only under one cost model

    cases, table_bytes = [], 0
    workload_names: Counter[str] = Counter()
    for workload in workloads:
        label = None
        for (chip_name, chip), rate in itertools.product(named_chips, dict.fromkeys(rates)):
            groups = GroupGenerator(
                workload, chip, bandwidth=rate, cost_model=cost_model, group_size=group_size
            )
            label = label or _distinct(groups.pool.name, workload_names)
            seeds = range(instances if groups.draws else 1)
            table_bytes += 3 * 8 * groups.max_jobs * groups.max_cores * len(seeds)
            check_memory("the suite's cost tables", table_bytes, "split the suite")
            for seed in seeds:
                instance = groups(seed)
                group = f"{label} #{seed}" if groups.draws else label
                title = f"{group} {chip_name} {instance.bandwidth:.15g} GB/s"
                labels = labels_of(label, chip_name, instance) | chip_labels(chip)
                cases.append(Case(title, instance, suite=name, labels=labels))
    return cases


def named_platforms(platforms: Sequence[Any]) -> list[tuple[str, Platform]]:
    """Each platform, with a name that no other has."""
    names: Counter[str] = Counter()
    return [(_distinct(chip.name, names), chip) for chip in map(resolve_platform, platforms)]


def _listed(key: str, value: Any) -> list[Any]:
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not items:
        raise InputError(f"{key} holds an empty list; give at least one")
    return items


def _located(suite_file: Path, key: str, item: object) -> str:
    """A built-in name as it is, and a file's path from the suite file's folder."""
    if not isinstance(item, str) or "\0" in item:
        raise InputError(f"{key} must hold names and paths in quotes, not {shown(item)}")
    name = item.partition(":")[0]
    built_in = find_name(name, PLATFORM_NAMES if key == "platforms" else [*TASKS, *MODELS])
    is_path = "." in name or "/" in name or os.path.isfile(suite_file.parent / name)  # noqa: PTH113
    return str(suite_file.parent / item) if is_path and not built_in else item


def _distinct(name: str, seen: Counter[str]) -> str:
    """Two files can share a stem, and two platforms a name. A report must not take them for one."""
    seen[name] += 1
    return name if seen[name] == 1 else f"{name} ({seen[name]})"
