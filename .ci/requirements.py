"""Print the requirements in pyproject.toml, with those of the extras that are named."""

import argparse
import re
import tomllib
from pathlib import Path


def at_floor(requirement: str) -> str:
    found = re.match(r"([\w.-]+)>=([\w.]+)", requirement)
    if found is None:
        raise SystemExit(f"pyproject.toml: give {requirement} a floor, as name>=version")
    return "==".join(found.groups())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("extras", nargs="*")
parser.add_argument("--floors", action="store_true", help="pin each to the lowest version that it admits")
arguments = parser.parse_args()

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
groups = [project["dependencies"], *(project["optional-dependencies"][name] for name in arguments.extras)]
for group in groups:
    print(*(map(at_floor, group) if arguments.floors else group), sep="\n")
