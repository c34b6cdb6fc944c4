"""Pictures of a schedule."""

from m3e_env.plots.gantt import gantt_figure, save_figure

__all__ = ["gantt_figure", "save_figure"]
