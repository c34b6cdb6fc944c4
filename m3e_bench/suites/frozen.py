"""The frozen files: for each instance its recipe and fingerprint, and any bound and best mapping."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from m3e_bench.records import Case, labels_of
from m3e_bench.suites.recipes import DEFINITIONS, Recipe
from m3e_env.base.errors import InputError
from m3e_env.files.documents import Format, only_additions
from m3e_env.files.storage import write_atomic
from m3e_env.simulation.mapping import Mapping

FOLDER = Path(__file__).parent / "data"
_FORMAT = Format("m3e-suite", (only_additions,))  # version 2 adds ranges of jobs to the queues


class Entry(NamedTuple):
    recipe: Recipe
    fingerprint: str
    bound: float | None = None  # on the suite's objective, like best_known
    bound_method: str = ""
    best_known: float | None = None
    mapping: Mapping | None = None  # whose value is best_known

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
            objective=DEFINITIONS[suite].objective,
        )


def frozen_path(suite: str, split: str, folder: Path = FOLDER) -> Path:
    return folder / f"{suite}-{split}.json"


def read_entries(path: Path) -> list[Entry]:
    """The entries of the file at a `frozen_path`."""
    (recipe_class,) = (
        definition.recipe_class
        for suite, definition in DEFINITIONS.items()
        for split in definition.splits
        if path == frozen_path(suite, split, path.parent)
    )
    entries = []
    for stored in _FORMAT.read(path, ["instances"])["instances"]:
        stored["recipe"] = recipe_class(**stored["recipe"])
        if "mapping" in stored:
            queues = [_jobs_in(queue) for queue in stored["mapping"].split("|")]
            holds = stored.pop("holds", {})
            not_before = [holds.get(str(job), 0.0) for job in range(sum(map(len, queues)))]
            stored["mapping"] = Mapping(queues, not_before)
        entries.append(Entry(**stored))
    return entries


def write_entries(path: Path, entries: list[Entry]) -> None:
    """One line an instance, so that a better mapping is a one-line change."""
    lines = []
    for entry in entries:
        stored = {"recipe": entry.recipe._asdict(), "fingerprint": entry.fingerprint}
        if entry.mapping is not None:
            queues = "|".join(map(_queue_text, entry.mapping.queues))
            stored = entry._asdict() | stored | {"mapping": queues}
            if entry.mapping.not_before:
                stored["holds"] = {str(j): time for j, time in enumerate(entry.mapping.not_before) if time}
        lines.append(json.dumps(stored))
    body = ",\n".join(lines)
    header = f'"format": "{_FORMAT.kind}", "version": {_FORMAT.version}'
    write_atomic(path, f'{{{header}, "instances": [\n{body}\n]}}\n')


def _queue_text(queue: Sequence[int]) -> str:
    """Consecutive jobs are a range, as in "7 0-3 9"."""
    groups = itertools.groupby(enumerate(queue), lambda placed: placed[1] - placed[0])
    ranges = [[job for _, job in group] for _, group in groups]
    return " ".join(f"{jobs[0]}-{jobs[-1]}" if len(jobs) > 1 else str(jobs[0]) for jobs in ranges)


def _jobs_in(text: str) -> list[int]:
    ranges = [each.split("-") for each in text.split()]
    return [job for ends in ranges for job in range(int(ends[0]), int(ends[-1]) + 1)]
