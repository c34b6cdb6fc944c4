"""The designs that ran the same work, how they rank, and their tables. docs/report.md defines each figure."""

import dataclasses
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from m3e_bench.intervals import Estimate, ranks
from m3e_bench.measures import Measures, split_record
from m3e_bench.records import Case, Row
from m3e_bench.report.energy import mean_of, mean_split, split_cells, time_of, time_title
from m3e_bench.report.grid import Grid
from m3e_bench.report.groups import DesignName, by_design, design_name, label_of, same_work
from m3e_bench.report.requests import (
    VERDICT_NOTE,
    merit,
    tenant_cells,
    tenant_record,
    verdict_cells,
    verdict_on,
    verdict_record,
)
from m3e_bench.report.result_tables import spread
from m3e_bench.report.table import ReportTable
from m3e_bench.report.text import counted, duration, is_time, number, rank_text, with_interval
from m3e_bench.verdicts import Answer, Verdict
from m3e_env import simulate
from m3e_env.analysis import TenantAnswers, explain
from m3e_env.analysis.service import pooled_tenants

_YES_OR_NO = {True: "yes", False: "no", None: ""}
_MEAN_DIGITS = 12  # what lies beyond them is rounding, which must not decide a rank


@dataclass(frozen=True, kw_only=True, eq=False)
class Design:
    """One platform at one bandwidth on one workload, as means over the workload's instances."""

    workload: str
    name: str
    platform: str
    bandwidth: float  # GB/s
    cost_model: str
    case: Case  # the first, which describes the chip
    instances: int
    scheduler: str  # the method or methods behind the figures
    clairvoyant: bool
    repeats: int  # the searches of each instance
    bound: float | None  # seconds; only for a group's makespan
    best: float  # what ranks it after its misses: seconds, or on groups the energy or EDP that was minimised
    seconds: float  # the makespan, or with requests their mean latency
    traffic_seconds: float | None
    verdict: Verdict | None  # with requests
    energy_split: dict[str, float]  # joules
    tenants: Sequence[TenantAnswers] = ()  # with requests
    tenant_finish: dict[str, float] = dataclasses.field(default_factory=dict)  # seconds, on groups

    @property
    def energy(self) -> float | None:
        return sum(self.energy_split.values()) if self.energy_split else None

    @property
    def misses(self) -> float | None:
        return self.verdict.misses.value if self.verdict and self.verdict.misses else None

    @property
    def on_time(self) -> Answer | None:
        return self.verdict.on_time if self.verdict else None

    def beats(self, other: "Design") -> bool:
        return (
            self.verdict.beats(other.verdict) if self.verdict and other.verdict else self.order < other.order
        )

    @property
    def order(self) -> tuple[float, float]:
        return round(self.misses or 0.0, _MEAN_DIGITS), float(f"{self.best:.{_MEAN_DIGITS}g}")


@dataclass(frozen=True)
class Comparison:
    """The designs that ran one workload."""

    designs: Sequence[Design]  # in the order in which they were given

    @property
    def swept(self) -> bool:
        """Whether some chip ran at several bandwidths. If none did, its bandwidth is part of each chip."""
        chips = {(design.platform, design.cost_model) for design in self.designs}
        return len(chips) < len(self.designs)

    @property
    def contests(self) -> list[list[Design]]:
        """The designs that are ranked against each other, best first: of one cost model and bandwidth."""
        peers: dict[tuple[str, float], list[Design]] = {}
        for design in sorted(self.designs, key=lambda design: (design.order, design.name)):
            bandwidth = float(f"{design.bandwidth:g}") if self.swept else 0.0
            peers.setdefault((design.cost_model, bandwidth), []).append(design)
        return [sorted(peers[key], key=lambda d: rank_of(d, peers[key])[0]) for key in sorted(peers)]

    @property
    def chips(self) -> dict[str, list[Design]]:
        """Each chip's designs, by rising bandwidth."""
        several_models = len({design.cost_model for design in self.designs}) > 1
        chips: dict[str, list[Design]] = {}
        for design in self.designs:
            name = (design.platform or "chip") + f" ({design.cost_model})" * several_models
            chips.setdefault(name, []).append(design)
        return {name: sorted(designs, key=lambda design: design.bandwidth) for name, designs in chips.items()}


def rank_of(design: Design, contest: Sequence[Design]) -> tuple[int, list[Design]]:
    """Its rank, and the designs that it ties with."""
    return ranks(contest, Design.beats)[contest.index(design)]


