"""What the suites, the runner and the report pass to each other."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from m3e_bench.verdicts import Verdict
from m3e_env import Platform, ScenarioGenerator
from m3e_env.base.checks import positive_number, whole_number
from m3e_env.base.errors import InputError
from m3e_env.problem.instance import Instance
from m3e_env.problem.objectives import Objective, objective_named
from m3e_env.search.counter import Improvement
from m3e_env.simulation.mapping import Mapping

__all__ = ["Case", "Method", "Row", "Run"]
Scalar = str | int | float | bool
Status = Literal["ok", "failed", "timeout"]


@dataclass(frozen=True, eq=False)
class Case:
    """An instance with a name that is unique in its run. The runner fills in a missing `bound`.

    Attributes:
        name: What results call it.
        instance: The problem to solve.
        suite: The suite that it is from, if any.
        split: That suite's split.
        labels: What reports group it by: `workload`, `platform`, `bandwidth` and `jobs`. `cores`, `pes`
            and `buffer_kb` describe the chip. `draws` counts the seeds of a random scenario, and is 0 for one
            without chance. `seed` tells which draw it is, and `partition` how its models became jobs.
        bound: A proven lower bound on `objective`, in that objective's unit.
        bound_method: How it was proven, as `bound_of` names it.
        best_known: The best value of `objective` on record, in the same unit.
        objective: What `bound` and `best_known` are of.
        under_traffic: The same jobs under the `traffic` cost model. Results give each mapping's time on it.
        times_alone: For each tenant with a deadline such as `3x`, the seconds that it multiplies.
        source: The generator that drew it, from which the runner draws on for a verdict. It is not stored.
    """

    name: str
    instance: Instance
    _: KW_ONLY
    suite: str = ""
    split: str = ""
    labels: dict[str, Scalar] = field(default_factory=dict)
    bound: float | None = None
    bound_method: str = ""
    best_known: float | None = None
    objective: str = "makespan"
    under_traffic: Instance | None = None
    times_alone: dict[str, float] = field(default_factory=dict)
    source: ScenarioGenerator | None = field(default=None, repr=False)

    @property
    def has_deadlines(self) -> bool:
        """Whether any request of the instance has a deadline."""
        return any(request.deadline is not None for request in self.instance.requests)


def labels_of(workload: str, platform: str, instance: Instance) -> dict[str, Scalar]:
    """The labels that every case of a suite, a study or the command has."""
    return {
        "workload": workload,
        "platform": platform,
        "bandwidth": instance.bandwidth,
        "jobs": instance.num_jobs,
    }


def chip_labels(chip: Platform) -> dict[str, Scalar]:
    """What a comparison of designs says of the chip. A total needs every core's figure."""
    kinds = []
    for core, count in Counter(chip.cores).items():
        sides = f"{core.pixels}×" * (core.pixels > 1) + f"{core.rows}×{core.cols}"
        array = f"{core.dataflow} {sides}{' flexible' * core.flexible}" if core.dataflow else core.name
        kinds.append(f"{count} × {array}" + (f", {core.buffer_kb:g} KB" if core.buffer_kb else ""))
    pes = [core.pes for core in chip.cores]
    totals: dict[str, Sequence[float]] = {
        "pes": pes,
        "buffer_kb": [core.buffer_kb or 0.0 for core in chip.cores],
    }
    return {"cores": "; ".join(kinds)} | {key: sum(each) for key, each in totals.items() if all(each)}


@dataclass(frozen=True)
class Method:
    """One line of a ranking: a solver with its options, or several independently trained checkpoints.

    A method that sets `samples` or `seconds` ignores both of the run's.

    Attributes:
        label: What results call it.
        solvers: Names for `make_solver`, one for each checkpoint. By default, the label.
        options: For each solver's constructor.
        samples: How many mappings each of its searches may score.
        seconds: The seconds that each of its searches may take.
    """

    label: str
    solvers: Sequence[str] = ()
    options: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    samples: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.label, str) or not self.label.strip():
            raise InputError(f"a method's label must be some text, not {self.label!r:.80}")
        names: Sequence[Any] = self.solvers if isinstance(self.solvers, list | tuple) else [self.solvers]
        if not all(isinstance(name, str | os.PathLike) for name in names):
            raise InputError(f"{self.label}: give solvers by name; register_solver gives yours one")
        object.__setattr__(self, "solvers", tuple(map(os.fspath, names)) or (self.label,))
        if not isinstance(self.options, dict):
            raise InputError(f"{self.label}: options must be a table of names and values")
        if self.samples is not None:
            object.__setattr__(self, "samples", whole_number(f"{self.label}: samples", self.samples))
        if self.seconds is not None:
            object.__setattr__(self, "seconds", positive_number(f"{self.label}: seconds", self.seconds))


