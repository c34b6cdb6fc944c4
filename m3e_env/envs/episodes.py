"""What a batch of compiled episodes offers, whichever problem it plays."""

import abc
import functools
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.base.errors import InputError
from m3e_env.envs.layout import BaseLayout
from m3e_env.envs.raw import RawObservations, padding, paddings
from m3e_env.envs.threads import Threads
from m3e_env.problem.instance import Instance

Observations = NDArray[np.float32]
SavedState = dict[str, NDArray[np.uint8]]


class BaseEpisodes(abc.ABC):
    """`count` episodes. One that has not been started counts as finished."""

    progress: ClassVar[tuple[str, ...]]  # the arrays of `state` that steps change; they have a row an episode
    pointers: ClassVar[tuple[tuple[str, str], ...]]  # their (array, field) that say where the costs are kept
    state: Any  # a named tuple of arrays

    def __init__(self, count: int, layout: BaseLayout, objective: str) -> None:
        self.count, self.layout, self.objective = count, layout, objective
        self.num_actions, self._size = layout.num_actions, layout.size
        self._paddings = paddings(layout.raw_spaces()) if layout.raw else None

    @property
    @abc.abstractmethod
    def finished(self) -> Flags: ...

    @property
    def scales(self) -> Floats:
        """What each episode's rewards are divided by."""
        return self.state.episodes["scale"]

    @abc.abstractmethod
    def start(self, which: Ints, instance: Instance, observations: Observations, *, owner: int) -> None:
        """Start these episodes on an instance. Its costs replace the last that `owner` brought."""

    @abc.abstractmethod
    def observe(self) -> Observations: ...

    @abc.abstractmethod
    def masks(self) -> Flags: ...

    @abc.abstractmethod
    def slot_jobs(self, index: int) -> Ints:
        """Each slot's job, and −1 for padding."""

    @abc.abstractmethod
    def outcomes(self, which: Ints) -> dict[str, list[Any]]:
        """The `makespan`, `value` and `mapping` of these finished episodes."""

    @abc.abstractmethod
    def _step_range(
        self, actions: Ints, observations: Observations, rewards: Floats, low: int, high: int
    ) -> int:
        """Step the episodes from `low` to `high` − 1, and count those of them that are now finished."""

    @abc.abstractmethod
    def _write_raw(self, observations: RawObservations) -> None:
        """Fill in observations that hold only padding."""

    def new_observations(self) -> Observations:
        return np.empty((self.count, self._size), np.float32)

    def start_all(self, instance: Instance) -> Observations:
        observations = self.new_observations()
        self.start(np.arange(self.count), instance, observations, owner=0)
        return observations

    def checked_actions(self, actions: object) -> Ints:
        try:
            chosen = np.asarray(actions)
        except ValueError as error:
            raise InputError(f"actions must be a flat list of {self.count} whole numbers") from error
        if chosen.shape != (self.count,) or chosen.dtype.kind not in "iu":
            raise InputError(
                f"actions must be {self.count} whole numbers, not {chosen.dtype} of shape {chosen.shape}"
            )
        checked = chosen.astype(np.int64)
        if _any_outside(checked, self.num_actions):
            bad = int(np.argmax((chosen < 0) | (chosen >= self.num_actions)))
            raise InputError(f"action {chosen[bad]} (number {bad}) is not from 0 to {self.num_actions - 1}")
        return checked

    def step(self, actions: Ints, threads: Threads | None = None) -> tuple[Observations, Floats, int]:
        """Take actions that are known to be in range. Finished episodes ignore theirs.

        Returns new arrays of observations and rewards, and how many episodes are now finished.
        """
        observations, rewards = self.new_observations(), np.empty(self.count)
        if threads is None or threads.count == 1:
            return observations, rewards, self._step_range(actions, observations, rewards, 0, self.count)
        work = functools.partial(self._step_range, actions, observations, rewards)
        return observations, rewards, threads.sum_over(work, self.count)

    def shown(self, features: Observations) -> Any:
        """What the agents see now: these features, or the raw state."""
        if self._paddings is None:
            return features
        observations = padding(self._paddings, self.count)
        self._write_raw(observations)
        return observations

    def saved_state(self) -> SavedState:
        """A copy of every episode's progress. NumPy copies bytes many times faster than records."""
        return {name: getattr(self.state, name).view(np.uint8).copy() for name in self.progress}

    def put_back(self, saved: SavedState) -> None:
        """Put that progress back, into episodes that are started on the same instances."""
        pointers = [getattr(self.state, name)[field] for name, field in self.pointers]
        kept = [pointer.copy() for pointer in pointers]
        for name, source in saved.items():
            target = getattr(self.state, name).view(np.uint8)
            if target.shape == source.shape:
                target[...] = source
            else:  # one of them has grown for a larger instance than these
                shared = tuple(map(slice, map(min, target.shape, source.shape)))
                target[shared] = source[shared]
        for pointer, values in zip(pointers, kept, strict=True):
            pointer[...] = values


@kernel
def _any_outside(actions: Ints, limit: int) -> bool:
    """Compiled, as NumPy's min and max cost a small batch more than its step does."""
    outside = False
    for action in actions:
        outside |= (action < 0) | (action >= limit)
    return outside
