"""The cores that each job's gene may name, so that no operator proposes a forbidden one."""

from typing import NamedTuple

import numpy as np

from m3e_env import Instance
from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.base.random_stream import Stream, below


class CoreChoices(NamedTuple):
    """Job j may run on `listed[j, : counts[j]]`. Neither has a row if every core is allowed."""

    listed: Ints
    counts: Ints

    def at(self, shares: Floats) -> Ints:
        """The cores that lie at `shares`, in [0, 1), of the way through each job's. A column is a job."""
        counts = self.counts if len(self.counts) else self.listed.shape[1]
        places = (shares * counts).astype(np.int64)
        return self.listed[np.arange(len(self.counts)), places] if len(self.counts) else places


def core_choices(instance: Instance) -> CoreChoices:
    if instance.allowed is None:
        return any_of(instance.num_cores)
    return CoreChoices(np.argsort(~instance.allowed, axis=1, kind="stable"), instance.allowed.sum(axis=1))


def any_of(num_cores: int) -> CoreChoices:
    return CoreChoices(np.empty((0, num_cores), np.int64), np.empty(0, np.int64))


@kernel
def draw_core(choices: CoreChoices, job: int, stream: Stream) -> int:
    if len(choices.counts) == 0:
        return below(stream, choices.listed.shape[1])
    return choices.listed[job, below(stream, choices.counts[job])]
