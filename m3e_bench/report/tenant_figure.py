"""The figure of each tenant's misses and tail latency under each method."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from m3e_bench.report.style import INK, Style, add_legend, column_figure, plain, time_axis
from m3e_bench.report.tenants import TenantLine

_MOST_INCHES = 5.0  # of bands, so that the figure and its legend fit on a page


def tenants_figure(lines: Sequence[TenantLine], styles: Mapping[str, Style]) -> Figure:
    """A band for each tenant, with a line in it for each method. Of many, those that fare worst."""
    worst_first = sorted(lines, key=lambda line: line.hardship, reverse=True)
    band = 0.1 + 0.06 * len(styles)  # inches
    kept = list(dict.fromkeys(line.title for line in worst_first))[: max(3, int(_MOST_INCHES / band))]
    titles = [title for title in dict.fromkeys(line.title for line in lines) if title in kept]
    styles = {label: style for label, style in styles.items() if any(line.method == label for line in lines)}
    labels = [plain(title, 14) for title in titles]
    band = max(band, 0.05 + 0.11 * max(label.count("\n") + 1 for label in labels))
    has_deadlines = any(line.tenant.missed is not None for line in lines)
    figure, panels = column_figure(1, 1 + has_deadlines, height=0.5 + band * len(titles), sharey=True)
    misses, latency = panels[0], panels[-1]

    step = 0.8 / len(styles)
    for line in (line for line in lines if line.title in kept):
        middle, style = titles.index(line.title), styles[line.method]
        place = middle - 0.4 + step * (list(styles).index(line.method) + 0.5)
        for axes, value in ((misses, line.tenant.missed), (latency, line.tenant.p99_latency)):
            if value is not None:
                value *= 1 if axes is latency else 100
                axes.plot([value], [place], style.marker, color=style.colour, markersize=3.5, clip_on=False)
        latency.plot([line.tenant.alone] * 2, [middle - 0.4, middle + 0.4], color=INK, linewidth=0.8)
    panels[0].set_yticks(range(len(titles)), labels)
    panels[0].set_ylim(len(titles) - 0.5, -0.5)
    for axes in panels:
        axes.grid(axis="y", visible=False)
        for odd in range(1, len(titles), 2):
            axes.axhspan(odd - 0.5, odd + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
    if has_deadlines:
        misses.set(xlabel="Missed (%)", xlim=(0, min(100.0, max(1.0, 1.08 * misses.dataLim.x1))))
        misses.locator_params(axis="x", nbins=4)
    latency.set_xlabel("p99 latency")
    time_axis(latency, "x", most=3 if has_deadlines else 5)
    marks = [Line2D([], [], color=s.colour, marker=s.marker, markersize=4, lw=0) for s in styles.values()]
    alone = Line2D([], [], color=INK, marker="|", markersize=7, lw=0)
    add_legend(figure, {**styles, "time alone ": Style(INK, "|", "")}, [*marks, alone])
    return figure
