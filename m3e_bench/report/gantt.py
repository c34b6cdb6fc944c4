"""The page's Gantt charts: which schedules to show, and what hovering over their jobs and requests tells."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from m3e_bench.records import Case
from m3e_bench.report.grid import Grid
from m3e_bench.report.statistics import best_first, reference_of
from m3e_bench.report.text import duration, number
from m3e_env import Instance, Schedule, simulate
from m3e_env.plots.gantt.figure import Box, boxes, draw
from m3e_env.plots.gantt.layout import GanttLayout
from m3e_env.plots.timeline import mean_between, step_edges, totals

_MOST_STEPS = 600


class Shown(NamedTuple):
    case: Case
    method: str
    seed: int
    schedule: Schedule


class Chart(NamedTuple):
    title: str
    figure: Figure
    tips: list[tuple[Box, str]]
    stalls: str  # a polygon in a 1000 × 100 box: the share of their speed that the running jobs lose
    axis: tuple[float, float]  # the left and the width of the time axis, as shares of the figure's


def pick_schedules(grid: Grid) -> list[Shown]:
    """The leader's median search, and beside it the same instance and seed of MAGMA or the runner-up."""
    working = [searches for searches in best_first(grid) if searches.ok]
    if not working:
        return []
    leader = working[0]
    gaps = grid.gaps(leader.values).ravel()
    with_result = [index for index in np.argsort(gaps, kind="stable").tolist() if leader.rows[index]]
    instance, _, seed = place = np.unravel_index(
        with_result[(len(with_result) - 1) // 2], leader.values.shape
    )
    rivals = [searches for searches in (reference_of(grid), *working) if searches is not leader]
    picks = [(leader, place), *((rival, (instance, np.intp(0), seed)) for rival in rivals[:1])]
    rows = [searches.rows[np.ravel_multi_index(at, searches.values.shape)] for searches, at in picks]
    case = grid.cases[instance]
    return [
        Shown(case, grid.title_of(r.method), r.seed, simulate(case.instance, r.mapping)) for r in rows if r
    ]


def charts_of(shown: list[Shown]) -> list[Chart]:
    """On one time axis."""
    span = max((GanttLayout(each.schedule).span for each in shown), default=1.0)
    charts = []
    for _, method, seed, schedule in shown:
        layout, title = GanttLayout(schedule, span=span), f"{method}, seed {seed}"
        page = draw(layout, title)
        tips = [(box, _TIPS[box.kind](schedule, box.number)) for box in boxes(page, layout)]
        axis = page.jobs.get_position()
        charts.append(Chart(title, page.figure, tips, _stalls(schedule, span), (axis.x0, axis.width)))
    return charts


def _job_tip(schedule: Schedule, job: int) -> str:
    instance, start, end = schedule.instance, schedule.start[job], schedule.end[job]
    latency, demand = (table[job, schedule.core[job]] for table in (instance.latency, instance.demand))
    return (
        f"{instance.job_names[job][:200]}\njob {job} of tenant {instance.tenants[job][:200]}\n"
        f"{_time(instance, start)} to {_time(instance, end)}\n"
        f"{number(latency)} cycles with no stall, slowed {max(1.0, (end - start) / latency):.2f}×\n"
        f"demands {number(demand * instance.clock_ghz)} GB/s"
    ) + "\nwasted: its request was dropped" * bool(schedule.dropped[instance.graph.request[job]])


def _request_tip(schedule: Schedule, index: int) -> str:
    instance, request, end = schedule.instance, schedule.instance.requests[index], schedule.request_end[index]
    title = f"request {index} of tenant {instance.tenants[request.jobs[0]][:200]}"
    if schedule.dropped[index]:
        jobs = list(request.jobs)
        skipped, busy = schedule.skipped[jobs], (schedule.end[jobs] - schedule.start[jobs]).sum()
        return (
            f"{title}\ndropped at {_time(instance, schedule.end[jobs][skipped].min())}\n"
            f"{(~skipped).sum():,} of its {len(jobs):,} jobs ran, for {_time(instance, busy)}"
        )
    text = (
        f"{title}\n"
        f"{_time(instance, request.arrival)} to {_time(instance, end)}\n"
        f"latency {_time(instance, end - request.arrival)}"
    )
    if request.deadline is None:
        return text
    outcome = f"missed by {_time(instance, end - request.deadline)}" if schedule.missed[index] else "met"
    return f"{text}\ndeadline at {_time(instance, request.deadline)}, {outcome}"


_TIPS = {"job": _job_tip, "request": _request_tip}


def _time(instance: Instance, cycles: float) -> str:
    return duration(instance.to_seconds(cycles), 4)


def _stalls(schedule: Schedule, span: float) -> str:
    times = schedule.times / span
    edges = step_edges(times, _MOST_STEPS)
    heights = mean_between(edges, times, totals(schedule).lost_speed)
    xs, ys = np.repeat(1000 * edges, 2), 100 - 100 * np.concatenate([[0.0], np.repeat(heights, 2), [0.0]])
    return " ".join(f"{x:.1f},{y:z.1f}" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))
