"""Pictures of a schedule."""

from m3e_env.plots.gantt import gantt_figure
from m3e_env.plots.saving import save_figure
from m3e_env.plots.trace import write_trace

__all__ = ["gantt_figure", "save_figure", "write_trace"]
