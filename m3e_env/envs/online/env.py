"""`M3EOnline-v1` and `-v0`, single and batched, and their arguments."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from gymnasium.error import ResetNeeded

from m3e_env.base.arrays import Ints
from m3e_env.base.checks import FIRST_TRAINING_SEED, MAX_JOBS, whole_number
from m3e_env.base.errors import InputError, notify
from m3e_env.envs.batch import Batch, Mixture, choices_of, own_source, padded_sizes
from m3e_env.envs.env import EpisodeEnv
from m3e_env.envs.episodes import Observations
from m3e_env.envs.online.episodes import (
    LATEST_VERSION,
    LIVE_JOBS,
    WINDOWS,
    OnlineEpisodes,
    OnlineLayout,
    action_towards,
    actions_for,
    edges_beyond_default,
)
from m3e_env.envs.online.features import FEATURES
from m3e_env.envs.online.rendering import render_episode
from m3e_env.envs.online.tables import BareInstance
from m3e_env.envs.vector import EpisodeVectorEnv
from m3e_env.generation.groups import InstanceGenerator
from m3e_env.generation.scenario import Scenario
from m3e_env.generation.scenario_generator import ScenarioGenerator
from m3e_env.generation.scenario_sources import ScenarioSpec, read_scenario
from m3e_env.generation.tenant import AUTO, LAYERS
from m3e_env.problem.instance import Instance, checked_instance
from m3e_env.simulation.mapping import Mapping
from m3e_env.simulation.schedule import Schedule
from m3e_env.simulation.simulator import simulate

_SCENARIOS, _JOBS = ("glasses", "rush"), (LAYERS, None)  # each version's default


class ScenarioConditions(Mixture[ScenarioGenerator]):
    """Every combination of the given choices, equally likely.

    All but `scenarios` and `duration` are each one value or a list of them.
    """

    def __init__(
        self,
        scenarios: Sequence[ScenarioSpec],
        platform: Any,
        bandwidth: Any = None,
        cost_model: Any = None,
        *,
        sharing: Any = "fair",
        jobs: Any = LAYERS,
        split: Any = None,
        duration: float | str | None = None,
    ) -> None:
        if not isinstance(scenarios, list | tuple):
            raise InputError("scenarios must be a list to draw from; pass a single one as scenario=")
        read = [
            read_scenario(each, duration=duration, frames="run")
            for each in choices_of("scenarios", scenarios)
        ]
        combinations = itertools.product(
            [
                _in_jobs(*each)
                for each in itertools.product(read, choices_of("jobs", jobs), choices_of("split", split))
            ],
            choices_of("platform", platform),
            choices_of("bandwidth", bandwidth),
            choices_of("cost_model", cost_model),
            choices_of("sharing", sharing),
        )
        super().__init__(
            [ScenarioGenerator(s, p, bandwidth=b, cost_model=c, sharing=r) for s, p, b, c, r in combinations]
        )
        self.max_edges = max(generator.max_edges for generator in self.generators)
        self.has_deadlines = any(scenario.has_deadlines for scenario in read)


def _in_jobs(scenario: Scenario, jobs: Any, split: Any) -> Scenario:
    if isinstance(jobs, str) and jobs == LAYERS:
        if split not in (None, AUTO, 1):
            raise InputError(
                f"split={split!r:.40} needs jobs other than v0's default, 'layers'; add jobs='auto'"
            )
        if own := [
            each.name
            for each in scenario.tenants
            if each.jobs not in (AUTO, LAYERS) or each.split not in (AUTO, 1)
        ]:
            notify(
                f"jobs='layers' replaces the jobs and split of {', '.join(own):.200}; "
                "pass jobs=None to the environment to keep them"
            )
    return scenario.with_jobs(jobs, split)


class OnlineBatch(Batch):
    """`M3EOnlineEnv` describes the arguments."""

    episodes: OnlineEpisodes
    layout: OnlineLayout

    def __init__(
        self,
        count: int,
        /,
        *,
        scenario: ScenarioSpec | None = None,
        scenarios: Sequence[ScenarioSpec] | None = None,
        platform: Any = None,
        bandwidth: Any = None,
        cost_model: Any = None,
        sharing: Any = None,
        jobs: Any = "default",
        split: Any = None,
        duration: float | str | None = None,
        generator: InstanceGenerator | None = None,
        instance: Instance | None = None,
        window: int | Literal["default"] | None = "default",
        max_jobs: int | None = None,
        max_cores: int | None = None,
        max_edges: int | None = None,
        objective: str | None = None,
        observation: str = "features",
        version: int = 0,
        **unknown: Any,
    ) -> None:
        version = whole_number("version", version, 0, LATEST_VERSION)
        window = WINDOWS[version] if isinstance(window, str) and window == "default" else window
        jobs = _JOBS[version] if isinstance(jobs, str) and jobs == "default" else jobs
        for name in unknown:
            if name in ("workload", "workloads", "group_size", "order"):
                raise InputError(
                    f"{name}= is for M3E-v0; M3EOnline-v{version} takes a scenario, such as 'resnet50,bert'"
                )
            self._refuse_argument(name)
        described = (
            scenario,
            scenarios,
            platform,
            bandwidth,
            cost_model,
            sharing,
            duration,
            split,
            None if isinstance(jobs, str) and jobs == _JOBS[version] else jobs,
        )
        source = own_source(generator, instance, described, "scenario, scenarios")
        if source is None:
            if isinstance(scenario, list | tuple):
                raise InputError("scenario is one scenario; give a list to draw from as scenarios=")
            if scenarios is None:
                scenarios = [_SCENARIOS[version] if scenario is None else scenario]
            elif scenario is not None:
                raise InputError("give one of scenario and scenarios")
            platform, sharing = "S2" if platform is None else platform, "fair" if sharing is None else sharing
            source = ScenarioConditions(
                scenarios,
                platform,
                bandwidth,
                cost_model,
                sharing=sharing,
                jobs=jobs,
                split=split,
                duration=duration,
            )
        max_jobs, max_cores = padded_sizes(
            source, LIVE_JOBS if version and max_jobs is None else max_jobs, max_cores
        )
        if max_edges is None and observation == "raw" and not version:
            rows = whole_number("max_jobs", max_jobs, high=MAX_JOBS)
            max_edges = edges_beyond_default(rows, *_jobs_and_edges(source))
        layout = OnlineLayout(window, max_jobs, max_cores, observation, max_edges, version)
        layout.check_observable(count)
        if objective is None:
            objective = "misses" if _has_deadlines(source) else "antt"
        super().__init__(OnlineEpisodes(count, layout, objective), source)
        self._only_instances: dict[int, Instance] = {}  # of the conditions that no seed changes

    def actions_for(self, index: int, mapping: Mapping) -> list[int]:
        return actions_for(self.instance(index), mapping, self.layout)

    def render(self, index: int, mode: str) -> np.ndarray | str:
        return render_episode(self.episodes, index, self.instance(index), mode)

    def _start_drawn(
        self, which: Ints, generator: InstanceGenerator, seeds: Ints, observations: Observations
    ) -> None:
        """Scenarios are costed once, so their draws start without an `Instance` being built."""
        if not isinstance(generator, ScenarioConditions):
            super()._start_drawn(which, generator, seeds, observations)
            return
        choices = generator.choose(seeds).tolist()
        for index, seed, choice in zip(which.tolist(), seeds.tolist(), choices, strict=True):
            chosen = generator.generators[choice]
            if chosen.draws:
                self.episodes.start(np.array([index]), BareInstance(chosen, seed), observations, owner=index)
                self._instances.pop(index, None)
            else:
                if choice not in self._only_instances:
                    self._only_instances[choice] = chosen(seed)
                self._start(index, self._only_instances[choice], observations)


def _example(source: Instance | InstanceGenerator) -> Instance:
    return source if isinstance(source, Instance) else checked_instance(source(FIRST_TRAINING_SEED))


def _has_deadlines(source: Instance | InstanceGenerator) -> bool:
    if isinstance(source, ScenarioConditions):
        return source.has_deadlines
    return bool(np.isfinite(_example(source).graph.deadline).any())


def _jobs_and_edges(source: Instance | InstanceGenerator) -> tuple[int, int]:
    if not isinstance(source, Instance) and hasattr(source, "max_edges"):
        return source.max_jobs, source.max_edges
    example = _example(source)
    return example.num_jobs, len(example.edges)


class M3EOnlineEnv(EpisodeEnv):
    """`M3EOnline-v1` and `-v0`: one step starts one ready job on one idle core, or waits for the next event.

    `platform`, `bandwidth`, `cost_model`, `sharing`, `jobs` and `split` each take one value, or a list of
    which each reset draws one. docs/online-environment.md describes the actions, observations and rewards.

    Args:
        config: The other arguments in one dict, as RLlib passes them.
        scenario: A `Scenario`, a file, a built-in name or a list of models. By default "rush", and in
            v0 "glasses".
        scenarios: In its place, a list of which each reset draws one.
        platform: A preset's name, a TOML file or a `Platform`. By default "S2".
        bandwidth: In GB/s, in place of the platform's own.
        cost_model: By default `traffic-v2`.
        sharing: How running jobs share the bandwidth: "fair" (the default) or "proportional".
        jobs: In place of every tenant's own: "auto", "layers" (v0's default) or a number. None (v1's
            default) keeps theirs.
        split: Likewise, with other `jobs` than "layers": a number, "auto" or "fastest". By default theirs.
        duration: In place of the scenario's own: seconds, or text such as "500 ms".
        window: The number of jobs on offer (4, and in v0 8), or None for all.
        objective: "misses", "tardiness", "antt", "makespan", "energy" or "edp". By default it is "misses"
            where there are deadlines, and otherwise "antt".
        max_edges: In v0, the rows of a raw observation's `edges`. By default twice `max_jobs`, or more for
            denser graphs.
        instance: One instance for every episode, in place of a scenario and its platform.
        generator: Likewise, a function from a seed to an `Instance`, with the attributes `max_jobs` and
            `max_cores`. It is called in Python at each reset, which is slower.
        max_cores: The cores that the spaces are padded to. By default, what the other arguments need.
        max_jobs: The slots when `window` is None, and the rows of a raw observation. Otherwise any number
            of jobs fits. By default 64, and in v0 what a whole episode needs.
        observation: "features" (the default), "extended" for the twice as many that `online-policy` reads,
            or "raw" for a dict of arrays.
        version: 1 or 0, as in the id, which sets it. The class itself plays v0 unless told otherwise.
        plain_info: Whether `info` has the same keys at every step, and only numbers. False by default.
        render_mode: "rgb_array" (1280 × 720 pixels) or "ansi", for the Gantt chart and bandwidth so far.
    """

    feature_names = FEATURES
    _make_batch = OnlineBatch
    _batch: OnlineBatch
    _plan: tuple[Mapping, Instance, Schedule] | None = None

    def action_towards(self, mapping: Mapping) -> int:
        """The action that is nearest to `mapping` now. A notice says when it can't be followed exactly."""
        if not self._running:
            raise ResetNeeded("no episode is running; call reset() first")
        if self._plan is None or self._plan[0] is not mapping or self._plan[1] is not self.instance:
            self._plan = mapping, self.instance, simulate(self.instance, mapping)
        return action_towards(self._batch.episodes, 0, self._plan[2])


class M3EOnlineVectorEnv(EpisodeVectorEnv):
    """`num_envs` copies of `M3EOnlineEnv` in one compiled step, laid out as `SyncVectorEnv` would.

    Args:
        num_envs: How many episodes run side by side.
        autoreset_mode: "NextStep", "SameStep" or "Disabled", as text or as an `AutoresetMode`.
        threads: Threads that share each step. They pay only for thousands of episodes, or a wide window.
        render_mode: "rgb_array", "ansi" or None.
        plain_info: Whether every `info` has the same keys, and only arrays of numbers.
        max_episode_steps: The steps after which an episode is truncated, as by `TimeLimit`.
        **arguments: Those of `M3EOnlineEnv`.
    """

    feature_names = FEATURES
    _make_batch = OnlineBatch
