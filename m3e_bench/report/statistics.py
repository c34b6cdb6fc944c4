"""The ranking, and each method against MAGMA. docs/report.md defines every figure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from m3e_bench.intervals import Estimate, interquartile_mean, iqm_estimate, mean_estimate, ranks
from m3e_bench.records import Row, Run
from m3e_bench.report.grid import Axis, Baseline, Grid, Searches, ratio
from m3e_env.base.arrays import Floats, Ints

__all__ = ["ranking"]
TIE = 0.001  # results within 0.1% of each other
_CURVE_POINTS = 60


@dataclass(frozen=True, kw_only=True)
class Standing:
    """One line of a ranking. Gaps are shares, and a search with no result has an infinite one."""

    rank: int | None  # None for a clairvoyant reference among online methods
    tied: bool  # its interval overlaps another scheduler's
    method: str
    baseline: Baseline  # what the gaps are taken to
    iqm: Estimate
    mean: Estimate
    worst: float
    value: float  # the objective's geometric mean; its plain mean for `misses` and `antt`
    samples: float | None  # medians over the searches that gave a result
    seconds: float | None
    reads_tables: bool | None
    runs: int
    failed: int
    window: str  # a policy's
    training_seconds: float | None  # of all its checkpoints together
    online: bool
    decision_seconds: float | None  # an online method's: the median of its searches' means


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
    """The methods of `run`, best first, on the instances that all share.

    The interquartile mean of their gaps decides or, for `misses` and `antt`, the mean of the objective.

    Each line has a `method` and its `rank`, which is None for a clairvoyant reference. Schedulers whose
    intervals overlap are `tied`. `iqm` and `mean` are gaps as shares, each with its `value` and an
    interval from `low` to `high`.
    """
    grid = Grid(run)
    return standings(grid, grid.baseline)


def standings(grid: Grid, baseline: Baseline) -> list[Standing]:
    lines: list[Standing] = []
    ordered = best_first(grid, baseline)
    keys = [_rank_key(grid, searches, baseline) for searches in ordered]
    places = _scheduler_ranks(grid, baseline) if grid.ranks_by_mean else {}
    for searches, key in zip(ordered, keys, strict=True):
        rank, tied = places.get(searches.label, (keys.index(key) + 1, False))
        gaps = grid.gaps(searches.values, baseline)
        windows = dict.fromkeys(str(row.details["window"]) for row in searches.ok if "window" in row.details)
        lines.append(
            Standing(
                rank=None if grid.is_clairvoyant_reference(searches) else rank,
                tied=tied,
                method=searches.label,
                baseline=baseline,
                iqm=iqm_estimate(gaps, grid.draws),
                mean=mean_estimate(gaps, grid.draws),
                worst=float(gaps.max()),
                value=float(searches.values.mean())
                if grid.ranks_by_mean
                else geometric_mean(searches.values),
                samples=searches.median_spent("samples"),
                seconds=searches.median_spent("seconds"),
                reads_tables=any(row.reads_tables for row in searches.ok) if searches.ok else None,
                runs=len(searches.rows),
                failed=searches.failed,
                window=", ".join(windows),
                training_seconds=training_seconds(grid.run, searches.label),
                online=searches.online,
                decision_seconds=decision_seconds(searches.ok),
            )
        )
    return lines


def _scheduler_ranks(grid: Grid, baseline: Baseline) -> dict[str, tuple[int, bool]]:
    """One leads another only if its interval does: of the objective or, where that is the same, of ANTT."""
    rivals, cases = (
        [s for s in grid.methods if not grid.is_clairvoyant_reference(s)],
        list(range(len(grid.cases))),
    )
    keys = {s: _rank_key(grid, s, baseline) for s in rivals}
    means = {s: grid.estimate(s.values, cases) for s in rivals}
    antt = {s: grid.estimate(np.reshape(_tie_breaks(s), s.shape), cases) for s in rivals}

    def beats(one: Searches, other: Searches) -> bool:
        level = means[one].is_exact and means[other].is_exact
        surely = means[one].is_below(means[other]) or (level and antt[one].is_below(antt[other]))
        return keys[one] < keys[other] and (surely or other.failed > 0)

    return {s.label: (rank, bool(tied)) for s, (rank, tied) in zip(rivals, ranks(rivals, beats), strict=True)}


def _tie_breaks(searches: Searches) -> list[float]:
    return [each.tie_break if each else np.inf for each in searches.answers]


def training_seconds(run: Run, label: str) -> float | None:
    """What all of a method's checkpoints took to train, if each has it on record."""
    records = run.training.get(label, ())
    known = [record["seconds"] for record in records if record.get("seconds") is not None]
    return float(sum(known)) if records and len(known) == len(records) else None


