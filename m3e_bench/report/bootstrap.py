"""Means and interquartile means of (instances, checkpoints, seeds) arrays, with bootstrap intervals."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from m3e_env.base.arrays import Floats

Counts = NDArray[np.int32]

RESAMPLES = 2000
BOOTSTRAP_SEED = 0
FEWEST_UNITS = 5  # an interval from fewer instances, and fewer seeds, would be far too narrow
_CHUNK = 100_000  # weights held at once: they stay in the cache


class Estimate(NamedTuple):
    """A statistic and its 95% interval, if the data allow one. Runs with no result can make it infinite."""

    value: float
    low: float | None = None
    high: float | None = None


def interquartile_mean(values: Floats) -> Floats:
    """The mean of each column without its lowest and highest quarter, rounded down."""
    cut = len(values) // 4
    return np.sort(values, axis=0)[cut : len(values) - cut].mean(axis=0)


def mean_estimate(values: Floats) -> Estimate:
    return _estimate(values, 0)


def iqm_estimate(values: Floats) -> Estimate:
    return _estimate(values, values.size // 4)


def _estimate(values: Floats, cut: int) -> Estimate:
    order = np.argsort(values, axis=None)
    ascending = values.ravel()[order]
    point = float(ascending[cut : values.size - cut].mean())
    instances, checkpoints, seeds = values.shape
    if max(instances, checkpoints * seeds) < FEWEST_UNITS or np.isinf(point):
        return Estimate(point)

    by_instance, by_run = _draws(instances, checkpoints, seeds)
    instance_of, run_of = np.divmod(order, checkpoints * seeds)
    step = max(1, _CHUNK // values.size)
    resampled = []
    for at in range(0, RESAMPLES, step):
        counts = by_instance[at : at + step].take(instance_of, 1) * by_run[at : at + step].take(run_of, 1)
        resampled.append(_trimmed_means(ascending, counts, cut))
    ranked = np.sort(np.concatenate(resampled))  # no interpolation, which infinities would spoil
    return Estimate(point, float(ranked[RESAMPLES // 40 - 1]), float(ranked[-(RESAMPLES // 40)]))


@functools.lru_cache(maxsize=2)
def _draws(instances: int, checkpoints: int, seeds: int) -> tuple[Counts, Counts]:
    """They depend on the shape alone, so an interval does not change with what else ran."""
    rng = np.random.default_rng(BOOTSTRAP_SEED)
    fixed = instances < FEWEST_UNITS
    by_instance = np.ones((RESAMPLES, instances), np.int32) if fixed else _draw_counts(rng, instances)
    by_run = _draw_counts(rng, checkpoints)[:, :, None] * _draw_counts(rng, seeds)[:, None, :]
    return by_instance, by_run.reshape(RESAMPLES, -1)


def _draw_counts(rng: np.random.Generator, units: int) -> Counts:
    """How often each resample draws each unit."""
    draws = rng.integers(units, size=(RESAMPLES, units)) + units * np.arange(RESAMPLES)[:, None]
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(np.int32)


def _trimmed_means(ascending: Floats, counts: Counts, cut: int) -> Floats:
    """For each row of `counts`, the mean of the values that it repeats, less `cut` at each end."""
    if cut:
        kept = np.clip(np.cumsum(counts, axis=1, dtype=np.int32), cut, len(ascending) - cut)
        counts = np.diff(kept, axis=1, prepend=np.int32(cut))
    finite = int(np.isfinite(ascending).sum())
    means = np.einsum("rv,v->r", counts[:, :finite], ascending[:finite]) / (len(ascending) - 2 * cut)
    return np.where(counts[:, finite:].any(axis=1), np.inf, means)
