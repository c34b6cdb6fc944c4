"""Instances gathered by their labels, and those that are one draw of work on several designs."""

from collections.abc import Iterable, Sequence

import numpy as np

from m3e_bench.records import Case
from m3e_env.problem.instance import request_tenants

_MOST_PLATFORMS, _MOST_WORKLOADS = 8, 8


def label_of(case: Case, key: str) -> str:
    value = case.instance.bandwidth if key == "bandwidth" else case.labels.get(key, "")
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return f"{text} GB/s" if key == "bandwidth" else text


def design_name(case: Case) -> str:
    return ", ".join(filter(None, (label_of(case, "platform"), label_of(case, "bandwidth"))))


def group_by(cases: Sequence[Case], *keys: str) -> dict[str, list[int]]:
    """The indices of the cases under each combination of labels, in order of first appearance."""
    groups: dict[str, list[int]] = {}
    for index, case in enumerate(cases):
        name = ", ".join(filter(None, (label_of(case, key) for key in keys)))
        groups.setdefault(name or "all", []).append(index)
    return groups


def panels_of(cases: Sequence[Case]) -> dict[str, dict[str, list[int]]]:
    """Workloads within platforms. Where either are too many to read, they are merged."""
    platforms = group_by(cases, "platform", "bandwidth")
    if len(platforms) > _MOST_PLATFORMS:
        platforms = group_by(cases, "platform")
    if len(platforms) > _MOST_PLATFORMS:
        platforms = group_by(cases)
    keys = ["workload"] if len(group_by(cases, "workload")) <= _MOST_WORKLOADS else []
    return {
        platform: {
            workload: [members[index] for index in indices]
            for workload, indices in group_by([cases[index] for index in members], *keys).items()
        }
        for platform, members in platforms.items()
    }


DesignName = tuple[str, str, str]  # its platform, its bandwidth and its cost model


def same_work(cases: Sequence[Case], indices: Iterable[int]) -> list[tuple[str, list[int]]]:
    """A workload's name, and those of `indices` whose cases share their work, its times and its noise."""
    by_jobs: dict[tuple[str, int], list[tuple[np.ndarray, list[int]]]] = {}
    for index in indices:
        case = cases[index]
        streams = by_jobs.setdefault((label_of(case, "workload") or "all", _jobs_key(case)), [])
        drawn = np.concatenate([_request_times(case), _noise(case)])
        same = (at for known, at in streams if known.shape == drawn.shape and _close(known, drawn))
        if (members := next(same, None)) is None:
            streams.append((drawn, members := []))
        members.append(index)
    return [(workload, at) for (workload, _), streams in by_jobs.items() for _, at in streams]


def by_design(cases: Sequence[Case], indices: Iterable[int]) -> dict[DesignName, list[int]]:
    designs: dict[DesignName, list[int]] = {}
    for index in indices:
        case = cases[index]
        name = label_of(case, "platform"), label_of(case, "bandwidth"), case.instance.cost_model
        designs.setdefault(name, []).append(index)
    return designs


def _close(values: np.ndarray, others: np.ndarray) -> bool:
    return np.allclose(values, others, rtol=1e-9, atol=0.0)


def _request_times(case: Case) -> np.ndarray:
    if "requests" not in case.instance.features:
        return np.array([0.0, np.inf])
    instance = case.instance
    return np.concatenate([instance.graph.arrival, instance.graph.deadline]) * instance.to_seconds(1.0)


def _noise(case: Case) -> np.ndarray:
    """Each job's true latency over its forecast, which alone tells two draws of periodic tenants apart."""
    if "seed" in case.labels:  # each chip has jobs of its own, so only this says which noise was drawn
        return np.array([float(case.labels["seed"])])
    if case.instance.forecast is None:
        return np.empty(0)
    factors = case.instance.latency / case.instance.forecast
    return factors[:, 0] if _close(factors, factors[:, :1]) else np.empty(0)  # else it is the chip's own


def _jobs_key(case: Case) -> int:
    instance = case.instance
    if "seed" in case.labels or ("requests" in instance.features and instance.job_names[0] != "job0"):
        return hash(tuple(request_tenants(instance)))
    sizes = None if instance.macs is None else instance.macs.tobytes()
    if sizes is None and instance.job_names[0] == "job0":  # bare tables: only their numbers identify the jobs
        sizes = instance.latency.tobytes()
    return hash((tuple(instance.job_names), tuple(instance.tenants), sizes))
