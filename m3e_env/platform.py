"""Cores, platforms, and the presets S1 to S6."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from m3e_env.base.checks import MAX_CORES, positive_number, true_or_false, whole_number
from m3e_env.base.errors import InputError, unknown_name

__all__ = ["EnergyConstants"]

SYSTOLIC_DATAFLOWS = ("systolic-ws", "systolic-os", "systolic-is")
DATAFLOWS = ("nvdla", "shidiannao", "eyeriss", *SYSTOLIC_DATAFLOWS, "dpu")
# As Accelergy's CACTI plug-in gives them.
_MEMORY_PJ_PER_BYTE = {"HBM2": 31.2, "LPDDR4": 64.0, "GDDR5": 112.0, "LPDDR": 320.0, "DDR3": 560.0}
# Picojoules for an 8-bit multiply with a 32-bit add, and for 64 bits from an SRAM of each size.
# From Jouppi et al., "Ten Lessons", ISCA 2021.
_SRAM_KB = (8, 32, 1024)
_PROCESSES = {45.0: (0.3, (10.0, 20.0, 100.0)), 7.0: (0.1, (7.5, 8.5, 14.0))}
_ROUND_PJ = (0.3, 6.0)  # for a MAC and for a byte of any buffer. Released: never change them
_MAX_SIDE = 65_536
MAX_OVERHEAD = 0.1  # seconds; more is a number in another unit

Amount = TypeVar("Amount", float, NDArray[np.float64])


@dataclass(frozen=True)
class Core:
    """A `rows × cols` array. A core for measured costs needs only a `name`, which is its type.

    Args:
        dataflow: `nvdla`, `shidiannao`, `eyeriss`, `systolic-ws`, `systolic-os`, `systolic-is` or `dpu`.
        rows: The array's height, in PEs.
        cols: The array's width, in PEs.
        pixels: How many pixels a `dpu` takes at once, each on `rows` output by `cols` input channels.
        buffer_kb: The core's buffer, in KB of 1,024 bytes. None leaves it to the cost model.
        flexible: Keeps `rows × cols` PEs, and takes the best shape for each job.
        vector_lanes: The operations a cycle for pooling, sums, softmax and the like; by default `cols`.
        port: The most that the core can read and write, in GB/s. None is the chip's whole bandwidth.
        efficiency: The share of its cycles in which the array works, above 0 and at most 1.
        overhead: The seconds that it takes to start each operator.
        name: Shown in results.
    """

    dataflow: str | None = None
    rows: int | None = None
    cols: int | None = None
    _: KW_ONLY
    pixels: int = 1
    buffer_kb: float | None = None
    flexible: bool = False
    vector_lanes: float | None = None
    port: float | None = None
    efficiency: float = 1.0
    overhead: float = 0.0
    name: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "flexible", true_or_false("flexible", self.flexible))
        if not isinstance(self.name, str | None):
            raise InputError(f"a core's name must be text, not {self.name!r:.80}")
        for field in ("buffer_kb", "vector_lanes", "port"):
            if getattr(self, field) is not None:
                positive_number(field, getattr(self, field))
        if positive_number("efficiency", self.efficiency) > 1:
            raise InputError(f"efficiency is a share of at most 1, such as 0.85, not {self.efficiency:g}")
        if positive_number("overhead", self.overhead, or_zero=True) > MAX_OVERHEAD:
            raise InputError(f"overhead is in seconds for each operator, such as 7e-6, not {self.overhead:g}")
        object.__setattr__(self, "pixels", whole_number("pixels", self.pixels, high=_MAX_SIDE))
        if self.pixels > 1 and self.dataflow != "dpu":
            raise InputError('only the dataflow "dpu" takes several pixels at once; leave out pixels')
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
        """The core's type: its `name`, or else its dataflow and shape, such as `nvdla 32x64`."""
        sides = f"{self.pixels}x" * (self.pixels > 1) + f"{self.rows}x{self.cols}"
        return self.name or f"{self.dataflow} {sides}{' flexible' if self.flexible else ''}"

    @property
    def pes(self) -> int:
        """The MACs that it can do in a cycle, or 0 if it has no array."""
        return self.pixels * (self.rows or 0) * (self.cols or 0)


