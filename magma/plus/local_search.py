"""Annealing over the queues themselves, which can leave a core idle on purpose. Every move is one sample.

It aims at the critical path: of the makespan, or of one late request at a time. Candidate moves are ranked
by an estimate that holds every job's stall fixed: the lateness of the longest path through the moved jobs,
from when their predecessors end now to their successors' tails.
"""

import math
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import inner, kernel
from m3e_env.base.random_stream import Stream, below, uniform
from m3e_env.problem.graph import Graph
from m3e_env.problem.objectives import is_of_requests
from m3e_env.simulation.dispatch import EventProblem, EventScratch, run_queues
from magma.moves import Move, Queues, best_queues, exchange, place_at, time_at
from magma.plus.state import (
    SampleLog,
    SearchState,
    cost_of_a_cycle,
    guiding_cost,
    guiding_rank,
    log_sample,
    only_misses_count,
    request_cost,
)

_CANDIDATES = 32.0  # at most, and at least the square root of it
_DRAWS_A_CANDIDATE = 4
_LONGEST_RUN = 16

# How often each choice is made.
_OFF_THE_PATH = 0.1
_SEVERAL_JOBS = 0.25
_SAME_CORE = 0.35
_SWAP = 0.35  # between cores: the jobs that the run displaces take its place

_NO_MOVE = 0, 0, 0, 0, 0, 0

_HOT, _COOLING = 0.35, 0.2  # the first temperature in mean jobs, and the last as a share of that
_MOVES_FOR_HEAT = 100.0  # for each job; with fewer, the walk could not cool down again, and is colder
_MOVES_A_TARGET = 4
_RELEASE = 0.1  # the chance of freeing the held job with which a critical path begins


class Timetable(NamedTuple):
    """One entry a job, but for the last. The mapping's `Queues` has the ends."""

    start: Floats
    place: Ints  # in `Queues.order`
    started: Ints  # the jobs in the order of their starts
    due: Floats  # when its request should end: the same for all under the makespan
    tail: Floats  # the longest path from its start, through queues too, less the time when that path is due
    last_job: Ints  # of each request


def _new_timetable(jobs: int, requests: int) -> Timetable:
    place, started = np.empty((2, jobs), np.int64)
    return Timetable(
        np.empty(jobs), place, started, np.empty(jobs), np.empty(jobs), np.empty(requests, np.int64)
    )


@inner
def _take_times(graph: Graph, queues: Queues, timing: Timetable, scratch: EventScratch) -> None:
    """Stand on the run in `scratch`."""
    for place, job in enumerate(queues.order):
        timing.start[job], queues.end[job], timing.place[job] = scratch.start[job], scratch.end[job], place
        timing.started[place], timing.last_job[graph.request[job]] = scratch.started[place], job
    for job, request in enumerate(graph.request):
        if scratch.skipped[job]:
            timing.start[job] = queues.end[job] = scratch.request_end[request]
    for job, request in enumerate(graph.request):
        if queues.end[job] > queues.end[timing.last_job[request]]:
            timing.last_job[request] = job


@inner
def _critical_path(
    problem: EventProblem, queues: Queues, timing: Timetable, path: Ints, stream: Stream
) -> int:
    """Choose a request to end sooner, set the tails, and fill `path` from its end. Returns the length."""
    graph, (order, first, cores, end, _) = problem.graph, queues
    target = _draw_target(problem, end, timing.last_job, stream)
    _set_tails(problem, queues, timing, target)
    job, length = timing.last_job[target], 0
    since = graph.arrival[target] if is_of_requests(problem.objective) else 0.0
    while job >= 0:
        later = path[length] = job
        length, job, ties = length + 1, -1, 0
        if timing.start[later] <= since:
            break
        place = timing.place[later]
        if place > first[cores[later]] and end[order[place - 1]] == timing.start[later]:
            job, ties = order[place - 1], 1
        for edge in range(graph.first_predecessor[later], graph.first_predecessor[later + 1]):
            if end[graph.predecessors[edge]] == timing.start[later]:
                ties += 1
                job = graph.predecessors[edge] if below(stream, ties) == 0 else job
    return length


