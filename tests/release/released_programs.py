"""Run the samples of an earlier manual, each page in a folder of its own, and in one process to save time."""

import contextlib
import re
import sys
from pathlib import Path

_, *parts = re.split(r"^## (.*)\n", Path(sys.argv[1]).read_text(), flags=re.MULTILINE)
for page, text in zip(parts[::2], parts[1::2], strict=True):
    print("##", page, flush=True)
    Path(page).mkdir()
    program = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    with contextlib.chdir(page):
        exec(compile(program, page, "exec"), {"__name__": "__main__"})
