"""From a figure to a file or to pixels, with fonts for users' names."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from m3e_env.base.errors import unknown_name
from m3e_env.files.storage import PathLike, write_atomic
from m3e_env.plots.fonts import add_fallback_fonts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_UNDATED: dict[str, dict[str, Any]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


def save_figure(figure: "Figure", path: PathLike) -> None:
    """Write `figure` as a PNG, SVG or PDF, by the suffix of `path`. The same figure gives the same bytes."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _UNDATED:
        raise unknown_name(f"picture format in {path}:", suffix, _UNDATED)
    write_atomic(path, figure_bytes(figure, suffix))


def figure_bytes(figure: "Figure", suffix: str) -> bytes:
    import matplotlib

    add_fallback_fonts(figure)
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "m3e", "pdf.fonttype": 42}):
        figure.savefig(content, format=suffix, metadata=_UNDATED[suffix])
    return content.getvalue()


def figure_to_rgb(figure: "Figure") -> NDArray[np.uint8]:
    """The figure's pixels: height × width × 3."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()
