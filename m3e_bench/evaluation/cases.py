"""The instances that a command's flags describe."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from m3e_bench.evaluation.scenarios import default_methods, fixed_deadlines, partition_text, scenario_cases
from m3e_bench.records import Case, Scalar, chip_labels, labels_of
from m3e_bench.report.text import first_few
from m3e_bench.runner.benchmark import common_objective
from m3e_bench.runner.run_file import stored_flags
from m3e_bench.suites import Suite, load_suite
from m3e_bench.suites.own import grid_cases, named_platforms
from m3e_env import InputError, Instance, Platform, Scenario, ScenarioGenerator, read_scenario
from m3e_env.base.checks import positive_number, whole_number
from m3e_env.base.errors import notify
from m3e_env.costs.built_in import COST_MODELS
from m3e_env.costs.measured import read_costs
from m3e_env.platform_file import resolve_platform
from m3e_env.search.solver import DEFAULT_SAMPLES
from m3e_env.workloads import TASKS
from m3e_env.workloads.zoo.catalogue import find_name

_SOLVERS = ("fcfs", "lpt", "magma", "magma-plus")
_WORKLOAD, _PLATFORM = "mix", "S2"
_MOST_KINDS = 12


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The flags that choose instances. None stands for one that was left out."""

    workload: Sequence[str] | None = None
    scenario: str | None = None
    duration: str | None = None
    platform: Sequence[str] | None = None
    bandwidth: Sequence[str] | None = None
    cost_model: str | None = None
    sharing: str | None = None
    group_size: int | None = None
    instances: int | None = None
    costs: Path | None = None
    allow_missing_costs: bool | None = None
    suite: str | None = None
    split: str | None = None  # a suite's, or with a scenario every tenant's
    jobs: str | None = None
    late: str | None = None

    def load(self) -> Suite:
        """The cases, with the objective, solvers, samples and seeds to use if no flag names others."""
        self._check()
        chosen = self._chosen()
        cases = [_with_sharing(case, self.sharing) for case in chosen.cases]
        if self.scenario is None and any(map(_needs_second_opinion, cases)):
            twins = dataclasses.replace(self, cost_model="traffic")._chosen().cases
            cases = [
                dataclasses.replace(case, under_traffic=_with_sharing(twin, self.sharing).instance)
                if _needs_second_opinion(case)
                else case
                for case, twin in zip(cases, twins, strict=True)
            ]
        return dataclasses.replace(chosen, cases=cases, objective=chosen.objective or self._objective(cases))

    def load_for(self, out: Path) -> Suite:
        """As `load`, but a finished run of the same work in `out` keeps the settings that no flag names."""
        chosen = self.load()
        now = {"cost_model": chosen.cases[0].instance.cost_model, "jobs": "", "split": ""}
        now["late"] = "" if any("dropping" in case.instance.features for case in chosen.cases) else "run"
        kept = {
            name: value
            for name, value in ({} if chosen.split else stored_flags(out, chosen.cases)).items()
            if value not in ("", now[name]) and getattr(self, name) is None
            if (value in COST_MODELS and not self.costs if name == "cost_model" else self.scenario)
        }
        if self.jobs or self.split:  # they only make sense together
            kept = {name: value for name, value in kept.items() if name not in ("jobs", "split")}
        for name, value in kept.items():
            notify(f"the run in {out} keeps its --{name.replace('_', '-')} {value}; that flag names another")
        return dataclasses.replace(self, **kept).load() if kept else chosen  # type: ignore[arg-type]

    def one_case(
        self, seed: int, *, with_traffic: bool = False, times_alone: Mapping[str, float] | None = None
    ) -> Case:
        """For the commands that take a single instance: the one that `seed` draws.

        A deadline such as `3x` multiplies the tenant's seconds in `times_alone`, or else those here.
        """
        self._check()
        chip = resolve_platform((self.platform or [_PLATFORM])[0], next(iter(self._bandwidths() or ()), None))
        if self.scenario is not None:
            source, labels = self.one_source(chip, times_alone)
            if (instance := source.first_draw(seed)) is None:
                raise InputError(f"by chance, seed {seed} has no request; change --seed, or raise --duration")
            return Case(instance.name, instance, labels=labels)
        if self.costs is not None:
            if seed:
                raise InputError("--costs gives the jobs, so leave out --seed")
            instance = read_costs(self.costs, chip, allow_missing=bool(self.allow_missing_costs))
            return _with_sharing(Case(instance.name, instance), self.sharing)
        names = list(self.workload or [_WORKLOAD])
        build = functools.partial(
            Instance.build,
            names,
            chip,
            group_size=self.group_size,
            seed=seed,
            sharing=self.sharing or "proportional",
        )
        instance = build(cost_model=self.cost_model)
        case = Case(instance.name, instance, labels={"workload": "+".join(names)})
        if with_traffic and _needs_second_opinion(case):
            return dataclasses.replace(case, under_traffic=build(cost_model="traffic"))
        return case

    def one_source(
        self, chip: Platform, times_alone: Mapping[str, float] | None = None
    ) -> tuple[ScenarioGenerator, dict[str, Scalar]]:
        """The scenario on one chip, and the labels that tell its deadlines and its partition."""
        self._check()
        scenario = self._scenario()
        fixed, _, deadlines = fixed_deadlines(scenario, [(chip.name, chip)], self.cost_model, times_alone)
        source = ScenarioGenerator(fixed, chip, cost_model=self.cost_model, sharing=self.sharing or "fair")
        return source, {"deadlines": deadlines, "partition": partition_text(scenario, source)}

    def _scenario(self) -> Scenario:
        scenario = read_scenario(self.scenario or "", duration=self.duration)
        return scenario.with_jobs(self.jobs, self.split).with_late(self.late)

    def _check(self) -> None:
        for name in ("workload", "scenario", "platform", "bandwidth"):
            if getattr(self, name) in ([], ""):
                raise InputError(f"--{name} is empty; give it a value, or leave it out")
        if self.suite is not None:
            self._refuse("--suite gives the jobs", "workload", "scenario", "costs")
        elif self.scenario is None:
            self._refuse("there is no --suite and no --scenario", "split")
        if self.scenario is not None:
            self._refuse("--scenario gives the jobs", "workload", "costs", "group_size")
        else:
            self._refuse("there is no --scenario", "duration", "jobs", "late")
        if self.costs is not None:
            self._refuse("--costs gives the jobs", "workload", "cost_model", "group_size", "instances")
        else:
            self._refuse("there is no --costs", "allow_missing_costs")

    def _bandwidths(self) -> list[float] | None:
        return None if self.bandwidth is None else sorted(map(parsed_bandwidth, self.bandwidth))

    def _chosen(self) -> Suite:
        # Sorted, so that no subset, resample or picture depends on the order in which they were typed.
        bandwidths, named = self._bandwidths(), self.platform and sorted(self.platform)
        if self.suite is not None:
            return load_suite(
                self.suite,
                "test" if self.split is None else self.split,
                platforms=named,
                bandwidths=bandwidths,
                cost_model=self.cost_model,
                group_size=self.group_size,
                instances=self.instances,
            )
        platforms = named or [_PLATFORM]
        if self.scenario is not None:
            cases = scenario_cases(
                self._scenario(),
                platforms,
                bandwidths,
                cost_model=self.cost_model,
                sharing=self.sharing or "fair",
                instances=1 if self.instances is None else self.instances,
            )
            flags: dict[str, Scalar] = {
                f"{name}_flag": getattr(self, name) or "" for name in ("jobs", "split", "late")
            }
            cases = [dataclasses.replace(case, labels=case.labels | flags) for case in cases]
        elif self.costs is not None:
            cases = _measured_cases(self.costs, platforms, bandwidths, bool(self.allow_missing_costs))
        else:
            cases = self._built_cases(platforms, bandwidths)
        if self.scenario is not None or "requests" in cases[0].instance.features:
            return Suite("", "", cases, *default_methods(cases), (0,))
        return Suite("", "", cases, _SOLVERS, DEFAULT_SAMPLES, (0,))

    def _objective(self, cases: Sequence[Case]) -> str:
        """A scenario of one request is still a question of latency."""
        sources = [case.source for case in cases if case.source]
        if sources:  # whether this draw has the deadlines or not
            return "misses" if sources[0].scenario.has_deadlines else "antt"
        return common_objective(cases)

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
    wordings = {"workload": "{}", "platform": "{}"}
    if len({case.labels.get("jobs") for case in cases}) <= _MOST_KINDS:  # else each has a size of its own
        wordings["jobs"] = "{:,} jobs"
    for key, wording in wordings.items():
        kept = {case.labels.get(key) for case in chosen}
        values = dict.fromkeys(case.labels.get(key) for case in cases)
        missing += [wording.format(value) for value in values if value not in kept]
    return [f"No instance in this subset has: {first_few(missing, _MOST_KINDS, '; ')}."] if missing else []