def decision_seconds(rows: Sequence[Row]) -> float | None:
    """The median, over an online method's searches, of the mean time that it took for a decision."""
    given = [row.details.get("decision_seconds") for row in rows]
    known = [seconds for seconds in given if isinstance(seconds, int | float)]
    return float(np.median(known)) if known else None


def best_first(grid: Grid, baseline: Baseline | None = None) -> list[Searches]:
    return sorted(grid.methods, key=lambda searches: _rank_key(grid, searches, baseline))


def reference_of(grid: Grid) -> Searches:
    """MAGMA, or the best-ranked method if MAGMA gave no result or is only a clairvoyant reference."""
    working = [s for s in grid.methods if s.ok and not grid.is_clairvoyant_reference(s)]
    named = [searches for searches in working if searches.label.lower() == "magma"]
    plain = [s for s in working if tuple(s.method.solvers) == ("magma",) and not s.method.options]
    ranked = best_first(grid)
    return (named or plain or [searches for searches in ranked if searches.ok] or ranked)[0]


def difference(
    searches: Searches, reference: Searches, axis: Axis | None = None, draws: Ints | None = None
) -> Difference:
    """Compare searches of the same instance and seed: as they ran, or at equal samples or seconds."""
    if axis is None:
        ours, theirs, cut = searches.values[:, :, None], reference.values[:, None], None
    else:
        ours, theirs, cut = _at_equal_cost(searches, reference, axis)
    shares = _points(ours, theirs) if searches.goal.compared_by == "points" else _shares(ours, theirs)
    shares = shares.reshape(len(shares), -1, shares.shape[-1])
    by_instance = shares.mean(axis=(1, 2))
    wins, losses = int((by_instance < -TIE).sum()), int((by_instance > TIE).sum())
    return Difference(
        mean_estimate(shares, draws),
        wins,
        len(shares) - wins - losses,
        losses,
        cut,
        int(np.isinf(ours).any(axis=2).sum()),
        int(np.isinf(theirs).any(axis=1).sum()),
    )


def paired_points(ours: Floats, theirs: Floats) -> Floats:
    """Differences of two (instances, checkpoints, seeds) arrays of shares, for each pair of checkpoints."""
    return _points(ours[:, :, None], theirs[:, None]).reshape(len(ours), -1, ours.shape[-1])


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


def gap_curve(grid: Grid, searches: Searches, axis: Axis) -> tuple[Floats, Floats]:
    """The ranking's gap of the best mapping so far, up to the end of the longest search."""
    # Any earlier, the curve would show the searches still without a mapping, not the others' progress.
    start = max(float(np.nanquantile(searches.first_result[axis], 0.95, method="higher")), 1e-9)
    limits = np.geomspace(start, max(start, float(np.nanmax(searches.spent[axis]))), _CURVE_POINTS)
    limits = np.unique(limits.round() if axis == "samples" else limits)
    gaps = grid.gaps(searches.best_by(axis, limits)).reshape(-1, len(limits))
    return limits, gaps.mean(axis=0) if grid.ranks_by_mean else interquartile_mean(gaps)


def geometric_mean(values: Floats) -> float:
    with np.errstate(divide="ignore"):
        return float("inf") if np.isinf(values).any() else float(np.exp(np.log(values).mean()))


def _rank_key(grid: Grid, searches: Searches, baseline: Baseline | None) -> tuple[float, ...]:
    """Figures count as the tables show them, so no rank rests on a digit that a reader cannot see."""
    apart, failed = grid.is_clairvoyant_reference(searches), searches.failed / searches.values.size
    if grid.ranks_by_mean:
        scale = 100 if grid.run.goal.compared_by == "points" else 1
        antt = _tie_breaks(searches)
        return apart, round(scale * float(searches.values.mean()), 2), failed, round(float(np.mean(antt)), 2)
    gaps = grid.gaps(searches.values, baseline).ravel()
    iqm, mean = (round(100 * float(gap), 2) for gap in (interquartile_mean(gaps), gaps.mean()))
    return apart, iqm, failed, mean


def _shares(ours: Floats, theirs: Floats) -> Floats:
    """Taken over the larger value, a difference is symmetric, and a search with no result is 100% behind."""
    return np.sign(ratio(ours, theirs) - 1) * (1 - ratio(np.minimum(ours, theirs), np.maximum(ours, theirs)))


def _points(ours: Floats, theirs: Floats) -> Floats:
    """A search with no result has missed everything, and is no less tardy than its rival."""
    known = [np.where(np.isinf(each), 1.0, each) for each in (ours, theirs)]
    worst = np.maximum(*known)
    return np.where(np.isinf(ours), worst, ours) - np.where(np.isinf(theirs), worst, theirs)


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
