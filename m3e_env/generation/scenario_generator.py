"""The instances of a scenario, for many seeds."""

from m3e_env.costs.custom import CostModel
from m3e_env.files.storage import PathLike
from m3e_env.generation.requests import RequestGenerator
from m3e_env.generation.scenario import terms_of
from m3e_env.generation.scenario_sources import ScenarioSpec, read_scenario
from m3e_env.platform import Platform
from m3e_env.platform_file import resolve_platform


class ScenarioGenerator(RequestGenerator):
    """Costs a scenario's models once. `generator(seed)` is then `Scenario.instance(..., seed=seed)`.

    Where a seed draws no request at all, `generator(seed)` draws again, which raises sparse rates. To
    measure anything, use `first_draw(seed)`, which gives None there.

    Args:
        scenario: Anything that `read_scenario` takes.
        platform: A preset's name, a TOML file or a `Platform`.
        bandwidth: In GB/s, in place of the platform's own.
        cost_model: By default `traffic-v2`.
        sharing: How running jobs share the bandwidth: "fair" or "proportional".
        jobs: In place of every tenant's own: a number, "auto" or "layers".
        split: Likewise: a number, "auto" or "fastest".

    Attributes:
        pool: An instance with one run of each tenant's model, as one request each. Behind those come
            the runs that conversations' prompts and tokens are cut like.
        draws: Whether the seed matters.
        seconds_alone: For each tenant's name, a request's time alone, with its leaders'. In a conversation
            it is the longest prompt's.
        deadline_seconds: For each tenant's name, the time from an arrival to its deadline, or infinity.
        most_requests: For each tenant's name, the most requests that any seed gives it, tokens included.
        max_jobs: The most jobs that any seed gives. `max_requests` and `max_edges` are alike.
    """

    def __init__(
        self,
        scenario: ScenarioSpec,
        platform: Platform | PathLike,
        *,
        bandwidth: float | None = None,
        cost_model: str | CostModel | None = None,
        sharing: str = "fair",
        jobs: int | str | None = None,
        split: int | str | None = None,
    ) -> None:
        self.scenario = read_scenario(scenario).with_jobs(jobs, split)
        super().__init__(terms_of(self.scenario), resolve_platform(platform, bandwidth), sharing, cost_model)
