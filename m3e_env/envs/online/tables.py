"""From an instance, or straight from a scenario's draw, to the tables that an episode reads."""

import functools
from typing import cast

import numpy as np

from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.base.compiled import inner, kernel
from m3e_env.base.records import widened
from m3e_env.envs.online.state import JobRow, Pair, RequestTerms, Setup, Tables
from m3e_env.generation.draw import Draw
from m3e_env.generation.scenario_generator import ScenarioGenerator
from m3e_env.problem.graph import Graph, graph_from_arrays
from m3e_env.problem.instance import Instance
from m3e_env.problem.objectives import (
    DROP_COST,
    counted_weight,
    is_of_requests,
    objective_named,
    objective_value,
    penalty_of,
)
from m3e_env.problem.sharing import SHARING_RULES, slowdown_at
from m3e_env.simulation.ready_sets import NONE, first_leaf_for, words_for


class BareInstance:
    """Just what an episode reads of the instance `generator(seed)`, bit for bit.

    Checking and labelling a whole instance takes about as long as a batched environment takes to play it.
    """

    def __init__(self, generator: ScenarioGenerator, seed: int) -> None:
        pool, draw = generator.pool, generator.draw(seed, again=True)
        self.name, self.to_seconds, self.sharing = pool.name, pool.to_seconds, pool.sharing
        self.bytes_per_cycle, self.static_power = pool.bytes_per_cycle, pool.static_power
        self.num_jobs, self.num_cores = len(draw.rows), pool.num_cores
        self.latency, self.demand = _costs(pool, draw, "latency"), _costs(pool, draw, "demand")
        self.energy = None if pool.energy is None else _costs(pool, draw, "energy")
        allowed = None if pool.allowed is None else _rows(pool.allowed, draw.rows)
        self.allowed: Flags | None = None if allowed is None or allowed.all() else allowed
        self.forecast: Floats | None = None
        if draw.noise is not None:
            self.forecast, self.latency = self.latency, self.latency * draw.noise[:, None]
            self.latency.flags.writeable = False
        if draw.noise is None and draw.costs is None:
            shortest = pool.graph.shortest[draw.rows]
        else:
            times = Instance.times_alone(cast(Instance, self))
            shortest = functools.reduce(np.minimum, times.T)  # `min` is slow along so short an axis
        request = np.arange(len(draw.arrival)).repeat(draw.starts[1:] - draw.starts[:-1])
        self.graph = graph_from_arrays(
            draw.edges,
            request,
            draw.arrival,
            draw.deadline,
            draw.weight,
            draw.alone,
            shortest,
            token=draw.token,
            allowance=draw.allowance,
            droppable=draw.droppable,
        )


def _costs(pool: Instance, draw: Draw, name: str) -> Floats:
    if draw.costs is None:
        return _rows(getattr(pool, name), draw.rows)
    draw.costs[name].flags.writeable = False
    return draw.costs[name]


def _rows(table: np.ndarray, rows: Ints) -> np.ndarray:
    taken = table.take(rows, axis=0)
    taken.flags.writeable = False  # as an instance's are, so that kernels compile once
    return taken


