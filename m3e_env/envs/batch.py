"""The inside of every environment: which instance each reset starts, what is shown, and snapshots."""

import abc
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from m3e_env.base.arrays import Ints
from m3e_env.base.checks import FIRST_TRAINING_SEED, MAX_SEED, whole_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.base.random_stream import mix
from m3e_env.envs.episodes import BaseEpisodes, Observations, SavedState
from m3e_env.generation.groups import InstanceGenerator
from m3e_env.problem.instance import Instance, checked_instance
from m3e_env.simulation.mapping import Mapping

NO_SEED = -1  # `instance_seed` for an instance that was handed in
Generator = TypeVar("Generator", bound=InstanceGenerator)


class Snapshot(NamedTuple):
    """An environment at one moment. Its fields are for `restore` alone, which never changes them."""

    settings: tuple[object, ...]
    instances: list[Instance]
    instance_seeds: Ints
    seed_chains: NDArray[np.uint64]
    state: SavedState
    extras: Any  # what the Gymnasium class keeps


class Batch(abc.ABC):
    """Episodes that draw their own instances from `source`. A subclass reads an environment's arguments."""

    def __init__(self, episodes: BaseEpisodes, source: Instance | InstanceGenerator) -> None:
        self.episodes, self.layout, self.source = episodes, episodes.layout, source
        self.instance_seeds = np.full(episodes.count, NO_SEED, np.int64)
        self._instances: dict[int, Instance] = {}
        self._settings = (self.layout, episodes.objective, episodes.count)
        self.follow(np.random.default_rng())

    @abc.abstractmethod
    def actions_for(self, index: int, mapping: Mapping) -> list[int]: ...

    @abc.abstractmethod
    def render(self, index: int, mode: str) -> np.ndarray | str: ...

    def follow(self, rng: np.random.Generator) -> None:
        """Let `rng` decide the instances of the unseeded resets to come."""
        if not isinstance(rng, np.random.Generator):
            raise InputError(f"np_random must be a numpy.random.Generator, not {type(rng).__name__}")
        # Each episode has its own chain of seeds, so a batch repeats what single environments would do.
        self._seed_chains = rng.integers(MAX_SEED, size=self.episodes.count, dtype=np.uint64)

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
        source = checked_instance(options["instance"]) if options else self.source
        chains = mix(self._seed_chains[which])
        instance_seeds = (chains >> np.uint64(12)).astype(np.int64) + FIRST_TRAINING_SEED
        for number, seed in enumerate(seeds or ()):
            if seed is not None:
                chains[number] = instance_seeds[number] = checked_seed(seed)
        if isinstance(source, Instance):
            for index in which.tolist():
                self._start(index, source, observations)
        else:
            self._start_drawn(which, source, instance_seeds, observations)
        self._seed_chains[which] = chains
        self.instance_seeds[which] = NO_SEED if isinstance(source, Instance) else instance_seeds

    def instance(self, index: int) -> Instance:
        """The instance of the episode that is running, or that has just finished."""
        if index not in self._instances:
            if isinstance(self.source, Instance) or self.instance_seeds[index] == NO_SEED:
                raise InputError("there is no instance yet; call reset() first")
            self._instances[index] = self.source(int(self.instance_seeds[index]))
        return self._instances[index]

    def mapping(self, index: int) -> Mapping | None:
        """What a finished episode built."""
        started = index in self._instances or self.instance_seeds[index] != NO_SEED
        if not (started and self.episodes.finished[index]):
            return None
        return self.episodes.outcomes(np.array([index]))["mapping"][0]

    def snapshot(self, extras: object) -> Snapshot:
        instances = [self.instance(index) for index in range(self.episodes.count)]
        seeds = self.instance_seeds.copy(), self._seed_chains.copy()
        return Snapshot(self._settings, instances, *seeds, self.episodes.saved_state(), extras)

    def check_restorable(self, snapshot: object, extras: type) -> None:
        if not isinstance(snapshot, Snapshot):
            raise InputError(f"restore takes what snapshot() returned, not {type(snapshot).__name__}")
        if snapshot.settings != self._settings or not isinstance(snapshot.extras, extras):
            raise InputError(
                "this snapshot is of an environment of another kind, or with other spaces, objective or "
                "num_envs; make both environments in the same way"
            )

    def restore(self, snapshot: Snapshot) -> None:
        for index, instance in enumerate(snapshot.instances):
            if self._instances.get(index) is not instance:
                self._start(index, instance, self.episodes.new_observations())
        self.episodes.put_back(snapshot.state)
        self.instance_seeds[:], self._seed_chains[:] = snapshot.instance_seeds, snapshot.seed_chains

    def _start(self, index: int, instance: Instance, observations: Observations) -> None:
        self.episodes.start(np.array([index]), instance, observations, owner=index)
        self._instances[index] = instance

    def _start_drawn(
        self, which: Ints, generator: InstanceGenerator, seeds: Ints, observations: Observations
    ) -> None:
        for index, seed in zip(which.tolist(), seeds.tolist(), strict=True):
            self._start(index, checked_instance(generator(seed)), observations)

    def _refuse_argument(self, name: str) -> NoReturn:
        known = [*type(self).__init__.__kwdefaults__, "plain_info", "render_mode"]  # type: ignore[misc]
        raise unknown_name("argument", name, known)


