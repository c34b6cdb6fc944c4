"""The tables that compare designs: the chips, their ranks, and each tenant on each."""

from collections import Counter
from collections.abc import Sequence

from m3e_bench.measures import split_record
from m3e_bench.records import Case
from m3e_bench.report.designs import Comparison, Design, least_on_time, pareto_front, rank_of, verdict
from m3e_bench.report.energy import split_cells, time_title
from m3e_bench.report.grid import Grid
from m3e_bench.report.request_tables import tenant_cells, tenant_record
from m3e_bench.report.table import ReportTable
from m3e_bench.report.tenants import all_on_time
from m3e_bench.report.text import counted, duration, is_time, number, percent, rank_text

_YES_OR_NO = {True: "yes", False: "no", None: ""}


def chips_table(comparisons: Sequence[Comparison]) -> ReportTable:
    timely = any(design.misses is not None for each in comparisons for design in each.designs)
    cells: list[dict[str, str]] = []
    records: list[dict[str, object]] = []
    for comparison in comparisons:
        for chip, designs in comparison.chips.items():
            case, enough = designs[0].case, least_on_time(designs)
            pes, buffer_kb = (_number_label(case, key) for key in ("pes", "buffer_kb"))
            workload = designs[0].workload if timely else ""
            needed = f"{enough.bandwidth:g} GB/s" if enough else "none tried"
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
                )
    caption = "The chips."
    if timely:
        caption = "The chips, and the least bandwidth of those tried at which every tenant is 99% on time."
    return ReportTable("chips", caption, cells, records, left=("Workload", "Chip", "Cores", "With"))


def designs_table(grid: Grid, comparisons: Sequence[Comparison]) -> ReportTable:
    goal = grid.run.goal
    timed = grid.has_requests or is_time(goal)
    models = list(dict.fromkeys(design.cost_model for each in comparisons for design in each.designs))
    cells, records = [], []
    for contest in (contest for comparison in comparisons for contest in comparison.contests):
        front = pareto_front(contest) if len(contest) > 1 else []
        for design in contest:
            rank, on_time = rank_of(design, contest), all_on_time(design.tenants)
            on_front = any(design is each for each in front) if front else None
            under_traffic = design.traffic_seconds
            cells.append(
                {
                    "Workload": design.workload if len(comparisons) > 1 else "",
                    "Bandwidth": f"{design.bandwidth:g} GB/s",
                    "#": rank_text(rank) if rank else "",
                    "Chip": design.platform,
                    "Cost model": design.cost_model if len(models) > 1 else "",
                    "Scheduler": _scheduler(design),
                    "Missed (%)": "" if design.misses is None else percent(design.misses),
                    "All on time": _YES_OR_NO[on_time],
                    f"{goal.name} ({goal.unit})": "" if timed else number(design.best),
                    "Bound": "" if design.bound is None else duration(design.bound, 4),
                    time_title(grid): duration(design.seconds, 4),
                    "Under traffic": "" if under_traffic is None else duration(under_traffic, 4),
                    "Energy": split_cells(design.energy_split)["Energy"],
                    "Pareto": _YES_OR_NO[on_front],
                    "Verdict": verdict(design, contest),
                }
            )
            named = ("workload", "name", "cost_model", "instances", "bound", "best")
            more = (
                "platform",
                "bandwidth",
                "scheduler",
                "clairvoyant",
                "misses",
                "seconds",
                "traffic_seconds",
            )
            records.append(
                {key: getattr(design, key) for key in named}
                | {"unit": "s" if timed else goal.unit, "verdict": cells[-1]["Verdict"], "rank": rank}
                | {key: getattr(design, key) for key in more}
                | {"all_on_time": on_time, "pareto": on_front, "energy_j": design.energy}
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
        for design in designs
    ]
    caption = "Each design's time, and its energy in parts."
    return ReportTable("design_energy", caption, cells, records, left=("Workload", "Design"))


def design_tenants_table(comparisons: Sequence[Comparison]) -> ReportTable:
    cells: list[dict[str, str]] = []
    records: list[dict[str, object]] = []
    for comparison in comparisons:
        for chip, design in ((chip, d) for chip, designs in comparison.chips.items() for d in designs):
            row = {"Workload": design.workload if len(comparisons) > 1 else "", "Chip": chip}
            row |= {"Bandwidth": f"{design.bandwidth:g} GB/s", "Scheduler": _scheduler(design)}
            record = {key: getattr(design, key) for key in ("workload", "platform", "bandwidth", "scheduler")}
            for tenant in design.tenants:
                shown = tenant_cells(tenant, design.repeats) | {"ANTT": ""}  # it is relative to each chip
                cells.append(row | {"Tenant": tenant.name} | shown)
                records.append(record | tenant_record(tenant, design.repeats))
            for name, seconds in design.tenant_finish.items():
                cells.append(row | {"Tenant": name, "Finish": duration(seconds, 4)})
                records.append(record | {"tenant": name, "finish_seconds": seconds})
    left = ("Workload", "Chip", "Scheduler", "Tenant")
    return ReportTable("design_tenants", "Each tenant on each design.", cells, records, left)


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
    return f"Designs for {subject}, on the same {same}{ranked}. {basis}, {costs} costs."


def _scheduler(design: Design) -> str:
    return design.scheduler + " (clairvoyant)" * design.clairvoyant


def _cores(case: Case) -> str:
    """As the case's label describes them, or else by the names in its instance."""
    kinds = Counter(name.partition(": ")[2] or name for name in case.instance.core_names)
    return str(case.labels.get("cores") or "; ".join(f"{count} × {kind}" for kind, count in kinds.items()))


def _number_label(case: Case, key: str) -> float | None:
    value = case.labels.get(key)
    return value if isinstance(value, int | float) else None
