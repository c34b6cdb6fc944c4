"""Platforms by a preset's name, and to and from TOML files."""

import dataclasses
import itertools
import os
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

from m3e_env.base.checks import MAX_CORES, positive_number, true_or_false, whole_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.files.documents import Format
from m3e_env.files.storage import PathLike, write_atomic
from m3e_env.files.text import shown
from m3e_env.files.toml import Section, read_toml, toml_comment, toml_value
from m3e_env.files.units import GIGABYTES_A_SECOND, GIGAHERTZ, KILOBYTES, SECONDS, quantity
from m3e_env.platform import PRESETS, Core, EnergyConstants, Platform

__all__ = ["write_platform"]

BOARDS = {path.stem: path for path in sorted((Path(__file__).parent / "boards").glob("*.toml"))}
PLATFORM_NAMES = (*PRESETS, *BOARDS)
_FORMAT = Format("m3e-platform")
_WIDTH_KEYS = ("bytes_per_element", "bytes_per_partial_sum")
_SWITCHES = ("fusion", "splitting")
_PLATFORM_KEYS = (
    *("version", "name", "bandwidth", "memory", "clock", *_WIDTH_KEYS),
    *(*_SWITCHES, "weight_buffer", "cores", "energy"),
)
_CORE_KEYS = (
    *("name", "count", "dataflow", "rows", "cols", "pixels", "buffer", "flexible"),
    *("vector_lanes", "port", "efficiency", "overhead"),
)
# For each field that is written with a unit: its key, the unit, and the power of ten that leads to it.
_WRITTEN_UNITS = {
    "bandwidth": ("bandwidth", "GB/s", 0),
    "clock_ghz": ("clock", "MHz", 3),
    "weight_buffer_kb": ("weight_buffer", "KB", 0),
    "buffer_kb": ("buffer", "KB", 0),
    "port": ("port", "GB/s", 0),
    "overhead": ("overhead", "us", 6),
}


def resolve_platform(platform: Platform | PathLike, bandwidth: float | None = None) -> Platform:
    """A preset, a TOML file's platform or a `Platform`, with `bandwidth` (GB/s) in place of its own."""
    if isinstance(platform, Platform):
        found = platform
    elif not isinstance(platform, str | os.PathLike):
        raise InputError(f"a platform is a preset's name, a TOML file or a Platform, not {shown(platform)}")
    elif isinstance(platform, str) and platform.upper() in PRESETS:
        found = PRESETS[platform.upper()]
    elif isinstance(platform, str) and platform.lower() in BOARDS:
        found = read_platform(BOARDS[platform.lower()])
    elif (
        isinstance(platform, str) and re.fullmatch(r"[\w -]{0,80}", platform) and not Path(platform).is_file()
    ):
        raise InputError(f"{unknown_name('platform', platform, PLATFORM_NAMES)} Or give a TOML file.")
    else:
        found = read_platform(platform)
    return found if bandwidth is None else dataclasses.replace(found, bandwidth=bandwidth)


def read_platform(path: PathLike) -> Platform:
    """The platform that a TOML file describes. docs/platforms.md gives the format."""
    top = read_toml(path, _FORMAT)
    top.check_keys(_PLATFORM_KEYS, required=("bandwidth", "cores"))
    with top.at("clock"):
        clock = quantity("clock", top.get("clock", "1 GHz"), GIGAHERTZ, "800 MHz")
    with top.at("bandwidth"):
        bandwidth = _bandwidth("bandwidth", top.get("bandwidth"), clock)
    given: dict[str, Any] = {}
    for key in (*_WIDTH_KEYS, *_SWITCHES):
        if key in top.values:
            with top.at(key):
                given[key] = (true_or_false if key in _SWITCHES else positive_number)(key, top.get(key))
    if top.get("weight_buffer", 0) != 0:
        with top.at("weight_buffer"):
            size = top.get("weight_buffer")
            given["weight_buffer_kb"] = quantity("weight_buffer", size, KILOBYTES, "8 MB", or_zero=True)
    name = top.text("name") or Path(path).stem
    if name.upper() in PRESETS:  # a preset's name would bring the preset's cost model and standing
        name = f"{name} (file)"
    return Platform(_cores(top, clock), bandwidth, clock_ghz=clock, energy=_energy(top), name=name, **given)


