"""What identifies a result: the contents of everything that went into it, and never a path or a label."""

import hashlib
import inspect
import io
import json
import os
from pathlib import Path
from typing import Any

import cloudpickle

import m3e_env
from m3e_env import Instance
from m3e_env.files.storage import read_bytes

_INSTALLED = Path(m3e_env.__file__).parents[1]
_SEARCHING_PACKAGES = ("m3e_env", "magma", "agents")  # an edit to the report changes no result


def digest_of(*parts: object) -> str:
    return _digest(json.dumps(parts, sort_keys=True).encode())


def code_key(root: Path = _INSTALLED) -> str:
    """Covers the source of M3E's simulator and solvers, which can change while the version does not."""
    paths = (path for package in _SEARCHING_PACKAGES for path in (root / package).rglob("[!.]*.py"))
    return digest_of({path.relative_to(root).as_posix(): _digest(path.read_bytes()) for path in paths})[:12]


def instance_key(instance: Instance) -> str:
    """Covers the jobs' labels too, which a solver may read."""
    macs = None if instance.macs is None else instance.macs.tolist()
    return digest_of(instance.fingerprint, instance.job_names, instance.tenants, instance.core_names, macs)


def file_key(path: Path) -> str:
    return _digest(read_bytes(path, limit=2**30))


def option_key(value: Any) -> object:
    """A plain value as it is, a file by its contents, and any other object by its state."""
    if isinstance(value, str | os.PathLike):
        return {"file": file_key(Path(value))} if os.path.isfile(value) else os.fspath(value)  # noqa: PTH113
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple):
        return [option_key(item) for item in value]
    if isinstance(value, dict):
        return {str(name): option_key(item) for name, item in value.items()}
    return {"object": state_key(value)}


def state_key(value: object) -> str:
    """Covers the attributes, and the code of what was defined in a script or at a prompt."""
    stream = io.BytesIO()
    _StatePickler(stream).dump(value)
    return _digest(stream.getvalue())


class _StatePickler(cloudpickle.Pickler):
    """For hashing only. cloudpickle tags each class that it copies with a random id, which this avoids."""

    def reducer_override(self, value: Any) -> Any:
        if inspect.isclass(value) and (value.__module__ == "__main__" or "<locals>" in value.__qualname__):
            unstable = ("_abc_impl", "__slotnames__")
            members = {name: member for name, member in vars(value).items() if name not in unstable}
            return str, (value.__qualname__,), (value.__bases__, members)
        return super().reducer_override(value)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
