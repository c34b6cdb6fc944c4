"""Users' names in any script: drawn in an installed font that has them, or else spelled out."""

import contextlib
import functools
from typing import TYPE_CHECKING

from m3e_env.base.errors import notify

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NO_FONT = (
    "no installed font has some characters of your names, so pictures spell them out, as in \\u773c; "
    "install a font for their script (for Chinese, Japanese and Korean, Noto Sans CJK)"
)


def drawable(text: str) -> str:
    """`text`, with the characters that no installed font has spelled out. Pass every user's name through."""
    missing = {char for char in _beyond_the_default_font(text) if _family_with(char) is None}
    if missing:
        notify(_NO_FONT)
    return "".join(ascii(char)[1:-1] if char in missing else char for char in text)


def add_fallback_fonts(figure: "Figure") -> None:
    """Give each text in `figure` the further fonts that its characters need."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        needed = filter(None, map(_family_with, _beyond_the_default_font(text.get_text())))
        if families := list(dict.fromkeys(needed)):
            # Many such fonts have no bold, and matplotlib logs a warning when it looks for one.
            text.set(fontfamily=list(dict.fromkeys([*text.get_fontfamily(), *families])), fontweight="normal")


def _beyond_the_default_font(text: str) -> list[str]:
    if text.isascii():
        return []
    from matplotlib.font_manager import FontProperties, findfont

    known = _characters_in(findfont(FontProperties()))
    return [char for char in text if not char.isascii() and ord(char) not in known]


@functools.cache
def _family_with(char: str) -> str | None:
    return next((family for family, path in _installed_fonts() if ord(char) in _characters_in(path)), None)


@functools.cache
def _installed_fonts() -> list[tuple[str, str]]:
    """Each family and its upright file, sans-serif ones first."""
    from matplotlib.font_manager import FontProperties, findSystemFonts, fontManager

    # matplotlib lists the fonts once and for all, so it misses one that was installed upon our notice.
    for path in sorted({*findSystemFonts()} - {font.fname for font in fontManager.ttflist}):
        with contextlib.suppress(OSError, RuntimeError):  # such as a font of bitmaps
            fontManager.addfont(path)
    regular = {font.name for font in fontManager.ttflist if (font.style, font.weight) == ("normal", 400)}
    families = [name for name in regular if "lastresort" not in name.lower().replace(" ", "")]  # all boxes
    families.sort(key=lambda name: ("Sans" not in name, name))
    return [(name, fontManager.findfont(FontProperties(family=[name]))) for name in families]


@functools.cache
def _characters_in(path: str) -> frozenset[int]:
    from matplotlib.font_manager import get_font

    return frozenset(get_font(path).get_charmap())
