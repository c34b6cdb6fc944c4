"""Cores, platforms, and the presets S1 to S6."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from m3e_env.base.checks import MAX_CORES, positive_number, whole_number
from m3e_env.base.errors import InputError, unknown_name

DATAFLOWS = ("nvdla", "shidiannao", "eyeriss")
_MAX_SIDE = 65_536

Amount = TypeVar("Amount", float, NDArray[np.float64])


@dataclass(frozen=True)
class Core:
    """A `rows × cols` array. A core for measured costs needs only a `name`, which is its type."""

    dataflow: str | None = None
    rows: int | None = None
    cols: int | None = None
    _: KW_ONLY
    buffer_kb: float | None = None  # of 1,024 bytes; None leaves it to the cost model
    flexible: bool = False  # keeps rows × cols PEs, and takes the best shape for each job
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.flexible, bool):
            raise InputError(f"flexible must be true or false, not {self.flexible!r:.80}")
        if not isinstance(self.name, str | None):
            raise InputError(f"a core's name must be text, not {self.name!r:.80}")
        if self.buffer_kb is not None:
            positive_number("buffer_kb", self.buffer_kb)
        if (self.dataflow, self.rows, self.cols) == (None, None, None):
            if not self.name:
                raise InputError("a core needs a dataflow, rows and cols, or a name for measured costs")
            return
        if self.dataflow not in DATAFLOWS:
            raise unknown_name("dataflow", self.dataflow, DATAFLOWS)
        for side in ("rows", "cols"):
            object.__setattr__(self, side, whole_number(side, getattr(self, side), high=_MAX_SIDE))

    @property
    def label(self) -> str:
        return self.name or f"{self.dataflow} {self.rows}x{self.cols}{' flexible' if self.flexible else ''}"


@dataclass(frozen=True, kw_only=True)
class EnergyConstants:
    """What work costs in energy. The defaults are round figures for 8-bit arithmetic at 45 nm."""

    mac_pj: float = 0.3
    buffer_pj_per_byte: float = 6.0
    memory_pj_per_byte: float = 160.0
    static_watts: float = 0.5  # for the whole chip, until the last job ends

    def __post_init__(self) -> None:
        for field in fields(self):
            value = positive_number(field.name, getattr(self, field.name), or_zero=True)
            object.__setattr__(self, field.name, value)

    def joules(self, macs: Amount, buffer_bytes: Amount, memory_bytes: Amount) -> Amount:
        """The energy of that much work, without static power."""
        moved = buffer_bytes * self.buffer_pj_per_byte + memory_bytes * self.memory_pj_per_byte
        return (macs * self.mac_pj + moved) * 1e-12


_DEFAULT_ENERGY = EnergyConstants()


@dataclass(frozen=True)
class Platform:
    """Cores that share one memory `bandwidth`, in GB/s."""

    cores: Sequence[Core]
    bandwidth: float
    _: KW_ONLY
    clock_ghz: float = 1.0
    bytes_per_element: float = 1.0
    energy: EnergyConstants = _DEFAULT_ENERGY
    name: str = "custom"

    def __post_init__(self) -> None:
        if not isinstance(self.cores, list | tuple) or not all(isinstance(c, Core) for c in self.cores):
            raise InputError("a platform's cores must be a list of Core")
        object.__setattr__(self, "cores", tuple(self.cores))
        whole_number("the number of cores", len(self.cores), high=MAX_CORES)
        for field in ("bandwidth", "clock_ghz", "bytes_per_element"):
            object.__setattr__(self, field, positive_number(field, getattr(self, field)))
        if not isinstance(self.energy, EnergyConstants):
            raise InputError("a platform's energy must be an EnergyConstants")

    @property
    def core_names(self) -> tuple[str, ...]:
        """Each core's index and type, such as `3: shidiannao 32x64`."""
        return tuple(f"{index}: {core.label}" for index, core in enumerate(self.cores))


def _high(count: int, rows: int) -> list[Core]:
    return [Core("nvdla", rows, 64, buffer_kb={32: 146, 64: 291, 128: 580}[rows])] * count


def _low(rows: int) -> list[Core]:
    return [Core("shidiannao", rows, 64, buffer_kb={32: 110, 64: 218, 128: 434}[rows])]


PRESETS = {
    "S1": Platform(_high(4, 32), 16, name="S1"),
    "S2": Platform(_high(3, 32) + _low(32), 16, name="S2"),
    "S3": Platform(_high(8, 128), 256, name="S3"),
    "S4": Platform(_high(7, 128) + _low(128), 256, name="S4"),
    "S5": Platform(_high(3, 128) + _low(128) + _high(3, 64) + _low(64), 256, name="S5"),
    "S6": Platform(_high(7, 128) + _low(128) + _high(7, 64) + _low(64), 256, name="S6"),
}
