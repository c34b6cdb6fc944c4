"""The environments' shared inside: their arguments, and which instance each reset starts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from m3e_env.base.arrays import Ints
from m3e_env.base.checks import FIRST_TRAINING_SEED, MAX_SEED, whole_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.base.random_stream import mix
from m3e_env.envs.groups.conditions import Conditions
from m3e_env.envs.groups.episodes import Episodes, Observations
from m3e_env.envs.groups.layout import Layout
from m3e_env.generation.groups import InstanceGenerator
from m3e_env.problem.instance import Instance, checked_instance
from m3e_env.workloads import WorkloadSpec

NO_SEED = -1  # `instance_seed` for an instance that was handed in


class EpisodeBatch(Episodes):
    """Episodes that draw their own instances. docs/environment.md describes the arguments."""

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
        objective: str = "makespan",
        **unknown: Any,
    ) -> None:
        if unknown:
            raise unknown_name("argument", next(iter(unknown)), EpisodeBatch.__init__.__kwdefaults__ or ())
        described = (workload, workloads, platform, bandwidth, cost_model, group_size)
        sources = (any(value is not None for value in described), generator is not None, instance is not None)
        if sum(sources) > 1 or (workload is not None and workloads is not None):
            raise InputError(
                "give one of workload, workloads, generator and instance; the last two stand alone"
            )
        self._fixed = None if instance is None else checked_instance(instance)
        if self._fixed is not None:
            jobs, cores = self._fixed.num_jobs, self._fixed.num_cores
        else:
            if workloads is None:
                workloads = ["mix" if workload is None else workload]
            self._generator = generator or Conditions(
                workloads, "S2" if platform is None else platform, bandwidth, cost_model, group_size
            )
            if not all(hasattr(self._generator, name) for name in ("max_jobs", "max_cores", "__call__")):
                raise InputError(
                    "generator must be a callable from seed to Instance, with max_jobs and max_cores"
                )
            jobs, cores = self._generator.max_jobs, self._generator.max_cores
        layout = Layout(
            window, order, jobs if max_jobs is None else max_jobs, cores if max_cores is None else max_cores
        )
        super().__init__(count, layout, objective)
        self.instance_seeds = np.full(count, NO_SEED, np.int64)
        self._instances: dict[int, Instance] = {}
        # Each episode has its own chain of seeds, so a batch repeats what single environments would do.
        self._seed_chains = np.random.default_rng().integers(MAX_SEED, size=count, dtype=np.uint64)

    def reset(
        self,
        which: Ints,
        observations: Observations,
        seeds: Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        """Start these episodes. One without a seed gets the next training seed of its chain."""
        options = checked_options(options)
        for key in options:
            if key != "instance":
                raise unknown_name("reset option", key, ["instance"])
        given = self._fixed if not options else checked_instance(options["instance"])
        chains = mix(self._seed_chains[which])
        instance_seeds = (chains >> np.uint64(12)).astype(np.int64) + FIRST_TRAINING_SEED
        for number, seed in enumerate(seeds or ()):
            if seed is not None:
                chains[number] = instance_seeds[number] = whole_number("seed", seed, 0, MAX_SEED)
        if given is None and isinstance(self._generator, Conditions):
            self._start_conditions(which, self._generator, instance_seeds, observations)
        else:
            for number, index in enumerate(which.tolist()):
                instance = given or checked_instance(self._generator(int(instance_seeds[number])))
                self.start(which[number : number + 1], instance, observations, owner=index)
                self._instances[index] = instance
        self._seed_chains[which] = chains
        self.instance_seeds[which] = instance_seeds if given is None else NO_SEED

    def instance(self, index: int) -> Instance:
        """The instance of the episode that is running, or that has just finished."""
        if index not in self._instances:
            if self.instance_seeds[index] == NO_SEED:
                raise InputError("there is no instance yet; call reset() first")
            self._instances[index] = self._generator(int(self.instance_seeds[index]))
        return self._instances[index]

    def _start_conditions(
        self, which: Ints, conditions: Conditions, seeds: Ints, observations: Observations
    ) -> None:
        if len(conditions.generators) == 1:
            self.start_drawn(which, conditions.generators[0], seeds, observations)
        else:
            choices = conditions.choose(seeds)
            for choice in np.unique(choices).tolist():
                chosen = choices == choice
                self.start_drawn(which[chosen], conditions.generators[choice], seeds[chosen], observations)
        if self._instances:
            for index in which.tolist():
                self._instances.pop(index, None)


def checked_options(options: object) -> dict[str, Any]:
    """A copy of a reset's options."""
    if not isinstance(options, dict | None):
        raise InputError(f"options is a dict, such as {{'instance': instance}}, not {type(options).__name__}")
    return dict(options or {})
