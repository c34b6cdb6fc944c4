"""What the cores, the bandwidth and energy are worth in cycles of the makespan.

The first two are the dual prices of the program that divides jobs among cores under each core's load and the
bytes. The dual is smoothed, so that a resource that nearly binds has a price too.
"""

import math
from typing import NamedTuple

import numpy as np

from m3e_env import SampleCounter
from m3e_env.base.arrays import Floats, Ints
from m3e_env.bound.groups import kinds_of
from m3e_env.simulation.simulator import scorer_for

_MOST_PAIRS = 4_000  # more jobs are sampled
_SMOOTHING = 0.03  # a resource with this share of its time to spare has 1/e of the price
_SHARPNESS = 40  # of a job's choice of its cheapest core
_STEPS, _STEP_SECONDS = 40, 5e-4


class ResourcePrices(NamedTuple):
    """They sum to 1."""

    of_cores: Floats
    of_bandwidth: float
    core_kind: Ints  # equal cores share a kind, and a price

    def of_pairs(self, alone: Floats, transfer: Floats) -> Floats:
        return alone * self.of_cores + transfer * self.of_bandwidth


def resource_prices(alone: Floats, transfer: Floats, seconds: float = math.inf) -> ResourcePrices:
    """From each pair's time alone, infinite where forbidden, and its bytes' time at the full bandwidth."""
    from scipy import optimize

    stride = -(-alone.size // (4 * _MOST_PAIRS))
    core_kind, cores = kinds_of(np.vstack([alone[::stride], transfer[::stride]]).T)
    counts = np.bincount(core_kind)
    rows = np.random.default_rng(0).permutation(len(alone))[: _MOST_PAIRS // len(cores)]
    work, traffic = alone[np.ix_(rows, cores)] / counts, transfer[np.ix_(rows, cores)]
    usable = work < np.inf
    if not (placed := usable.any(axis=1)).all():
        work, traffic, usable = work[placed], traffic[placed], usable[placed]
    finite_work = np.where(usable, work, 0.0)

    def negated_dual(logits: Floats) -> tuple[float, Floats]:
        prices = _softmax(logits)
        cost = work * prices[:-1] + traffic * prices[-1]
        closeness = cost.min(axis=1, keepdims=True) / cost
        weights = np.maximum(closeness, 1e-3) ** _SHARPNESS
        shares = weights * closeness * weights.sum(axis=1, keepdims=True) ** (-1.0 - 1.0 / _SHARPNESS)
        loads = np.append((shares * finite_work).sum(axis=0), (shares * traffic).sum())
        slope = loads / (loads @ prices) - _SMOOTHING * np.log(prices)
        return _SMOOTHING * prices @ np.log(prices) - np.log(loads @ prices), prices * (
            slope @ prices - slope
        )

    logits = np.zeros(len(cores) + 1)
    if len(work) and (steps := int(min(_STEPS, seconds / _STEP_SECONDS))):
        limits, options = [(-4.0, 4.0)] * len(logits), {"maxfun": steps}
        logits = optimize.minimize(negated_dual, logits, jac=True, bounds=limits, options=options).x
    prices = _softmax(logits)
    return ResourcePrices((prices[:-1] / counts)[core_kind], float(prices[-1]), core_kind)


def _softmax(logits: Floats) -> Floats:
    powers: Floats = np.exp(logits)
    return powers / powers.sum()


def price_energy(counter: SampleCounter) -> tuple[Floats, float]:
    """The cycles that each pair's energy is worth at the counter's best mapping, and that one's makespan."""
    instance, mapping = counter.instance, counter.best_mapping
    assert instance.energy is not None and mapping is not None
    makespan = scorer_for(instance, "makespan").score_mapping(mapping)[0]
    joules_a_cycle = instance.static_power * instance.to_seconds(1.0)
    jobs_energy = instance.energy[np.arange(instance.num_jobs), mapping.to_genome()[0]].sum()
    # A product trades its factors at the ratio of their sizes. Energy alone leaves time a tie-break.
    time_price = 2 * joules_a_cycle if counter.objective == "edp" else joules_a_cycle
    time_price += jobs_energy / makespan * (1.0 if counter.objective == "edp" else 1e-6)
    return instance.energy / (time_price or 1.0), makespan
