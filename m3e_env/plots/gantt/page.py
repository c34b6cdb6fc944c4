"""Where a Gantt figure's panels go: on a screen, or in one column of a paper."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LEGEND_COLUMNS = 3  # below a column's panels
_LINE = 0.125  # inches, of 7 pt text


class Page(NamedTuple):
    figure: "Figure"
    jobs: "Axes"
    memory: "Axes"
    requests: "Axes | None"
    column: bool

    @property
    def dots(self) -> int:
        """A panel's width, in dots that a reader can tell apart."""
        inches = self.jobs.get_position().width * self.figure.get_figwidth()
        return round(inches * (150 if self.column else 100))

    @property
    def font_size(self) -> int:
        return 7 if self.column else 8

    @property
    def name_length(self) -> int:
        return 13 if self.column else 28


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


def column_page(lanes: int, cores: int, legend_entries: int, *, titled: bool) -> Page:
    from matplotlib.figure import Figure

    gap, below = 0.07, 0.4 + _LINE * -(-legend_entries // LEGEND_COLUMNS)
    memory, jobs, requests = 0.5, min(max(0.17 * cores, 0.4), 2.0), 0.24 * lanes
    panels = [(below + memory + gap, jobs), (below, memory)]
    if lanes:
        panels.append((sum(panels[0]) + gap, requests))
    height = max(map(sum, panels)) + (0.22 if titled else 0.05)
    figure = Figure((3.4, height), 300, facecolor="white")
    return _page(figure, 0.27, 0.7, [(low / height, tall / height) for low, tall in panels], column=True)


def _page(
    figure: "Figure", left: float, width: float, panels: list[tuple[float, float]], *, column: bool
) -> Page:
    """`panels` are the bottom and height of the jobs, the memory and any requests."""
    made: list[Axes] = []
    for bottom, height in panels:
        made.append(figure.add_axes((left, bottom, width, height), sharex=made[0] if made else None))
        made[-1].tick_params(labelbottom=len(made) == 2)
        if column:
            made[-1].tick_params(labelsize=7, length=2, width=0.5, pad=2)
            made[-1].spines[:].set_linewidth(0.5)
    return Page(figure, made[0], made[1], made[2] if len(made) > 2 else None, column)
