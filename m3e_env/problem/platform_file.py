"""Platforms by a preset's name, or from a TOML file."""

import contextlib
import dataclasses
import os
import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from m3e_env.base.checks import MAX_CORES, positive_number, whole_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.files.storage import PathLike
from m3e_env.files.text import read_text, shown
from m3e_env.files.units import GIGABYTES_A_SECOND, GIGAHERTZ, KILOBYTES, quantity
from m3e_env.problem.platform import PRESETS, Core, EnergyConstants, Platform

_VERSION = 1
_MAX_BYTES = 2**20
_MAX_DOTS = 20  # tomllib needs memory quadratic in the parts of a dotted key
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{_MAX_DOTS}}}")
_LONG_NUMBER = re.compile(r"(?<![\da-fA-F_])\d[xob]?[\da-fA-F_]{400}")  # Python refuses to print some such
_PLATFORM_KEYS = ("version", "name", "bandwidth", "clock", "bytes_per_element", "cores", "energy")
_CORE_KEYS = ("name", "count", "dataflow", "rows", "cols", "buffer", "flexible")


def resolve_platform(platform: Platform | PathLike, bandwidth: float | None = None) -> Platform:
    """A preset, a TOML file's platform or a `Platform`, with `bandwidth` (GB/s) in place of its own."""
    if isinstance(platform, Platform):
        found = platform
    elif not isinstance(platform, str | os.PathLike):
        raise InputError(f"a platform is a preset's name, a TOML file or a Platform, not {shown(platform)}")
    elif isinstance(platform, str) and platform.upper() in PRESETS:
        found = PRESETS[platform.upper()]
    elif (
        isinstance(platform, str) and re.fullmatch(r"[\w -]{0,80}", platform) and not Path(platform).is_file()
    ):
        raise InputError(f"{unknown_name('platform', platform, PRESETS)} Or give a TOML file.")
    else:
        found = read_platform(platform)
    return found if bandwidth is None else dataclasses.replace(found, bandwidth=bandwidth)


def read_platform(path: PathLike) -> Platform:
    """The platform that a TOML file describes. docs/platforms.md gives the format."""
    text = read_text(path, _MAX_BYTES).replace("\u00a0", " ")  # as pasted from a web page
    top = _Section(path, text.split("\n"), _parsed(path, text))
    with top.at("version"):
        if (version := whole_number("version", top.get("version", _VERSION))) != _VERSION:
            raise InputError(f"version {version}, but this release reads version {_VERSION}; upgrade M3E")
    top.check_keys(_PLATFORM_KEYS, required=("bandwidth", "cores"))
    with top.at("clock"):
        clock = quantity("clock", top.get("clock", "1 GHz"), GIGAHERTZ, "800 MHz")
    with top.at("bandwidth"):
        bandwidth = _bandwidth(top.get("bandwidth"), clock)
    with top.at("bytes_per_element"):
        element = positive_number("bytes_per_element", top.get("bytes_per_element", 1))
    name = top.text("name") or Path(path).stem
    if name.upper() in PRESETS:  # a preset's name would bring the preset's cost model and standing
        name = f"{name} (file)"
    return Platform(
        _cores(top), bandwidth, clock_ghz=clock, bytes_per_element=element, energy=_energy(top), name=name
    )