def _standing(design: Design, contest: Sequence[Design], tied: Sequence[Design]) -> str:
    """With requests, its ties. On a group, whether a better search could change the order."""
    if len(contest) == 1 or design.verdict:
        return f"ties with {', '.join(each.platform for each in tied)}" if tied else ""
    if design is contest[0]:
        return "best found"
    if design.bound is None:
        return "no bound"
    return "proven slower" if design.bound > contest[0].best else "not separated"


def pareto_front(contest: Sequence[Design]) -> list[Design]:
    """Fastest first, those than which no rival is both faster and more frugal."""
    points = [(design.seconds, design.energy, design) for design in contest if design.energy is not None]
    front = [
        design
        for seconds, energy, design in points
        if not any(s <= seconds and e <= energy and (s, e) != (seconds, energy) for s, e, _ in points)
    ]
    return sorted(front, key=lambda design: design.seconds)


def least_on_time(designs: Sequence[Design]) -> tuple[Design | None, str]:
    """Of one chip's designs by rising bandwidth, the first that is surely on time, and that in words."""
    enough = next((design for design in designs if design.on_time == "yes"), None)
    before = designs[: designs.index(enough)] if enough else designs
    open_ones = ", ".join(f"{design.bandwidth:g}" for design in before if design.on_time == "undecided")
    parts = [f"{enough.bandwidth:g} GB/s" if enough else "", open_ones and f"undecided at {open_ones} GB/s"]
    return enough, "; ".join(filter(None, parts)) or "none tried"


def compare_designs(grid: Grid) -> list[Comparison]:
    """Each set of two or more designs that ran the very same work."""
    sets: dict[tuple[str, frozenset[DesignName]], dict[DesignName, list[int]]] = {}
    solved = np.flatnonzero(np.isfinite(grid.best_found)).tolist()
    for workload, indices in same_work(grid.cases, solved):
        designs = by_design(grid.cases, indices)
        # Different instances under one design's name cannot be told apart, so they are not compared.
        distinct = [{grid.cases[index].instance.fingerprint for index in at} for at in designs.values()]
        if len(designs) > 1 and max(map(len, distinct)) == 1:
            merged = sets.setdefault((workload, frozenset(designs)), {})
            for name, at in designs.items():
                merged.setdefault(name, []).append(at[0])
    found = [
        [design for at in designs.values() if (design := _design(grid, workload, at))]
        for (workload, _), designs in sets.items()
    ]
    return [Comparison(designs) for designs in found if len(designs) > 1]


def _design(grid: Grid, workload: str, indices: list[int]) -> Design | None:
    case = grid.cases[indices[0]]
    rows, verdict = (
        _best_scheduler(grid, indices) if grid.has_requests else (_best_mappings(grid, indices), None)
    )
    found = _measured(grid, rows)
    if not found:
        return None
    served = [each.answers for each in found if each.answers]
    seconds = best = verdict.latency.value if verdict else statistics.fmean(map(time_of, found))
    bound = None
    if not served:
        timed = is_time(grid.run.goal)
        scale = np.array([grid.cases[index].instance.to_seconds(1.0) if timed else 1.0 for index in indices])
        best = float((grid.best_found[indices] * scale).mean())
        if "bound" in grid.baselines:
            bound = float((grid.baselines["bound"][indices] * scale).mean())
    return Design(
        workload=workload,
        name=design_name(case),
        platform=label_of(case, "platform"),
        bandwidth=case.instance.bandwidth,
        cost_model=case.instance.cost_model,
        case=case,
        instances=len(indices),
        scheduler=", ".join(dict.fromkeys(row.method for row in rows)),
        clairvoyant=bool(served) and not rows[0].online,
        repeats=len(rows) // len(indices),
        bound=bound,
        best=best,
        seconds=seconds,
        traffic_seconds=mean_of(each.traffic_seconds for each in found),
        verdict=verdict,
        energy_split=mean_split(found),
        tenants=pooled_tenants(served) if served else (),
        tenant_finish={} if served else _tenant_finish([grid.cases[index] for index in indices], rows),
    )


def _best_mappings(grid: Grid, indices: list[int]) -> list[Row]:
    """Of each group, the best mapping of any method."""
    return [
        min(
            (row for s in grid.methods for row in s.rows_on([index]) if row), key=lambda row: row.value or 0.0
        )
        for index in indices
    ]


def _best_scheduler(grid: Grid, indices: list[int]) -> tuple[list[Row], Verdict | None]:
    """All the searches of one method, as a chip has one scheduler. An online one, if the run has any."""
    rivals = [
        ([row for row in searches.rows_on(indices) if row], verdict)
        for searches in grid.methods
        if not grid.is_clairvoyant_reference(searches) and (verdict := verdict_on(grid, searches, indices))
    ]
    return min(rivals, key=lambda rival: merit(rival[1])) if rivals else ([], None)


