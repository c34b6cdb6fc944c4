"""The words and braces of a MAESTRO file, one at a time."""

import re

from m3e_env.base.errors import InputError
from m3e_env.files.storage import PathLike
from m3e_env.files.text import shown

# As in MAESTRO's own parser, punctuation only separates words.
_TOKEN = re.compile(r"(?:[\s,:;=()]++|//[^\n]*+)*+([{}]|(?:[^\s,:;=(){}/]++|/(?!/))++)")
_BRACE = re.compile(r"(?:[^{}/]++|//[^\n]*+|/)*+([{}])")
_MOST_NAME_WORDS = 8


class Tokens:
    def __init__(self, path: PathLike, text: str, start: int) -> None:
        self.path, self.text = path, text
        self.place = self._end = start  # where the last token starts and ends
        self._open: list[tuple[str, int]] = []
        self._counted = (0, 1)  # a place and its line

    def next(self, pattern: re.Pattern[str] = _TOKEN) -> str:
        """The next token. It is empty at the end of the file, which is an error inside a block."""
        found = pattern.match(self.text, self._end)
        if found:
            self.place, self._end = found.span(1)
            return found[1]
        if self._open:
            block, start = self._open[-1]
            cause = f"the file is cut off inside the {block} block that opens on line {self.line(start)}"
            raise self.error(cause, len(self.text.rstrip()))
        return ""

    def open(self, block: str, *, named: bool = False) -> str:
        """Read up to a block's opening brace, and return the name before it."""
        self._open.append((block, self.place))
        words: list[str] = []
        while (token := self.next()) != "{":
            if token == "}" or len(words) >= _MOST_NAME_WORDS * named:
                raise self.error(f"{block} must be followed by '{{', not {shown(token)}", self._open[-1][1])
            words.append(token)
        return " ".join(words)

    def next_inside(self) -> str:
        """The open block's next token, or nothing once it closes."""
        if (token := self.next()) != "}":
            return token
        self._open.pop()
        return ""

    def skip_block(self, block: str, inner_blocks: int = 0) -> None:
        """Pass over a block. Counting the blocks inside keeps a lost brace from swallowing layers."""
        self.open(block, named=True)
        start, depth = self.place, 1
        while depth:
            opens = self.next(_BRACE) == "{"
            depth += 1 if opens else -1
            inner_blocks -= opens
            if inner_blocks < 0:
                raise self.error(f"the {block} block is nested too deeply; is its '}}' missing?", start)
        self._open.pop()

    def line(self, place: int) -> int:
        # Counting on from the last answer keeps a file with many notices linear.
        start, line = self._counted if self._counted[0] <= place else (0, 1)
        self._counted = (place, line + self.text.count("\n", start, place))
        return self._counted[1]

    def error(self, cause: object, place: int | None = None) -> InputError:
        return InputError(f"{self.path}, line {self.line(self.place if place is None else place)}: {cause}")
