"""How much a compiled search does between two looks at the clock, and how it reports that."""

import math

import numpy as np

from m3e_env import SampleCounter
from m3e_env.base.arrays import Floats

_LONGEST_CHUNK = 0.04  # seconds, so that Ctrl-C and the progress bar respond
_CHUNKS = 100  # in a budget, at least: the steps in which a search cools
_MOST_SAMPLES = 2_000


def chunk_size(counter: SampleCounter, jobs_a_second: float) -> int:
    """The samples to take at once, if scoring gets through about `jobs_a_second`."""
    seconds = min(_LONGEST_CHUNK, (counter.max_seconds or math.inf) / _CHUNKS)
    by_time = round(seconds * jobs_a_second) // counter.instance.num_jobs
    return int(min(by_time, (counter.max_samples or 2**62) // _CHUNKS, _MOST_SAMPLES)) + 1


def improvements_in(values: Floats, record: float) -> list[tuple[int, float]]:
    """The samples, counted from 1, whose values beat `record` and all before them."""
    records = np.minimum.accumulate(np.append(record, values))
    return [(sample, records[sample]) for sample in (np.flatnonzero(records[1:] < records[:-1]) + 1).tolist()]
