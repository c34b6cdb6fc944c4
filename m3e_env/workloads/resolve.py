"""From what a user calls a workload (tasks, models, files, or a list of them) to its layers."""

import dataclasses
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from m3e_env.base.checks import MAX_JOBS, whole_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.files.storage import PathLike
from m3e_env.workloads.precision import split_precision, with_options, with_precision
from m3e_env.workloads.sources import read_file
from m3e_env.workloads.workload import Workload
from m3e_env.workloads.zoo.catalogue import MODELS, TASKS, find_name, load_model

WorkloadSpec = PathLike | Workload | Sequence[PathLike | Workload]


@dataclass(frozen=True)
class ResolvedWorkload:
    """The models that a workload's name stands for. No two share a tenant.

    `is_task` says that some item is a task. `from_paper` says that each is one of the MAGMA paper's tasks or
    job files, with no `psum_bits`, which the paper's cost model leaves out of its cycles and demand.
    """

    name: str
    models: tuple[Workload, ...]
    is_task: bool
    from_paper: bool


def resolve_workload(spec: WorkloadSpec) -> ResolvedWorkload:
    """Options follow a name or path, as in `resnet50:batch=4`. A built-in name wins over a file's."""
    items = spec if isinstance(spec, list | tuple) else [spec]
    if not items:
        raise InputError("the list of workloads is empty; name a task, a model or a file")
    parts, layers = [], 0
    for item in items:
        parts.append(_resolve_item(item))
        layers += sum(len(model.layers) for model in parts[-1].models)
        whole_number("the workloads' number of layers", layers, high=MAX_JOBS)
    return ResolvedWorkload(
        "+".join(part.name for part in parts),
        _with_distinct_tenants(model for part in parts for model in part.models),
        any(part.is_task for part in parts),
        all(part.from_paper for part in parts),
    )


def _resolve_item(item: object) -> ResolvedWorkload:
    if isinstance(item, Workload):
        model, name = item, item.name
    elif isinstance(item, os.PathLike):
        model = read_file(item)
        name = model.name if model.decoder else Path(item).stem
    elif isinstance(item, str):
        item, example = _split_example(item)
        name, options = _split_options(item)
        if example and find_name(name, [*TASKS, *MODELS]):
            raise InputError(f"{name} is built in, and only ONNX files take an example")
        precision, options = split_precision(options)
        if task := find_name(name, TASKS):
            if options:
                model_name = f"{TASKS[task][0]}:batch=4"
                raise InputError(
                    f"the task {task} takes no options but precision; list models instead, as in {model_name}"
                )
            models = tuple(with_precision(load_model(model), **precision) for model in TASKS[task])
            return ResolvedWorkload(with_options(task, precision), models, True, "psum_bits" not in precision)
        model = with_precision(_model_or_file(name, options, example), **precision)
        has_own_name = find_name(name, MODELS) or model.decoder
        name = model.name if has_own_name else with_options(Path(name).stem, precision)
    else:
        raise InputError(
            f"a workload is a task, a model, a file, a Workload or a flat list of these, not a "
            f"{type(item).__name__}; for a torch module use read_workload(module, example_input=...)"
        )
    from_paper = model.is_job_file and not any(layer.psum_bits for layer in model.layers)
    return ResolvedWorkload(name, (model,), False, from_paper)


def _model_or_file(name: str, options: dict[str, int], example: str) -> Workload:
    if find_name(name, MODELS):
        return load_model(name, **options)
    if _exists(name):
        return read_file(name, options, _example_file(name, example) if example else None)
    if find_name(name.partition(":")[0], [*TASKS, *MODELS]):
        raise InputError(f"{name[:200]}: write each option as :name=number, as in resnet50:batch=4")
    if re.search(r"[./\\]", name):
        raise InputError(f"{name[:200]}: no such file")
    raise unknown_name("workload", name, [*TASKS, *MODELS])


def _split_example(text: str) -> tuple[str, str]:
    """Take out `:example=FILE`. With a number in place of the file, it is a dimension like any other."""
    found = re.search(r":example=(?![0-9]+(?::|$))(.+?)(?=:[^:=/\\]+=|$)", text)
    if found is None or _exists(text):
        return text, ""
    return text[: found.start()] + text[found.end() :], found[1]


def _example_file(model: str, example: str) -> Path:
    """It may lie beside the model, so that a scenario's or a suite's file works from any folder."""
    beside, here = Path(model).parent / example, Path(example)
    if not _exists(str(beside)):
        return here
    if _exists(example) and not here.samefile(beside):
        raise InputError(f"the example may be {here.absolute()} or {beside.absolute()}; give its full path")
    return beside


def _split_options(text: str) -> tuple[str, dict[str, int]]:
    """Take `:name=number` from the end until a file's name is left, since that may hold colons too."""
    name, options = text, dict[str, int]()
    while not _exists(name):
        rest, colon, last = name.rpartition(":")
        option, equals, value = last.rpartition("=")
        if not (colon and equals) or re.search(r"[/\\]", value):
            break
        if not re.fullmatch(r"[0-9]{1,19}", value):
            raise InputError(f"{text[:200]}: {option[:80]} must be a whole number, not {value[:80]!r}")
        if option in options:
            raise InputError(f"{text[:200]}: {option[:80]} is given twice")
        name, options = rest, {option: int(value), **options}
    return name, options


def _exists(name: str) -> bool:
    return os.path.exists(name)  # noqa: PTH110 (it never raises, not even for a name too long for a file)


def _with_distinct_tenants(models: Iterable[Workload]) -> tuple[Workload, ...]:
    """Give unlabelled layers their model's name, and number a tenant that an earlier model used."""
    copies: dict[str, int] = {}
    distinct = []
    for model in models:
        labels = {}
        for tenant in model.tenants:
            label = base = tenant or model.name
            while label in copies:
                copies[base] += 1
                label = f"{base}#{copies[base]}"
            copies[label], labels[tenant] = 1, label
        if any(tenant != label for tenant, label in labels.items()):
            layers = tuple(dataclasses.replace(layer, tenant=labels[layer.tenant]) for layer in model.layers)
            name = layers[0].tenant if len(labels) == 1 else model.name
            model = dataclasses.replace(model, name=name, layers=layers)
        distinct.append(model)
    return tuple(distinct)
