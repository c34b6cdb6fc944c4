"""The event kernel: running jobs that share the bandwidth, from one event to the next.

It stops at every event, so its caller decides what starts: a mapping's queues, a genome or an agent. Its
whole state is the time and an array of `Running` records. A stop that changes no job's pace changes no
number, so an episode and a simulation of its mapping round alike.
"""

import numpy as np

from m3e_env.base.arrays import Ints
from m3e_env.base.compiled import inner, kernel, trailing_zeros
from m3e_env.base.lanes import Lanes, any_of, where
from m3e_env.base.records import Record, widened

IDLE = -1
SAME_INSTANT = 1.0 + 1e-13  # times that only rounding tells apart


class Running(Record):
    """What one core runs."""

    job: int  # or IDLE
    demand: float  # bytes a cycle; 0 when idle
    pace: float  # cycles for each no-stall cycle, so at least 1
    since: float  # when the job took that pace
    left: float  # its no-stall cycles left at that time
    finish: float  # when it will end if it keeps its pace; infinite when idle


RUNNING = Running.dtype


@kernel
def start_job(running: np.ndarray, core: int, job: int, latency: float, demand: float, now: float) -> None:
    slot = running[np.uint64(core)]
    slot.job, slot.demand, slot.pace = job, demand, 1.0
    slot.since, slot.left, slot.finish = now, latency, now + latency


@kernel
def make_idle(running: np.ndarray, core: int) -> None:
    start_job(running, core, IDLE, np.inf, 0.0, 0.0)


@inner
def advance(
    running: np.ndarray, now: float, until: float, bandwidth: float, fair: bool, ended: Ints
) -> tuple[float, int]:
    """Go on to the first end of a job, or to `until` if that is sooner.

    Returns the new time, and how many cores' jobs end then. Those cores are put in `ended`, and the caller
    makes each idle. The time is infinite if nothing runs and `until` is.
    """
    if len(running) == 4:  # the usual chip, whose loops unroll once the compiler knows their length
        return _advance(running[:4], now, until, bandwidth, fair, ended)
    return _advance(running, now, until, bandwidth, fair, ended)


@inner
def _advance(
    running: np.ndarray, now: float, until: float, bandwidth: float, fair: bool, ended: Ints
) -> tuple[float, int]:
    level, load = 1.0, 0.0
    if fair:
        level = fair_level(running, bandwidth)
    else:
        load = total_demand(running) / bandwidth
    first = np.inf
    for core in range(len(running)):
        slot = running[core]
        pace = max(slot.demand / level if fair else load, 1.0)
        changed = 1.0 * (pace != slot.pace)  # a branch would be slower
        slot.left -= changed * ((now - slot.since) / slot.pace)
        slot.since, slot.pace = max(slot.since, changed * now), pace
        slot.finish = slot.since + slot.left * pace
        first = min(first, slot.finish)
    instant = min(first, until) * SAME_INSTANT
    count = 0
    for block in range(0, len(running), 64):  # through a mask, as a branch or a store for each core is slower
        ending = np.uint64(0)
        for core in range(block, min(block + 64, len(running))):
            ending |= np.uint64(running[core].finish <= instant) << np.uint64(core - block)
        while ending:
            ended[np.uint64(count)] = block + np.int64(trailing_zeros(ending))
            count += 1
            ending &= ending - np.uint64(1)
    return until if until <= instant else first, count if first < np.inf else 0


@kernel
def total_demand(running: np.ndarray) -> float:
    return total_demand_with(running, widened(IDLE), 0.0)


@inner
def total_demand_with(running: np.ndarray, core: int, demand: Lanes) -> Lanes:
    """If that idle core took a job of this demand, which is a number or lanes."""
    total = 0.0 * demand
    for index in range(len(running)):
        total += _demand_with(running, index, core, demand)
    return total


@inner
def _demand_with(running: np.ndarray, index: int, core: int, demand: Lanes) -> Lanes:
    return where(index == core, demand, running[index].demand if index < len(running) else 0.0)


@inner
def fair_level(running: np.ndarray, bandwidth: float) -> float:
    """The most that max-min sharing grants a job. Where there is enough for all, no demand is above it."""
    return fair_level_with(running, bandwidth, widened(IDLE), 0.0)


@inner
def fair_level_with(running: np.ndarray, bandwidth: float, core: int, demand: Lanes) -> Lanes:
    """The same, if that idle core took a job of this demand, which is a number or lanes.

    Granting any jobs their demands and sharing the rest evenly gives a level that is not too high, and the
    right jobs, which are the most modest, give the level itself.
    """
    cores, zero = len(running), 0.0 * demand
    if cores <= 4:  # sorted with no branch that depends on the data
        a, b = (
            _demand_with(running, widened(0), core, demand),
            _demand_with(running, widened(1), core, demand),
        )
        c, d = (
            _demand_with(running, widened(2), core, demand),
            _demand_with(running, widened(3), core, demand),
        )
        a, b, c, d = min(a, b), max(a, b), min(c, d), max(c, d)
        least, b, c = min(a, c), max(a, c), min(b, d)
        rest = bandwidth - least
        return max(max(bandwidth * 0.25, rest * (1 / 3)), max((rest - min(b, c)) * 0.5, rest - (b + c)))
    level = zero + bandwidth / cores
    while True:
        rest, hungry = zero + bandwidth, zero
        for index in range(cores):
            its = _demand_with(running, index, core, demand)
            rest -= where(its <= level, its, 0.0)
            hungry += its > level
        rises = (hungry > 0.0) & (rest / hungry > level)
        if not any_of(rises):
            return level
        level = where(rises, rest / hungry, level)
