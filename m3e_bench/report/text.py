"""Numbers as the report writes them, and users' text made safe for Markdown and LaTeX."""

import math
import re
from collections.abc import Callable, Sequence

from m3e_bench.intervals import Estimate
from m3e_bench.plain_text import printable
from m3e_env.problem.objectives import Objective

NOTHING = "–"

_LATEX = {
    **{char: rf"\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # after \\ or a rule, these would start an argument
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
    "∞": r"$\infty$",
    "×": r"$\times$",
    "·": r"$\cdot$",
    "µ": r"$\mu$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    NOTHING: "--",
}


def latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in printable(text))


def markdown(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|~$!]", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def percent(share: float) -> str:
    """In percent, without the sign for it."""
    return "∞" if math.isinf(share) else f"{100 * share:z,.2f}".replace("-", "−")


def signed_percent(share: float) -> str:
    return ("+" if round(100 * share, 2) > 0 else "") + percent(share)


def with_interval(estimate: Estimate, show: Callable[[float], str] = percent) -> str:
    if estimate.low is None or estimate.high is None:
        return show(estimate.value)
    return f"{show(estimate.value)} [{show(estimate.low)}, {show(estimate.high)}]"


def number(value: float | None) -> str:
    """Whole numbers in full, and small ones to four digits."""
    if value is None or math.isnan(value):
        return NOTHING
    if math.isinf(value):
        return "∞"
    return f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:.4g}"


def duration(seconds: float | None, digits: int = 3) -> str:
    if seconds is None or not math.isfinite(seconds):
        return NOTHING
    units = ((3600.0, "h"), (60.0, "min"), (1.0, "s"), (1e-3, "ms"), (1e-6, "µs"))
    size, unit = next((pair for pair in units if seconds >= pair[0]), (1e-9, "ns") if seconds else units[2])
    return f"{float(f'{seconds / size:.{digits}g}'):g} {unit}"


def is_time(goal: Objective) -> bool:
    """Whether its values are cycles, which people read, and chips are compared, in seconds."""
    return goal.unit == "cycles"


def joules(value: float) -> str:
    units = ((1.0, "J"), (1e-3, "mJ"), (1e-6, "µJ"), (1e-9, "nJ"))
    size, unit = next((pair for pair in units if value >= pair[0]), (1e-12, "pJ") if value else units[0])
    return f"{number(value / size)} {unit}"


def gap_unit(goal: Objective) -> str:
    return "points" if goal.compared_by == "points" else "%"


def rank_text(rank: int | None, tied: bool) -> str:
    return "ref." if rank is None else f"{rank}{'=' * tied}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + 's'}"


def first_few(names: Sequence[str], most: int, separator: str = ", ") -> str:
    """As in "a, b and 3 more"."""
    return separator.join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)
