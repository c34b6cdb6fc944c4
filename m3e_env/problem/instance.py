"""An instance: the job analysis tables and the bandwidth that the cores share."""

import functools
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.base.checks import SMALLEST_COST, positive_number, whole_number
from m3e_env.base.edges import NO_EDGES, checked_edges, edges_among
from m3e_env.base.errors import InputError, errors_at, unknown_name
from m3e_env.costs.custom import CostModel
from m3e_env.files.documents import Fields, Format, only_additions
from m3e_env.files.storage import PathLike
from m3e_env.jobs.pool import JobPool
from m3e_env.platform import Platform
from m3e_env.problem.graph import Graph, graph_of
from m3e_env.problem.instance_fields import checked_labels, declarations, declared, table_sizes
from m3e_env.problem.request import (
    Request,
    are_implied,
    checked_requests,
    requests_among,
    restored_requests,
    stored_requests,
)
from m3e_env.problem.sharing import SHARING_RULES, slowdowns_at
from m3e_env.workloads.resolve import WorkloadSpec

# What an instance can use beyond a plain group. All but the last are named after their fields.
FEATURES = ("edges", "requests", "allowed", "forecast", "sharing", "dropping")

_FORMAT = Format("m3e-instance", (only_additions, only_additions), max_bytes=2**28)
_PAIRS = ("jobs", "cores")


