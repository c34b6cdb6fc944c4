"""`M3E-v0`, single and batched: its arguments, and the groups that they describe."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from m3e_env.base.arrays import Ints
from m3e_env.base.errors import InputError
from m3e_env.envs.batch import Batch, Mixture, choices_of, own_source, padded_sizes
from m3e_env.envs.env import EpisodeEnv
from m3e_env.envs.episodes import Observations
from m3e_env.envs.groups.episodes import GroupEpisodes, actions_for, check_is_group
from m3e_env.envs.groups.state import FEATURES, GroupLayout
from m3e_env.envs.vector import EpisodeVectorEnv
from m3e_env.generation.groups import GroupGenerator, InstanceGenerator
from m3e_env.problem.instance import Instance
from m3e_env.simulation.mapping import Mapping
from m3e_env.simulation.simulator import simulate
from m3e_env.workloads.resolve import WorkloadSpec


class GroupConditions(Mixture[GroupGenerator]):
    """Every combination of the given choices, equally likely. The instance seed picks one.

    `platform`, `bandwidth`, `cost_model` and `group_size` are each one value or a list of them.
    `cost_model` may also be a dict, from a platform's name or file to its own.
    """

    def __init__(
        self,
        workloads: Sequence[WorkloadSpec],
        platform: Any,
        bandwidth: Any = None,
        cost_model: Any = None,
        group_size: Any = None,
    ) -> None:
        if not isinstance(workloads, list | tuple):
            raise InputError("workloads must be a list to draw from; pass a single one as workload=")
        combinations = itertools.product(
            choices_of("workloads", workloads),
            choices_of("platform", platform),
            choices_of("bandwidth", bandwidth),
            choices_of("cost_model", cost_model),
        )
        costed = [
            GroupGenerator(w, p, bandwidth=b, cost_model=c.get(str(p)) if isinstance(c, dict) else c)
            for w, p, b, c in combinations
        ]
        sizes = choices_of("group_size", group_size)
        super().__init__([groups.resized(size) for groups in costed for size in sizes])


class GroupBatch(Batch):
    """`M3EEnv` describes the arguments."""

    episodes: GroupEpisodes
    layout: GroupLayout

    def __init__(
        self,
        count: int,
        /,
        *,
        workload: WorkloadSpec | None = None,
        workloads: Sequence[WorkloadSpec] | None = None,
        platform: Any = None,
        bandwidth: Any = None,
        cost_model: Any = None,
        group_size: Any = None,
        generator: InstanceGenerator | None = None,
        instance: Instance | None = None,
        window: int | None = 1,
        order: str = "longest",
        max_jobs: int | None = None,
        max_cores: int | None = None,
        objective: str | None = None,
        observation: str = "features",
        **unknown: Any,
    ) -> None:
        for name in unknown:
            if name in ("scenario", "scenarios"):
                raise InputError(f"M3E-v0 maps groups of independent jobs; give {name}= to M3EOnline-v1")
            self._refuse_argument(name)
        described = (workload, workloads, platform, bandwidth, cost_model, group_size)
        source = own_source(generator, instance, described, "workload, workloads")
        if source is None:
            if workloads is None:
                workloads = ["mix" if workload is None else workload]
            elif workload is not None:
                raise InputError("give one of workload and workloads")
            platform = "S2" if platform is None else platform
            source = GroupConditions(workloads, platform, bandwidth, cost_model, group_size)
        elif isinstance(source, Instance):
            check_is_group(source)
        layout = GroupLayout(window, order, *padded_sizes(source, max_jobs, max_cores), observation)
        layout.check_observable(count)
        super().__init__(GroupEpisodes(count, layout, "makespan" if objective is None else objective), source)

    def actions_for(self, index: int, mapping: Mapping) -> list[int]:
        return actions_for(self.instance(index), mapping, self.layout)

    def render(self, index: int, mode: str) -> np.ndarray | str:
        """The Gantt chart and the bandwidth of the jobs placed so far."""
        from m3e_env.plots import gantt  # matplotlib loads only for those who render

        instance = self.instance(index)
        (cores,), (priorities,) = self.episodes.genomes(np.array([index]), instance.num_jobs)
        placed = np.flatnonzero(cores >= 0)
        schedule = None
        if len(placed):
            mapping = Mapping.from_genome(cores[placed], priorities[placed], instance.num_cores)
            schedule = simulate(instance.select_jobs(placed), mapping)
        if mode == "ansi":
            return gantt.gantt_text(schedule)
        title = f"{instance.name}: {len(placed)} of {instance.num_jobs} jobs placed"
        return gantt.figure_to_rgb(gantt.gantt_figure(schedule, title=title, instance=instance))

    def _start_drawn(
        self, which: Ints, generator: InstanceGenerator, seeds: Ints, observations: Observations
    ) -> None:
        """Conditions are costed once, so their groups start without an `Instance` being built."""
        if not isinstance(generator, GroupConditions):
            super()._start_drawn(which, generator, seeds, observations)
            return
        if len(generator.generators) == 1:
            self.episodes.start_drawn(which, generator.generators[0], seeds, observations)
        else:
            choices = generator.choose(seeds)
            for choice in np.unique(choices).tolist():
                chosen, groups = choices == choice, generator.generators[choice]
                self.episodes.start_drawn(which[chosen], groups, seeds[chosen], observations)
        if self._instances:
            for index in which.tolist():
                self._instances.pop(index, None)


class _Groups:
    feature_names: tuple[str, ...] = FEATURES
    _make_batch = GroupBatch
    _batch: Batch

    @property
    def order(self) -> str:
        """Which pending jobs are on offer."""
        return cast(GroupBatch, self._batch).layout.order


class M3EEnv(_Groups, EpisodeEnv):
    """`M3E-v0`: one step appends one pending job to one core's queue, and one episode maps one group.

    `platform`, `bandwidth`, `cost_model` and `group_size` each take one value, or a list of which each reset
    draws one. docs/group-environment.md describes the actions, observations and rewards.

    Args:
        config: The other arguments in one dict, as RLlib passes them.
        workload: As for `Instance.build`, so a list runs together. By default "mix".
        workloads: In its place, a list of which each reset draws one.
        platform: A preset's name, a TOML file or a `Platform`. By default "S2".
        bandwidth: In GB/s, in place of the platform's own.
        cost_model: As for `Instance.build`.
        group_size: The jobs of an episode, as for `Instance.build`.
        window: The number of jobs on offer (1), or None for all.
        order: Which jobs are on offer: "longest" (the default), "ends" or "given".
        objective: What to minimise: any objective that needs no requests. By default "makespan".
        instance: One instance for every episode, in place of a workload and its platform.
        generator: Likewise, a function from a seed to an `Instance`, with the attributes `max_jobs` and
            `max_cores`. It is called in Python at each reset, which is slower.
        max_cores: The cores that the spaces are padded to. By default, what the other arguments need.
        max_jobs: The slots when `window` is None, and the rows of a raw observation. Otherwise any number
            of jobs fits. By default, what the other arguments need.
        observation: "features" (the default), or "raw" for a dict of arrays.
        plain_info: Whether `info` has the same keys at every step, and only numbers. False by default.
        render_mode: "rgb_array" (1280 × 720 pixels) or "ansi", for the Gantt chart and bandwidth so far.
    """


class M3EVectorEnv(_Groups, EpisodeVectorEnv):
    """`num_envs` copies of `M3E-v0` in one compiled step, laid out as `SyncVectorEnv` would.

    Args:
        num_envs: How many episodes run side by side.
        autoreset_mode: "NextStep", "SameStep" or "Disabled", as text or as an `AutoresetMode`.
        threads: Threads that share each step. They pay only for thousands of episodes, or a wide window.
        render_mode: "rgb_array", "ansi" or None.
        plain_info: Whether every `info` has the same keys, and only arrays of numbers.
        max_episode_steps: The steps after which an episode is truncated, as by `TimeLimit`.
        **arguments: Those of `M3EEnv`.
    """