@inner
def _draw_target(problem: EventProblem, end: Floats, last_job: Ints, stream: Stream) -> int:
    """A request, by its cost; under the makespan, one of those that end last."""
    target, total, latest = 0, 0.0, 0.0
    for job in last_job:
        latest = max(latest, end[job])
    for request, job in enumerate(last_job):
        chance = 1.0 if end[job] == latest else 0.0
        if is_of_requests(problem.objective):
            chance = math.sqrt(request_cost(problem, request, end[job]))
        total += chance
        if uniform(stream) * total < chance:
            target = request
    return target


@inner
def _set_tails(problem: EventProblem, queues: Queues, timing: Timetable, target: int) -> None:
    """The target is due when it would end alone, and the others when they end now, unless they miss."""
    graph, (order, first, cores, end, _) = problem.graph, queues
    for job in timing.started[::-1]:
        request, due = graph.request[job], 0.0
        if is_of_requests(problem.objective):
            due = end[timing.last_job[request]]
            if request == target:
                due = graph.arrival[request] + graph.alone[request]
            elif only_misses_count(problem.objective) and due > graph.due[request]:
                due = np.inf
        timing.due[job], longest = due, -due
        for edge in range(graph.first_successor[job], graph.first_successor[job + 1]):
            longest = max(longest, timing.tail[graph.successors[edge]])
        if timing.place[job] + 1 < first[cores[job] + 1]:
            longest = max(longest, timing.tail[order[timing.place[job] + 1]])
        timing.tail[job] = longest + (end[job] - timing.start[job])


class Solution(NamedTuple):
    """What an estimate reads."""

    graph: Graph
    alone: Floats  # jobs × cores, like the next; infinite where forbidden
    prices: Floats
    queues: Queues
    timing: Timetable


@inner
def _promising_move(solution: Solution, path: Ints, noise: float, stream: Stream) -> tuple[Move, int]:
    """The best of some random moves, by estimates with `noise` cycles added, and a job that it moves."""
    wanted, off_the_path = int(_CANDIDATES ** (0.5 + 0.5 * uniform(stream))), uniform(stream) < _OFF_THE_PATH
    best, best_job, least = _NO_MOVE, path[0], np.inf
    for _ in range(_DRAWS_A_CANDIDATE * wanted):
        job = below(stream, len(solution.alone)) if off_the_path else path[below(stream, len(path))]
        core, other = solution.queues.cores[job], _draw_core(solution, job, stream)
        start, stop = _draw_run(solution, job, stream)
        if other == core:
            move, guess = _reorder(solution, core, start, stop, stream)
        else:
            move, guess = _transfer(solution, core, start, stop, other, stream)
        if guess < np.inf:
            guess += noise * np.log(-np.log(1.0 - uniform(stream)))
            if guess < least:
                best, best_job, least = move, job, guess
            wanted -= 1
            if wanted == 0:
                break
    return best, best_job


@inner
def _draw_core(solution: Solution, job: int, stream: Stream) -> int:
    core = solution.queues.cores[job]
    if uniform(stream) < _SAME_CORE:
        return core
    chosen, seen = core, 0
    for other in range(solution.alone.shape[1]):
        if other != core and solution.alone[job, other] < np.inf:
            seen += 1
            chosen = other if below(stream, seen) == 0 else chosen
    return chosen


@inner
def _draw_run(solution: Solution, job: int, stream: Stream) -> tuple[int, int]:
    """The places of `job` and, at times, of its neighbours in the queue that are of the same request."""
    (order, first, cores, _, _), request = solution.queues, solution.graph.request
    start = solution.timing.place[job]
    stop = start + 1
    if uniform(stream) < _SEVERAL_JOBS:
        length = 1 + int(_LONGEST_RUN ** uniform(stream))
        while stop < min(start + length, first[cores[job] + 1]) and request[order[stop]] == request[job]:
            stop += 1
        while start > max(stop - length, first[cores[job]]) and request[order[start - 1]] == request[job]:
            start -= 1
    return start, stop


