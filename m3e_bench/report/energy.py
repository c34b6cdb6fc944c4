"""Each method's energy beside its time."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from m3e_bench.measures import ENERGY_PARTS, Measures, split_record
from m3e_bench.report.grid import Grid
from m3e_bench.report.result_tables import scope
from m3e_bench.report.statistics import best_first
from m3e_bench.report.table import ReportTable
from m3e_bench.report.text import duration, joules


class MethodEnergy(NamedTuple):
    """Means over a method's searches."""

    method: str
    seconds: float  # as `time_of` gives it
    traffic_seconds: float | None
    split: dict[str, float]  # joules


def time_of(measures: Measures) -> float:
    """The seconds to quote. With requests the makespan says little more than when the last one came."""
    return measures.seconds if measures.answers is None else measures.answers.mean_latency


def time_title(grid: Grid) -> str:
    return "Mean latency" if grid.has_requests else "Makespan"


def mean_of(values: Iterable[float | None]) -> float | None:
    """None unless there are values, and all are known."""
    every = list(values)
    known = [value for value in every if value is not None]
    return statistics.fmean(known) if known and len(known) == len(every) else None


def mean_split(searches: Sequence[Measures]) -> dict[str, float]:
    """Empty unless every search has an energy."""
    if not all(each.energy_split for each in searches):
        return {}
    parts = [part for part in ENERGY_PARTS if any(part in each.energy_split for each in searches)]
    return {part: statistics.fmean(each.energy_split.get(part, 0.0) for each in searches) for part in parts}


def split_cells(split: Mapping[str, float]) -> dict[str, str]:
    parts = {title: joules(split[part]) if part in split else "" for part, title in ENERGY_PARTS.items()}
    return {"Energy": joules(sum(split.values())) if split else "", **parts}


def method_energies(grid: Grid) -> list[MethodEnergy]:
    """Best first. A method that failed somewhere is left out, as its means would be over other instances."""
    lines = []
    for searches in best_first(grid):
        found = [measures for measures in searches.measures if measures is not None]
        if len(found) == len(searches.rows) and (split := mean_split(found)):
            seconds = statistics.fmean(map(time_of, found))
            lines.append(
                MethodEnergy(searches.label, seconds, mean_of(m.traffic_seconds for m in found), split)
            )
    return lines


def energy_table(grid: Grid, lines: Sequence[MethodEnergy]) -> ReportTable:
    cells = [
        {
            "Method": grid.title_of(line.method),
            time_title(grid): duration(line.seconds, 4),
            "Under traffic": "" if line.traffic_seconds is None else duration(line.traffic_seconds, 4),
            **split_cells(line.split),
        }
        for line in lines
    ]
    time_key = "mean_latency_seconds" if grid.has_requests else "makespan_seconds"
    records = [
        {"method": line.method, time_key: line.seconds, "traffic_seconds": line.traffic_seconds}
        | split_record(line.split)
        for line in lines
    ]
    caption = f"Time, and energy with its parts, as means over each method's searches. {scope(grid)}"
    if any(line.traffic_seconds is not None for line in lines):
        caption += " Under traffic is the same mappings' makespan under the traffic cost model."
    return ReportTable("energy", caption, cells, records, left=("Method",))
