"""A finished run on disk: `run.json`, its instances, and the log that holds its searches."""

import contextlib
import dataclasses
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from m3e_bench.records import Case, Method, Run
from m3e_bench.runner.store import LOG_NAME, SearchLog, row_of
from m3e_bench.runner.task import Outcome, holds_up
from m3e_bench.verdicts import Verdict
from m3e_env import InputError, Instance
from m3e_env.base.errors import notify
from m3e_env.files.documents import Fields, Format, only_additions
from m3e_env.files.storage import PathLike, read_bytes, write_atomic

RUN_NAME, _INSTANCES_NAME = "run.json", "instances.safetensors"
_INSTANCES = {"instance": "", "under_traffic": "-traffic"}  # a case's, and what follows its index in the file
_SETTINGS = ("seeds", "samples", "seconds", "objective", "versions", "hardware", "training", "notes")
_DAMAGE = (KeyError, TypeError, ValueError, RecursionError, safetensors.SafetensorError)
_UNCONFIRMED = "the simulator does not give its mapping the stored score; run the comparison again"


def _before_partitions(run: Fields) -> Fields:
    """Up to version 2, each layer of a scenario's models was a job, and no request was dropped."""
    with contextlib.suppress(*_DAMAGE):  # `load_run` says what is wrong
        for case in run["cases"]:
            case["labels"] |= {"jobs_flag": "layers", "late_flag": "run"}
    return run


_FORMAT = Format("m3e-run", (only_additions, _before_partitions))


def searches_of(
    cases: Sequence[Case], methods: Sequence[Method], seeds: Sequence[int]
) -> Iterator[tuple[Case, Method, int, int]]:
    """Each row's case, method, checkpoint and seed, in the order of rows."""
    for case in cases:
        for method in methods:
            for checkpoint in range(len(method.solvers)):
                for seed in seeds:
                    yield case, method, checkpoint, seed


def save_run(run: Run, keys: Sequence[str], folder: Path) -> None:
    """`keys` name each row's line in the log."""
    tensors: dict[str, np.ndarray] = {}
    for index, case in enumerate(run.cases):
        for field, suffix in _INSTANCES.items():
            if instance := getattr(case, field):
                tables, fields = instance.stored()
                tables["labels"] = np.frombuffer(json.dumps(fields).encode(), np.uint8)
                tensors |= {f"{index}{suffix}.{name}": table for name, table in tables.items()}
    write_atomic(folder / _INSTANCES_NAME, safetensors.numpy.save(tensors))
    document = {
        **{name: getattr(run, name) for name in _SETTINGS},
        "methods": [_fields(method) for method in run.methods],
        "cases": [_fields(case) | _fingerprints(case) for case in run.cases],
        "rows": keys,
        "verdicts": [
            {"case": case, "method": label, "verdict": verdict.stored()}
            for case, verdicts in run.verdicts.items()
            for label, verdict in verdicts.items()
        ],
    }
    _FORMAT.write(folder / RUN_NAME, _plain(document), indent=1)


def read_settings(folder: Path) -> dict[str, Any]:
    stored = _FORMAT.read(folder / RUN_NAME, [*_SETTINGS, "methods", "cases", "rows"], ["verdicts"])
    return {"verdicts": [], **stored}


def stored_flags(folder: Path, cases: Sequence[Case]) -> dict[str, str]:
    """The cost model and scenario flags of the folder's run, if it is of the same workloads and platforms."""

    def subjects(labels: Iterable[dict[str, Any]]) -> set[tuple[object, object]]:
        return {(each.get("workload"), each.get("platform")) for each in labels}

    with contextlib.suppress(InputError, OSError, *_DAMAGE):  # the runner judges a damaged folder
        labels = [case["labels"] for case in read_settings(folder)["cases"]]
        if subjects(labels) == subjects(case.labels for case in cases):
            with safetensors.safe_open(folder / _INSTANCES_NAME, "np") as tables:
                costs = json.loads(tables.get_tensor("0.labels").tobytes())["cost_model"]
            return {"cost_model": costs} | {
                key: labels[0].get(f"{key}_flag", "") for key in ("jobs", "split", "late")
            }
    return {}


def load_run(folder: PathLike) -> Run:
    """The finished run in a `folder` that `m3e evaluate` or `run_benchmark` wrote."""
    folder = Path(folder)
    if not (folder / RUN_NAME).is_file():
        raise InputError(f"{folder}: holds no finished comparison; run `m3e evaluate --out` there first")
    for name in (LOG_NAME, _INSTANCES_NAME):
        if not (folder / name).is_file():
            raise InputError(f"{folder}: lacks {name}; copy the whole folder, or run the comparison again")
    stored, outcomes = read_settings(folder), SearchLog(folder / LOG_NAME).outcomes
    content = read_bytes(folder / _INSTANCES_NAME, limit=(folder / _INSTANCES_NAME).stat().st_size)
    try:
        tables: dict[str, dict[str, np.ndarray]] = {}
        for key, table in safetensors.numpy.load(content).items():
            index, name = key.split(".")
            tables.setdefault(index, {})[name] = table
        cases = [_case(fields, tables, index) for index, fields in enumerate(stored["cases"])]
        methods = [Method(**fields) for fields in stored["methods"]]
        searches = zip(searches_of(cases, methods, stored["seeds"]), stored["rows"], strict=True)
        objective = stored["objective"]
        rows = [
            row_of(case.name, method.label, checkpoint, seed, _confirmed(outcomes[key], case, objective))
            for (case, method, checkpoint, seed), key in searches
        ]
        settings = {name: stored[name] for name in _SETTINGS}
        settings |= {"seeds": tuple(stored["seeds"]), "notes": tuple(stored["notes"])}
        verdicts: dict[str, dict[str, Verdict]] = {}
        for each in stored["verdicts"]:
            verdicts.setdefault(each["case"], {})[each["method"]] = Verdict.from_stored(each["verdict"])
    except _DAMAGE as error:
        raise InputError(f"{folder}: its files are damaged or do not match ({error!r:.200})") from error
    if unsound := sum(row.error == _UNCONFIRMED for row in rows):
        notify(f"{folder}: the simulator does not confirm {unsound:,} of its results, which count as failed")
    return Run(cases, methods, rows, verdicts=verdicts, **settings)


def _confirmed(outcome: Outcome, case: Case, objective: str) -> Outcome:
    """A stored result counts only once its mapping has been scored again."""
    if outcome["status"] != "ok" or holds_up(outcome, case.instance, objective):
        return outcome
    kept = {name: outcome[name] for name in ("seconds", "reads_tables", "online")}
    return {"status": "failed", "error": _UNCONFIRMED, **kept}


def _fingerprints(case: Case) -> dict[str, str]:
    return {field: instance.fingerprint for field in _INSTANCES if (instance := getattr(case, field))}


def _case(fields: dict[str, Any], tables: dict[str, dict[str, np.ndarray]], index: int) -> Case:
    restored = dict(fields)
    for field, suffix in _INSTANCES.items():
        if field == "instance" or fields.get(field):
            own = tables[f"{index}{suffix}"]
            restored[field] = Instance.from_stored(json.loads(own.pop("labels").tobytes()) | own)
            if restored[field].fingerprint != fields[field]:
                raise ValueError(f"the tables of {fields['name']} have changed")
    return Case(**restored)


def _fields(record: Any) -> dict[str, Any]:
    return {
        each.name: getattr(record, each.name) for each in dataclasses.fields(record) if each.name != "source"
    }


def _plain(value: Any) -> Any:
    """In JSON's types. A solver's option may be any object, which is recorded as text."""
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value)):
        return value
    return str(value)[:200]
