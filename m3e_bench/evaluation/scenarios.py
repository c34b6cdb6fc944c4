"""A scenario's cases on several designs, and what runs on requests if no flag says."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from m3e_bench.records import Case, chip_labels, labels_of
from m3e_bench.report.text import counted, duration
from m3e_bench.suites.own import MAX_CASES, named_platforms
from m3e_env import InputError, Platform, Scenario, ScenarioGenerator
from m3e_env.base.checks import check_memory, whole_number
from m3e_env.base.errors import notify
from m3e_env.files.storage import PathLike
from m3e_env.generation.tenant import deadline_setters
from m3e_env.platform_file import resolve_platform
from m3e_env.search.solver import DEFAULT_SAMPLES

_JOBS_A_SEARCH = 5_000_000  # samples × jobs: a few seconds
_FEWEST_SAMPLES = 200  # a search with fewer would not beat the rules that it starts from
_MOST_JOBS_FOR_ALL = 100_000  # beyond it, each further method adds seconds, and hundreds of megabytes
_MOST_NAMED = 8
_BYTES_A_PAIR = 7 * 8  # the tables of latency, its forecast, demand, and energy with its three parts


def scenario_cases(
    scenario: Scenario,
    platforms: Sequence[Platform | PathLike],
    bandwidths: Sequence[float] | None = None,
    *,
    cost_model: str | None = None,
    sharing: str = "fair",
    instances: int = 1,
    first_seed: int = 0,
) -> list[Case]:
    """The same arrivals and deadlines on every design. A draw without requests has no case."""
    rates: Sequence[float | None] = bandwidths or ()
    designs = [
        (name, resolve_platform(chip, bandwidth))
        for (name, chip), bandwidth in itertools.product(
            named_platforms(platforms), dict.fromkeys(rates or [None])
        )
    ]
    instances = whole_number("instances", instances, high=MAX_CASES // len(designs))
    if instances > 1 and not scenario.is_random:
        raise InputError(f"{scenario.name} has no random arrivals and no noise, so leave out --instances")
    fixed, alone, deadlines = fixed_deadlines(scenario, designs, cost_model)
    cases: list[Case] = []
    size = 0
    for name, chip in designs:
        source = ScenarioGenerator(fixed, chip, cost_model=cost_model, sharing=sharing)
        shared = chip_labels(chip)
        shared.update(
            draws=instances * scenario.is_random,
            deadlines=deadlines,
            partition=partition_text(scenario, source),
        )
        for seed in range(first_seed, first_seed + instances):
            if (instance := source.first_draw(seed)) is None:
                continue
            size += _BYTES_A_PAIR * instance.latency.size
            if cases:
                check_memory("the instances' cost tables", size, "lower --duration, or compare fewer at once")
            stream = f"{scenario.name} #{seed}" if scenario.is_random else scenario.name
            labels = labels_of(scenario.name, name, instance) | shared | {"seed": seed}
            title = f"{stream} {name} {instance.bandwidth:.15g} GB/s"
            cases.append(Case(title, instance, labels=labels, times_alone=alone, source=source))
    if not cases:
        raise InputError(
            f"{scenario.name}: by chance, {counted(instances, 'draw')} of {scenario.duration:g} s had no "
            "request; raise --duration or --instances"
        )
    if instances == 1:  # such as that a tenant drew no request
        for notice in cases[0].instance.notices:
            notify(notice)
    return cases


def scenario_notes(cases: Sequence[Case]) -> list[str]:
    """What the deadlines were fixed on, and how many draws were empty."""
    first = cases[0]
    notes = [str(first.labels.get("deadlines", ""))]
    draws, kept = int(first.labels.get("draws", 0)), sum(case.source is first.source for case in cases)
    if kept < draws:
        notes.append(f"{draws - kept:,} of the {draws:,} draws had no request, so nothing ran on them.")
    return list(filter(None, notes))


def fixed_deadlines(
    scenario: Scenario,
    designs: Sequence[tuple[str, Platform]],
    cost_model: str | None,
    known: Mapping[str, float] | None = None,
) -> tuple[Scenario, dict[str, float], str]:
    """The scenario with each deadline such as `3x` in seconds, the times multiplied, and that in words.

    Unless it is `known`, a tenant's time is its longest alone on any design. That depends on no order, and
    every design can meet the deadline when nothing else runs.
    """
    setters = deadline_setters(scenario.leaders_first)
    multiples = {name: each.deadline_multiple for name, each in setters.items() if each.deadline_multiple}
    if not multiples:
        return scenario, {}, ""
    slowest = dict.fromkeys(multiples, (0.0, ""))
    for name, chip in designs:
        fixed = scenario.fix_deadlines(chip, cost_model=cost_model)
        for tenant in (each for each in fixed.tenants if each.name in multiples):
            here = float(tenant.deadline or 0.0), f"on {name} at {chip.bandwidth:g} GB/s"
            slowest[tenant.name] = max(slowest[tenant.name], here)
    for name in multiples.keys() & (known or {}).keys():
        slowest[name] = multiples[name] * (known or {})[name], "in the mapping's run"
    deadlines = {name: seconds for name, (seconds, _) in slowest.items()}
    parts = [
        f"{name} {duration(deadlines[name], 4)} ({multiples[name]:g}x its time alone {where})"
        for name, (_, where) in slowest.items()
    ]
    more = f", and {len(parts) - _MOST_NAMED:,} more" * (len(parts) > _MOST_NAMED)
    text = f"Deadlines: {', '.join(parts[:_MOST_NAMED])}{more}."
    tenants = [t.changed(deadline=deadlines[t.name]) if t.name in deadlines else t for t in fixed.tenants]
    alone = {name: seconds / multiples[name] for name, seconds in deadlines.items()}
    return dataclasses.replace(fixed, tenants=tuple(tenants)), alone, text


def partition_text(scenario: Scenario, source: ScenarioGenerator) -> str:
    """How the models became jobs. Under some cost models each layer is one, whatever was asked."""
    kinds = {
        f"jobs={tenant.jobs}, split={tenant.split}"
        if source.tenant_jobs[tenant.name].partition
        else "jobs=layers"
        if tenant.model
        else "measured jobs"
        for tenant in scenario.tenants
    }
    return kinds.pop() if len(kinds) == 1 else "each tenant's own jobs"


def default_methods(cases: Sequence[Case]) -> tuple[list[str], int]:
    """The solvers and the samples for cases with requests: fewer, the more jobs there are."""
    rules = ["online-fcfs", "edf" if any(case.has_deadlines for case in cases) else "srpt"]
    jobs = max(case.instance.num_jobs for case in cases)
    samples = min(DEFAULT_SAMPLES, _JOBS_A_SEARCH // jobs)
    online = rules if jobs > _MOST_JOBS_FOR_ALL else [*rules, "tuned-rule", "online-policy"]
    return (online, _FEWEST_SAMPLES) if samples < _FEWEST_SAMPLES else ([*online, "magma-plus"], samples)
