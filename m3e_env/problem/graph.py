"""An instance's edges and requests as arrays, which kernels can take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.base.compiled import kernel, of_fixed_types
from m3e_env.base.edges import list_by_source, topological_order
from m3e_env.problem.request import Request, jobs_and_owners

# An end that rounding alone puts past its deadline is no miss. Rounding grows with the clock, but however
# late that is, no more is forgiven than a small share of the time from the arrival to the deadline.
_ON_TIME = 1.0 + 1e-12
_MOST_FORGIVEN = 1e-4


class Graph(NamedTuple):
    """Times are in cycles, and every array is read-only."""

    first_successor: Ints  # job j's are successors[first_successor[j] : first_successor[j + 1]]
    successors: Ints
    first_predecessor: Ints
    predecessors: Ints
    order: Ints  # the jobs, each after its predecessors
    request: Ints  # one a job, like the next two
    release: Floats  # its request's arrival
    shortest: Floats  # its true time with the memory to itself, on its best allowed core
    arrival: Floats  # one a request, like the rest
    deadline: Floats  # infinite where there is none
    due: Floats  # the latest end that is on time
    weight: Floats
    token: Ints  # its place in a conversation, from 1, or else 0
    allowance: Floats  # what its tardiness divides by; infinite with no deadline
    droppable: Flags  # it has late="drop"
    path: Floats  # from its arrival to its earliest possible end, if every job had a core and the memory
    alone: Floats  # its time on an idle chip: the one that it states, or else its path


def graph_of(edges: Ints, requests: Sequence[Request], shortest: Floats) -> Graph:
    members, owners = jobs_and_owners(requests)
    request = np.empty(len(shortest), np.int64)
    request[members] = owners
    arrival = np.array([each.arrival for each in requests])
    deadline = np.array([np.inf if each.deadline is None else each.deadline for each in requests])
    weight = np.array([each.weight for each in requests])
    alone = np.array([each.alone or 0.0 for each in requests])
    token = np.array([each.token for each in requests])
    allowance = np.array([each.allowance or 0.0 for each in requests])
    droppable = np.array([each.late == "drop" for each in requests])
    arrays = edges, request, arrival, deadline, weight, alone, shortest
    return graph_from_arrays(*arrays, token=token, allowance=allowance, droppable=droppable)


def graph_from_arrays(
    edges: Ints,
    request: Ints,
    arrival: Floats,
    deadline: Floats,
    weight: Floats,
    alone: Floats,
    shortest: Floats,
    *,
    token: Ints | None = None,
    allowance: Floats | None = None,
    droppable: Flags | None = None,
) -> Graph:
    """The arrays become the `Graph`'s own. `alone` and `allowance` are 0 where none is stated.

    Nothing checks their types. All but `edges` must be writable and contiguous, and numbers have 64 bits.
    """
    jobs, requests = len(shortest), len(arrival)
    graph = Graph(
        first_successor=np.zeros(jobs + 1, np.int64),
        successors=np.empty(len(edges), np.int64),
        first_predecessor=np.zeros(jobs + 1, np.int64),
        predecessors=np.empty(len(edges), np.int64),
        order=topological_order(edges, jobs),
        request=request,
        release=arrival[request],
        shortest=shortest,
        arrival=arrival,
        deadline=deadline,
        due=np.empty(requests),
        weight=weight,
        token=np.zeros(requests, np.int64) if token is None else token,
        allowance=np.zeros(requests) if allowance is None else allowance,
        droppable=np.zeros(requests, bool) if droppable is None else droppable,
        path=np.zeros(requests),
        alone=alone,
    )
    _complete(graph, edges.T.copy(), shortest.copy())
    for array in graph:
        array.setflags(write=False)
    return graph


@of_fixed_types
@kernel
def _complete(graph: Graph, edges: Ints, ends: Floats) -> None:
    """Work out the rest from what is stated. `edges` has two rows, and `ends` the jobs' shortest times."""
    list_by_source(edges[0], edges[1], graph.first_successor, graph.successors)
    list_by_source(edges[1], edges[0], graph.first_predecessor, graph.predecessors)
    _add_paths_before(graph.order, graph.first_predecessor, graph.predecessors, graph.release, ends)
    for job in range(len(ends)):
        graph.path[graph.request[job]] = max(graph.path[graph.request[job]], ends[job])
    for request in range(len(graph.arrival)):
        deadline = graph.deadline[request]
        span = deadline - graph.arrival[request]
        graph.due[request] = min(deadline * _ON_TIME, deadline + _MOST_FORGIVEN * span)
        if graph.allowance[request] == 0.0:
            graph.allowance[request] = span
        if graph.alone[request] == 0.0:
            graph.alone[request] = graph.path[request]


def first_jobs(graph: Graph) -> Ints:
    return np.flatnonzero(np.diff(graph.first_predecessor) == 0)


def last_jobs(graph: Graph) -> Ints:
    return np.flatnonzero(np.diff(graph.first_successor) == 0)


def earliest_ends(graph: Graph, durations: Floats) -> Floats:
    """Each job's earliest end if none waited for a core, counted from the arrival of its own request."""
    ends = np.array(durations, np.float64)
    _add_paths_before(graph.order, graph.first_predecessor, graph.predecessors, graph.release, ends)
    return ends


def may_lose_jobs(graph: Graph) -> Flags:
    """Whether each request is droppable, or has a job that descends from a droppable one."""
    at_risk = graph.droppable[graph.request].astype(np.float64)
    no_release = 0 * graph.release
    no_release.flags.writeable = False
    _add_paths_before(graph.order, graph.first_predecessor, graph.predecessors, no_release, at_risk)
    return np.bincount(graph.request, at_risk) > 0


def longest_tails(graph: Graph, durations: Floats) -> Floats:
    """The longest path from each job's start, through its successors in any request."""
    tails, backwards, no_release = (
        np.array(durations, np.float64),
        graph.order[::-1].copy(),
        0 * graph.release,
    )
    backwards.flags.writeable = no_release.flags.writeable = False
    _add_paths_before(backwards, graph.first_successor, graph.successors, no_release, tails)
    return tails


@kernel
def _add_paths_before(order: Ints, first: Ints, earlier: Ints, release: Floats, lengths: Floats) -> None:
    for job in order:
        start = 0.0
        for other in earlier[first[job] : first[job + 1]]:
            start = max(start, lengths[other] + (release[other] - release[job]))
        lengths[job] += start
