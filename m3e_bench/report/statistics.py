"""The ranking, and each method against MAGMA. docs/report.md defines every figure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from m3e_bench.records import Run
from m3e_bench.report.bootstrap import Estimate, interquartile_mean, iqm_estimate, mean_estimate
from m3e_bench.report.grid import Axis, Baseline, Grid, Searches, ratio
from m3e_env.base.arrays import Floats

TIE = 0.001  # results within 0.1% of each other


@dataclass(frozen=True, kw_only=True)
class Standing:
    """One line of a ranking. Gaps are shares, and a search with no result has an infinite one."""

    rank: int
    method: str
    baseline: Baseline  # what the gaps are taken to
    iqm: Estimate
    mean: Estimate
    worst: float
    value: float  # the geometric mean of the objective
    samples: float | None  # medians over the searches that gave a result
    seconds: float | None
    reads_tables: bool | None
    runs: int
    failed: int
    window: str  # a policy's
    training_seconds: float | None  # of all its checkpoints together


@dataclass(frozen=True)
class Difference:
    """A method against the reference. Below zero, the method is the better one."""

    estimate: Estimate
    wins: int
    ties: int
    losses: int
    cut: float | None  # the median samples or seconds at which the pairs were compared
    absent: int  # the method's searches that had no result by then
    reference_absent: int


def ranking(run: Run) -> list[Standing]:
    """The methods, best first, by the interquartile mean of their gaps on the instances that all share."""
    grid = Grid(run)
    return standings(grid, grid.baseline)


def standings(grid: Grid, baseline: Baseline) -> list[Standing]:
    lines: list[Standing] = []
    ordered = best_first(grid, baseline)
    keys = [_rank_key(grid, searches, baseline) for searches in ordered]
    for searches, key in zip(ordered, keys, strict=True):
        gaps = grid.gaps(searches.values, baseline)
        windows = dict.fromkeys(str(row.details["window"]) for row in searches.ok if "window" in row.details)
        lines.append(
            Standing(
                rank=keys.index(key) + 1,
                method=searches.label,
                baseline=baseline,
                iqm=iqm_estimate(gaps),
                mean=mean_estimate(gaps),
                worst=float(gaps.max()),
                value=geometric_mean(searches.values),
                samples=searches.median_spent("samples"),
                seconds=searches.median_spent("seconds"),
                reads_tables=any(row.reads_tables for row in searches.ok) if searches.ok else None,
                runs=len(searches.rows),
                failed=searches.failed,
                window=", ".join(windows),
                training_seconds=training_seconds(grid.run, searches.label),
            )
        )
    return lines


def training_seconds(run: Run, label: str) -> float | None:
    """What all of a method's checkpoints took to train, if each has it on record."""
    records = run.training.get(label, ())
    known = [record["seconds"] for record in records if record.get("seconds") is not None]
    return float(sum(known)) if records and len(known) == len(records) else None


def best_first(grid: Grid, baseline: Baseline | None = None) -> list[Searches]:
    return sorted(grid.methods, key=lambda searches: _rank_key(grid, searches, baseline))


def reference_of(grid: Grid) -> Searches:
    """MAGMA, or the best-ranked method if MAGMA gave no result."""
    working = [searches for searches in grid.methods if searches.ok]
    named = [searches for searches in working if searches.label.lower() == "magma"]
    plain = [s for s in working if tuple(s.method.solvers) == ("magma",) and not s.method.options]
    return (named or plain or best_first(grid))[0]


