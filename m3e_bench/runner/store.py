"""The log of finished searches: a header, then one line of JSON for each, appended as it ends."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from m3e_bench.records import Row
from m3e_bench.runner.task import Outcome
from m3e_env import InputError
from m3e_env.base.errors import errors_at
from m3e_env.files.documents import Format, only_additions
from m3e_env.files.storage import atomic_writer
from m3e_env.search.counter import Improvement

LOG_NAME = "searches.jsonl"
_SYNC_SECONDS = 2.0  # a kill loses nothing, and a power cut no more than this
_MAX_LINE_BYTES = 64 * 2**20
_FAILURE = {"status": str, "seconds": float, "reads_tables": bool, "online": bool, "error": str}
_SUCCESS = {
    "status": str,
    "makespan": float,
    "value": float,
    "samples": int,
    "seconds": float,
    "history": list,
    "queues": list,
    "not_before": list,  # empty if no job is held
    "online": bool,
    "reads_tables": bool,
    "proven_optimal": bool,
    "details": dict,
}


def _before_requests(search: Outcome) -> Outcome:
    """Version 1 had no online solvers, and no mapping held a job back."""
    return {**search, "online": False} | ({"not_before": []} if search.get("status") == "ok" else {})


_FORMAT = Format("m3e-searches", (_before_requests, only_additions))  # they get one line at a time


class SearchLog:
    """`outcomes` by key. A last line that a kill cut off is ignored, and the next `add` replaces it."""

    def __init__(
        self, path: Path, stored: Format | None = None, is_sound: Callable[[Outcome], bool] | None = None
    ) -> None:
        self.path, self._format, self._is_sound = path, stored or _FORMAT, is_sound or _sound
        self.outcomes: dict[str, Outcome] = {}
        self._whole_bytes = 0
        self._version: object = self._format.version
        self._synced = time.monotonic()
        if path.exists():
            self._read()

    def add(self, key: str, outcome: Outcome) -> None:
        if self._version != self._format.version:  # one file never mixes versions
            self._rewrite()
        content = _line({"key": key, **outcome})
        if not self._whole_bytes:
            content = _line(self._format.header) + content
        try:
            with self.path.open("ab") as stream:
                if stream.tell() != self._whole_bytes:
                    stream.truncate(self._whole_bytes)
                stream.write(content)
                if time.monotonic() - self._synced > _SYNC_SECONDS:
                    stream.flush()
                    os.fsync(stream.fileno())
                    self._synced = time.monotonic()
        except OSError as error:
            raise InputError(
                f"{self.path}: cannot be written ({error.strerror}); mend that, and run again to resume"
            ) from error
        self._whole_bytes += len(content)
        self.outcomes[key] = outcome

    def forget(self, keys: Iterable[str]) -> None:
        """From the file too, so that no run that resumes can take them up again."""
        if gone := self.outcomes.keys() & keys:
            self.outcomes = {key: outcome for key, outcome in self.outcomes.items() if key not in gone}
            self._rewrite()

    def _rewrite(self) -> None:
        self.write_copy(self.path, self.outcomes)
        self._version, self._whole_bytes = self._format.version, self.path.stat().st_size

    def write_copy(self, path: Path, keys: Iterable[str]) -> None:
        """A log of only these searches, in this order."""
        with atomic_writer(path) as stream:
            stream.write(_line(self._format.header))
            stream.writelines(_line({"key": key, **self.outcomes[key]}) for key in dict.fromkeys(keys))

    def _read(self) -> None:
        with self.path.open("rb") as stream:
            for number, line in enumerate(iter(lambda: stream.readline(_MAX_LINE_BYTES), b""), 1):
                if not line.endswith(b"\n") and len(line) < _MAX_LINE_BYTES:
                    return
                if number == 1:
                    self._read_header(line)
                else:
                    self._read_search(number, line)
                self._whole_bytes += len(line)

    def _read_header(self, line: bytes) -> None:
        try:
            _, self._version = self._format.unwrap(line)
        except InputError as error:
            raise InputError(
                f"{self.path}, line 1: the header is damaged; restore the file, or run again with --overwrite"
            ) from error
        with errors_at(self.path):
            self._format.check(self._version)

    def _read_search(self, number: int, line: bytes) -> None:
        entry = None
        with contextlib.suppress(ValueError, RecursionError):
            entry = json.loads(line)
        if isinstance(entry, dict) and isinstance(key := entry.pop("key", 0), str):
            outcome = self._format.migrate(entry, self._version)
            if self._is_sound(outcome):
                self.outcomes[key] = outcome
                return
        raise InputError(f"{self.path}, line {number}: damaged; delete it to redo that search")


def row_of(case: str, method: str, checkpoint: int, seed: int, outcome: Outcome) -> Row:
    fields = {**outcome, "history": tuple(map(Improvement._make, outcome.get("history", ())))}
    fields.pop("files", None)
    fields["not_before"] = fields.get("not_before") or None
    return Row(case, method, seed, checkpoint=checkpoint, **fields)


def _line(entry: dict[str, Any]) -> bytes:
    return json.dumps(entry, separators=(",", ":")).encode() + b"\n"


def _sound(outcome: Outcome) -> bool:
    expected = _FAILURE if outcome.get("status") in ("failed", "timeout") else _SUCCESS
    types = {name: type(value) for name, value in outcome.items()}
    if types != expected and (expected is _FAILURE or types != expected | {"files": dict}):
        return False
    return expected is _FAILURE or (
        outcome["status"] == "ok"
        and all(isinstance(record, list) and len(record) == 3 for record in outcome["history"])
        and all(isinstance(jobs, list) for jobs in outcome["queues"])
    )
