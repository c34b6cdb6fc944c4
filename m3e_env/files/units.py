"""Quantities written with their unit, such as "25.6 GB/s"."""

import re
from collections.abc import Mapping
from decimal import Decimal

from m3e_env.base.checks import positive_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.files.text import shown

GIGABYTES_A_SECOND = {
    **{"B/s": 1e-9, "KB/s": 1e-6, "MB/s": 1e-3, "GB/s": 1.0, "TB/s": 1e3},
    **{"MiB/s": 2**20 / 1e9, "GiB/s": 2**30 / 1e9, "TiB/s": 2**40 / 1e9},
    **{"Mbit/s": 1.25e-4, "Gbit/s": 0.125, "Tbit/s": 125.0},
}
GIGAHERTZ = {"Hz": 1e-9, "kHz": 1e-6, "MHz": 1e-3, "GHz": 1.0}
# On-chip memories are counted in powers of two, however the unit is spelled.
KILOBYTES = {"B": 2**-10, "KB": 1, "KiB": 1, "MB": 2**10, "MiB": 2**10, "GB": 2**20, "GiB": 2**20}
SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "min": 60, "h": 3600}
HERTZ = {"Hz": 1, "kHz": 1e3, "MHz": 1e6, "fps": 1, "qps": 1, "rps": 1, "/s": 1, "/min": 1 / 60}

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_QUANTITY = re.compile(rf"({_NUMBER})\s*((?:/|[^\W\d]).*)")


def seconds(name: str, value: object, *, or_zero: bool = False) -> float:
    """A time from a number of seconds, or from text such as "10 ms"."""
    return _number_or_quantity(name, value, SECONDS, "10 ms", or_zero)


def hertz(name: str, value: object) -> float:
    """A rate from a number of hertz, or from text such as "60 Hz"."""
    if isinstance(value, str) and "mHz" in value:
        raise InputError(f"{name} {shown(value)} is ambiguous: write it in Hz")
    return _number_or_quantity(name, value, HERTZ, "60 Hz", False)


def _number_or_quantity(
    name: str, value: object, units: Mapping[str, float], example: str, or_zero: bool
) -> float:
    if not isinstance(value, str):
        return positive_number(name, value, or_zero=or_zero)
    if len(value) < 80 and re.fullmatch(_NUMBER, value.strip()):
        return positive_number(name, float(value), or_zero=or_zero)
    return quantity(name, value, units, example, or_zero=or_zero)


def quantity(
    name: str, value: object, units: Mapping[str, float], example: str, *, or_zero: bool = False
) -> float:
    """A positive number from text such as `example`, times its unit's factor."""
    found = _QUANTITY.fullmatch(value.strip()) if isinstance(value, str) and len(value) < 80 else None
    if not found:
        raise InputError(f'{name} must be a number and a unit, such as "{example}", not {shown(value)}')
    unit = found[2].replace(" ", "")
    if re.fullmatch(r"[KMGT]i?b(/s|ps)?|[kmgt]bps", unit):
        raise InputError(f"{name} {shown(value)} is ambiguous: write B for bytes, or bit for bits")
    factors = {known.lower(): factor for known, factor in units.items()}
    factor = factors.get(unit.lower()) or factors.get(re.sub("ps$|/sec$", "/s", unit.lower()))
    if factor is None:
        raise unknown_name(f"unit of {name}", unit, units)
    # In decimal, so that 700 MHz is the same float as 0.7 GHz.
    return positive_number(name, float(Decimal(found[1]) * Decimal(repr(factor))), or_zero=or_zero)
