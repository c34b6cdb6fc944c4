"""A scenario: the tenants that share a chip for a time. It is in seconds, and knows no chip."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from m3e_env.base.checks import MAX_JOBS, positive_number, whole_number
from m3e_env.base.errors import InputError, errors_at, unknown_name
from m3e_env.costs.custom import CostModel
from m3e_env.files.storage import PathLike
from m3e_env.files.text import shown
from m3e_env.files.units import seconds
from m3e_env.generation.arrivals import aligned, checked_total, is_random, most_requests, trace_times
from m3e_env.generation.requests import RequestGenerator, ScenarioTerms
from m3e_env.generation.tenant import AUTO, FASTEST, LAYERS, Tenant, checked_option, deadline_setters
from m3e_env.platform import Platform
from m3e_env.platform_file import resolve_platform
from m3e_env.problem.instance import Instance
from m3e_env.workloads.zoo.catalogue import DECODERS

DEFAULT_DURATION = 1.0
MAX_TENANTS = 1000
_MAX_NOISE = 3.0


@dataclass(frozen=True, init=False)
class Scenario:
    """Tenants whose requests arrive during `duration`, and then all run to their end.

    Args:
        tenants: Each with a name of its own.
        duration: In seconds, or text such as "500 ms". By default 1 s, or as long as the longest trace.
        noise: The sigma of a lognormal factor with mean 1 on each job's latency. Online schedulers see
            the latency without it.
        name: What results call it. By default, the tenants' names.
    """

    tenants: tuple[Tenant, ...]
    duration: float
    noise: float
    name: str

    def __init__(
        self,
        tenants: Sequence[Tenant],
        duration: float | str | None = None,
        *,
        noise: float = 0.0,
        name: str | None = None,
    ) -> None:
        if not isinstance(tenants, list | tuple) or not all(isinstance(each, Tenant) for each in tenants):
            raise InputError("a scenario's tenants must be a list of Tenant")
        whole_number("the number of tenants", len(tenants), high=MAX_TENANTS)
        if not isinstance(name, str | None):
            raise InputError(f"a scenario's name must be text, not {shown(name)}")
        tenants = aligned(tenants)
        vars(self).update(
            tenants=tenants,
            duration=_whole_duration(tenants) if duration is None else seconds("duration", duration),
            noise=checked_noise(noise),
            name=name or "+".join(tenant.name for tenant in tenants),
        )
        self._check_tenants()

    def instance(
        self,
        platform: Platform | PathLike,
        *,
        bandwidth: float | None = None,
        cost_model: str | CostModel | None = None,
        sharing: str = "fair",
        jobs: int | str | None = None,
        split: int | str | None = None,
        seed: int = 0,
    ) -> Instance:
        """The requests that `seed` draws, costed on a platform. A draw with none is refused.

        Args:
            platform: A preset's name, a TOML file or a `Platform`.
            bandwidth: In GB/s, in place of the platform's own.
            cost_model: By default `traffic-v2`.
            sharing: How running jobs share the bandwidth: "fair" or "proportional".
            jobs: In place of every tenant's own: a number, "auto" or "layers".
            split: Likewise: a number, "auto" or "fastest".
            seed: Chooses the arrivals, which are the same on every platform, and the noise.
        """
        terms, chip = terms_of(self.with_jobs(jobs, split)), resolve_platform(platform, bandwidth)
        instance = RequestGenerator(terms, chip, sharing, cost_model).first_draw(seed)
        if instance is None:
            raise InputError(
                f"{self.name}: with seed {seed}, no request arrives in {self.duration:g} s; "
                "take another seed, or raise the duration or a rate"
            )
        return instance

    def with_jobs(self, jobs: int | str | None = None, split: int | str | None = None) -> "Scenario":
        """This scenario with these `jobs` and this `split` for every model. None leaves each tenant's own."""
        given = {"jobs": jobs, "split": split}
        changes = {key: checked_option(key, value) for key, value in given.items() if value is not None}
        if not changes:
            return self
        if changes.get("jobs") == LAYERS:
            changes.setdefault("split", AUTO)
        tenants = [tenant if tenant.model is None else tenant.changed(**changes) for tenant in self.tenants]
        return dataclasses.replace(self, tenants=tuple(tenants))

    def with_late(self, late: str | None) -> "Scenario":
        """This scenario with `late`, "run" or "drop", for each tenant with deadlines. None leaves its own."""
        if late is None:
            return self
        late = checked_option("late", late)
        tenants = [tenant.changed(late=late) if tenant.may_be_late else tenant for tenant in self.tenants]
        return dataclasses.replace(self, tenants=tuple(tenants))

    def fix_deadlines(
        self,
        platform: Platform | PathLike,
        *,
        bandwidth: float | None = None,
        cost_model: str | CostModel | None = None,
    ) -> "Scenario":
        """This scenario with each deadline such as "3x" in seconds, as it is on this reference design.

        Chips that are compared must meet the same deadlines.

        Args:
            platform: A preset's name, a TOML file or a `Platform`.
            bandwidth: In GB/s, in place of the platform's own.
            cost_model: By default `traffic-v2`.
        """
        if not any(tenant.deadline_multiple for tenant in self.tenants):
            return self
        chip = resolve_platform(platform, bandwidth)
        deadlines = RequestGenerator(terms_of(self), chip, "fair", cost_model).deadline_seconds
        relative = {
            name for name, each in deadline_setters(self.leaders_first).items() if each.deadline_multiple
        }
        tenants = []
        for tenant in self.tenants:
            if tenant.name in relative:
                # Under a deadline in seconds, "auto" would come to mean another split.
                is_auto = tenant.split == AUTO and tenant.model is not None and tenant.jobs != LAYERS
                tenant = tenant.changed(
                    deadline=deadlines[tenant.name], split=FASTEST if is_auto else tenant.split
                )
            tenants.append(tenant)
        return dataclasses.replace(self, tenants=tuple(tenants))

    def scaled(self, factor: float) -> "Scenario":
        """This scenario with every rate and trace `factor` times as fast. Deadlines stay as they are."""
        factor = positive_number("the factor on the rates", factor)
        tenants = []
        for tenant in self.tenants:
            offset = tenant.offset / factor
            if tenant.rate:
                deadline = tenant.deadline or tenant.period
                tenant = tenant.changed(rate=tenant.rate * factor, offset=offset, deadline=deadline)
            elif tenant.trace is not None:
                tenant = tenant.changed(speedup=tenant.speedup * factor, offset=offset)
            tenants.append(tenant)
        return dataclasses.replace(self, tenants=tuple(tenants))

    @property
    def is_random(self) -> bool:
        """Whether the seed matters."""
        return self.noise > 0 or any(map(is_random, self.tenants))

    @property
    def has_deadlines(self) -> bool:
        """Whether any tenant has a deadline."""
        return any(
            tenant.token_deadline or tenant.deadline_seconds(alone=1.0) < math.inf for tenant in self.tenants
        )

    @functools.cached_property
    def leaders_first(self) -> tuple[Tenant, ...]:
        """The tenants in their order, but each after the one that it follows."""
        by_name: dict[str, Tenant] = {}
        for tenant in self.tenants:
            if tenant.name in by_name:
                raise InputError(f"two tenants are named {shown(tenant.name)}; give each a name of its own")
            by_name[tenant.name] = tenant
        placed: dict[str, Tenant] = {}
        for tenant in self.tenants:
            chain = [tenant.name]
            while (leader := by_name[chain[-1]].after) is not None and leader not in placed:
                if leader not in by_name:
                    cause = unknown_name("tenant", leader, by_name)
                    raise InputError(f"tenant {shown(chain[-1])}: after names an {cause}")
                if leader in chain:
                    circle = " after ".join(map(shown, [*chain[chain.index(leader) :], leader]))
                    raise InputError(f"tenants follow each other in a circle: {circle}; remove one after")
                chain.append(leader)
            placed.update((name, by_name[name]) for name in reversed(chain))
        return tuple(placed.values())

    @functools.cached_property
    def most_requests(self) -> dict[str, int]:
        """For each tenant's name, the most arrivals that any seed gives it within the duration."""
        return most_requests(self.leaders_first, self.duration)

    def _check_tenants(self) -> None:
        tenants = self.leaders_first
        speakers = {tenant.name for tenant in tenants if tenant.prompt}
        for tenant in tenants:
            with errors_at(f"tenant {shown(tenant.name)}"):
                if not self.most_requests[tenant.name]:
                    raise InputError(
                        f"no request arrives within the duration of {self.duration:g} s; "
                        "lengthen that, or let the tenant begin earlier"
                    )
                if tenant.model is not None:
                    _ = tenant.workload  # so that a faulty model is refused now
                if tenant.prompt and tenant.workload.decoder is None:
                    raise InputError(
                        f"a prompt needs a model that writes text: a config.json, or one of "
                        f"{', '.join(DECODERS)}, with no batch"
                    )
                if tenant.after in speakers:
                    raise InputError(f"{shown(tenant.after)} holds conversations, which no tenant can follow")
        # Only a chip tells how many jobs a run has, but it is at least one.
        checked_total(tenants, self.duration, [tenant.repeats for tenant in tenants], MAX_JOBS, "jobs")
        sizes = [
            math.ceil(tenant.length_bounds("tokens", self.most_requests[tenant.name])[1].mean())
            if tenant.prompt
            else tenant.repeats
            for tenant in tenants
        ]
        checked_total(tenants, self.duration, sizes, MAX_JOBS, "jobs")


def terms_of(scenario: Scenario) -> ScenarioTerms:
    return ScenarioTerms(scenario.leaders_first, scenario.duration, scenario.noise, scenario.name)


def checked_noise(noise: object) -> float:
    sigma = positive_number("noise", noise, or_zero=True)
    if sigma > _MAX_NOISE:
        raise InputError(
            f"noise must be at most {_MAX_NOISE:g}, not {sigma:g}; 0.1 varies times by about 10%"
        )
    return sigma


def _whole_duration(tenants: Sequence[Tenant]) -> float:
    lasts = [trace_times(each)[: each.count][-1] for each in tenants if each.trace is not None]
    return max([DEFAULT_DURATION, *(math.nextafter(last, math.inf) for last in lasts)])