@dataclass(frozen=True, eq=False, repr=False)
class Instance:
    """Jobs on one platform. Make it with `build`, `from_tables`, `load` or `Scenario.instance`.

    The tables are read-only and jobs × cores. A job's identity is its row; its labels may repeat. With the
    last five fields at their defaults, the instance is a group: independent jobs, all ready at time zero.

    Attributes:
        latency: Each job's cycles on each core, with no stall.
        demand: The bytes a cycle that it needs to run at full speed.
        bytes_per_cycle: The bandwidth that the cores share, in bytes a cycle.
        energy: Each job's joules on each core, or None.
        mac_energy: The joules of `energy` that go to arithmetic, or None.
        buffer_energy: The joules that go to the core's buffer, or None.
        memory_energy: The joules that go to the shared memory, or None.
        static_power: Watts for the whole chip, until the last job ends.
        clock_ghz: The clock, in GHz.
        macs: Each job's multiply-accumulates, or None.
        name: A label for the instance.
        cost_model: A label for where the costs came from.
        job_names: A label for each job.
        tenants: Whose each job is. A request belongs to the tenant of its first job.
        core_names: A label for each core.
        notices: What a reader of its results should know.
        edges: (earlier, later) pairs of jobs, kept as a sorted (n, 2) array.
        requests: Each job is in exactly one `Request`. By default all are one, which arrives at zero.
        allowed: Whether each core can run each job. None where all can.
        forecast: The latency that online schedulers are told, in cycles. None where that is the truth.
        sharing: How a short bandwidth is shared: "proportional" slows all running jobs alike, and
            "fair" is max-min, so it slows only those that demand the most.
    """

    latency: Floats = field(metadata=declared(_PAIRS, low=SMALLEST_COST))
    demand: Floats = field(metadata=declared(_PAIRS))
    bytes_per_cycle: float
    _: KW_ONLY
    energy: Floats | None = field(default=None, metadata=declared(_PAIRS))
    mac_energy: Floats | None = field(default=None, metadata=declared(_PAIRS, scored=False))
    buffer_energy: Floats | None = field(default=None, metadata=declared(_PAIRS, scored=False))
    memory_energy: Floats | None = field(default=None, metadata=declared(_PAIRS, scored=False))
    static_power: float = 0.0
    clock_ghz: float = 1.0
    macs: Floats | None = field(default=None, metadata=declared(("jobs",), scored=False))
    name: str = "tables"
    cost_model: str = "tables"
    job_names: Sequence[str] = field(default=(), metadata=declared(("jobs",), str, scored=False))
    tenants: Sequence[str] = field(default=(), metadata=declared(("jobs",), str, scored=False))
    core_names: Sequence[str] = field(default=(), metadata=declared(("cores",), str, scored=False))
    notices: Sequence[str] = ()
    edges: Ints = field(default_factory=lambda: NO_EDGES)
    requests: Sequence[Request] = ()
    allowed: Flags | None = field(default=None, metadata=declared(_PAIRS, bool))
    forecast: Floats | None = field(default=None, metadata=declared(_PAIRS, low=SMALLEST_COST))
    sharing: str = "proportional"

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
        put("edges", checked_edges(self.edges, self.job_names))
        put("requests", checked_requests(self.requests, self.num_jobs))
        if not isinstance(self.sharing, str) or self.sharing not in SHARING_RULES:
            raise unknown_name("sharing rule", self.sharing, SHARING_RULES)
        # A value that changes nothing is dropped, so that the instance stays what it is without it.
        if self.forecast is not None and np.array_equal(self.forecast, self.latency):
            put("forecast", None)
        if self.allowed is not None and self.allowed.all():
            put("allowed", None)
        if self.allowed is not None and not (runnable := self.allowed.any(axis=1)).all():
            job = int(runnable.argmin())
            raise InputError(
                f"job {job} ({self.job_names[job]!r:.60}) has no allowed core; allow at least one"
            )

    @classmethod
    def build(
        cls,
        workload: WorkloadSpec,
        platform: Platform | PathLike,
        *,
        bandwidth: float | None = None,
        cost_model: str | CostModel | None = None,
        group_size: int | None = None,
        seed: int = 0,
        sharing: str = "proportional",
    ) -> "Instance":
        """Cost a workload on a platform. The result is a group: its jobs are independent.

        Args:
            workload: A built-in task such as "mix", a model's name, a file or a `Workload`. A list of
                them runs together.
            platform: A preset's name, a TOML file or a `Platform`.
            bandwidth: In GB/s, in place of the platform's own.
            cost_model: A name, or a function that gives a `Cost`. By default it is `traffic-v2`, but
                `maestro` for the paper's tasks and job files on S1 to S6.
            group_size: The number of jobs to draw. Without it a task draws 100, and models and files give
                all their layers in order.
            seed: Chooses the jobs that are drawn.
            sharing: How running jobs share the bandwidth: "proportional" or "fair".
        """
        jobs = JobPool(workload, platform, bandwidth=bandwidth, cost_model=cost_model, group_size=group_size)
        return seeded_group(cls(**jobs.tables, sharing=sharing), jobs.rows(seed), seed)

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
        """An instance from your own costs. Each table is jobs × cores.

        Args:
            latency: Cycles with no stall.
            demand: The bytes a cycle that a job needs to run at full speed.
            bandwidth: In bytes a cycle, like `demand`. Everywhere else it is in GB/s.
            energy: Joules, which the objectives `energy` and `edp` need.
            **details: The instance's other fields, such as `edges`, `requests` and `job_names`.
        """
        known = [each.name for each in fields(cls) if each.kw_only]
        if unknown := sorted(details.keys() - known):
            raise unknown_name("argument", unknown[0], known)
        tables: list[Any] = [latency, demand, energy]
        return cls(tables[0], tables[1], bandwidth, energy=tables[2], **details)

    @property
    def num_jobs(self) -> int:
        """The number of jobs."""
        return self.latency.shape[0]

    @property
    def num_cores(self) -> int:
        """The number of cores."""
        return self.latency.shape[1]

    @property
    def bandwidth(self) -> float:
        """The bandwidth that the cores share, in GB/s."""
        return self.bytes_per_cycle * self.clock_ghz

    def to_seconds(self, cycles: float) -> float:
        """The seconds that this many `cycles` take."""
        return cycles / (self.clock_ghz * 1e9)

    @functools.cached_property
    def features(self) -> tuple[str, ...]:
        """What this instance uses beyond a plain group. A solver must support each."""
        used = (
            len(self.edges) > 0,
            not are_implied(self.requests),
            self.allowed is not None,
            self.forecast is not None,
            self.sharing != "proportional",
            any(request.late == "drop" for request in self.requests),
        )
        return tuple(itertools.compress(FEATURES, used))

    @functools.cached_property
    def graph(self) -> Graph:
        """The edges and requests as arrays, with each request's time alone."""
        return graph_of(self.edges, self.requests, self.times_alone().min(axis=1))

    def times_alone(self, latency: Floats | None = None) -> Floats:
        """Each job's cycles on each core with the memory to itself, and infinity where it is not allowed.

        `latency`, in cycles, stands in for the true table, as a forecast does.
        """
        latency = self.latency if latency is None else latency
        times = latency * slowdowns_at(self.demand / self.bytes_per_cycle)
        return times if self.allowed is None else np.where(self.allowed, times, np.inf)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of everything that can change a score. Labels do not count."""
        scalars = np.array([*self.latency.shape, self.bytes_per_cycle, self.static_power, self.clock_ghz])
        digest = hashlib.sha256(scalars.astype("<f8").data)
        tables = {name: getattr(self, name) for name, declaration in _DECLARED.items() if declaration.scored}
        if self.features:
            graph = self.graph
            tables |= {"edges": self.edges, "request": graph.request}
            tables |= {"arrival": graph.arrival, "deadline": graph.deadline, "weight": graph.weight}
            if any(request.alone for request in self.requests):
                tables["alone"] = graph.alone
            if any(request.token or request.allowance for request in self.requests):
                tables |= {"token": graph.token, "allowance": graph.allowance}
            if "dropping" in self.features:
                tables["droppable"] = graph.droppable
            digest.update(self.sharing.encode())
        for name, table in tables.items():
            if table is not None:
                if name not in ("latency", "demand", "energy"):  # whose hashes are in frozen suites
                    digest.update(f"{name} {table.size}".encode())
                digest.update(np.ascontiguousarray(table, "<f8").data)
        return digest.hexdigest()[:32]

    def select_jobs(self, rows: ArrayLike, **changes: Any) -> "Instance":
        """The instance whose jobs are those `rows` of this one, with `changes` to its other fields.

        Edges and requests keep what they say of those jobs, unless `changes` replaces them.
        """
        rows = np.asarray(rows)
        if rows.ndim != 1 or rows.dtype.kind not in "iu" or not ((rows >= 0) & (rows < self.num_jobs)).all():
            raise InputError(f"rows must be a list of job indices, from 0 to {self.num_jobs - 1}")
        selected = {
            name: declaration.rows(getattr(self, name), rows)
            for name, declaration in _DECLARED.items()
            if declaration.axes[0] == "jobs" and getattr(self, name) is not None and name not in changes
        }
        if "edges" in self.features and "edges" not in changes:
            selected["edges"] = edges_among(self.edges, rows, self.num_jobs)
        if "requests" not in changes:
            stated = "requests" in self.features
            selected["requests"] = requests_among(self.requests, self.graph.request[rows]) if stated else ()
        return replace(self, **selected, **changes)

    def stored(self) -> tuple[dict[str, np.ndarray], Fields]:
        """Every field: the arrays, and the rest in JSON's types. `from_stored` takes both together."""
        rest: Fields = self._fields() | {"requests": stored_requests(self.requests)}
        if not len(self.edges):
            del rest["edges"]
        return {name: rest.pop(name) for name in list(rest) if isinstance(rest[name], np.ndarray)}, rest

    @classmethod
    def from_stored(cls, stored: Fields) -> "Instance":
        """The instance whose `stored` gave these fields."""
        restored: Fields = {**stored, "requests": restored_requests(stored.get("requests", []))}
        return cls(**restored)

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
        requests = f" in {len(self.requests)} requests" if len(self.requests) > 1 else ""
        return (
            f"Instance({self.name!r}, {self.num_jobs} jobs{requests}, {self.num_cores} cores, "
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


def allowed_table(instance: Instance) -> Flags:
    """Whether each core can run each job, also where all can."""
    return np.ones(instance.latency.shape, bool) if instance.allowed is None else instance.allowed


def request_tenants(instance: Instance) -> list[str]:
    """Whose each request is: the tenant of the first job that it lists."""
    return [instance.tenants[request.jobs[0]] for request in instance.requests]


def seeded_group(pool: Instance, rows: Ints | None, seed: int) -> Instance:
    """The `rows` that `seed` drew from a pool of jobs, or with None the whole pool."""
    return pool if rows is None else pool.select_jobs(rows, name=f"{pool.name} #{seed}")


def _numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{index}" for index in range(count))
