"""The site mirrors the repository, so a relative link that works in one works in the other.

It holds the README, everything in docs/, and whatever those link to. A linked source file gets a page
that shows it, and a linked folder leads to its README or to a list of its files.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]
_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
_COPIED = (".png", ".svg", ".pdf")


def _markdown(path: Path) -> str:
    title = f"# {path.relative_to(ROOT).as_posix()}\n\n"
    if path.is_dir():
        files = sorted(file.name for file in path.iterdir() if file.is_file())
        return title + "".join(f"- [{name}]({name})\n" for name in files if not name.startswith("."))
    text = path.read_text(encoding="utf-8")
    return text if path.suffix == ".md" else f"{title}`````{path.suffix[1:]}\n{text}`````\n"


def _suffix_of_page(path: Path) -> str:
    """What turns a path in the repository into its path in the site."""
    return "/README.md" if path.is_dir() else "" if path.suffix in (".md", *_COPIED) else ".md"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for file in [file for file in files if file.src_dir == config.docs_dir]:
        files.remove(file)
    files.append(File("docs/site/style.css", str(ROOT), config.site_dir, False))
    pending = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    while pending:
        path = pending.pop()
        path = path / "README.md" if (path / "README.md").is_file() else path
        uri = path.relative_to(ROOT).as_posix() + _suffix_of_page(path)
        if uri in files.src_uris or not path.exists():  # MkDocs reports the link to a missing one
            continue
        if path.suffix in _COPIED:
            files.append(File(uri, str(ROOT), config.site_dir, False))
            continue
        text, folder = _markdown(path), path if path.is_dir() else path.parent
        if path.is_dir() or path.suffix == ".md":
            targets = {link: (folder / link).resolve() for link in _LINK.findall(text)}
            pending += targets.values()
            for link, target in targets.items():
                text = re.sub(rf"(?<=\]\(){re.escape(link)}(?=[)#])", link + _suffix_of_page(target), text)
        files.append(File.generated(config, uri, content=text))
    return files