@inner
def _reorder(solution: Solution, core: int, start: int, stop: int, stream: Stream) -> tuple[Move, float]:
    """Let a run hop over some jobs of its own queue. The estimate is infinite if it cannot."""
    low, high = _window(solution, start, stop, core)
    earlier, later = max(start - low, 0), max(high - stop, 0)
    if earlier + later == 0:
        return _NO_MOVE, np.inf
    hop = below(stream, earlier + later) - earlier
    left, middle, right = (start + hop, start, stop) if hop < 0 else (start, stop, stop + hop + 1)
    time, guess, _ = _estimate_run(
        solution, (middle, right), (left, right), core, time_at(solution.queues, core, left)
    )
    time, other_guess, _ = _estimate_run(solution, (left, middle), (left, right), core, time)
    guess = max(guess, other_guess, time + _tail_at(solution, core, right))
    return (core, left, middle, core, middle, right), guess


@inner
def _transfer(
    solution: Solution, core: int, start: int, stop: int, other: int, stream: Stream
) -> tuple[Move, float]:
    """Take a run to the `other` core, at times in exchange for one of about its length."""
    (order, first, _, end, _), starts = solution.queues, solution.timing.start
    low, high = _window(solution, start, stop, other)
    if low > high:
        return _NO_MOVE, np.inf
    other_start = other_stop = low + below(stream, high - low + 1)
    if uniform(stream) < _SWAP and other_start < first[other + 1]:
        until = starts[order[other_start]] + end[order[stop - 1]] - starts[order[start]]
        other_stop = min(
            max(place_at(solution.queues, other, until), other_start + 1), other_start + _LONGEST_RUN
        )
        low, high = _window(solution, other_start, other_stop, core)
        if low > start or high < stop:
            return _NO_MOVE, np.inf
    run, partner = (start, stop), (other_start, other_stop)
    there, guess, price = _estimate_run(
        solution, run, run, other, time_at(solution.queues, other, other_start)
    )
    here, other_guess, other_price = _estimate_run(
        solution, partner, partner, core, time_at(solution.queues, core, start)
    )
    if max(there, here) == np.inf:
        return _NO_MOVE, np.inf
    guess = max(
        guess,
        other_guess,
        there + _tail_at(solution, other, other_stop),
        here + _tail_at(solution, core, stop),
    )
    return (core, start, stop, other, other_start, other_stop), guess + price + other_price


@inner
def _tail_at(solution: Solution, core: int, place: int) -> float:
    return (
        solution.timing.tail[solution.queues.order[place]]
        if place < solution.queues.first[core + 1]
        else -np.inf
    )


@inner
def _window(solution: Solution, start: int, stop: int, core: int) -> tuple[int, int]:
    """The first and the last place on `core` before which a run can go with no deadlock.

    A job that ends after all the run's predecessors start cannot lead to any of them, and likewise after.
    """
    graph, _, _, queues, timing = solution
    low, high = queues.first[core], queues.first[core + 1]
    latest_start, earliest_end = 0.0, np.inf
    for place in range(start, stop):
        job = queues.order[place]
        latest_start = max(latest_start, graph.release[job])
        for edge in range(graph.first_predecessor[job], graph.first_predecessor[job + 1]):
            before = graph.predecessors[edge]
            if not start <= timing.place[before] < stop:
                latest_start = max(latest_start, timing.start[before])
                low = max(low, timing.place[before] + 1) if queues.cores[before] == core else low
        for edge in range(graph.first_successor[job], graph.first_successor[job + 1]):
            after = graph.successors[edge]
            if not start <= timing.place[after] < stop:
                earliest_end = min(earliest_end, queues.end[after])
                high = min(high, timing.place[after]) if queues.cores[after] == core else high
    last = place_at(queues, core, earliest_end)
    if last < high and timing.start[queues.order[last]] < earliest_end:
        last += 1
    return max(low, place_at(queues, core, latest_start * (1.0 + 1e-15))), min(high, last)