def parsed_bandwidth(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        raise InputError(f"--bandwidth takes numbers in GB/s, such as 1,4,16, not {text!r:.80}") from None
    return positive_number("--bandwidth (GB/s)", value)


def _with_sharing(case: Case, sharing: str | None) -> Case:
    """A suite's bound and best known value are those of its own rule."""
    if sharing in (None, case.instance.sharing):
        return case
    instance = dataclasses.replace(case.instance, sharing=sharing or "")
    return dataclasses.replace(case, instance=instance, bound=None, bound_method="", best_known=None)


def _needs_second_opinion(case: Case) -> bool:
    """`maestro` suits the paper's tasks, and can be far from the truth on a user's own models."""
    is_task = find_name(str(case.labels.get("workload", "")), TASKS) is not None
    return case.instance.cost_model == "maestro" and not case.split and not is_task


def _measured_cases(
    path: Path, platforms: Sequence[str], bandwidths: list[float] | None, allow_missing: bool
) -> list[Case]:
    cases = []
    for name, chip in named_platforms(platforms):
        measured = read_costs(path, chip, allow_missing=allow_missing)
        for bandwidth in dict.fromkeys(bandwidths or [chip.bandwidth]):
            instance = dataclasses.replace(measured, bytes_per_cycle=bandwidth / chip.clock_ghz)
            labels = labels_of(instance.name, name, instance) | chip_labels(chip)
            cases.append(Case(f"{instance.name} {name} {bandwidth:g} GB/s", instance, labels=labels))
    return cases
