"""An output folder that one run holds at a time, and in which it touches only its own files."""

import contextlib
import glob
import json
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from m3e_env.base.errors import InputError
from m3e_env.files.documents import Format
from m3e_env.files.storage import PathLike, read_bytes

_FORMAT = Format("m3e-folder")
_MANIFEST, _LOCK, _STAGE = ".m3e-folder.json", ".m3e-lock", ".m3e-stage"
_SET_ASIDE = ".m3e-folder.damaged"  # while it is there, a run replaces whatever has the name of its own files


class RunFolder:
    """A claimed folder. Its manifest lists the files that runs wrote there; all others are the user's."""

    def __init__(self, path: Path, kind: str) -> None:
        self.path = path
        self.kind = kind
        self.finished = False
        self._patterns: set[str] = set()
        if (path / _MANIFEST).exists():
            self._load()

    def reserve(self, name: str) -> Path:
        """Declare a file before writing it, and get its path. `name` may be a pattern: "logs/events.*"."""
        self._reserve({name})
        return self.path / name

    @contextlib.contextmanager
    def staging(self, *, replace_all: bool = False) -> Iterator[Path]:
        """An empty folder. If the block ends well, the files written there move into this one.

        With `replace_all`, the other files that runs wrote here are then removed.
        """
        stage = self.path / _STAGE
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir()
        try:
            yield stage
            names = [path.relative_to(stage).as_posix() for path in stage.rglob("*") if path.is_file()]
            patterns = {glob.escape(name) for name in names}
            self._reserve(patterns)
            for name in names:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (stage / name).replace(self.path / name)
            if replace_all:
                self._remove(self._patterns - patterns, spare={self.path / name for name in names})
        finally:
            shutil.rmtree(stage, ignore_errors=True)

    def finish(self) -> None:
        """From now on, only `overwrite` replaces this run."""
        self.finished = True
        self._save()
        (self.path / _SET_ASIDE).unlink(missing_ok=True)

    def clear(self) -> None:
        """Remove the files that runs wrote here, and the folders that this leaves empty."""
        self.finished = False
        self._remove(self._patterns, spare=set())

    def _remove(self, patterns: set[str], spare: set[Path]) -> None:
        for path in {path for pattern in patterns for path in self._matches(pattern)} - spare:
            if self._holds(path):
                path.unlink()
                with contextlib.suppress(OSError):
                    for parent in path.relative_to(self.path).parents[:-1]:
                        (self.path / parent).rmdir()
        self._patterns = self._patterns - patterns
        self._save()

    def _holds(self, path: Path) -> bool:
        return path.is_file() and path.parent.resolve().is_relative_to(self.path.resolve())

    def _matches(self, pattern: str) -> list[Path]:
        if glob.has_magic(pattern):
            return list(self.path.glob(pattern))
        return [self.path / pattern] if (self.path / pattern).exists() else []

    def _reserve(self, patterns: set[str]) -> None:
        new = patterns - self._patterns
        for pattern in sorted(new):
            for path in self._matches(pattern):
                if not ((self.path / _SET_ASIDE).exists() and self._holds(path)):
                    raise InputError(f"{path}: M3E did not write this file; move it, or choose another --out")
                path.unlink()
        if new:
            self._patterns |= new
            self._save()

    def _save(self) -> None:
        fields = {"kind": self.kind, "finished": self.finished, "files": sorted(self._patterns)}
        _FORMAT.write(self.path / _MANIFEST, fields, indent=0)

    def _load(self) -> None:
        manifest = self.path / _MANIFEST
        fields = _FORMAT.read(manifest, ["kind", "finished", "files"])
        if not isinstance(fields["files"], list) or not all(map(_is_inside, fields["files"])):
            raise InputError(f"{manifest}: its files must be paths inside the folder; choose another --out")
        self.kind, self.finished = str(fields["kind"]), bool(fields["finished"])
        self._patterns = set(fields["files"])


def _is_inside(pattern: object) -> bool:
    if not isinstance(pattern, str) or "**" in pattern or "\0" in pattern:
        return False
    path = PurePosixPath(pattern)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def _set_aside_if_damaged(manifest: Path, overwrite: bool) -> None:
    """A power cut can leave the manifest empty, and then nothing says which files are a run's."""
    if not manifest.exists():
        return
    content = read_bytes(manifest)
    try:
        json.loads(content)
    except (ValueError, RecursionError) as error:
        if not overwrite:
            raise InputError(f"{manifest}: damaged; choose another --out, or pass --overwrite") from error
        manifest.replace(manifest.with_name(_SET_ASIDE))


@contextlib.contextmanager
def claim_folder(
    path: PathLike, kind: str, *, overwrite: bool = False, resume: bool = False
) -> Iterator[RunFolder]:
    """Hold `path` for a run of this `kind`, such as "training". Call `finish` on it when the run is whole.

    The files of an earlier run are removed if it never finished, or with `overwrite`. With `resume`,
    those of a run of the same kind are kept for the caller to judge. The operating system holds the
    lock, so it ends with the process.
    """
    root = Path(path)
    lock = FileLock(root / _LOCK, timeout=0)
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"{root}: another run is writing there; wait, or choose another --out") from error
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{root}: cannot be an output folder ({reason}); choose another --out") from error
    try:
        _set_aside_if_damaged(root / _MANIFEST, overwrite)
        folder = RunFolder(root, kind)
        same_kind = folder.kind == kind
        if not overwrite and (not same_kind or (folder.finished and not resume)):
            state = "a finished" if folder.finished else "an unfinished"
            raise InputError(
                f"{root}: holds {state} {folder.kind} run; choose another --out, or pass --overwrite"
            )
        if overwrite or not resume:
            folder.kind = kind
            folder.clear()
        yield folder
    finally:
        lock.release()