def _measured(grid: Grid, rows: Sequence[Row]) -> list[Measures]:
    return [measures for measures in map(grid.measures_of, rows) if measures]


def _tenant_finish(cases: Sequence[Case], rows: Sequence[Row]) -> dict[str, float]:
    finishes: dict[str, list[float]] = {}
    for case, row in zip(cases, rows, strict=True):
        for tenant, cycles in explain(simulate(case.instance, row.mapping)).tenant_finish.items():
            finishes.setdefault(tenant, []).append(case.instance.to_seconds(cycles))
    return {tenant: statistics.fmean(seconds) for tenant, seconds in finishes.items()}


def chips_table(grid: Grid, comparisons: Sequence[Comparison]) -> ReportTable:
    timely = any(design.misses is not None for each in comparisons for design in each.designs)
    cells: list[dict[str, str]] = []
    records: list[dict[str, object]] = []
    for comparison in comparisons:
        for chip, designs in comparison.chips.items():
            case, (enough, needed) = designs[0].case, least_on_time(designs)
            pes, buffer_kb = (_number_label(case, key) for key in ("pes", "buffer_kb"))
            workload = designs[0].workload if timely else ""
            row = {
                "Workload": workload if len(comparisons) > 1 else "",
                "Chip": chip,
                "Cores": _cores(case),
                "PEs": number(pes) if pes else "",
                "Buffers": f"{number(buffer_kb)} KB" if buffer_kb else "",
                "Clock": f"{case.instance.clock_ghz:g} GHz",
                "99% on time from": "" if designs[0].misses is None else needed,
                "With": _scheduler(enough) if enough else "",
            }
            if row not in cells:
                cells.append(row)
                records.append(
                    {"workload": workload, "chip": chip, "cores": row["Cores"], "pes": pes}
                    | {"buffer_kb": buffer_kb, "clock_ghz": case.instance.clock_ghz}
                    | {"on_time_gbps": enough and enough.bandwidth, "scheduler": enough and enough.scheduler}
                    | {"on_time_from": row["99% on time from"], "cost_model": designs[0].cost_model}
                )
    caption = "The chips."
    if timely:
        caption = (
            "The chips, and the least bandwidth of those tried at which every tenant is 99% on time, "
            f"under {grid.cost_model} costs."
        )
    return ReportTable("chips", caption, cells, records, left=("Workload", "Chip", "Cores", "With"))


def designs_table(grid: Grid, comparisons: Sequence[Comparison]) -> ReportTable:
    goal = grid.run.goal
    timed = grid.has_requests or is_time(goal)
    models = list(dict.fromkeys(design.cost_model for each in comparisons for design in each.designs))
    cells, records = [], []
    for contest in (contest for comparison in comparisons for contest in comparison.contests):
        front = pareto_front(contest) if len(contest) > 1 else []
        for design in contest:
            rank, tied = rank_of(design, contest)
            judged = verdict_cells(design.verdict) if design.verdict else {}
            on_front = design in front if front else None
            under_traffic = design.traffic_seconds
            cells.append(
                {
                    "Workload": design.workload if len(comparisons) > 1 else "",
                    "Bandwidth": f"{design.bandwidth:g} GB/s",
                    "#": rank_text(rank, bool(tied)) if len(contest) > 1 else "",
                    "Chip": design.platform,
                    "Cost model": design.cost_model if len(models) > 1 else "",
                    "Scheduler": _scheduler(design),
                    **{title: judged.get(title, "") for title in ("Missed (%)", "Tardiness", "p99 slowdown")},
                    "Worst tenant (%)": judged.get("Worst tenant (%)", ""),
                    "All on time": design.on_time or "",
                    f"{goal.name} ({goal.unit})": "" if timed else number(design.best),
                    "Bound": "" if design.bound is None else duration(design.bound, 4),
                    time_title(grid): judged.get("Mean latency") or duration(design.seconds, 4),
                    "Under traffic": "" if under_traffic is None else duration(under_traffic, 4),
                    "Energy": split_cells(design.energy_split)["Energy"],
                    "Pareto": _YES_OR_NO[on_front],
                    "Verdict": _standing(design, contest, tied),
                }
            )
            records.append(
                _fields(design, "workload", "name", "cost_model", "instances", "bound", "best")
                | {
                    "unit": "s" if timed else goal.unit,
                    "verdict": cells[-1]["Verdict"],
                    "rank": rank if len(contest) > 1 else None,
                }
                | _fields(design, "platform", "bandwidth", "scheduler", "clairvoyant")
                | _fields(design, "misses", "seconds", "traffic_seconds")
                | {"all_on_time": {"yes": True, "no": False}.get(design.on_time or "")}
                | {"pareto": on_front, "energy_j": design.energy, "tied": bool(tied)}
                | (verdict_record(design.verdict) if design.verdict else {})
            )
    left = ("Workload", "Bandwidth", "Chip", "Cost model", "Scheduler", "Verdict")
    return ReportTable("designs", _caption(grid, comparisons, models), cells, records, left)