@dataclass(frozen=True)
class Row:
    """One search. A method of several checkpoints has a row for each checkpoint, case and seed.

    Attributes:
        case: The name of its `Case`.
        method: The label of its `Method`.
        seed: The solver's seed.
        checkpoint: An index into the method's solvers.
        status: "ok", "failed" or "timeout". Unless it is "ok", the makespan and the value are None.
        makespan: In cycles, as the simulator confirmed it.
        value: Of the run's objective, in that objective's unit.
        samples: How many mappings were scored.
        seconds: The seconds that the search took.
        history: Each improvement, as (samples, seconds, value).
        queues: The best mapping's.
        reads_tables: Whether the solver read the cost tables, and not only scores.
        proven_optimal: Whether the search proved that no mapping is better.
        details: The solver's own, such as a policy's window.
        error: What happened, unless the status is "ok".
        not_before: The best mapping's, in cycles.
        online: Whether the solver never saw the future. Any other solver is clairvoyant.
    """

    case: str
    method: str
    seed: int
    _: KW_ONLY
    checkpoint: int = 0
    status: Status = "ok"
    makespan: float | None = None
    value: float | None = None
    samples: int = 0
    seconds: float = 0.0
    history: Sequence[Improvement] = field(default=(), repr=False)
    queues: list[list[int]] = field(default_factory=list, repr=False)
    reads_tables: bool = False
    proven_optimal: bool = False
    details: dict[str, Scalar] = field(default_factory=dict)
    error: str = ""
    not_before: list[float] | None = field(default=None, repr=False)
    online: bool = False

    @property
    def mapping(self) -> Mapping:
        """The best mapping of the search."""
        return Mapping(self.queues, self.not_before)


@dataclass(frozen=True, eq=False)
class Run:
    """A finished comparison.

    Attributes:
        cases: The instances.
        methods: What was run on each.
        rows: The searches, in the order of cases, methods, checkpoints and seeds.
        seeds: The solvers' seeds.
        samples: The mappings that a search could score, unless its method has a budget of its own.
        seconds: Likewise, the seconds that it could take.
        objective: What was minimised.
        versions: Of M3E, Python, NumPy and other libraries, by name.
        hardware: The `cpu`, `cpus`, `workers` and `system`.
        training: For each trained method's label, a record for each checkpoint: its `algo`, `steps`,
            `episodes` and `seconds`.
        notes: What a reader must know, such as the subset of a suite that ran.
        verdicts: By the name of a design's first case, and then by the label of an online method.
    """

    cases: Sequence[Case]
    methods: Sequence[Method]
    rows: Sequence[Row]
    _: KW_ONLY
    seeds: Sequence[int] = (0,)
    samples: int | None = None
    seconds: float | None = None
    objective: str = "makespan"
    versions: dict[str, str] = field(default_factory=dict)
    hardware: dict[str, Scalar] = field(default_factory=dict)
    training: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    notes: Sequence[str] = ()
    verdicts: dict[str, dict[str, Verdict]] = field(default_factory=dict)

    @property
    def goal(self) -> Objective:
        """The objective's record: its unit, whether it has a bound, and how two values compare."""
        return objective_named(self.objective)

    @property
    def has_requests(self) -> bool:
        """Whether results are told by requests: the objective is theirs, or they arrive or fall due."""
        requests = (request for case in self.cases for request in case.instance.requests)
        return self.goal.of_requests or any(each.arrival or each.deadline is not None for each in requests)

    def budget(self, method: Method) -> tuple[int | None, float | None]:
        """The samples and seconds that each search of `method` was allowed."""
        if method.samples is None and method.seconds is None:
            return self.samples, self.seconds
        return method.samples, method.seconds