def _bandwidth(key: str, value: object, clock_ghz: float) -> float:
    if isinstance(value, int | float):
        return positive_number(key, value)
    units = {**GIGABYTES_A_SECOND, "B/cycle": clock_ghz, "bytes/cycle": clock_ghz}
    return quantity(key, value, units, "16 GB/s")


def _cores(top: Section, clock_ghz: float) -> list[Core]:
    cores: list[Core] = []
    for section in top.tables("cores", MAX_CORES):
        core = _core(section, clock_ghz)
        with section.at("count"):
            count = whole_number("count", section.get("count", 1), high=MAX_CORES)
            whole_number("the number of cores", len(cores) + count, high=MAX_CORES)
        cores += [core] * count
    return cores


def _core(section: Section, clock_ghz: float) -> Core:
    shape = ("dataflow", "rows", "cols")
    name_only = "name" in section.values and section.values.keys() <= {"name", "count"}
    section.refuse_top_keys({*_PLATFORM_KEYS} - {"name"}, "platform")
    section.check_keys(_CORE_KEYS, required=() if name_only else shape)
    name = section.text("name")
    if name_only:
        with section.at("name"):
            return Core(name=name)
    core = Core("nvdla", 1, 1, name=name)
    for key in _CORE_KEYS[2:]:  # one at a time, so that Core's own checks get the right line
        if key in section.values:
            value = (section.text(key) or "").lower() if key == "dataflow" else section.get(key)
            with section.at(key):
                core = dataclasses.replace(core, **_core_field(key, value, clock_ghz))
    return core


def _core_field(key: str, value: object, clock_ghz: float) -> dict[str, Any]:
    if key == "buffer":
        return {"buffer_kb": quantity(key, value, KILOBYTES, "256 KB")}
    if key == "port":
        return {key: _bandwidth(key, value, clock_ghz)}
    if key == "overhead" and isinstance(value, str):
        units = {**SECONDS, "cycles": 1e-9 / clock_ghz}
        return {key: quantity(key, value, units, "7 us", or_zero=True)}
    return {key: value}


def _energy(top: Section) -> EnergyConstants:
    with top.at("energy"):
        if not isinstance(table := top.get("energy", {}), dict):
            raise InputError("energy must be one [energy] table")
    (section,) = top.children("energy", [table])
    section.refuse_top_keys(_PLATFORM_KEYS, "platform")
    section.check_keys([field.name for field in dataclasses.fields(EnergyConstants)])
    energy = EnergyConstants()
    for key in section.values:
        with section.at(key):
            energy = dataclasses.replace(energy, **{key: section.get(key)})
    if "memory" not in top.values:
        return energy
    with top.at("memory"):
        return EnergyConstants.for_memory(top.get("memory"), **section.values)


def write_platform(path: PathLike, platform: Platform, comment: str = "") -> None:
    """Write `platform` to the TOML file `path`, under the lines of `comment`. It reads back equal.

    Defaults are left out. A platform named `custom` takes its name from the file.
    """
    top = {"version": _FORMAT.version, **_changed(platform, "cores", "energy")}
    tables = [("", {**top, "clock_ghz": platform.clock_ghz})]
    for core, same in itertools.groupby(platform.cores):
        if core.dataflow is None and (others := sorted(_changed(core, "name"))):
            raise InputError(f"a platform file gives a core with no array only a name, and no {others[0]}")
        tables.append(("[[cores]]", {"count": len(list(same)), **_changed(core)}))
    if energy := _changed(platform.energy):
        tables.append(("[energy]", energy))
    lines = toml_comment(comment)
    for heading, values in tables:
        lines += ["", heading] if heading else []
        lines += [_assignment(field, value) for field, value in values.items()]
    write_atomic(path, "\n".join([*lines, ""]).encode(errors="replace"))


def _changed(record: Core | Platform | EnergyConstants, *skipped: str) -> dict[str, Any]:
    values = {field: getattr(record, field.name) for field in dataclasses.fields(record)}
    return {f.name: value for f, value in values.items() if value != f.default and f.name not in skipped}


def _assignment(field: str, value: Any) -> str:
    if field in _WRITTEN_UNITS:
        key, unit, power = _WRITTEN_UNITS[field]
        number = Decimal(repr(float(value))).scaleb(power).normalize()
        return f'{key} = "{number:{"f" if abs(number.adjusted()) < 20 else "e"}} {unit}"'
    if not isinstance(value, str | bool):
        value = int(value) if float(value).is_integer() and value < 2**53 else float(value)
    return f"{field} = {toml_value(value)}"