class _Section:
    """One TOML table. tomllib keeps no line numbers, so a fault's line is looked up in the text."""

    def __init__(self, path: PathLike, lines: list[str], values: dict[str, Any], start: int = 0) -> None:
        self.path, self.lines, self.start = path, lines, start
        self.values = {key.lower(): value for key, value in values.items()}
        if len(self.values) < len(values):
            with self.at():
                raise InputError("a key is given twice, in different letter case")

    def get(self, key: str, default: object = None) -> Any:
        value = self.values.get(key, default)
        return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value

    def text(self, key: str) -> str | None:
        with self.at(key):
            if not isinstance(value := self.get(key), str | None):
                raise InputError(f"{key} must be text in quotes, not {shown(value)}")
        return value.strip() if value else None

    def children(self, key: str, tables: list[dict[str, Any]]) -> Iterator["_Section"]:
        starts = self._lines_matching(rf"\s*\[\[?\s*{key}\s*\]")
        if len(starts) != len(tables):  # inline tables
            starts = [self._line_of(key)] * len(tables)
        for values, start in zip(tables, starts, strict=True):
            yield _Section(self.path, self.lines, values, start)

    def check_keys(self, known: Collection[str], required: Collection[str] = ()) -> None:
        for key in self.values:
            if key not in known:
                with self.at(key):
                    if key in _PLATFORM_KEYS:
                        raise InputError(f"{key} belongs to the platform; move it above the first [table]")
                    raise unknown_name("key", key, known)
        for key in required:
            if key not in self.values:
                with self.at():
                    raise InputError(f"the key {key!r} is missing; is the file cut off?")

    @contextlib.contextmanager
    def at(self, key: str | None = None) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            line = 1 + (self._line_of(key) if key else self.start)
            raise InputError(f"{self.path}, line {line}: {error}") from error

    def _line_of(self, key: str) -> int:
        name = rf"""["']?{re.escape(key[:80])}["']?"""
        found = self._lines_matching(rf"\s*+\[\[?\s*+{name}\s*[\].]|(?:[^#]*[{{,.])?\s*+{name}\s*[=.]")
        return found[0] if found else self.start

    def _lines_matching(self, pattern: str) -> list[int]:
        match = re.compile(pattern, re.IGNORECASE).match
        return [index for index in range(self.start, len(self.lines)) if match(self.lines[index])]


def _parsed(path: PathLike, text: str) -> dict[str, Any]:
    for pattern, cause in ((_DEEP_KEY, "nested too deeply"), (_LONG_NUMBER, "a number overflows 64 bits")):
        if found := pattern.search(text):
            line = 1 + text.count("\n", 0, found.start())
            raise InputError(f"{path}, line {line}: {cause}")
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise InputError(f"{path}: nested too deeply to be a platform file") from error
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", place)
        line = int(found[1]) if found else 1 + text.rstrip().count("\n")
        hint = 'quote text, as in "16 GB/s", and start comments with #' if found else "is the file cut off?"
        raise InputError(f"{path}, line {line}: not valid TOML ({cause[:100]}); {hint}") from error


def _bandwidth(value: object, clock_ghz: float) -> float:
    if isinstance(value, int | float):
        return positive_number("bandwidth", value)
    units = {**GIGABYTES_A_SECOND, "B/cycle": clock_ghz, "bytes/cycle": clock_ghz}
    return quantity("bandwidth", value, units, "16 GB/s")


def _cores(top: _Section) -> list[Core]:
    tables = top.get("cores")
    tables = [tables] if isinstance(tables, dict) else tables
    with top.at("cores"):
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise InputError("cores must be one or more [[cores]] tables")
        whole_number("the number of cores", len(tables), high=MAX_CORES)
    cores: list[Core] = []
    for section in top.children("cores", tables):
        core = _core(section)
        with section.at("count"):
            count = whole_number("count", section.get("count", 1), high=MAX_CORES)
            whole_number("the number of cores", len(cores) + count, high=MAX_CORES)
        cores += [core] * count
    return cores


def _core(section: _Section) -> Core:
    shape = ("dataflow", "rows", "cols")
    name_only = "name" in section.values and section.values.keys() <= {"name", "count"}
    section.check_keys(_CORE_KEYS, required=() if name_only else shape)
    name = section.text("name")
    if name_only:
        with section.at("name"):
            return Core(name=name)
    given: dict[str, Any] = {key: section.get(key) for key in ("rows", "cols")}
    given["dataflow"] = (section.text("dataflow") or "").lower()
    given["flexible"] = section.get("flexible", False)
    core = Core("nvdla", 1, 1, name=name)
    for key, value in given.items():  # one at a time, so that Core's own checks get the right line
        with section.at(key):
            core = dataclasses.replace(core, **{key: value})
    if "buffer" not in section.values:
        return core
    with section.at("buffer"):
        return dataclasses.replace(
            core, buffer_kb=quantity("buffer", section.get("buffer"), KILOBYTES, "256 KB")
        )


def _energy(top: _Section) -> EnergyConstants:
    with top.at("energy"):
        if not isinstance(table := top.get("energy", {}), dict):
            raise InputError("energy must be one [energy] table")
    (section,) = top.children("energy", [table])
    section.check_keys([field.name for field in dataclasses.fields(EnergyConstants)])
    energy = EnergyConstants()
    for key in section.values:
        with section.at(key):
            energy = dataclasses.replace(energy, **{key: section.get(key)})
    return energy
