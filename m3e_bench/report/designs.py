"""Designs, and how they rank. docs/report.md defines every figure."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from m3e_bench.records import Case
from m3e_bench.report.tenants import all_on_time
from m3e_env.analysis import TenantAnswers

_MEAN_DIGITS = 12  # what lies beyond them is rounding, which must not decide a rank


@dataclass(frozen=True, kw_only=True)
class Design:
    """One platform at one bandwidth on one workload, as means over the workload's instances."""

    workload: str
    name: str
    platform: str
    bandwidth: float  # GB/s
    cost_model: str
    case: Case  # the first, which describes the chip
    instances: int
    scheduler: str  # the method or methods behind the figures
    clairvoyant: bool
    repeats: int  # the searches of each instance
    bound: float | None  # seconds; only for a group's makespan
    best: float  # what ranks it after its misses: seconds, or on groups the energy or EDP that was minimised
    seconds: float  # the makespan, or with requests their mean latency
    traffic_seconds: float | None
    misses: float | None
    energy_split: dict[str, float]  # joules
    tenants: Sequence[TenantAnswers] = ()  # with requests
    tenant_finish: dict[str, float] = dataclasses.field(default_factory=dict)  # seconds, on groups

    @property
    def energy(self) -> float | None:
        return sum(self.energy_split.values()) if self.energy_split else None

    @property
    def order(self) -> tuple[float, float]:
        return round(self.misses or 0.0, _MEAN_DIGITS), float(f"{self.best:.{_MEAN_DIGITS}g}")


@dataclass(frozen=True)
class Comparison:
    """The designs that ran one workload."""

    designs: Sequence[Design]  # in the order in which they were given

    @property
    def swept(self) -> bool:
        """Whether some chip ran at several bandwidths. If none did, its bandwidth is part of each chip."""
        chips = {(design.platform, design.cost_model) for design in self.designs}
        return len(chips) < len(self.designs)

    @property
    def contests(self) -> list[list[Design]]:
        """The designs that are ranked against each other, best first: of one cost model and bandwidth."""
        peers: dict[tuple[str, float], list[Design]] = {}
        for design in sorted(self.designs, key=lambda design: design.order):
            bandwidth = float(f"{design.bandwidth:g}") if self.swept else 0.0
            peers.setdefault((design.cost_model, bandwidth), []).append(design)
        return [peers[key] for key in sorted(peers)]

    @property
    def chips(self) -> dict[str, list[Design]]:
        """Each chip's designs, by rising bandwidth."""
        several_models = len({design.cost_model for design in self.designs}) > 1
        chips: dict[str, list[Design]] = {}
        for design in self.designs:
            name = (design.platform or "chip") + f" ({design.cost_model})" * several_models
            chips.setdefault(name, []).append(design)
        return {name: sorted(designs, key=lambda design: design.bandwidth) for name, designs in chips.items()}


def rank_of(design: Design, contest: Sequence[Design]) -> int | None:
    """Designs that tie share a rank, and one without a rival has none."""
    return [each.order for each in contest].index(design.order) + 1 if len(contest) > 1 else None


def verdict(design: Design, contest: Sequence[Design]) -> str:
    """Whether a better search could change a group's order. Requests have no bound to tell by."""
    if len(contest) == 1 or design.tenants:
        return ""
    if design is contest[0]:
        return "best found"
    if design.bound is None:
        return "no bound"
    return "proven slower" if design.bound > contest[0].best else "not separated"


def pareto_front(contest: Sequence[Design]) -> list[Design]:
    """Fastest first, those than which no rival is both faster and more frugal."""
    points = [(design.seconds, design.energy, design) for design in contest if design.energy is not None]
    front = [
        design
        for seconds, energy, design in points
        if not any(s <= seconds and e <= energy and (s, e) != (seconds, energy) for s, e, _ in points)
    ]
    return sorted(front, key=lambda design: design.seconds)


def least_on_time(designs: Sequence[Design]) -> Design | None:
    """Of one chip's designs, the one of least bandwidth at which every tenant is 99% on time."""
    return min((d for d in designs if all_on_time(d.tenants)), key=lambda d: d.bandwidth, default=None)
