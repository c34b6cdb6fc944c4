"""A solver, checked in the calling process and packed so that a worker can make fresh copies of it."""

import functools
import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from agents import make_solver, registry
from agents.rl.policy.rollouts import RolloutSolver
from m3e_bench.runner.keys import code_key, digest_of, file_key, option_key, state_key
from m3e_env import InputError, Instance, Solver, __version__
from m3e_env.base.errors import notify

_code_at_first_search = functools.cache(code_key)


@dataclass(frozen=True)
class PackedSolver:
    name: str
    key: str
    packed: bytes  # the solver; for one that workers import by name, its options
    source_key: str | None  # of the user's file, for one that workers import by name
    default_samples: int
    reads_tables: bool
    online: bool
    training: dict[str, Any] | None
    code: str  # M3E's own source, as `code_key` gave it to the calling process
    own_source: Path | None  # the user's file, whatever way the solver comes to the workers
    version: str = __version__

    def make(self) -> Solver:
        """A new solver each time, so that no search depends on those that its worker ran before."""
        if self.version != __version__:
            raise InputError(f"this worker has M3E {__version__}; install {self.version} on every node")
        if self.code != _code_at_first_search():
            notify("a worker's M3E source is not the one that the run began with; run again with --overwrite")
        unpacked = pickle.loads(self.packed)
        if self.source_key is None:
            return unpacked
        source = registry.solver_source(self.name)
        if source is None or file_key(source) != self.source_key:
            raise InputError(f"{source or self.name} changed after the run began")
        return make_solver(self.name, **unpacked)


def pack_solver(
    name: str, options: dict[str, Any], objective: str, instances: Iterable[Instance] = ()
) -> PackedSolver:
    """The solver is made once here, so that what it does not support is refused before any search."""
    if name.endswith(".safetensors"):
        name, options = "policy", {**options, "path": name}
    try:
        solver = make_solver(name, **options)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name}: cannot be made ({type(error).__name__}: {error})") from error
    for instance in instances:
        solver.check_supports(instance, objective)
    source: Path | None = registry.solver_source(name)
    source_key = file_key(source) if source and source.is_file() else None
    registered = registry.is_registered(name)
    imported = source_key is not None and not registered
    try:
        packed = cloudpickle.dumps(options if imported else solver)
        contents = [option_key(options), state_key(solver) if registered else None]
    except (pickle.PickleError, TypeError, AttributeError) as error:
        raise InputError(
            f"{name}: cannot be sent to a worker ({error}); put it in a file, and name it as file.py:name"
        ) from error
    weights = getattr(solver, "fingerprint", None)
    if imported:
        identity = name.rpartition(":")[2]
    else:  # a checkpoint is known by its weights, wherever its folder is
        identity = type(solver).__name__ if weights and not registered else name
    code = code_key()
    return PackedSolver(
        name,
        digest_of(__version__, code, identity, source_key, weights, contents),
        packed,
        source_key if imported else None,
        solver.default_samples,
        solver.reads_tables,
        solver.online,
        getattr(solver, "training", None) if weights or isinstance(solver, RolloutSolver) else None,
        code,
        source if source_key else None,
    )
