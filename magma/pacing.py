"""How much a search does between two looks at the clock, and how it reports that."""

import math
from collections.abc import Iterator

import numpy as np

from m3e_env import Instance, SampleCounter
from m3e_env.base.arrays import Floats

CLOSED_FORM_JOBS_A_SECOND, EVENT_JOBS_A_SECOND = 5e7, 1e7  # roughly
_LONGEST_CHUNK = 0.04  # seconds, so that Ctrl-C and the progress bar respond
_CHUNKS = 100  # in a budget, at least: the steps in which a search cools
_MOST_SAMPLES = 2_000
_GENES_BETWEEN_CHECKS = 50_000  # about a millisecond


def chunk_size(counter: SampleCounter, jobs_a_second: float) -> int:
    """The samples to take at once, if scoring gets through about `jobs_a_second`."""
    seconds = min(_LONGEST_CHUNK, (counter.max_seconds or math.inf) / _CHUNKS)
    by_time = round(seconds * jobs_a_second) // counter.instance.num_jobs
    return int(min(by_time, (counter.max_samples or 2**62) // _CHUNKS, _MOST_SAMPLES)) + 1


def rows_between_checks(instance: Instance) -> int:
    """How many genomes to score before looking at the clock again."""
    return max(1, min(_GENES_BETWEEN_CHECKS // instance.num_jobs, 1000))


def improvements_in(values: Floats, record: float) -> list[tuple[int, float]]:
    """The samples, counted from 1, whose values beat `record` and all before them."""
    records = np.minimum.accumulate(np.append(record, values))
    return [(sample, records[sample]) for sample in (np.flatnonzero(records[1:] < records[:-1]) + 1).tolist()]


def has_time(counter: SampleCounter, seconds: float = 0.0) -> bool:
    """Whether the budget still holds a sample, and a step that takes that many `seconds`."""
    return not counter.exhausted and counter.seconds + seconds < (counter.max_seconds or math.inf)


def progress_of(
    counter: SampleCounter, until: float = 1.0, target: float = -math.inf, step_seconds: float = 0.0
) -> Iterator[float]:
    """A stage's progress from 0 to 1, before each of its steps.

    It ends when the share `until` of the budget is spent, the rank meets `target`, or a step would not fit.
    """
    began = counter.fraction_spent
    while counter.best_rank > target and has_time(counter, step_seconds):
        if (spent := counter.fraction_spent) >= until:
            return
        yield (spent - began) / (until - began)
