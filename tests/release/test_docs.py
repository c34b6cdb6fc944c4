import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))  # test_guides.py runs their samples
EACH_PAGE = {"ids": lambda page: page.name}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(arguments, folder):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], **EACH_PAGE)
def test_the_python_samples_run(page, tmp_path):
    (tmp_path / "sample.py").write_text("\n".join(blocks(page, "python")))
    run(["sample.py"], tmp_path)


def test_the_readmes_commands_run(tmp_path):
    text = "".join(blocks(ROOT / "README.md", "sh")).replace("\\\n", "")
    commands = [shlex.split(line, comments=True) for line in text.splitlines() if line.startswith("m3e ")]
    assert len(commands) >= 3
    for _, name, *flags in commands:
        shorter = {"train": "--steps 5000 --evaluations 1 --eval-instances 2", "evaluate": "--limit 1"}
        run(["-m", "m3e_bench", name, *flags, *shorter.get(name, "").split()], tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, *GUIDES], **EACH_PAGE)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