@dataclass(frozen=True, kw_only=True)
class EnergyConstants:
    """What work costs in energy. A constant that is set holds for every core and every kind of job.

    The first two otherwise follow the chip: see `scaled_to`. Layers as jobs keep the round figures of 0.3 and
    6 that their cost models were released with, unless `process_nm` is set.

    Args:
        mac_pj: Picojoules for one MAC on the platform's own elements.
        buffer_pj_per_byte: Picojoules to read or write a byte of a core's buffer.
        memory_pj_per_byte: Picojoules to read or write a byte of the shared memory.
        static_watts: The watts that the whole chip draws until the last job ends.
        process_nm: The process whose published figures to use, in nanometres: 45 (as for None) or 7.
    """

    mac_pj: float | None = None
    buffer_pj_per_byte: float | None = None
    memory_pj_per_byte: float = 160.0
    static_watts: float = 0.5
    process_nm: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not None or field.default is not None:
                object.__setattr__(self, field.name, positive_number(field.name, value, or_zero=True))
        if self.process_nm is not None and self.process_nm not in _PROCESSES:
            raise InputError(
                f"process_nm must be 45 or 7, not {self.process_nm:g}; for another process, set mac_pj and "
                "buffer_pj_per_byte"
            )

    @classmethod
    def for_memory(cls, memory: str, **constants: float) -> "EnergyConstants":
        """The constants for a `memory` of HBM2, LPDDR4, GDDR5, LPDDR or DDR3, with any other `constants`."""
        name = memory.strip().upper() if isinstance(memory, str) else ""
        if name not in _MEMORY_PJ_PER_BYTE:
            unknown = unknown_name("memory", memory, _MEMORY_PJ_PER_BYTE)
            raise InputError(f"{unknown} Or set memory_pj_per_byte.")
        if "memory_pj_per_byte" in constants:
            raise InputError("name the memory or set memory_pj_per_byte, but not both")
        return cls(memory_pj_per_byte=_MEMORY_PJ_PER_BYTE[name], **constants)

    def scaled_to(self, buffer_kb: float, bytes_per_element: float) -> "EnergyConstants":
        """With what is unset filled in, for a buffer of `buffer_kb` KB and elements of `bytes_per_element`.

        A MAC grows with the width of both operands. An access follows a power law between the published
        sizes, and beyond them.
        """
        mac, words = _PROCESSES[self.process_nm or 45]
        low = int(buffer_kb > _SRAM_KB[1])
        power = math.log(words[low + 1] / words[low], _SRAM_KB[low + 1] / _SRAM_KB[low])
        access = words[low] / 8 * (buffer_kb / _SRAM_KB[low]) ** power
        mac, access = self._or(mac * bytes_per_element**2, access)
        return replace(self, mac_pj=mac, buffer_pj_per_byte=access)

    def joules(self, macs: Amount, buffer_bytes: Amount, memory_bytes: Amount) -> Amount:
        """The joules of that many `macs`, `buffer_bytes` and `memory_bytes`, without static power."""
        mac, access = self._or(*_ROUND_PJ)
        return (macs * mac + (buffer_bytes * access + memory_bytes * self.memory_pj_per_byte)) * 1e-12

    def split(self, macs: Amount, buffer_bytes: Amount, memory_bytes: Amount) -> tuple[Amount, ...]:
        """The joules of that many `macs`, `buffer_bytes` and `memory_bytes`, each apart."""
        mac, access = self._or(*_ROUND_PJ)
        return (
            macs * mac * 1e-12,
            buffer_bytes * access * 1e-12,
            memory_bytes * self.memory_pj_per_byte * 1e-12,
        )

    def _or(self, mac: float, access: float) -> tuple[float, float]:
        return (
            mac if self.mac_pj is None else self.mac_pj,
            access if self.buffer_pj_per_byte is None else self.buffer_pj_per_byte,
        )


_DEFAULT_ENERGY = EnergyConstants()


@dataclass(frozen=True)
class Platform:
    """Cores that share one memory bandwidth.

    Args:
        cores: One entry for each core.
        bandwidth: In GB/s.
        clock_ghz: The clock of all cores, in GHz.
        bytes_per_element: The bytes of a weight or an activation, where a model does not set its own.
        bytes_per_partial_sum: The bytes of a partial sum; by default `bytes_per_element`. Where a
            model's activations are wider, its partial sums are as wide as those.
        fusion: Whether a job may keep tensors in its core's buffer from one operator to the next.
        splitting: Whether several cores may share one operator.
        weight_buffer_kb: Memory that the cores share, which keeps weights from one request to the next, in
            KB of 1,024 bytes.
        energy: What work costs in energy.
        name: Shown in results.
    """

    cores: Sequence[Core]
    bandwidth: float
    _: KW_ONLY
    clock_ghz: float = 1.0
    bytes_per_element: float = 1.0
    bytes_per_partial_sum: float | None = None
    fusion: bool = True
    splitting: bool = True
    weight_buffer_kb: float = 0.0
    energy: EnergyConstants = _DEFAULT_ENERGY
    name: str = "custom"

    def __post_init__(self) -> None:
        if not isinstance(self.cores, list | tuple) or not all(isinstance(c, Core) for c in self.cores):
            raise InputError("a platform's cores must be a list of Core")
        object.__setattr__(self, "cores", tuple(self.cores))
        whole_number("the number of cores", len(self.cores), high=MAX_CORES)
        for field in ("bandwidth", "clock_ghz", "bytes_per_element"):
            object.__setattr__(self, field, positive_number(field, getattr(self, field)))
        if (width := self.bytes_per_partial_sum) is not None:
            object.__setattr__(self, "bytes_per_partial_sum", positive_number("bytes_per_partial_sum", width))
        for field in ("fusion", "splitting"):
            object.__setattr__(self, field, true_or_false(field, getattr(self, field)))
        kept = positive_number("weight_buffer_kb", self.weight_buffer_kb, or_zero=True)
        object.__setattr__(self, "weight_buffer_kb", kept)
        if not isinstance(self.energy, EnergyConstants):
            raise InputError("a platform's energy must be an EnergyConstants")

    @property
    def is_preset(self) -> bool:
        """Whether it has the name and the cores of one of S1 to S6, at any bandwidth."""
        return self.name in PRESETS and self.cores == PRESETS[self.name].cores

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
