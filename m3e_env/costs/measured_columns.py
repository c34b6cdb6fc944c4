"""The columns of measured costs: their names and units, and the numbers of one row."""

import re
from decimal import Context, Decimal

from m3e_env.base.checks import LARGEST_COST, SMALLEST_COST
from m3e_env.files.documents import Format, only_additions
from m3e_env.files.table import TextRow, TextTable, looks_like_number
from m3e_env.files.table_columns import Header, header_candidates
from m3e_env.files.table_numbers import NumberReader
from m3e_env.files.text import shown

COSTS_FORMAT = Format("m3e-costs", (only_additions,))
# Powers of ten: to nanoseconds, and to joules.
_LATENCIES = {"latency_cycles": None, "latency_ns": 0, "latency_us": 3, "latency_ms": 6, "latency_s": 9}
ENERGIES = {"energy_pj": -12, "energy_nj": -9, "energy_uj": -6, "energy_mj": -3, "energy_j": 0}
_COUNTS = ("bytes", "macs")
_MEASUREMENTS = (*_LATENCIES, *ENERGIES, *_COUNTS)
_COLUMNS = ("job", "tenant", "core_type", *_MEASUREMENTS, "predecessors")
_SPELLINGS = {
    **{column: column for column in _COLUMNS},
    "bytes_moved": "bytes",
    "predecessor": "predecessors",
}
# Headings match without their punctuation, which would turn a damaged "(?s)" into seconds.
_WHOLE_UNIT = re.compile(r"[a-z]+(\s*[-_/,.:]?\s*[sj]|[\s_]*[(\[][sj][)\]])", re.IGNORECASE)
# Decimal arithmetic rounds only once, so a template reads back to the very same floats.
EXACT = Context(prec=40)

Costs = tuple[float, float, float, float]  # cycles, bytes a cycle, joules, MACs


def costs_header(table: TextTable) -> Header:
    headers = header_candidates(table, _SPELLINGS)
    if not headers:
        cause = "measured costs need a header such as 'job, tenant, core_type, latency_us, bytes'"
        raise table.error(table.head[0].line, cause)
    header = headers[0]
    for index, cell in header.others.items():
        for quantity, names in (("latency", _LATENCIES), ("energy", ENERGIES)):
            if cell.lower() == quantity:
                raise table.error(header.line, f"{quantity} needs its unit: {', '.join(names)}", index)
    header.refuse_others()
    header.accept(["job", "core_type", "bytes"])
    if len(header.columns.keys() & _LATENCIES) != 1 or len(header.columns.keys() & ENERGIES) > 1:
        cause = f"the header needs exactly one of {', '.join(_LATENCIES)}, and at most one energy column"
        raise table.error(header.line, cause)
    for name, micro in (("latency_s", "latency_us"), ("energy_j", "energy_uj")):
        if name in header.columns and not _WHOLE_UNIT.fullmatch(title := header.titles[header.columns[name]]):
            cause = f"the unit in {shown(title)} is damaged, perhaps a lost µ; write {micro} or {name}"
            raise table.error(header.line, cause, header.columns[name])
    return header


class CostReader:
    def __init__(self, header: Header, clock_ghz: float) -> None:
        self.columns = header.columns
        measured = [index for name, index in header.columns.items() if name in _MEASUREMENTS]
        self.numbers = NumberReader(header.table, measured)
        # An unquoted 1,5 or 150 000 pushes the row's last number into the column after it.
        after = max(measured) + 1
        self.overflow = after if after in header.others and header.table.delimiter in ", " else None
        self.latency = next(name for name in _LATENCIES if name in header.columns)
        self.energy = next((name for name in ENERGIES if name in header.columns), None)
        power = _LATENCIES[self.latency]
        self.cycles_a_unit = Decimal(1) if power is None else EXACT.scaleb(Decimal(repr(clock_ghz)), power)

    def costs(self, row: TextRow) -> Costs:
        if self.overflow is not None and looks_like_number(note := row.cell(self.overflow)):
            cause = (
                f"the note {shown(note)} is a bare number, so a value before it may have been split in two; "
                "write 1.5 for 1,5 and 1500 for 1,500, or add a word to the note"
            )
            raise self.numbers.table.error(row.line, cause, self.overflow)
        cycles = EXACT.multiply(self._number(row, self.latency, or_zero=False), self.cycles_a_unit)
        demand = float(EXACT.divide(self._number(row, "bytes"), cycles))
        if not SMALLEST_COST <= float(cycles) <= LARGEST_COST or demand > LARGEST_COST:
            cause = f"{float(cycles):g} cycles at {demand:g} bytes a cycle is out of range; check the units"
            raise self.numbers.table.error(row.line, cause)
        joules = EXACT.scaleb(self._number(row, self.energy), ENERGIES[self.energy]) if self.energy else 0
        macs = self._number(row, "macs") if "macs" in self.columns else 0
        return float(cycles), demand, float(joules), float(macs)

    def _number(self, row: TextRow, name: str, *, or_zero: bool = True) -> Decimal:
        return self.numbers.real(row, self.columns[name], name, or_zero=or_zero, is_count=name in _COUNTS)