def write_table(
    tables: Tables,
    table: int,
    instance: Instance | BareInstance,
    objective: str,
    may_idle: bool,
    hides_end: bool,
) -> None:
    """Put `instance` into a large enough table. If it `hides_end`, no reward depends on what is to come."""
    graph, latency, allowed = instance.graph, instance.latency, instance.allowed
    droppable = np.count_nonzero(graph.droppable)
    places = 2 * instance.num_jobs  # a job has a second, later place for when it is hopeless
    tables.setups[table] = (
        *(instance.bytes_per_cycle, instance.static_power, instance.to_seconds(1.0), 1.0, 1.0),
        *(instance.num_jobs, instance.num_cores, len(graph.arrival), objective_named(objective).code),
        *(SHARING_RULES.index(instance.sharing), first_leaf_for(places), words_for(places)),
        *(0, droppable, allowed is not None, may_idle, hides_end),
    )
    forecast = latency if instance.forecast is None else instance.forecast
    energy = _NO_ENERGY if instance.energy is None else instance.energy
    costs = latency, forecast, instance.demand, energy, _ALL_ALLOWED if allowed is None else allowed
    latest_starts = np.empty(instance.num_jobs)
    _write(tables, table, costs, graph, latest_starts)
    by_place = np.lexsort((graph.release, latest_starts))
    write_places(tables.rows[table], tables.by_place[table], by_place)
    terms = tables.terms[table, : len(graph.due)]
    terms["by_arrival"] = graph.arrival.argsort(kind="stable")
    terms["by_deadline"] = graph.due.argsort(kind="stable")
    if droppable:
        terms["by_drop"] = np.where(graph.droppable, graph.deadline, np.inf).argsort(kind="stable")
    if hides_end and not objective_named(objective).of_requests:
        _scale_by_first(tables, table, graph)


_NO_ENERGY, _ALL_ALLOWED = np.empty((0, 0)), np.empty((0, 0), bool)
_NO_ENERGY.flags.writeable = _ALL_ALLOWED.flags.writeable = False  # as an instance's own tables are


@kernel
def _write(
    tables: Tables,
    table: int,
    costs: tuple[Floats, Floats, Floats, Floats, Flags],
    graph: Graph,
    latest_starts: Floats,
) -> None:
    setup: Setup = tables.setups[table]
    pairs, rows, terms = tables.pairs[table], tables.rows[table], tables.terms[table]
    _write_costs(setup, pairs, rows, costs)
    _write_terms(terms, graph, setup)
    for edge in range(len(graph.successors)):
        tables.successors[table, edge] = graph.successors[edge]
    least_energy = work = transfer = span = 0.0
    for position in range(setup.jobs - 1, -1, -1):
        job = graph.order[position]
        row: JobRow = rows[job]
        request = row.request = graph.request[job]
        its: RequestTerms = terms[request]
        row.turn = position
        row.first_edge, row.stop_edge = graph.first_successor[job], graph.first_successor[job + 1]
        after = 0.0
        for successor in graph.successors[row.first_edge : row.stop_edge]:
            if graph.request[successor] == request:  # a request that follows is not known yet
                after = max(after, rows[successor].tail)
        row.tail = row.best + after
        latest_starts[job] = row.latest_start = its.due - row.tail
        predecessors = graph.predecessors[graph.first_predecessor[job] : graph.first_predecessor[job + 1]]
        is_entry = True
        for predecessor in predecessors:
            is_entry &= graph.request[predecessor] != request
        row.blockers = len(predecessors) + is_entry
        if is_entry:
            row.next_entry, its.first_entry = its.first_entry, job
        its.length = max(its.length, row.tail)
        least_energy += row.least_energy
        work += graph.shortest[job]
        transfer += row.least_transfer
        span = max(span, its.arrival + graph.path[request])
    for job in range(setup.jobs):  # in an order that other requests cannot change, so the sums round alike
        its = terms[rows[job].request]
        its.work += rows[job].best
        its.transfer += rows[job].least_transfer
        its.jobs += 1
    for job in range(setup.jobs - 1, -1, -1):
        its = terms[rows[job].request]
        tables.next_job[table, job], its.first_job = its.first_job, job
    if not is_of_requests(setup.objective):
        span = max(span, work / setup.cores, transfer)
        scale = objective_value(setup.objective, span, least_energy, setup.static_power, setup.cycle_seconds)
        setup.scale = scale if scale > 0.0 else 1.0  # every energy may be zero


@kernel
def write_places(rows: np.ndarray, by_place: np.ndarray, jobs: Ints) -> None:
    """Put the `jobs` on offer in this order."""
    for place in range(len(jobs)):
        by_place[place], rows[jobs[place]].place = jobs[place], place


