"""Variations on a training instance, so that a policy meets more than one scenario's chips and deadlines."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from m3e_env import Instance, Request
from m3e_env.problem.instance import request_tenants

_AS_FRAMES = 0.4  # of the variations


def varied(instance: Instance, rng: np.random.Generator) -> Instance:
    """The same jobs in the same requests, either on another chip or as frames."""
    if rng.random() < _AS_FRAMES and np.ptp(instance.graph.arrival) > 0:
        return _as_frames(instance, rng)
    return _on_another_chip(instance, rng)


def _as_frames(instance: Instance, rng: np.random.Generator) -> Instance:
    """A request is due in its tenant's mean gap, at a pace that the tightest tenant can just keep, or not."""
    graph = instance.graph
    tenants = np.array(request_tenants(instance))
    gaps = np.full(len(tenants), np.ptp(graph.arrival))
    for tenant in np.unique(tenants):
        arrivals = graph.arrival[tenants == tenant]
        if np.ptp(arrivals) > 0:
            gaps[tenants == tenant] = np.ptp(arrivals) / (len(arrivals) - 1)
    stretch = float((graph.alone / gaps).max()) * 2 ** rng.uniform(-0.3, 0.8)
    requests = [
        replace(request, arrival=request.arrival * stretch, deadline=(request.arrival + gap) * stretch)
        for request, gap in zip(instance.requests, gaps.tolist(), strict=True)
    ]
    return replace(instance, requests=requests)


def _on_another_chip(instance: Instance, rng: np.random.Generator) -> Instance:
    """Other cores, bandwidth, load and deadlines, and sometimes the other sharing."""
    count = instance.num_cores
    if instance.allowed is None and rng.random() < 0.5:
        count = int(rng.integers(1, 2 * count + 1))
    cores = np.arange(count) if count == instance.num_cores else rng.integers(instance.num_cores, size=count)
    tables: dict[str, Any] = {
        name: table[:, cores]
        for name in ("latency", "demand", "energy", "forecast", "allowed")
        if (table := getattr(instance, name)) is not None
    }
    growth, (memory, pace) = count / instance.num_cores, 2 ** rng.uniform(-1, 1, 2)
    sharing = "proportional" if rng.random() < 0.2 else instance.sharing
    chip = Instance.from_tables(
        bandwidth=instance.bytes_per_cycle * growth * memory,
        **tables,
        edges=instance.edges,
        requests=instance.requests,
        sharing=sharing,
        static_power=instance.static_power,
        clock_ghz=instance.clock_ghz,
    )
    slower = chip.graph.path / instance.graph.path
    gap = math.sqrt(slower.mean()) / (growth * pace)
    leeway, undated = 2 ** rng.uniform(-0.5, 2), rng.choice([0.0, 0.3, 1.0], p=[0.6, 0.2, 0.2])
    stretch = {
        tenant: None if rng.random() < undated else leeway * 2 ** rng.uniform(-0.3, 0.7)
        for tenant in dict.fromkeys(instance.tenants)
    }
    requests = []
    for request, its_slower in zip(instance.requests, slower.tolist(), strict=True):
        arrival, factor = request.arrival * gap, stretch[instance.tenants[request.jobs[0]]]
        due_in = None if request.deadline is None else request.deadline - request.arrival
        deadline = None if due_in is None or factor is None else arrival + due_in * its_slower * factor
        alone = None if request.alone is None else request.alone * its_slower
        late = "run" if deadline is None else request.late
        requests.append(Request(request.jobs, arrival, deadline, request.weight, late=late, alone=alone))
    return replace(chip, requests=requests)
