"""The frozen files: for each instance its recipe, fingerprint, bound and best known mapping."""

import json
from pathlib import Path
from typing import NamedTuple

from m3e_bench.records import Case, Scalar
from m3e_bench.suites.recipes import Recipe
from m3e_env.base.errors import InputError
from m3e_env.files.documents import Format
from m3e_env.files.storage import write_atomic
from m3e_env.problem.instance import Instance
from m3e_env.problem.mapping import Mapping

FOLDER = Path(__file__).parent / "data"
_FORMAT = Format("m3e-suite")


class Entry(NamedTuple):
    recipe: Recipe
    fingerprint: str
    bound: float  # cycles, like best_known
    bound_method: str
    best_known: float
    mapping: Mapping  # whose makespan is best_known

    def case(self, suite: str, split: str) -> Case:
        instance = self.recipe.build()
        if instance.fingerprint != self.fingerprint:
            raise InputError(
                f"{suite}: {self.recipe.name} is not the instance that was frozen, so its results would not "
                "compare with others'; a model or a cost model has changed. Reinstall M3E"
            )
        return Case(
            self.recipe.name,
            instance,
            suite=suite,
            split=split,
            labels=labels_of(self.recipe.workload, self.recipe.platform, instance),
            bound=self.bound,
            bound_method=self.bound_method,
            best_known=self.best_known,
        )


def labels_of(workload: str, platform: str, instance: Instance) -> dict[str, Scalar]:
    return {
        "workload": workload,
        "platform": platform,
        "bandwidth": instance.bandwidth,
        "jobs": instance.num_jobs,
    }


def frozen_path(suite: str, split: str, folder: Path = FOLDER) -> Path:
    return folder / f"{suite}-{split}.json"


def read_entries(path: Path) -> list[Entry]:
    entries = []
    for stored in _FORMAT.read(path, ["instances"])["instances"]:
        queues = [map(int, queue.split()) for queue in stored["mapping"].split("|")]
        entries.append(Entry(**{**stored, "recipe": Recipe(**stored["recipe"]), "mapping": Mapping(queues)}))
    return entries


def write_entries(path: Path, entries: list[Entry]) -> None:
    """One line an instance, so that a better mapping is a one-line change."""
    lines = []
    for entry in entries:
        queues = "|".join(" ".join(map(str, queue)) for queue in entry.mapping.queues)
        lines.append(json.dumps({**entry._asdict(), "recipe": entry.recipe._asdict(), "mapping": queues}))
    body = ",\n".join(lines)
    header = f'"format": "{_FORMAT.kind}", "version": {_FORMAT.version}'
    write_atomic(path, f'{{{header}, "instances": [\n{body}\n]}}\n')
