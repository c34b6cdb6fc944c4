"""The page's Gantt charts: which schedules to show, and their shapes as shares of the chart's size."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from m3e_bench.records import Case
from m3e_bench.report.grid import Grid
from m3e_bench.report.statistics import best_first, reference_of
from m3e_bench.report.text import counted, duration, number
from m3e_env.base.arrays import Floats
from m3e_env.plots.timeline import mean_between, step_edges, totals
from m3e_env.problem.schedule import Schedule
from m3e_env.simulation.simulator import simulate

_COLOURS = 24  # the page's style sheet has this many tenant colours
_MOST_BLOCKS = 1200  # beyond this, short neighbours share a block, so that the page stays small
_MOST_STEPS = 600


class Shown(NamedTuple):
    case: Case
    method: str
    seed: int
    schedule: Schedule


class Block(NamedTuple):
    left: float
    width: float
    colour: int | None  # None for several jobs
    text: str


@dataclass(frozen=True)
class Chart:
    title: str
    lanes: list[tuple[str, list[Block]]]
    bandwidth: str  # the points of a polygon in a 1000 × 100 box: the share of the bandwidth in use
    stalls: str  # likewise: the share of their speed that the running jobs lose
    limit: str
    ticks: list[tuple[float, str]]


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
    return [Shown(case, r.method, r.seed, simulate(case.instance, r.mapping)) for r in rows if r]


def tenant_colours(schedule: Schedule) -> dict[str, int]:
    return {tenant: index % _COLOURS for index, tenant in enumerate(dict.fromkeys(schedule.instance.tenants))}


def chart_of(shown: Shown, span: float) -> Chart:
    """`span` is the cycles that the chart's width stands for."""
    schedule, instance = shown.schedule, shown.schedule.instance
    crowded = instance.num_jobs > _MOST_BLOCKS
    shortest = schedule.core_finish.sum() / _MOST_BLOCKS if crowded else 0.0
    colours = tenant_colours(schedule)
    lanes = []
    for core, queue in enumerate(schedule.mapping.queues):
        blocks = []
        for jobs in _neighbours(schedule, queue, shortest):
            start, end = schedule.start[jobs[0]], schedule.end[jobs[-1]]
            colour = colours[instance.tenants[jobs[0]]] if len(jobs) == 1 else None
            blocks.append(Block(start / span, (end - start) / span, colour, _describe(schedule, jobs)))
        lanes.append((instance.core_names[core], blocks))

    used, lost_speed = totals(schedule)
    return Chart(
        title=f"{shown.method}, seed {shown.seed}: {duration(schedule.seconds, 4)} "
        f"({number(schedule.makespan)} cycles)",
        lanes=lanes,
        bandwidth=_polygon(schedule.times / span, used / instance.bytes_per_cycle),
        stalls=_polygon(schedule.times / span, lost_speed),
        limit=f"{number(instance.bandwidth)} GB/s",
        ticks=[(step / 4, duration(instance.to_seconds(span * step / 4))) for step in range(5)],
    )


def _neighbours(schedule: Schedule, queue: list[int], shortest: float) -> Iterator[list[int]]:
    """The queue in order, with runs of jobs shorter than `shortest` gathered until they are that long."""
    jobs: list[int] = []
    for job in queue:
        # A long job stands alone, and no block covers a long wait.
        if jobs and schedule.end[job] - schedule.end[jobs[-1]] >= shortest:
            yield jobs
            jobs = []
        jobs.append(job)
        if schedule.end[job] - schedule.start[jobs[0]] >= shortest:
            yield jobs
            jobs = []
    if jobs:
        yield jobs


def _describe(schedule: Schedule, jobs: list[int]) -> str:
    instance, job = schedule.instance, jobs[0]
    start, end = schedule.start[job], schedule.end[jobs[-1]]
    when = f"{duration(instance.to_seconds(start), 4)} to {duration(instance.to_seconds(end), 4)}"
    if len(jobs) > 1:
        return f"{counted(len(jobs), 'short job')}\n{when}"
    latency, demand = (table[job, schedule.core[job]] for table in (instance.latency, instance.demand))
    return (
        f"{instance.job_names[job][:200]}\njob {job} of tenant {instance.tenants[job][:200]}\n{when}\n"
        f"{number(latency)} cycles with no stall, slowed {max(1.0, (end - start) / latency):.2f}×\n"
        f"demands {number(demand * instance.clock_ghz)} GB/s"
    )


def _polygon(times: Floats, heights: Floats) -> str:
    edges = step_edges(times, _MOST_STEPS)
    heights = mean_between(edges, times, heights)
    xs, ys = np.repeat(1000 * edges, 2), 100 - 100 * np.concatenate([[0.0], np.repeat(heights, 2), [0.0]])
    return " ".join(f"{x:.1f},{y:z.1f}" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))