@kernel
def _scale_by_first(tables: Tables, table: int, graph: Graph) -> None:
    """Take the scale from the requests that are seen at the first step, and from no later one."""
    setup: Setup = tables.setups[table]
    rows, terms = tables.rows[table], tables.terms[table]
    first, span, work, transfer, energy = np.inf, 0.0, 0.0, 0.0, 0.0
    for job in range(setup.jobs):
        if graph.first_predecessor[job] == graph.first_predecessor[job + 1]:
            first = min(first, terms[rows[job].request].arrival)
    for request in range(setup.requests):
        its: RequestTerms = terms[request]
        entry = widened(its.first_entry)
        while entry != NONE and rows[entry].blockers > 1:
            entry = widened(rows[entry].next_entry)
        if its.arrival == first and entry != NONE:
            span, work, transfer = max(span, its.length), work + its.work, transfer + its.transfer
            job = widened(its.first_job)
            while job != NONE:
                energy, job = energy + rows[job].least_energy, widened(tables.next_job[table, job])
    span = first + max(span, work / setup.cores, transfer)
    scale = objective_value(setup.objective, span, energy, setup.static_power, setup.cycle_seconds)
    setup.scale = scale if scale > 0.0 else 1.0


@inner
def _write_costs(
    setup: Setup, pairs: np.ndarray, rows: np.ndarray, costs: tuple[Floats, Floats, Floats, Floats, Flags]
) -> None:
    latency, forecast, demand, energy, allowed = costs
    for job in range(setup.jobs):
        best = least_transfer = least_energy = np.inf
        for core in range(setup.cores):
            pair: Pair = pairs[job, core]
            pair.latency, pair.forecast, pair.demand = (
                latency[job, core],
                forecast[job, core],
                demand[job, core],
            )
            pair.energy = energy[job, core] if len(energy) else 0.0
            pair.time = np.inf
            if not setup.restricted or allowed[job, core]:
                load = pair.demand / setup.bandwidth
                pair.time = pair.forecast * slowdown_at(load)
                best, least_energy = min(best, pair.time), min(least_energy, pair.energy)
                least_transfer = min(least_transfer, pair.forecast * load)
        row: JobRow = rows[job]
        row.best, row.least_transfer, row.least_energy = best, least_transfer, least_energy
    for core in range(1, min(setup.cores, 63)):
        job = 0
        while job < setup.jobs and _are_alike(pairs[job, core], pairs[job, core - 1]):
            job += 1
        setup.twins |= (job == setup.jobs) << core


@inner
def _are_alike(one: Pair, other: Pair) -> bool:
    same_times = (one.forecast == other.forecast) & (one.time == other.time)
    return same_times & (one.demand == other.demand) & (one.energy == other.energy)


@inner
def _write_terms(terms: np.ndarray, graph: Graph, setup: Setup) -> None:
    objective, weights = setup.objective, 0.0
    for request in range(len(graph.weight)):
        weights += counted_weight(objective, graph, request)
    if setup.hides_end and weights > 0.0 and is_of_requests(objective):
        setup.weights, weights = weights, 1.0
    for request in range(len(graph.weight)):
        its: RequestTerms = terms[request]
        its.arrival, its.deadline = graph.arrival[request], graph.deadline[request]
        its.due, its.weight, its.alone = graph.due[request], graph.weight[request], graph.alone[request]
        its.is_token = graph.token[request] > 1
        its.allowance, its.droppable = graph.allowance[request], graph.droppable[request]
        penalty = penalty_of(objective, its.allowance, its.alone)
        part = its.weight / weights if penalty.counts else 0.0
        its.miss_cost, its.drop_cost = part * penalty.miss, part * DROP_COST
        its.turnaround_cost, a_cycle_late = part / penalty.turnaround, part / penalty.lateness
        its.overrun_cost, its.lateness_cost = a_cycle_late * its.droppable, a_cycle_late * (not its.droppable)
        its.length = its.work = its.transfer = 0.0
        its.jobs, its.first_job, its.first_entry = 0, NONE, NONE
