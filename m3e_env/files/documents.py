"""Stored formats: their versions, their migrations, and JSON documents that name both."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from m3e_env.base.errors import InputError, errors_at
from m3e_env.files.storage import MAX_FILE_BYTES, PathLike, read_bytes, write_atomic

Fields = dict[str, Any]
Migration = Callable[[Fields], Fields]


def only_additions(fields: Fields) -> Fields:
    """The migration to a version that added optional fields, and changed none."""
    return fields


@dataclass(frozen=True)
class Format:
    """One stored format. `migrations[0]` takes the fields of version 1 to version 2, and so on."""

    kind: str
    migrations: tuple[Migration, ...] = ()
    max_bytes: int = MAX_FILE_BYTES

    @property
    def version(self) -> int:
        """The version that this release writes."""
        return len(self.migrations) + 1

    @property
    def header(self) -> Fields:
        """What a JSON document of this format starts with."""
        return {"format": self.kind, "version": self.version}

    def check(self, version: object) -> int:
        """Refuse a version that this release cannot read."""
        if type(version) is not int or version < 1:
            raise InputError(
                f"the {self.kind} version is {version!r:.40}, not a whole number from 1 to {self.version}; "
                "the file is damaged or was edited"
            )
        if version > self.version:
            raise InputError(
                f"{self.kind} version {version}, but this release reads up to version {self.version}; "
                "upgrade M3E"
            )
        return version

    def migrate(self, fields: Fields, version: object) -> Fields:
        """The fields of a file of that version, as today's version has them."""
        for migration in self.migrations[self.check(version) - 1 :]:
            fields = migration(fields)
        return fields

    def write(self, path: PathLike, fields: Fields, *, indent: int | None = None) -> None:
        document = {**self.header, **fields}
        write_atomic(path, json.dumps(document, indent=indent, allow_nan=False) + "\n")

    def read(self, path: PathLike, required: Collection[str], optional: Collection[str] = ()) -> Fields:
        """The fields of a file from `write`. Unknown fields are refused, never ignored."""
        return self.parse(path, read_bytes(path, self.max_bytes), required, optional)

    def parse(
        self, path: PathLike, content: str | bytes, required: Collection[str], optional: Collection[str] = ()
    ) -> Fields:
        with errors_at(path):
            fields = self.migrate(*self.unwrap(content))
            if unknown := sorted(fields.keys() - {*required, *optional}):
                raise InputError(f"unknown field {unknown[0]!r}; remove it, or upgrade M3E")
            if missing := sorted(set(required) - fields.keys()):
                raise InputError(f"the field {missing[0]!r} is missing")
            return fields

    def unwrap(self, content: str | bytes) -> tuple[Fields, object]:
        """A JSON document's fields as they were stored, and its version."""
        document = self._loaded(content)
        if not isinstance(document, dict) or document.pop("format", None) != self.kind:
            raise InputError(f'not an {self.kind} file; it must hold "format": "{self.kind}"')
        return document, document.pop("version", None)

    def _loaded(self, content: str | bytes) -> object:
        try:
            return json.loads(content)
        except RecursionError as error:
            raise InputError(f"nested too deeply to be an {self.kind} file") from error
        except MemoryError as error:
            raise InputError("too large for the memory that is free") from error
        except ValueError as error:
            raise InputError(f"not valid JSON ({error})") from error
