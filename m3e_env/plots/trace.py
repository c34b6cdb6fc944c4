"""A schedule in Chrome's trace event format, which Perfetto opens."""

import functools
import itertools
import json
from collections.abc import Callable, Iterator

import numpy as np

from m3e_env.base.arrays import Floats
from m3e_env.base.checks import MAX_CORES
from m3e_env.files.storage import PathLike, atomic_writer
from m3e_env.plots.timeline import totals
from m3e_env.problem.instance import Instance, request_tenants
from m3e_env.simulation.schedule import Schedule

# Cores are the threads 1, 2 and so on. One with its process's number would count as the main thread.
_CHIP, _REQUESTS = MAX_CORES + 1, MAX_CORES + 2
_EVENTS_AT_ONCE = 10_000

Quote = Callable[[str], str]


def write_trace(path: PathLike, schedule: Schedule) -> None:
    """Write `schedule` to the JSON file `path`, for ui.perfetto.dev or chrome://tracing.

    It has a track for each core, one for the bandwidth in use, and each tenant's requests. Times are
    rounded to nanoseconds.
    """
    quote = functools.cache(_quoted)
    events = itertools.chain(
        _track_names(schedule.instance),
        _jobs(schedule, quote),
        _bandwidth(schedule),
        _requests(schedule, quote),
    )
    with atomic_writer(path) as stream:
        about = json.dumps({"format": "m3e-trace", "version": 1, "cost_model": schedule.instance.cost_model})
        stream.write(f'{{"displayTimeUnit":"ns","otherData":{about},"traceEvents":[\n'.encode())
        stream.write(next(events).encode(errors="backslashreplace"))
        while some := list(itertools.islice(events, _EVENTS_AT_ONCE)):
            stream.write(",\n".join(["", *some]).encode(errors="backslashreplace"))
        stream.write(b"\n]}\n")


def _track_names(instance: Instance) -> Iterator[str]:
    def event(kind: str, process: int, thread: int, arguments: str) -> str:
        return f'{{"ph":"M","name":"{kind}","pid":{process},"tid":{thread},"args":{{{arguments}}}}}'

    title = f"{instance.name}, {instance.cost_model} costs"
    yield event("process_name", _CHIP, _CHIP, f'"name":{_quoted(title)}')
    if "requests" in instance.features:
        yield event("process_name", _REQUESTS, _REQUESTS, '"name":"requests"')
    for thread, name in enumerate(instance.core_names, 1):
        yield event("thread_name", _CHIP, thread, f'"name":{_quoted(name)}')
        yield event("thread_sort_index", _CHIP, thread, f'"sort_index":{thread}')


def _jobs(schedule: Schedule, quote: Quote) -> Iterator[str]:
    instance, remarks = schedule.instance, np.array(["", ',"wasted":true'], object)[1 * schedule.wasted]
    names, tenants = (list(map(quote, each)) for each in (instance.job_names, instance.tenants))
    for core, queue in enumerate(schedule.queues):
        start, end = schedule.start[queue], schedule.end[queue]
        slowed = np.maximum((end - start) / instance.latency[queue, core], 1.0).tolist()
        # Both ends are rounded first, since a viewer drops a job that overlaps the one before.
        start, end = _nanoseconds(instance, start), _nanoseconds(instance, end)
        times = (start / 1e3).tolist(), ((end - start) / 1e3).tolist()
        requests = instance.graph.request[queue].tolist()
        rows = zip(queue, *times, requests, slowed, remarks[queue], strict=True)
        place = f'"pid":{_CHIP},"tid":{core + 1}'
        for job, at, length, request, slowdown, remark in rows:
            yield (
                f'{{"ph":"X","name":{names[job]},{place},'
                f'"ts":{at},"dur":{length},"args":{{"tenant":{tenants[job]},'
                f'"job":{job},"request":{request},"slowdown":{slowdown:.4g}{remark}}}}}'
            )


def _bandwidth(schedule: Schedule) -> Iterator[str]:
    instance = schedule.instance
    rates = (
        f"{rate:.5g}" for rate in np.append(totals(schedule).bandwidth * instance.clock_ghz, 0.0).tolist()
    )
    before, place = None, f'"pid":{_CHIP},"tid":{_CHIP}'
    for at, rate in zip((_nanoseconds(instance, schedule.times) / 1e3).tolist(), rates, strict=True):
        if rate != before:
            yield f'{{"ph":"C","name":"bandwidth",{place},"ts":{at},"args":{{"GB/s":{rate}}}}}'
        before = rate


def _requests(schedule: Schedule, quote: Quote) -> Iterator[str]:
    """A span from each arrival to the request's end or drop, and a mark at each missed deadline and drop."""
    instance, graph = schedule.instance, schedule.instance.graph
    if "requests" not in instance.features:
        return
    ends = graph.arrival.copy()
    np.maximum.at(ends, graph.request, schedule.end)
    moments = (graph.arrival, graph.deadline, ends)
    times = ((_nanoseconds(instance, cycles) / 1e3).tolist() for cycles in moments)
    tenants = map(quote, request_tenants(instance))
    rows = zip(tenants, *times, schedule.missed.tolist(), schedule.dropped.tolist(), strict=True)
    place = f'"cat":"request","pid":{_REQUESTS},"tid":{_REQUESTS}'
    for index, (tenant, arrival, deadline, end, missed, dropped) in enumerate(rows):
        arguments = f'"tenant":{tenant},"request":{index},"missed":{json.dumps(missed)}'
        if deadline < np.inf:
            arguments += f',"deadline_us":{deadline}'
        arguments += ',"dropped":true' * dropped
        span = f'"name":{tenant},{place},"id2":{{"local":"{index:#x}"}}'
        yield f'{{"ph":"b",{span},"ts":{arrival},"args":{{{arguments}}}}}'
        yield f'{{"ph":"e",{span},"ts":{end}}}'
        if missed or dropped:
            name, at = ("dropped", min(deadline, end)) if dropped else ("missed deadline", deadline)
            yield f'{{"ph":"i","s":"p","name":"{name}",{place},"ts":{at},"args":{{{arguments}}}}}'


def _nanoseconds(instance: Instance, cycles: Floats) -> Floats:
    return np.rint(cycles / instance.clock_ghz)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # Perfetto 52 shows \u escapes as they are written
