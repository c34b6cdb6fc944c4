"""Least squares on the logarithms of whole-model times, over the constants that those can tell."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Flags, Floats
from m3e_env.base.checks import whole_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.calibration.constants import CONSTANTS, CostScale, constant_of, with_constants
from m3e_env.calibration.prediction import Predictor
from m3e_env.calibration.timings import MAX_TIMINGS, Timing
from m3e_env.costs.built_in import DEFAULT_COST_MODEL, array_of
from m3e_env.files.storage import PathLike
from m3e_env.files.text import shown
from m3e_env.platform import PRESETS, Platform
from m3e_env.platform_file import resolve_platform

FEWEST_MODELS = 3
_LEAST_NOISE = 0.02  # a timing is not trusted further than this, however well it is fitted
_SIGNIFICANT = 2  # standard deviations
_VAGUE = 1.0  # a standard error at which the timings only bound a constant
_PROMPT_WEIGHT = 0.25  # prompts are predicted far less closely, and their noise would hide what tokens show
_STEP = 0.95
_STARTS = 2
_LEAPS = 1.25 ** np.array([-3, -1, *range(1, 11)])
_ROUNDS = 3  # of fitting and then partitioning, where splits and cuts follow the constants
_DIGITS = 3


@dataclasses.dataclass(frozen=True)
class Calibration:
    """A fitted chip, and how far to trust it.

    Attributes:
        platform: The chip with the fitted constants.
        timings: What it was fitted to. Each array below has one entry for each.
        fitted: Each fitted constant's value, in the unit of `Core` or `Platform`.
        spread: For each of those, two standard errors, as a share of its value.
        left_alone: For each other constant that might have been fitted, the reason why it was not.
        before: The seconds that the given chip takes.
        predicted: The seconds that the fitted chip takes.
        left_out: The seconds under a fit to the other models' timings alone.
    """

    platform: Platform
    timings: Sequence[Timing]
    fitted: Mapping[str, float]
    spread: Mapping[str, float]
    left_alone: Mapping[str, str]
    before: Floats
    predicted: Floats
    left_out: Floats

    def errors(self, seconds: Floats) -> Floats:
        """Of `before`, `predicted` or `left_out` `seconds`: each over the measured time, less 1."""
        return seconds / [timing.seconds for timing in self.timings] - 1


def calibrate(
    platform: Platform | PathLike, timings: Sequence[Timing], fit: Collection[str] | None = None
) -> Calibration:
    """Fit a chip's constants to whole-model timings.

    Args:
        platform: A preset's name, a TOML file or a `Platform`, with what the data sheet gives.
        timings: As from `read_timings`.
        fit: The constants to fit: any of `efficiency`, `port`, `overhead`, `bandwidth` and `vector_lanes`.
            None takes those that the timings call for. With an empty list, the chip is only compared.
    """
    given = resolve_platform(platform)
    names = CONSTANTS if fit is None else _checked_names(fit)
    _check_timings(given, timings, is_fitted=bool(names))
    every, predictor = np.ones(len(timings), bool), Predictor(timings, given, given)
    before = predictor(given)
    follows_constants = len(given.cores) > 1 and (given.splitting or not given.fusion)
    for _ in range(_ROUNDS):
        problem = _FitProblem(given, timings, predictor, names, names if fit is None else ())
        best = problem.select(every)
        values = {name: float(f"{value:.{_DIGITS}g}") for name, value in best.values.items()}
        chip, runs = with_constants(given, values), predictor.runs
        if follows_constants:
            predictor = Predictor(timings, chip, given)
        if predictor.runs == runs:
            break

    left_out, labels = np.empty(len(timings)), np.array([timing.name for timing in timings])
    for label in dict.fromkeys(labels):
        others = labels != label
        left_out[~others] = problem.seconds(problem.select(others).values)[~others]
    if values and chip.name in PRESETS:  # that name brings the paper's cost model
        chip = dataclasses.replace(chip, name=f"{chip.name} (fitted)")
    spread = {name: _SIGNIFICANT * error for name, error in problem.standard_errors(best, every).items()}
    left_alone = {name: problem.reason(best, name) for name in names if name not in values}
    return Calibration(chip, tuple(timings), values, spread, left_alone, before, predictor(chip), left_out)


class _Fit(NamedTuple):
    values: dict[str, float]
    squares: float
    rows: int

    @property
    def noise(self) -> float:
        """The standard deviation of a timing's logarithm."""
        spare = self.rows - len(self.values)
        return max(_LEAST_NOISE, (self.squares / spare) ** 0.5 if spare > 0 else 0.0)


