"""What every study works with: its settings, its groups of jobs, and a run that resumes."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from m3e_bench.evaluation.methods import choose_methods
from m3e_bench.records import Case, Method, Run, Scalar, labels_of
from m3e_bench.report import write_report
from m3e_bench.runner import run_benchmark
from m3e_env.base.errors import InputError
from m3e_env.generation.groups import GroupGenerator
from m3e_env.platform import Platform
from m3e_env.platform_file import resolve_platform

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIRST_SEED = 4_000_000  # of the groups that studies report on; no suite has these
Record = dict[str, Scalar | None]


class Findings(NamedTuple):
    records: list[Record]  # the lines of the CSV
    figure: "Figure"


@dataclass(frozen=True, kw_only=True)
class Bench:
    """One study's share of the command's flags."""

    folder: Path
    instances: int
    seeds: int
    samples: int
    cost_model: str
    scenario: str  # this and the next three are for `load`
    platform: str
    bandwidth: float | None
    max_draws: int | None
    solvers: Sequence[str] | None
    skip: Sequence[str]
    workers: int | None
    ray_address: str | None
    timeout: float | None
    overwrite: bool
    update: bool
    runs: dict[Path, Run] = field(repr=False)  # those of this command, shared by its studies

    def rivals(self, default: Sequence[str]) -> list[Method]:
        """The solvers of a study that compares some. A policy's budget is as in `m3e evaluate`."""
        names = [name for name in self.solvers or default if name not in self.skip]
        if not names:
            raise InputError("--skip leaves no solver to run")
        return choose_methods(names, (), self.samples, None, None)[0]

    def groups(
        self, task: str, platform: Platform | str, bandwidth: float | None = None, jobs: int = 100
    ) -> GroupGenerator:
        chip = resolve_platform(platform, bandwidth)
        return GroupGenerator(task, chip, cost_model=self.cost_model, group_size=jobs)

    def cases(
        self,
        task: str,
        platform: Platform | str,
        bandwidths: Iterable[float],
        first_seed: int = FIRST_SEED,
    ) -> list[Case]:
        """The same groups at each bandwidth and, from the same `first_seed`, on every platform."""
        name, groups = resolve_platform(platform).name, self.groups(task, platform)
        cases = []
        for bandwidth in bandwidths:
            for seed in range(first_seed, first_seed + self.instances):
                instance = dataclasses.replace(groups(seed), bytes_per_cycle=bandwidth)  # at 1 GHz
                title = f"{task} {name} {bandwidth:g} GB/s #{seed}"
                cases.append(Case(title, instance, labels=labels_of(task, name, instance)))
        return cases

    def run(
        self,
        cases: Sequence[Case],
        methods: Sequence[Method | str],
        name: str = "run",
        *,
        objective: str = "makespan",
        with_report: bool = False,
    ) -> Run:
        out = self.folder / name
        if out not in self.runs:
            self.runs[out] = run_benchmark(
                cases,
                methods,
                out,
                seeds=self.seeds,
                samples=self.samples,
                objective=objective,
                most_draws=self.max_draws,
                workers=self.workers,
                ray_address=self.ray_address,
                timeout=self.timeout,
                overwrite=self.overwrite,
                update=self.update,
                write_more=write_report if with_report else None,
            )
        return self.runs[out]