class Mixture(Generic[Generator]):
    """A generator made of several, of which each seed picks one. All are equally likely."""

    def __init__(self, generators: list[Generator]) -> None:
        self.generators = generators
        self.max_jobs = max(generator.max_jobs for generator in generators)
        self.max_cores = max(generator.max_cores for generator in generators)

    def choose(self, seeds: Ints) -> Ints:
        """Which generator each seed picks."""
        if len(self.generators) == 1:
            return np.zeros(len(seeds), np.int64)
        return (mix(seeds) % np.uint64(len(self.generators))).astype(np.int64)

    def __call__(self, seed: int) -> Instance:
        return self.generators[self.choose(np.array([whole_number("seed", seed, 0, MAX_SEED)]))[0]](seed)


def choices_of(name: str, value: Any) -> Sequence[Any]:
    """An argument that is one value or a list of them, as a list."""
    value = value[()] if isinstance(value, np.ndarray) else value  # an array with no axis is one value
    choices = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not choices:
        raise InputError(f"{name} is an empty list; give at least one choice")
    return choices


def own_source(
    generator: InstanceGenerator | None, instance: Instance | None, others: Sequence[object], names: str
) -> Instance | InstanceGenerator | None:
    """The user's generator or instance, if either was given. `others` are the arguments that they replace."""
    if (generator is not None) + (instance is not None) + any(value is not None for value in others) > 1:
        raise InputError(f"give one of {names}, generator and instance; the last two stand alone")
    if instance is not None:
        return checked_instance(instance)
    needed = ("max_jobs", "max_cores", "__call__")
    if generator is not None and not all(hasattr(generator, name) for name in needed):
        raise InputError("generator must be a callable from seed to Instance, with max_jobs and max_cores")
    return generator


def padded_sizes(
    source: Instance | InstanceGenerator, max_jobs: int | None, max_cores: int | None
) -> tuple[int, int]:
    """The sizes that were asked for, or else those that the source needs."""
    if isinstance(source, Instance):
        jobs, cores = source.num_jobs, source.num_cores
    else:
        jobs, cores = source.max_jobs, source.max_cores
    return jobs if max_jobs is None else max_jobs, cores if max_cores is None else max_cores


def checked_seed(seed: object) -> int:
    """Minari makes up seeds of 64 bits. One that is too large to name an instance is halved."""
    number = whole_number("seed", seed, 0, 2 * MAX_SEED + 1)
    return number if number <= MAX_SEED else number // 2


def checked_options(options: object) -> dict[str, Any]:
    """A copy of a reset's options, without the one that Minari's recorder takes and still passes on."""
    if not isinstance(options, dict | None):
        raise InputError(f"options is a dict, such as {{'instance': instance}}, not {type(options).__name__}")
    return {key: value for key, value in (options or {}).items() if key != "minari_autoseed"}


def rows_of(observations: Any, rows: Any) -> Any:
    """One episode's observation or several's, be they in one array or a dict of them."""
    if isinstance(observations, dict):
        return {name: values[rows] for name, values in observations.items()}
    return observations[rows]