class _FitProblem:
    def __init__(
        self,
        chip: Platform,
        timings: Sequence[Timing],
        predictor: Predictor,
        names: tuple[str, ...],
        optional: Sequence[str],
    ) -> None:
        self._chip, self._predictor, self._names, self._optional = chip, predictor, names, optional
        self._measured = np.array([timing.seconds for timing in timings])
        self._weights = np.array([_PROMPT_WEIGHT if each.measure == "ttft_ms" else 1.0 for each in timings])
        self._scale = CostScale(chip, float((self._measured / predictor.operators).min()))
        self._grid = functools.cache(self._grid_of)

    def seconds(self, values: Mapping[str, float]) -> Floats:
        return self._predictor(with_constants(self._chip, values))

    def select(self, rows: Flags) -> _Fit:
        """Fit all, then give each optional one the chip's own value unless that fits clearly worse."""
        best = self._solve(self._names, rows)
        for name in reversed(self._optional):
            fewer = self._solve(tuple(other for other in best.values if other != name), rows)
            if fewer.squares - best.squares < (_SIGNIFICANT * best.noise) ** 2:
                best = fewer
        if len(best.values) >= best.rows:  # with no row to spare, anything would fit
            best = self._solve(tuple(best.values)[: best.rows - 1], rows)
        while vague := [name for name, error in self.standard_errors(best, rows).items() if error > _VAGUE]:
            best = self._solve(tuple(name for name in best.values if name != vague[-1]), rows)
        return best

    def standard_errors(self, best: _Fit, rows: Flags) -> dict[str, float]:
        """Of each fitted constant's logarithm."""
        slopes = self._slopes(best)[rows]
        variances = np.diag(np.linalg.inv(slopes.T @ slopes + 1e-9 * np.eye(len(best.values))))
        return dict(zip(best.values, (best.noise * np.sqrt(variances)).tolist(), strict=True))

    def reason(self, best: _Fit, name: str) -> str:
        """Why a constant was left alone, from what half as much cost again would change."""
        slopes = self._slopes(best)
        cost = self._scale.cost(name, constant_of(with_constants(self._chip, best.values), name))
        change = self._change(best, name, self._scale.value(name, 1.5 * cost + 0.1 * (name == "overhead")))
        visible = _SIGNIFICANT * best.noise
        if np.linalg.norm(change) < _SIGNIFICANT * _LEAST_NOISE:
            return "the timings hardly depend on it"
        if np.linalg.norm(change) < visible:
            return "the timings scatter too much to tell it"
        shares = np.linalg.lstsq(slopes, change, rcond=None)[0]
        if np.linalg.norm(change - slopes @ shares) < visible:
            parts = np.linalg.norm(slopes * shares, axis=0)
            twins = itertools.compress(best.values, parts >= parts.max() / 3)
            return f"the timings can't tell it from {' and '.join(twins)}"
        if len(best.values) == best.rows - 1:
            return "there are too few timings for one more constant"
        return "the timings point to no other value"

    def _slopes(self, best: _Fit) -> Floats:
        """Timings × fitted costs, between their logarithms. At a kink, the cheaper side tells less."""
        slopes = np.empty((len(self._measured), len(best.values)))
        for column, (name, value) in enumerate(best.values.items()):
            cost = self._scale.cost(name, value)
            step = _STEP if cost * _STEP >= self._scale.bounds(name)[0] else 1 / _STEP
            slopes[:, column] = self._change(best, name, self._scale.value(name, cost * step)) / np.log(step)
        return slopes

    def _change(self, best: _Fit, name: str, value: float) -> Floats:
        return self._weights * np.log(self.seconds({**best.values, name: value}) / self.seconds(best.values))

    def _solve(self, names: tuple[str, ...], rows: Flags) -> _Fit:
        from scipy.optimize import least_squares

        starts, misses = self._grid(names)
        squares = np.square(misses[:, rows]).sum(axis=1)
        if not names:
            return _Fit({}, float(squares[0]), int(rows.sum()))
        bounds = np.transpose([self._scale.bounds(name) for name in names])

        def misses_at(costs: Floats) -> Floats:
            return self._misses(names, costs)[rows]

        def squares_at(costs: Floats) -> float:
            return float(np.square(misses_at(costs)).sum())

        def descend(costs: Floats) -> Floats:
            return least_squares(misses_at, costs, bounds=bounds, ftol=1e-4, xtol=1e-4).x

        best = min(map(descend, starts[np.argsort(squares, kind="stable")[:_STARTS]]), key=squares_at)
        # A constant under the smaller term of a maximum has no slope, so only a leap can find its use.
        for axis in np.eye(len(names)):
            leap = min(np.clip(best * _LEAPS[:, None] ** axis, *bounds), key=squares_at)
            if squares_at(leap) < 0.99 * squares_at(best):
                best = descend(leap)
        return _Fit(self._values(names, best), squares_at(best), int(rows.sum()))

    def _grid_of(self, names: tuple[str, ...]) -> tuple[Floats, Floats]:
        starts = np.array(list(itertools.product(*map(self._scale.starts, names))))
        return starts, np.array([self._misses(names, start) for start in starts])

    def _misses(self, names: tuple[str, ...], costs: Floats) -> Floats:
        return self._weights * np.log(self.seconds(self._values(names, costs)) / self._measured)

    def _values(self, names: tuple[str, ...], costs: Floats) -> dict[str, float]:
        return {name: self._scale.value(name, cost) for name, cost in zip(names, costs.tolist(), strict=True)}


