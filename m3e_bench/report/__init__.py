"""The report of a run: one HTML page, with its tables and figures as files."""

from pathlib import Path

from m3e_bench.records import Run
from m3e_env.files.storage import PathLike

__all__ = ["write_report"]


def write_report(run: Run, out: PathLike) -> Path:
    """Write the report.html, tables/ and figures/ of `run` in the folder `out`. Returns the page's path."""
    from m3e_bench.report.page import write_page  # Matplotlib loads only for those who draw

    return write_page(run, Path(out))
