"""What a scheduler can expect from what it knows: when cores come free, and who competes."""

import numpy as np

from m3e_env.base.compiled import inner
from m3e_env.base.lanes import Lanes
from m3e_env.base.records import widened
from m3e_env.envs.online.state import OFFERED_RIVALS, Core, Progress, Rival, View
from m3e_env.simulation.events import IDLE, fair_level_with, total_demand_with


@inner
def sharing_with(
    running: np.ndarray, bandwidth: float, fair: bool, core: int, demand: Lanes
) -> tuple[Lanes, Lanes]:
    """How the memory is shared if an idle core takes a job of this demand, which is a number or lanes.

    That is the pace for each byte a cycle of demand, and the least pace.
    """
    zero = 0.0 * demand
    if fair:
        return 1.0 / fair_level_with(running, bandwidth, core, demand), zero + 1.0
    return zero, max(total_demand_with(running, core, demand) / bandwidth, 1.0)


@inner
def pace_under(sharing: tuple[Lanes, Lanes], demand: Lanes) -> Lanes:
    return max(demand * sharing[0], sharing[1])


@inner
def expect_ends(view: View) -> tuple[float, float]:
    """Set each core's `free_in`, and return the sharing that it assumes to last."""
    sharing = sharing_with(view.running, view.setup.bandwidth, view.setup.fair, widened(IDLE), 0.0)
    for index in range(view.episode.cores):
        core: Core = view.cores[index]
        core.free_in = core.left * pace_under(sharing, view.running[index].demand)
    return sharing


@inner
def find_rivals(view: View) -> None:
    """List the requests that run or are among the first on offer. `expect_ends` comes first."""
    episode, count = view.episode, 0
    for place in range(episode.cores + min(episode.offered, OFFERED_RIVALS)):
        job = view.cores[place].job if place < episode.cores else view.offer[place - episode.cores]
        if job == IDLE:
            continue
        row = view.rows[job]
        path = row.tail - row.best + view.cores[place].free_in if place < episode.cores else row.tail
        request: Progress = view.requests[row.request]
        if request.rival >= count or view.rivals[request.rival].request != row.request:
            request.rival = count
            view.rivals[count].request, view.rivals[count].path = row.request, -1.0
            count += 1
        rival: Rival = view.rivals[request.rival]
        if path > rival.path:
            rival.job, rival.path = job, path
            due_in = view.terms[row.request].deadline - episode.now
            rival.due_in = np.inf if request.hopeless or due_in <= 0.0 else due_in
    episode.rivals = count


@inner
def urgency_of(path: float, due_in: float) -> float:
    """From 0 with no deadline to 1 with no slack."""
    return path / max(due_in, path)