def _checked_names(fit: Collection[str]) -> tuple[str, ...]:
    wanted = [fit] if isinstance(fit, str) else fit
    for name in wanted:
        if name not in CONSTANTS:
            raise unknown_name("constant", name, CONSTANTS)
    return tuple(name for name in CONSTANTS if name in wanted)


def _check_timings(chip: Platform, timings: Sequence[Timing], *, is_fitted: bool) -> None:
    if not isinstance(timings, list | tuple) or not all(isinstance(each, Timing) for each in timings):
        raise InputError("timings must be a list of Timing; read_timings gives one from a file")
    whole_number("the number of timings", len(timings), high=2 * MAX_TIMINGS)
    for core in chip.cores:
        array_of(core, DEFAULT_COST_MODEL)
    pes = [core.pes for core in chip.cores]
    for timing in timings:
        macs = float(np.mean([sum(layer.macs for layer in model.layers) for model in timing.models]))
        working = sum(pes) if timing.busy or chip.splitting else max(pes)
        least = macs / (working * chip.clock_ghz * 1e9)
        if timing.seconds < least:
            rate = "tokens a second" if timing.context else "fps" if timing.busy else ""
            limit = f"at most {1 / least:.4g} {rate}" if rate else f"at least {least * 1e3:.4g} ms"
            measured = f"{1 / timing.seconds:.4g} {rate}" if rate else f"{timing.seconds * 1e3:.4g} ms"
            raise InputError(
                f"{timing.place or 'a timing'}: {shown(timing.short_name)} can't run at {measured}: its "
                f"{macs:,.0f} MACs on {working:,} PEs at {chip.clock_ghz * 1e3:g} MHz allow {limit}. "
                "Check the unit, the model's size, and the chip's arrays and clock"
            )
    if is_fitted and (count := len({timing.name for timing in timings})) < FEWEST_MODELS:
        raise InputError(
            f"a fit needs timings of at least {FEWEST_MODELS} different models, not {count}; time some more, "
            "both small and large, or only compare with --fit none"
        )
