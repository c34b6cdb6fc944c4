"""The two environments as the RL code tells them apart, and what a policy sees of one."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from m3e_env import InputError, Instance, M3EOnlineVectorEnv, M3EVectorEnv
from m3e_env.base.errors import unknown_name
from m3e_env.envs.groups import state as group_features
from m3e_env.envs.groups.episodes import GroupEpisodes
from m3e_env.envs.groups.state import GroupLayout
from m3e_env.envs.online import features as online_features
from m3e_env.envs.online.episodes import LIVE_JOBS, OnlineEpisodes, OnlineLayout
from m3e_env.envs.spaces import BaseLayout
from m3e_env.envs.vector import EpisodeVectorEnv

PADDINGS = ("max_jobs", "max_cores", "max_edges")


class Environment(NamedTuple):
    name: str
    vector_env: type[EpisodeVectorEnv]
    layout: Any
    episodes: Any
    observation_version: int
    window: int  # the default
    order: str | None  # the default, where there is a choice

    @property
    def features(self) -> tuple[str, ...]:
        return self.vector_env.feature_names


GROUPS = Environment(
    "groups", M3EVectorEnv, GroupLayout, GroupEpisodes, group_features.OBSERVATION_VERSION, 1, "longest"
)
ONLINE = Environment(
    "online", M3EOnlineVectorEnv, OnlineLayout, OnlineEpisodes, online_features.OBSERVATION_VERSION, 8, None
)
ENVIRONMENTS = {environment.name: environment for environment in (GROUPS, ONLINE)}


def environment_named(name: object) -> Environment:
    if not isinstance(name, str) or name not in ENVIRONMENTS:
        raise unknown_name("environment", name, ENVIRONMENTS)
    return ENVIRONMENTS[name]


def environment_for(instance: Instance) -> Environment:
    return ONLINE if instance.features else GROUPS


@dataclass(frozen=True)
class View:
    """The settings of an environment that a policy depends on. A padding of None is still open."""

    environment: str
    window: int | None
    order: str | None
    observation: str = "features"
    max_jobs: int | None = None
    max_cores: int | None = None
    max_edges: int | None = None
    version: int = 0  # of the online environment

    def __post_init__(self) -> None:
        if environment_named(self.environment) is ONLINE and self.order is not None:
            raise InputError("order is for groups: the online environment offers the least slack first")
        if self.kind is GROUPS and self.version != 0:
            raise InputError("version is for the online environment; M3E-v0 has only one")
        self.layout()

    @classmethod
    def of(cls, layout: BaseLayout) -> "View":
        settings: dict[str, Any] = {"order": None} | vars(layout)
        if isinstance(layout, OnlineLayout) and layout.raw and not layout.version:
            settings["max_edges"] = layout.raw_spaces()["edges"].shape[0]
        return cls("online" if isinstance(layout, OnlineLayout) else "groups", **settings)

    @property
    def features(self) -> int:
        """Of one pair."""
        return int(self.layout().shape[2])

    @property
    def kind(self) -> Environment:
        return ENVIRONMENTS[self.environment]

    def arguments(self) -> dict[str, Any]:
        """Those of the environment, and of its layout."""
        names = [field.name for field in dataclasses.fields(self.kind.layout)]
        return {
            name: getattr(self, name)
            for name in names
            if name not in PADDINGS or vars(self)[name] is not None
        }

    def layout(self) -> Any:
        return self.kind.layout(**{"max_jobs": 1, "max_cores": 1} | self.arguments())

    def new_episodes(self, count: int, objective: str) -> Any:
        return self.kind.episodes(count, self.layout(), objective)

    def around(self, instances: Sequence[Instance], *, grow: bool = False) -> "View":
        """With the open paddings set to hold these instances. With `grow`, the others too where they must.

        Online, no size that a policy can see follows the jobs or the edges, which lie in the future.
        """
        jobs = max(instance.num_jobs for instance in instances)
        cores = max(instance.num_cores for instance in instances)
        max_jobs, window = self.max_jobs or (LIVE_JOBS if self.version else jobs), self.window
        if grow and jobs > max_jobs and self.layout().needs_every_job:
            max_jobs, window = (max_jobs, max_jobs) if self.kind is ONLINE else (jobs, window)
        max_cores = max(cores, self.max_cores or 0) if grow or not self.max_cores else self.max_cores
        return dataclasses.replace(self, window=window, max_jobs=max_jobs, max_cores=max_cores)

    def sized(self, generator: Any) -> "View":
        """As the environment pads for this generator."""
        envs = self.kind.vector_env(1, generator=generator, objective="makespan", **self.arguments())
        return View.of(envs._batch.layout)
