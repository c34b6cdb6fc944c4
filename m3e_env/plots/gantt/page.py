"""Where a Gantt figure's panels go: on a screen, or in one column of a paper."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from m3e_env.plots.gantt.words import drawn_label, width, wrapped_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TITLE_LENGTH, MOST_ROW_NAMES = 50, 16  # in a column
_LONGEST_ROW_NAME = 22  # of one line there
_LETTER = 0.062  # inches, of 7 pt text
_LINE = 0.125  # inches, of 7 pt text


class Page(NamedTuple):
    figure: "Figure"
    jobs: "Axes"
    memory: "Axes"
    requests: "Axes | None"
    column: bool
    legend_columns: int = 1

    @property
    def dots(self) -> int:
        """A panel's width, in dots that a reader can tell apart."""
        inches = self.jobs.get_position().width * self.figure.get_figwidth()
        return round(inches * (150 if self.column else 100))

    @property
    def font_size(self) -> int:
        return 7 if self.column else 8

    def row_label(self, name: str) -> str:
        """A column grows to fit a long name. A screen has one size, so it cuts it."""
        return wrapped_label(name, _LONGEST_ROW_NAME) if self.column else drawn_label(name, 28)

    def legend_label(self, name: str) -> str:
        length = _letters_an_entry(self.legend_columns)
        return wrapped_label(name, length) if self.column else drawn_label(name, 22)


def screen_page(lanes: int) -> Page:
    """Always 1280 × 720 pixels, because video frames must all have one size."""
    from matplotlib.figure import Figure

    figure = Figure((12.8, 7.2), 100, facecolor="white")
    if not lanes:
        return _page(figure, 0.15, 0.69, [(0.37, 0.53), (0.08, 0.25)], column=False)
    height = min(0.065 * lanes + 0.02, 0.33)
    return _page(
        figure, 0.15, 0.69, [(0.28, 0.60 - height), (0.08, 0.17), (0.9 - height, height)], column=False
    )


def column_page(lanes: list[str], cores: Sequence[str], legend: list[str], title: str) -> Page:
    """3.4 inches wide, with the margin, the rows and the legend that these names need."""
    from matplotlib.figure import Figure

    columns = next((count for count in (3, 2) if _size(legend, 50)[0] <= _letters_an_entry(count)), 1)
    lane_letters, lane_lines = _size(lanes, _LONGEST_ROW_NAME)
    core_letters, core_lines = _size(cores, _LONGEST_ROW_NAME)
    left = max(0.16 + _LETTER * max(lane_letters, core_letters), 0.5) / 3.4
    entries = [_size([name], _letters_an_entry(columns))[1] for name in legend]
    gap, below = 0.07, 0.4 + _LINE * -(-sum(entries) // columns)
    jobs = min(max(0.17 * len(cores), 0.4), 2.0) + _LINE * (core_lines - 1) * min(len(cores), MOST_ROW_NAMES)
    memory, requests = 0.5, (0.24 + _LINE * max(lane_lines - 2, 0)) * len(lanes)
    panels = [(below + memory + gap, jobs), (below, memory)]
    if lanes:
        panels.append((sum(panels[0]) + gap, requests))
    height = max(map(sum, panels)) + (0.095 + _LINE * _size([title], TITLE_LENGTH)[1] if title else 0.05)
    figure = Figure((3.4, height), 300, facecolor="white")
    shares = [(low / height, tall / height) for low, tall in panels]
    return _page(figure, left, 0.96 - left, shares, column=True)._replace(legend_columns=columns)


def _size(names: Sequence[str], length: int) -> tuple[int, int]:
    """The most letters in a line, and the most lines, of these names when they are wrapped."""
    wrapped = [wrapped_label(name, length).split("\n") for name in names] or [[""]]
    return max(width(line) for lines in wrapped for line in lines), max(map(len, wrapped))


def _letters_an_entry(columns: int) -> int:
    return 54 // columns - 5


def _page(
    figure: "Figure", left: float, across: float, panels: list[tuple[float, float]], *, column: bool
) -> Page:
    """`panels` are the bottom and height of the jobs, the memory and any requests."""
    made: list[Axes] = []
    for bottom, height in panels:
        made.append(figure.add_axes((left, bottom, across, height), sharex=made[0] if made else None))
        made[-1].tick_params(labelbottom=len(made) == 2)
        if column:
            made[-1].tick_params(labelsize=7, length=2, width=0.5, pad=2)
            made[-1].spines[:].set_linewidth(0.5)
    return Page(figure, made[0], made[1], made[2] if len(made) > 2 else None, column)