def design_energy_table(grid: Grid, comparisons: Sequence[Comparison]) -> ReportTable:
    designs = [design for each in comparisons for design in each.designs if design.energy_split]
    cells = [
        {"Workload": design.workload if len(comparisons) > 1 else "", "Design": design.name}
        | {time_title(grid): duration(design.seconds, 4), **split_cells(design.energy_split)}
        for design in designs
    ]
    records = [
        {"workload": design.workload, "name": design.name, "seconds": design.seconds}
        | split_record(design.energy_split)
        | {"cost_model": design.cost_model}
        for design in designs
    ]
    caption = f"Each design's time, and its energy in parts, under {grid.cost_model} costs."
    return ReportTable("design_energy", caption, cells, records, left=("Workload", "Design"))


def design_tenants_table(grid: Grid, comparisons: Sequence[Comparison]) -> ReportTable:
    cells: list[dict[str, str]] = []
    records: list[dict[str, object]] = []
    for comparison in comparisons:
        for chip, design in ((chip, d) for chip, designs in comparison.chips.items() for d in designs):
            row = {"Workload": design.workload if len(comparisons) > 1 else "", "Chip": chip}
            row |= {"Bandwidth": f"{design.bandwidth:g} GB/s", "Scheduler": _scheduler(design)}
            record = _fields(design, "workload", "platform", "bandwidth", "scheduler")
            for tenant in design.tenants:
                shown = tenant_cells(tenant, design.repeats) | {"ANTT": ""}  # it is relative to each chip
                share = _long_run(design, tenant.name)
                shown["In the long run (%)"] = with_interval(share) if share else ""
                cells.append(row | {"Tenant": tenant.name} | shown)
                records.append(
                    record | tenant_record(tenant, design.repeats) | spread("long_run_missed", share)
                )
            for name, seconds in design.tenant_finish.items():
                cells.append(row | {"Tenant": name, "Finish": duration(seconds, 4)})
                records.append(record | {"tenant": name, "finish_seconds": seconds})
    left = ("Workload", "Chip", "Scheduler", "Tenant")
    caption = f"Each tenant on each design, on the run's instances, under {grid.cost_model} costs."
    return ReportTable("design_tenants", caption, cells, records, left)


def _caption(grid: Grid, comparisons: Sequence[Comparison], models: Sequence[str]) -> str:
    first = comparisons[0].designs[0]
    subject = first.workload if len(comparisons) == 1 else "each workload"
    if not grid.has_requests:
        same, order = "jobs", grid.run.objective
    elif first.misses is None:
        same, order = "arrivals", "mean latency"
    else:
        same, order = "arrivals and deadlines", "misses and then mean latency"
    ranked = f", ranked by {order}"
    if all(len(contest) == 1 for each in comparisons for contest in each.contests):
        ranked = ""
    elif any(each.swept for each in comparisons):
        ranked += ", within each bandwidth"
    elif len({f"{design.bandwidth:g}" for each in comparisons for design in each.designs}) > 1:
        ranked += ", each at its own bandwidth"
    counts = {design.instances for each in comparisons for design in each.designs}
    basis = counted(max(counts), "instance") if len(counts) == 1 else "Means over each workload's instances"
    costs = " and ".join(models)
    caption = f"Designs for {subject}, on the same {same}{ranked}. {basis}, {costs} costs."
    if grid.run.verdicts:
        caption += f" An online scheduler's misses and latency are from further draws. {VERDICT_NOTE}"
    return caption


def _long_run(design: Design, tenant: str) -> Estimate | None:
    """The tenant's misses over the further draws of the verdict, if there were any."""
    return design.verdict.tenants.get(tenant) if design.verdict and design.verdict.draws > 1 else None


def _fields(design: Design, *names: str) -> dict[str, object]:
    return {name: getattr(design, name) for name in names}


def _scheduler(design: Design) -> str:
    return design.scheduler + " (clairvoyant)" * design.clairvoyant


def _cores(case: Case) -> str:
    """As the case's label describes them, or else by the names in its instance."""
    kinds = Counter(name.partition(": ")[2] or name for name in case.instance.core_names)
    return str(case.labels.get("cores") or "; ".join(f"{count} × {kind}" for kind, count in kinds.items()))


def _number_label(case: Case, key: str) -> float | None:
    value = case.labels.get(key)
    return value if isinstance(value, int | float) else None
