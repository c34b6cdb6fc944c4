"""What an online scheduler knows at one moment, as an instance that a search can plan."""

from typing import Any, NamedTuple

import numpy as np

from m3e_env import Instance, Request
from m3e_env.base.arrays import Ints
from m3e_env.base.checks import SMALLEST_COST
from m3e_env.envs.online.episodes import OnlineEpisodes
from m3e_env.envs.online.state import RUNS
from m3e_env.simulation.events import IDLE


class KnownJobs(NamedTuple):
    instance: Instance  # its time starts now, and its requests are in the order of their deadlines
    jobs: Ints  # each one's index in the episode
    is_all: bool  # no known request is left out


def known_jobs(whole: Instance, episodes: OnlineEpisodes, most_requests: int) -> KnownJobs:
    """The running jobs, and those to start of the first `most_requests` requests, with forecast costs."""
    state, graph = episodes.state, whole.graph
    now, progress, cores = state.episodes["now"][0], state.requests[0], state.cores[0]
    live = np.flatnonzero((progress["known"] > 0) & (progress["jobs_left"] > 0))
    live = live[np.lexsort((progress["known"][live], graph.deadline[live], progress["hopeless"][live]))]
    busy = np.flatnonzero(cores["job"] != IDLE)
    # The running jobs are a request that comes an instant before the others, so that they keep their cores.
    jobs, requests = (
        [cores["job"][busy]],
        [Request(range(len(busy)), weight=SMALLEST_COST)] if len(busy) else [],
    )
    count = len(busy)
    for request in (whole.requests[index] for index in live[:most_requests].tolist()):
        members = np.sort(request.jobs)
        jobs.append(members[state.jobs["status"][0][members] < RUNS])
        if len(jobs[-1]):
            due_in = None if request.deadline is None else max(request.deadline - now, SMALLEST_COST)
            requests.append(
                Request(range(count, count + len(jobs[-1])), SMALLEST_COST, due_in, request.weight)
            )
            count += len(jobs[-1])
    rows = np.concatenate(jobs)
    latency = (whole.latency if whole.forecast is None else whole.forecast)[rows]
    latency[: len(busy)] = np.maximum(cores["left"][busy, None], SMALLEST_COST)
    allowed = np.ones(latency.shape, bool) if whole.allowed is None else whole.allowed[rows]
    allowed[: len(busy)] = busy[:, None] == np.arange(whole.num_cores)
    chip: dict[str, Any] = {name: getattr(whole, name) for name in ("static_power", "clock_ghz", "sharing")}
    instance = Instance.from_tables(
        latency,
        whole.demand[rows],
        whole.bytes_per_cycle,
        energy=None if whole.energy is None else whole.energy[rows],
        **chip | {"edges": _edges_among(whole, rows), "requests": requests, "allowed": allowed},
    )
    return KnownJobs(instance, rows, len(live) <= most_requests)


def _edges_among(whole: Instance, rows: Ints) -> list[tuple[int, int]]:
    """In a time that does not grow with the whole instance."""
    place, graph = {job: index for index, job in enumerate(rows.tolist())}, whole.graph
    spans = zip(graph.first_successor[rows].tolist(), graph.first_successor[rows + 1].tolist(), strict=True)
    return [
        (index, place[successor])
        for index, (first, stop) in enumerate(spans)
        for successor in graph.successors[first:stop].tolist()
        if successor in place
    ]
