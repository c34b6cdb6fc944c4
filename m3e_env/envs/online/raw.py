"""The raw observation of `M3EOnline-v0`. docs/online-environment.md defines it; a change needs a new id.

Its rows are the jobs of the requests that are seen and unfinished, in the order of being seen. A job's index
in the instance would tell how many others are to come.
"""

from typing import Any, NamedTuple

import numpy as np

from m3e_env.base.arrays import Ints
from m3e_env.base.checks import MAX_EDGES
from m3e_env.base.compiled import kernel
from m3e_env.envs.online.ready import NONE
from m3e_env.envs.online.state import DONE, RUNS, Job, State, View, view_of
from m3e_env.envs.online.tables import Pair, Row, Tables, Terms
from m3e_env.envs.raw import RawObservations, amounts, clipped, codes, indices
from m3e_env.simulation.events import IDLE


class Raw(NamedTuple):
    """Either the spaces, or arrays with a row for each episode."""

    latency: Any
    demand: Any
    energy: Any
    allowed: Any
    bandwidth: Any
    static_energy: Any
    fair: Any
    job_status: Any
    job_core: Any
    job_start: Any
    job_end: Any
    job_request: Any
    arrival: Any
    deadline: Any
    has_deadline: Any
    weight: Any
    edges: Any
    core_valid: Any
    core_job: Any
    core_left: Any
    slot_jobs: Any
    now: Any
    to_come: Any
    left_out: Any


def raw_spaces(slots: int, jobs: int, cores: int, edges: int) -> Raw:
    return Raw(
        latency=amounts(jobs, cores),
        demand=amounts(jobs, cores),
        energy=amounts(jobs, cores),
        allowed=codes(jobs, cores),
        bandwidth=amounts(1),
        static_energy=amounts(1),
        fair=codes(1),
        job_status=codes(jobs, most=DONE + 1),
        job_core=indices(jobs, below=cores),
        job_start=amounts(jobs, signed=True),
        job_end=amounts(jobs, signed=True),
        job_request=indices(jobs, below=jobs),
        arrival=amounts(jobs, signed=True),
        deadline=amounts(jobs, signed=True),
        has_deadline=codes(jobs),
        weight=amounts(jobs),
        edges=indices(edges, 2, below=jobs),
        core_valid=codes(cores),
        core_job=indices(cores, below=jobs),
        core_left=amounts(cores),
        slot_jobs=indices(slots, below=jobs),
        now=amounts(1),
        to_come=codes(1),
        left_out=codes(2, most=MAX_EDGES),
    )


class _Numbering(NamedTuple):
    """Working memory. NONE stands for what is not shown."""

    seen: Ints  # the requests, in the order of being seen
    number: Ints  # each request's among those shown
    next_row: Ints  # for each request's next job
    row: Ints  # each job's
    job: Ints  # each row's


def write_raw(state: State, tables: Tables, observations: RawObservations) -> None:
    sizes = 3 * [state.requests.shape[1]] + 2 * [state.jobs.shape[1]]
    _write(state, tables, Raw(**observations), _Numbering(*(np.empty(size, np.int64) for size in sizes)))


@kernel
def _write(state: State, tables: Tables, raw: Raw, numbering: _Numbering) -> None:
    for index in range(len(state.episodes)):
        view = view_of(state, tables, index)
        episode, setup = view.episode, view.setup
        raw.left_out[index, 0] = _choose_requests(view, numbering, raw.job_status.shape[1])
        edges = 0
        for row in range(_number_jobs(view, numbering)):
            job = numbering.job[row]
            _write_job(view, job, raw, index, row)
            raw.job_request[index, row] = numbering.number[view.rows[job].request]
            for successor in view.successors[view.rows[job].first_edge : view.rows[job].stop_edge]:
                if numbering.row[successor] != NONE:
                    if edges < raw.edges.shape[1]:
                        raw.edges[index, edges, 0], raw.edges[index, edges, 1] = row, numbering.row[successor]
                    edges += 1
        raw.left_out[index, 1] = max(edges - raw.edges.shape[1], 0)
        for core in range(episode.cores):
            raw.core_valid[index, core] = 1
            if view.cores[core].job != IDLE:
                raw.core_job[index, core] = numbering.row[view.cores[core].job]
                raw.core_left[index, core] = view.cores[core].left
        for slot in range(episode.offered):
            raw.slot_jobs[index, slot] = numbering.row[view.offer[slot]]
        raw.bandwidth[index, 0], raw.fair[index, 0] = setup.bandwidth, setup.fair
        raw.static_energy[index, 0] = clipped(setup.static_power * setup.cycle_seconds)
        raw.now[index, 0], raw.to_come[index, 0] = clipped(episode.now), episode.to_come > 0


@kernel
def _choose_requests(view: View, numbering: _Numbering, room: int) -> int:
    """Mark the live requests that fit, first those on offer and those that run. Counts the jobs left out."""
    episode, live_jobs, free = view.episode, 0, room
    for request in range(episode.requests):
        numbering.number[request] = NONE
        if view.requests[request].known:
            numbering.seen[view.requests[request].known - 1] = request
            live_jobs += view.terms[request].jobs if view.requests[request].jobs_left else 0
    first_seen = episode.offered + episode.cores
    for place in range(first_seen + episode.requests - episode.to_come):
        if place < first_seen:
            job = view.offer[place] if place < episode.offered else view.cores[place - episode.offered].job
            if job == IDLE:
                continue
            request = view.rows[job].request
        else:
            request = numbering.seen[place - first_seen]
        jobs = view.terms[request].jobs
        if numbering.number[request] == NONE and view.requests[request].jobs_left and jobs <= free:
            numbering.number[request] = 0
            free -= jobs
    return live_jobs - (room - free)


@kernel
def _number_jobs(view: View, numbering: _Numbering) -> int:
    """Give the marked requests their numbers and their jobs their rows. Counts the rows."""
    episode, shown, rows = view.episode, 0, 0
    for request in numbering.seen[: episode.requests - episode.to_come]:
        if numbering.number[request] != NONE:
            numbering.number[request], numbering.next_row[request] = shown, rows
            shown, rows = shown + 1, rows + view.terms[request].jobs
    for job in range(episode.jobs):
        owner = view.rows[job].request
        numbering.row[job] = NONE
        if numbering.number[owner] != NONE:
            numbering.row[job], numbering.job[numbering.next_row[owner]] = numbering.next_row[owner], job
            numbering.next_row[owner] += 1
    return rows


@kernel
def _write_job(view: View, job: int, raw: Raw, index: int, row: int) -> None:
    for core in range(view.episode.cores):
        pair: Pair = view.pairs[job, core]
        if pair.time < np.inf:
            raw.latency[index, row, core], raw.demand[index, row, core] = pair.forecast, pair.demand
            raw.energy[index, row, core], raw.allowed[index, row, core] = pair.energy, 1
    now = view.episode.now
    its: Job = view.jobs[job]
    raw.job_status[index, row], raw.job_core[index, row] = its.status + 1, its.core
    if its.status >= RUNS:
        raw.job_start[index, row] = clipped(its.start - now)
    if its.status == DONE:
        raw.job_end[index, row] = clipped(its.end - now)
    fixed: Row = view.rows[job]
    terms: Terms = view.terms[fixed.request]
    raw.arrival[index, row], raw.weight[index, row] = clipped(terms.arrival - now), terms.weight
    if terms.deadline < np.inf:
        raw.deadline[index, row], raw.has_deadline[index, row] = clipped(terms.deadline - now), 1
