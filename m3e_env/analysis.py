"""Why a schedule takes as long as it does, and each job's figures."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from m3e_env.base.arrays import Floats
from m3e_env.files.storage import PathLike
from m3e_env.files.table import write_table
from m3e_env.problem.schedule import Schedule

Limit = Literal["compute", "bandwidth", "one job"]

_ONE_JOB_SHARE = 0.9  # of the busiest core's work


@dataclass(frozen=True)
class Explanation:
    """A core's time is its `utilisation`, its `stall_share` and, for the rest of the makespan, idle."""

    makespan: float  # cycles
    seconds: float
    utilisation: tuple[float, ...]  # each core's no-stall cycles, over the makespan
    stall_share: tuple[float, ...]  # each core's cycles spent waiting for memory, over the makespan
    bandwidth_use: float  # the bytes moved, over those that the bandwidth could have moved
    tenant_finish: dict[str, float]  # cycles, in the order of the tenants' first jobs
    limit: Limit
    reason: str  # the limit in one sentence


def explain(schedule: Schedule) -> Explanation:
    """Where the time went.

    The limit is `bandwidth` if moving the bytes takes longer than the busiest core's work with no stall.
    Otherwise it is `one job` if the longest job is nine tenths as long as that work, and else `compute`.
    """
    instance, makespan = schedule.instance, schedule.makespan
    latency = _as_placed(schedule, instance.latency)
    work = np.bincount(schedule.core, latency, instance.num_cores) / makespan
    busy = np.bincount(schedule.core, schedule.end - schedule.start, instance.num_cores) / makespan
    transfer = float(latency @ _as_placed(schedule, instance.demand)) / instance.bytes_per_cycle / makespan
    finish = dict.fromkeys(instance.tenants, 0.0)
    for tenant, end in zip(instance.tenants, schedule.end.tolist(), strict=True):
        finish[tenant] = max(finish[tenant], end)

    busiest, longest = int(work.argmax()), int(latency.argmax())
    limit: Limit
    if transfer > work[busiest]:
        limit, share, cause = "bandwidth", transfer, f"moving the bytes at {instance.bandwidth:g} GB/s"
    elif latency[longest] / makespan >= _ONE_JOB_SHARE * work[busiest]:
        limit, share = "one job", latency[longest] / makespan
        cause = f"job {longest} ({instance.job_names[longest]} of {instance.tenants[longest]}) alone"
    else:
        limit, share = "compute", work[busiest]
        cause = f"the work of the busiest core ({instance.core_names[busiest]})"
    return Explanation(
        makespan=makespan,
        seconds=schedule.seconds,
        utilisation=tuple(work.tolist()),
        stall_share=tuple(np.maximum(busy - work, 0.0).tolist()),
        bandwidth_use=transfer,
        tenant_finish=finish,
        limit=limit,
        reason=f"{cause} takes {share:.0%} of the makespan",
    )


def write_jobs_csv(path: PathLike, schedule: Schedule) -> None:
    """One row a job, in the instance's order. Cells whose value the instance lacks are empty."""
    instance = schedule.instance
    latency, unknown = _as_placed(schedule, instance.latency), [None] * instance.num_jobs
    columns = {
        "job": range(instance.num_jobs),
        "name": instance.job_names,
        "tenant": instance.tenants,
        "core": schedule.core.tolist(),
        "core_name": [instance.core_names[core] for core in schedule.core.tolist()],
        "start_cycles": schedule.start.tolist(),
        "end_cycles": schedule.end.tolist(),
        "start_seconds": list(map(instance.to_seconds, schedule.start.tolist())),
        "end_seconds": list(map(instance.to_seconds, schedule.end.tolist())),
        "latency_cycles": latency.tolist(),
        "stall_cycles": np.maximum(schedule.end - schedule.start - latency, 0.0).tolist(),
        "bytes": (latency * _as_placed(schedule, instance.demand)).tolist(),
        "energy_j": unknown if instance.energy is None else _as_placed(schedule, instance.energy).tolist(),
        "macs": unknown if instance.macs is None else instance.macs.tolist(),
        "cost_model": [instance.cost_model] * instance.num_jobs,
    }
    write_table(path, list(columns), zip(*columns.values(), strict=True))


def _as_placed(schedule: Schedule, table: Floats) -> Floats:
    return table[np.arange(len(table)), schedule.core]
