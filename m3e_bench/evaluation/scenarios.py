"""A scenario's cases on several designs, and what runs on requests if no flag says."""

import itertools
from collections.abc import Sequence

from m3e_bench.records import Case
from m3e_bench.suites.frozen import chip_labels, labels_of
from m3e_bench.suites.own import MAX_CASES, named_platforms
from m3e_env import InputError, Platform, Scenario, ScenarioGenerator
from m3e_env.base.checks import check_memory, whole_number
from m3e_env.base.errors import notify
from m3e_env.files.storage import PathLike
from m3e_env.search.solver import DEFAULT_SAMPLES

_JOBS_A_SEARCH = 5_000_000  # samples × jobs: a few seconds
_FEWEST_SAMPLES = 200  # a search with fewer would not beat the rules that it starts from
_MOST_JOBS_FOR_ALL = 100_000  # beyond it, each further method adds seconds, and hundreds of megabytes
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
    """The same arrivals on every design, with the deadlines that they have on the first."""
    rates: Sequence[float | None] = bandwidths or ()
    designs = list(itertools.product(named_platforms(platforms), dict.fromkeys(rates or [None])))
    instances = whole_number("instances", instances, high=MAX_CASES // len(designs))
    if instances > 1 and not scenario.is_random:
        raise InputError(f"{scenario.name} has no random arrivals and no noise, so leave out --instances")
    (_, reference), bandwidth = designs[0]
    scenario = scenario.fix_deadlines(reference, bandwidth=bandwidth, cost_model=cost_model)
    cases: list[Case] = []
    size = 0
    for (name, chip), bandwidth in designs:
        streams = ScenarioGenerator(
            scenario, chip, bandwidth=bandwidth, cost_model=cost_model, sharing=sharing
        )
        for seed in range(first_seed, first_seed + instances):
            instance = streams(seed)
            size += _BYTES_A_PAIR * instance.latency.size
            if cases:
                check_memory("the instances' cost tables", size, "lower --duration, or compare fewer at once")
            stream = f"{scenario.name} #{seed}" if scenario.is_random else scenario.name
            labels = labels_of(scenario.name, name, instance) | chip_labels(chip)
            cases.append(Case(f"{stream} {name} {instance.bandwidth:.15g} GB/s", instance, labels=labels))
    if instances == 1:  # such as that a tenant drew no request
        for notice in cases[0].instance.notices:
            notify(notice)
    return cases


def default_methods(cases: Sequence[Case]) -> tuple[list[str], int]:
    """The solvers and the samples for cases with requests: fewer, the more jobs there are."""
    rules = ["online-fcfs", "edf" if any(case.has_deadlines for case in cases) else "srpt"]
    jobs = max(case.instance.num_jobs for case in cases)
    samples = min(DEFAULT_SAMPLES, _JOBS_A_SEARCH // jobs)
    online = rules if jobs > _MOST_JOBS_FOR_ALL else [*rules, "tuned-rule", "online-policy"]
    return (online, _FEWEST_SAMPLES) if samples < _FEWEST_SAMPLES else ([*online, "magma-plus"], samples)