@inner
def _estimate_run(
    solution: Solution, places: tuple[int, int], moved: tuple[int, int], core: int, time: float
) -> tuple[float, float, float]:
    """Run the jobs at `places` on `core` from `time`: their end, the latest path out, and the extra price.

    The queue keeps the edges among the `moved` places, whose old times do not count.
    """
    graph, alone, prices, queues, timing = solution
    latest, price = -np.inf, 0.0
    for place in range(places[0], places[1]):
        job = queues.order[place]
        time = max(time, graph.release[job])
        for edge in range(graph.first_predecessor[job], graph.first_predecessor[job + 1]):
            if not moved[0] <= timing.place[graph.predecessors[edge]] < moved[1]:
                time = max(time, queues.end[graph.predecessors[edge]])
        time += alone[job, core] - alone[job, queues.cores[job]] + (queues.end[job] - timing.start[job])
        price += prices[job, core] - prices[job, queues.cores[job]]
        latest = max(latest, time - timing.due[job])
        for edge in range(graph.first_successor[job], graph.first_successor[job + 1]):
            if not moved[0] <= timing.place[graph.successors[edge]] < moved[1]:
                latest = max(latest, time + timing.tail[graph.successors[edge]])
    return time, latest, price


def edit_queues(state: SearchState, stream: Stream) -> None:
    """Spend the rest of the budget, from the counter's best mapping."""
    counter, problem, tables = state.counter, state.problem, state.tables
    mapping = counter.best_mapping
    assert mapping is not None
    jobs, holds = len(tables.alone), mapping.holds()
    prices = state.prices.of_pairs(tables.alone, tables.transfer) + tables.energy_price
    timing = _new_timetable(jobs, len(problem.graph.arrival))
    solution = Solution(problem.graph, tables.alone, prices, best_queues(counter), timing)
    earliest, path = np.maximum(holds, problem.graph.release), np.empty(jobs, np.int64)
    hottest, samples_before = _HOT * float(problem.graph.shortest.mean()), counter.samples
    for progress, moves in state.chunks():
        moves_a_job = (counter.samples - samples_before) / (progress or 1.0) / jobs
        temperature = hottest * min(moves_a_job / _MOVES_FOR_HEAT, 1.0) * _COOLING**progress
        _walk_queues(
            problem, solution, holds, earliest, path, moves, temperature, state.log, state.scratch, stream
        )
        state.charge()


@kernel
def _walk_queues(
    problem: EventProblem,
    solution: Solution,
    holds: Floats,
    earliest: Floats,
    path: Ints,
    moves: int,
    temperature: float,
    log: SampleLog,
    scratch: EventScratch,
    stream: Stream,
) -> None:
    """Take `moves` moves at one `temperature`, in cycles. A move also frees one job from its hold."""
    graph, _, _, queues, timing = solution
    makespan = run_queues(problem, queues.cores, queues.order, earliest, scratch)  # scored before: no sample
    rank = guiding_rank(problem, queues.cores, makespan, scratch)[1]
    current = guiding_cost(problem, scratch.request_end, rank)
    heat = temperature * cost_of_a_cycle(problem, rank, makespan)
    accepted, length = True, 0
    for sample in range(moves):
        if accepted:
            _take_times(graph, queues, timing, scratch)
        if accepted or (is_of_requests(problem.objective) and sample % _MOVES_A_TARGET == 0):
            length = _critical_path(problem, queues, timing, path, stream)
        move, freed = _NO_MOVE, path[length - 1]
        if holds[freed] == 0.0 or uniform(stream) >= _RELEASE:
            move, freed = _promising_move(solution, path[:length], temperature, stream)
        hold, holds[freed], earliest[freed] = holds[freed], 0.0, graph.release[freed]
        undo = exchange(queues, move)
        makespan = run_queues(problem, queues.cores, queues.order, earliest, scratch)
        rank = log_sample(log, problem, queues.cores, holds, makespan, scratch)
        cost = guiding_cost(problem, scratch.request_end, rank)
        accepted = cost <= current - heat * math.log(1.0 - uniform(stream))
        if accepted:
            current = cost
        else:
            exchange(queues, undo)
            holds[freed], earliest[freed] = hold, max(hold, graph.release[freed])
