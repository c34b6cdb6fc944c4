"""An instance: the job analysis tables and the bandwidth that the cores share."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.checks import SMALLEST_COST, positive_number, whole_number
from m3e_env.base.errors import InputError, errors_at, unknown_name
from m3e_env.files.documents import Fields, Format
from m3e_env.files.storage import PathLike
from m3e_env.problem.instance_fields import checked_labels, declarations, declared, table_sizes

if TYPE_CHECKING:
    from m3e_env.costs import CostModel
    from m3e_env.problem.platform import Platform
    from m3e_env.workloads import WorkloadSpec

_FORMAT = Format("m3e-instance")
_PAIRS = ("jobs", "cores")


@dataclass(frozen=True, eq=False, repr=False)
class Instance:
    """One group of jobs on one platform. Make it with `build`, `from_tables` or `load`.

    The tables are read-only and jobs × cores. A job's identity is its row; its labels may repeat.
    """

    latency: Floats = field(metadata=declared(_PAIRS, low=SMALLEST_COST))  # cycles with no stall
    demand: Floats = field(metadata=declared(_PAIRS))  # bytes a cycle
    bytes_per_cycle: float
    _: KW_ONLY
    energy: Floats | None = field(default=None, metadata=declared(_PAIRS))  # joules
    static_power: float = 0.0  # watts, for the whole chip
    clock_ghz: float = 1.0
    macs: Floats | None = field(default=None, metadata=declared(("jobs",), scored=False))
    name: str = "tables"
    cost_model: str = "tables"
    job_names: Sequence[str] = field(default=(), metadata=declared(("jobs",), str, scored=False))
    tenants: Sequence[str] = field(default=(), metadata=declared(("jobs",), str, scored=False))
    core_names: Sequence[str] = field(default=(), metadata=declared(("cores",), str, scored=False))
    notices: Sequence[str] = ()

    def __post_init__(self) -> None:
        put = functools.partial(object.__setattr__, self)
        sizes = table_sizes(self.latency)
        for name, declaration in _DECLARED.items():
            if getattr(self, name) is not None or declaration.required:
                put(name, declaration.checked(name, getattr(self, name), sizes))
        put("bytes_per_cycle", positive_number("bandwidth", self.bytes_per_cycle))
        put("static_power", positive_number("static_power", self.static_power, or_zero=True))
        put("clock_ghz", positive_number("clock_ghz", self.clock_ghz))
        put("job_names", self.job_names or _numbered("job", self.num_jobs))
        put("tenants", self.tenants or ("all",) * self.num_jobs)
        put("core_names", self.core_names or _numbered("core", self.num_cores))
        put("notices", checked_labels("notices", self.notices))
        checked_labels("name and cost_model", (self.name, self.cost_model))

    @classmethod
    def build(
        cls,
        workload: "WorkloadSpec",
        platform: "Platform | PathLike",
        *,
        bandwidth: float | None = None,
        cost_model: "str | CostModel | None" = None,
        group_size: int | None = None,
        seed: int = 0,
    ) -> "Instance":
        """Cost a workload on a platform (a preset's name, a TOML file or a `Platform`).

        A built-in task draws `group_size` (100) jobs from the seed. Models and files give their layers in
        order, or are drawn from too if `group_size` is given. `bandwidth` is in GB/s.
        """
        from m3e_env.generation.groups import GroupGenerator  # it makes instances, so it imports this module

        generator = GroupGenerator(
            workload, platform, bandwidth=bandwidth, cost_model=cost_model, group_size=group_size
        )
        return generator(seed)

    @classmethod
    def from_tables(
        cls,
        latency: ArrayLike,
        demand: ArrayLike,
        bandwidth: float,
        *,
        energy: ArrayLike | None = None,
        **details: Any,
    ) -> "Instance":
        """An instance from your own costs. `bandwidth` is in bytes a cycle here, like `demand`.

        `details` are the other keyword fields, such as `static_power` and `job_names`.
        """
        known = [each.name for each in fields(cls) if each.kw_only]
        if unknown := sorted(details.keys() - known):
            raise unknown_name("argument", unknown[0], known)
        tables: list[Any] = [latency, demand, energy]
        return cls(tables[0], tables[1], bandwidth, energy=tables[2], **details)

    @property
    def num_jobs(self) -> int:
        return self.latency.shape[0]

    @property
    def num_cores(self) -> int:
        return self.latency.shape[1]

    @property
    def bandwidth(self) -> float:
        """In GB/s."""
        return self.bytes_per_cycle * self.clock_ghz

    def to_seconds(self, cycles: float) -> float:
        return cycles / (self.clock_ghz * 1e9)

    @property
    def features(self) -> tuple[str, ...]:
        """What this instance uses beyond a plain group. A solver must support each."""
        return ()

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of everything that can change a score. Labels do not count."""
        scalars = np.array([*self.latency.shape, self.bytes_per_cycle, self.static_power, self.clock_ghz])
        digest = hashlib.sha256(scalars.astype("<f8").data)
        for name, declaration in _DECLARED.items():
            if declaration.scored and (table := getattr(self, name)) is not None:
                digest.update(np.ascontiguousarray(table, "<f8").data)
        return digest.hexdigest()[:32]

    def select_jobs(self, rows: Ints, **changes: Any) -> "Instance":
        """The instance whose jobs are those `rows` of this one, with `changes` to its other fields."""
        selected = {
            name: declaration.rows(getattr(self, name), rows)
            for name, declaration in _DECLARED.items()
            if declaration.axes[0] == "jobs" and getattr(self, name) is not None and name not in changes
        }
        return replace(self, **selected, **changes)

    def stored(self) -> tuple[dict[str, np.ndarray], Fields]:
        """Every field: the arrays, and the rest in JSON's types. `from_stored` takes both together."""
        rest = self._fields()
        return {name: rest.pop(name) for name in list(rest) if isinstance(rest[name], np.ndarray)}, rest

    @classmethod
    def from_stored(cls, stored: Fields) -> "Instance":
        """The instance whose `stored` gave these fields."""
        return cls(**stored)

    def save(self, path: PathLike) -> None:
        """Write the instance to the JSON file `path`."""
        whole_number("the pairs of a saved instance (jobs × cores)", self.latency.size, high=500_000)
        arrays, rest = self.stored()
        _FORMAT.write(path, {name: array.tolist() for name, array in arrays.items()} | rest)

    @classmethod
    def load(cls, path: PathLike) -> "Instance":
        """The instance that `save` wrote to `path`."""
        names = [each.name for each in fields(cls)]
        stored = _FORMAT.read(path, names[:3], names[3:])
        with errors_at(path):
            return cls.from_stored(stored)

    def __repr__(self) -> str:
        return (
            f"Instance({self.name!r}, {self.num_jobs} jobs, {self.num_cores} cores, "
            f"{self.bandwidth:g} GB/s, {self.cost_model} costs)"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor, because a copied array would be writable again.
        return functools.partial(type(self), **self._fields()), ()

    def _fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


_DECLARED = declarations(Instance)


def checked_instance(instance: object) -> Instance:
    if not isinstance(instance, Instance):
        raise InputError(f"expected an Instance, not {type(instance).__name__}; see Instance.build")
    return instance


def _numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{index}" for index in range(count))