def difference(searches: Searches, reference: Searches, axis: Axis | None = None) -> Difference:
    """Compare searches of the same instance and seed: as they ran, or at equal samples or seconds."""
    if axis is None:
        ours, theirs, cut = searches.values[:, :, None], reference.values[:, None], None
    else:
        ours, theirs, cut = _at_equal_cost(searches, reference, axis)
    # Taken over the larger value, a difference is symmetric, and a search with no result is 100% behind.
    shares = np.sign(ratio(ours, theirs) - 1) * (
        1 - ratio(np.minimum(ours, theirs), np.maximum(ours, theirs))
    )
    shares = shares.reshape(len(shares), -1, shares.shape[-1])
    by_instance = shares.mean(axis=(1, 2))
    wins, losses = int((by_instance < -TIE).sum()), int((by_instance > TIE).sum())
    return Difference(
        mean_estimate(shares),
        wins,
        len(shares) - wins - losses,
        losses,
        cut,
        int(np.isinf(ours).any(axis=2).sum()),
        int(np.isinf(theirs).any(axis=1).sum()),
    )


def relative_throughput(searches: Searches, reference: Searches, instances: Sequence[int]) -> float:
    """The geometric mean over instances of the method's mean throughput over the reference's.

    A search with no result has no throughput. Only the reference's results count on its side, so that
    its failures lift nobody; an instance where it has none is left out, and NaN means that all were.
    """
    ours, theirs = searches.values[instances], reference.values[instances]
    unit = theirs.min(axis=(1, 2), keepdims=True)
    usable = np.isfinite(unit.ravel())
    if not usable.any():
        return float("nan")
    ours, theirs, unit = ours[usable], theirs[usable], unit[usable]
    level = ratio(unit, theirs).mean(axis=(1, 2), where=np.isfinite(theirs))
    return geometric_mean(ratio(unit, ours).mean(axis=(1, 2)) / level)


def gap_curve(grid: Grid, searches: Searches, axis: Axis, points: int = 60) -> tuple[Floats, Floats]:
    """The interquartile mean gap of the best mapping so far, up to the end of the longest search."""
    # Any earlier, the curve would show the searches still without a mapping, not the others' progress.
    start = max(float(np.nanquantile(searches.first_result[axis], 0.95, method="higher")), 1e-9)
    limits = np.geomspace(start, max(start, float(np.nanmax(searches.spent[axis]))), points)
    limits = np.unique(limits.round() if axis == "samples" else limits)
    gaps = grid.gaps(searches.best_by(axis, limits))
    return limits, interquartile_mean(gaps.reshape(-1, len(limits)))


def geometric_mean(values: Floats) -> float:
    with np.errstate(divide="ignore"):
        return float("inf") if np.isinf(values).any() else float(np.exp(np.log(values).mean()))


def _rank_key(grid: Grid, searches: Searches, baseline: Baseline | None) -> tuple[float, ...]:
    gaps = grid.gaps(searches.values, baseline).ravel()
    # Gaps count as the tables show them, so no rank rests on a digit that a reader cannot see.
    iqm, mean = (round(100 * float(gap), 2) for gap in (interquartile_mean(gaps), gaps.mean()))
    return iqm, searches.failed / gaps.size, mean


def _at_equal_cost(
    searches: Searches, reference: Searches, axis: Axis
) -> tuple[Floats, Floats, float | None]:
    """Both sides' values at the largest cost where both are known, and the median of those costs.

    A search that a budget cut off is known up to what it spent. One that ended by itself would give the
    same result under any larger budget. Arrays are (instances, checkpoints, reference's checkpoints, seeds).
    """
    horizons = [np.where(side.was_cut_off, side.spent[axis], np.inf) for side in (searches, reference)]
    cuts = np.minimum(horizons[0][:, :, None], horizons[1][:, None])
    longer = np.fmax(searches.spent[axis][:, :, None], reference.spent[axis][:, None])
    cuts = np.where(np.isinf(cuts), longer, cuts)
    cuts = np.fmax(cuts, reference.first_result[axis][:, None])  # nobody wins against a search not yet begun
    ours = np.moveaxis(searches.best_by(axis, np.moveaxis(cuts, 2, -1)), -1, 2)
    theirs = np.moveaxis(reference.best_by(axis, np.moveaxis(cuts, 1, -1)), -1, 1)
    return ours, theirs, None if np.isnan(cuts).all() else float(np.nanmedian(cuts))
