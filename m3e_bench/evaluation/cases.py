"""The instances that a command's flags describe."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from m3e_bench.records import Case
from m3e_bench.suites import Suite, load_suite
from m3e_bench.suites.frozen import labels_of
from m3e_bench.suites.own import grid_cases
from m3e_env import InputError, Instance, Platform
from m3e_env.base.checks import positive_number, whole_number
from m3e_env.costs.measured import read_costs
from m3e_env.problem.platform_file import resolve_platform
from m3e_env.search.solver import DEFAULT_SAMPLES

_SOLVERS = ("fcfs", "lpt", "magma", "magma-plus")
_WORKLOAD, _PLATFORM = "mix", "S2"
_MOST_KINDS = 12


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The flags that choose instances. None stands for one that was left out."""

    workload: Sequence[str] | None
    platform: Sequence[str] | None
    bandwidth: Sequence[str] | None
    cost_model: str | None
    group_size: int | None
    instances: int | None
    costs: Path | None
    suite: str | None
    split: str | None

    def load(self) -> Suite:
        """The cases, with the solvers, samples and seeds to use if no flag names others."""
        for name in ("workload", "platform", "bandwidth"):
            if getattr(self, name) == []:
                raise InputError(f"--{name} is empty; give it a value, or leave it out")
        bandwidths = None if self.bandwidth is None else [_bandwidth(text) for text in self.bandwidth]
        if self.suite is not None:
            self._refuse("--suite gives the jobs", "workload", "costs")
            return load_suite(
                self.suite,
                "test" if self.split is None else self.split,
                platforms=self.platform,
                bandwidths=bandwidths,
                cost_model=self.cost_model,
                group_size=self.group_size,
                instances=self.instances,
            )
        self._refuse("there is no --suite", "split")
        platforms = self.platform or [_PLATFORM]
        if self.costs is not None:
            self._refuse("--costs gives the jobs", "workload", "cost_model", "group_size", "instances")
            cases = _measured_cases(self.costs, platforms, bandwidths)
        else:
            cases = self._built_cases(platforms, bandwidths)
        return Suite("", "", cases, _SOLVERS, DEFAULT_SAMPLES, (0,))

    def _built_cases(self, platforms: Sequence[str], bandwidths: list[float] | None) -> list[Case]:
        instances = 1 if self.instances is None else self.instances
        workloads = [list(self.workload or [_WORKLOAD])]
        cases = grid_cases("", workloads, platforms, bandwidths, self.cost_model, self.group_size, instances)
        if len(cases) < instances * len(platforms) * max(1, len(set(bandwidths or ()))):
            raise InputError("this workload is one instance; add --group-size to draw --instances from it")
        return cases

    def _refuse(self, reason: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise InputError(f"{reason}, so leave out --{name.replace('_', '-')}")


def one_instance(
    workload: Sequence[str] | None,
    platform: Platform,
    cost_model: str | None,
    group_size: int | None,
    seed: int,
    costs: Path | None,
) -> Instance:
    """For the commands that take a single instance."""
    if costs is None:
        spec = [_WORKLOAD] if workload is None else list(workload)
        return Instance.build(spec, platform, cost_model=cost_model, group_size=group_size, seed=seed)
    if (workload, cost_model, group_size, seed) != (None, None, None, 0):
        raise InputError(
            "--costs gives the jobs, so leave out --workload, --cost-model, --group-size and --seed"
        )
    return read_costs(costs, platform)


def subset(cases: Sequence[Case], every: int, limit: int | None) -> tuple[Sequence[Case], list[str]]:
    """Every n-th case up to a limit, and the note that says so."""
    every = whole_number("--every", every)
    chosen = cases[::every][: None if limit is None else whole_number("--limit", limit)]
    if len(chosen) == len(cases):
        return cases, []
    rule = f"--every {every}" * (every > 1) + f" --limit {limit}" * (limit is not None)
    return chosen, [f"Every method ran on {len(chosen):,} of the {len(cases):,} instances ({rule.strip()})."]


def missing_kinds(cases: Sequence[Case], chosen: Sequence[Case]) -> list[str]:
    """A note on what a subset lacks altogether: a stride can fall in step with a suite's order."""
    missing = []
    for key, wording in (("workload", "{}"), ("platform", "{}"), ("jobs", "{:,} jobs")):
        kept = {case.labels.get(key) for case in chosen}
        values = dict.fromkeys(case.labels.get(key) for case in cases)
        missing += [wording.format(value) for value in values if value not in kept]
    more = f" and {len(missing) - _MOST_KINDS:,} more" if len(missing) > _MOST_KINDS else ""
    return [f"No instance in this subset has: {'; '.join(missing[:_MOST_KINDS])}{more}."] if missing else []


def _bandwidth(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        raise InputError(f"--bandwidth takes numbers in GB/s, such as 1,4,16, not {text!r:.80}") from None
    return positive_number("--bandwidth (GB/s)", value)


def _measured_cases(path: Path, platforms: Sequence[str], bandwidths: list[float] | None) -> list[Case]:
    cases = []
    for chip in map(resolve_platform, platforms):
        measured = read_costs(path, chip)
        for bandwidth in dict.fromkeys(bandwidths or [chip.bandwidth]):
            instance = dataclasses.replace(measured, bytes_per_cycle=bandwidth / chip.clock_ghz)
            name = f"{instance.name} {chip.name} {bandwidth:g} GB/s"
            cases.append(Case(name, instance, labels=labels_of(instance.name, chip.name, instance)))
    return cases
