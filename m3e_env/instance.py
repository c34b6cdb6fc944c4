"""An instance: the job analysis tables and the bandwidth that the cores share."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from m3e_env.checks import LARGEST_COST, SMALLEST_COST, check_problem_size, positive_number, whole_number
from m3e_env.errors import InputError, unknown_name
from m3e_env.files import PathLike, errors_at, read_document, write_document

if TYPE_CHECKING:
    from m3e_env.costs import CostModel
    from m3e_env.platform import Platform
    from m3e_env.workloads import WorkloadSpec

Table = NDArray[np.float64]
_FORMAT, _VERSION = "m3e-instance", 1


@dataclass(frozen=True, eq=False, repr=False)
class Instance:
    """One group of jobs on one platform. Make it with `build`, `from_tables` or `load`.

    The tables are read-only and jobs × cores. A job's identity is its row; its labels may repeat.
    """

    latency: Table  # cycles with no stall
    demand: Table  # bytes a cycle
    bytes_per_cycle: float
    _: KW_ONLY
    energy: Table | None = None  # joules
    static_power: float = 0.0  # watts, for the whole chip
    clock_ghz: float = 1.0
    macs: Table | None = None  # one a job
    name: str = "tables"
    cost_model: str = "tables"
    job_names: Sequence[str] = ()
    tenants: Sequence[str] = ()
    core_names: Sequence[str] = ()
    notices: Sequence[str] = ()

    def __post_init__(self) -> None:
        put = functools.partial(object.__setattr__, self)
        put("latency", _checked_table("latency", self.latency, SMALLEST_COST))
        jobs, cores = self.latency.shape
        put("demand", _checked_table("demand", self.demand, 0.0, (jobs, cores)))
        if self.energy is not None:
            put("energy", _checked_table("energy", self.energy, 0.0, (jobs, cores)))
        if self.macs is not None:
            put("macs", _checked_table("macs", self.macs, 0.0, (jobs,)))
        put("bytes_per_cycle", positive_number("bandwidth", self.bytes_per_cycle))
        put("static_power", positive_number("static_power", self.static_power, or_zero=True))
        put("clock_ghz", positive_number("clock_ghz", self.clock_ghz))
        put("job_names", _labels("job_names", self.job_names, jobs) or _numbered("job", jobs))
        put("tenants", _labels("tenants", self.tenants, jobs) or ("all",) * jobs)
        put("core_names", _labels("core_names", self.core_names, cores) or _numbered("core", cores))
        put("notices", _labels("notices", self.notices))
        _labels("name and cost_model", (self.name, self.cost_model))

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
        from m3e_env.groups import GroupGenerator  # it makes instances, so it imports this module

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
        known = [field.name for field in fields(cls) if field.kw_only]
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

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of everything that can change a score. Labels do not count."""
        scalars = np.array([*self.latency.shape, self.bytes_per_cycle, self.static_power, self.clock_ghz])
        digest = hashlib.sha256()
        for table in (scalars, self.latency, self.demand, self.energy):
            if table is not None:
                digest.update(np.ascontiguousarray(table, "<f8").data)
        return digest.hexdigest()[:32]

    def save(self, path: PathLike) -> None:
        whole_number("the pairs of a saved instance (jobs × cores)", self.latency.size, high=500_000)
        stored = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in self._fields().items()}
        write_document(path, _FORMAT, _VERSION, stored)

    @classmethod
    def load(cls, path: PathLike) -> "Instance":
        names = [field.name for field in fields(cls)]
        stored = read_document(path, _FORMAT, _VERSION, names[:3], names[3:])
        with errors_at(path):
            return cls(**stored)

    def __repr__(self) -> str:
        return (
            f"Instance({self.name!r}, {self.num_jobs} jobs, {self.num_cores} cores, "
            f"{self.bandwidth:g} GB/s, {self.cost_model} costs)"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor, because a copied array would be writable again.
        return functools.partial(type(self), **self._fields()), ()

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def checked_instance(instance: object) -> Instance:
    if not isinstance(instance, Instance):
        raise InputError(f"expected an Instance, not {type(instance).__name__}; see Instance.build")
    return instance


def _checked_table(name: str, values: Any, low: float, shape: tuple[int, ...] | None = None) -> Table:
    try:
        given = np.asarray(values)
    except ValueError as error:
        raise InputError(f"the rows of {name} must all have one length") from error
    if given.dtype.kind not in "iuf":
        raise InputError(f"{name} must hold only numbers that fit in 64 bits")
    if shape is None:
        if given.ndim != 2:
            raise InputError(f"{name} must be a jobs × cores table, not one of shape {given.shape}")
        check_problem_size(*given.shape)
    elif given.shape != shape:
        raise InputError(f"{name} has shape {given.shape}, but must have {shape} to match latency")
    table = np.array(given, dtype=np.float64, order="C")
    if not low <= table.min() <= table.max() <= LARGEST_COST:
        place = np.argwhere(~((table >= low) & (table <= LARGEST_COST)))[0].tolist()
        raise InputError(
            f"{name}{place} is {table[tuple(place)]:g}; it must be from {low:g} to {LARGEST_COST:g}"
        )
    table.flags.writeable = False
    return table


def _labels(name: str, labels: Any, count: int | None = None) -> tuple[str, ...]:
    if not isinstance(labels, list | tuple) or not all(isinstance(label, str) for label in labels):
        raise InputError(f"{name} must be given as strings, in a list")
    if labels and count is not None and len(labels) != count:
        raise InputError(f"{name} has {len(labels)} entries, but must have {count}")
    return tuple(labels)


def _numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{index}" for index in range(count))
