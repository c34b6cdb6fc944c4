"""Measured costs: a CSV with one row for each job on each type of core."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from decimal import Context, Decimal
from pathlib import Path

import numpy as np

from m3e_env.base.checks import LARGEST_COST, SMALLEST_COST, check_problem_size
from m3e_env.base.errors import InputError, errors_at, notify, unknown_name
from m3e_env.files.documents import Format
from m3e_env.files.storage import MAX_FILE_BYTES, PathLike, write_atomic
from m3e_env.files.table import MAX_LINES, TextRow, TextTable, label_from, looks_like_number, table_text
from m3e_env.files.table_columns import Header, header_candidates, migrated_table, version_marker
from m3e_env.files.table_numbers import NumberReader
from m3e_env.files.text import read_text, shown
from m3e_env.problem.instance import Instance
from m3e_env.problem.platform import Platform
from m3e_env.problem.platform_file import resolve_platform

_FORMAT = Format("m3e-costs")
# Powers of ten: to nanoseconds, and to joules.
_LATENCIES = {"latency_cycles": None, "latency_ns": 0, "latency_us": 3, "latency_ms": 6, "latency_s": 9}
_ENERGIES = {"energy_pj": -12, "energy_nj": -9, "energy_uj": -6, "energy_mj": -3, "energy_j": 0}
_COUNTS = ("bytes", "macs")
_MEASUREMENTS = (*_LATENCIES, *_ENERGIES, *_COUNTS)
_COLUMNS = ("job", "tenant", "core_type", *_MEASUREMENTS)
_SPELLINGS = {**{column: column for column in _COLUMNS}, "bytes_moved": "bytes"}
# Headings match without their punctuation, which would turn a damaged "(?s)" into seconds.
_WHOLE_UNIT = re.compile(r"[a-z]+(\s*[-_/,.:]?\s*[sj]|[\s_]*[(\[][sj][)\]])", re.IGNORECASE)
# Decimal arithmetic rounds only once, so a template reads back to the very same floats.
_EXACT = Context(prec=40)

Job = tuple[str, str, int]  # tenant, name, and how many earlier jobs had both
Costs = tuple[float, float, float, float]  # cycles, bytes a cycle, joules, MACs


def read_costs(path: PathLike, platform: Platform | PathLike, *, bandwidth: float | None = None) -> Instance:
    """The instance that a file of measured costs describes. docs/formats.md gives the format."""
    chip = resolve_platform(platform, bandwidth)
    types = _core_types(chip)
    header = _header(migrated_table(path, read_text(path), _FORMAT))
    table = header.table
    lines, costs = _read_rows(header, chip.clock_ghz, types)
    with errors_at(path):
        check_problem_size(len(lines), len(types))
    for job, line in lines.items():
        for core_type, found in costs.items():
            if job not in found:
                again = f" (repeat {job[2]} of that name)" if job[2] else ""
                cause = f"the job {shown(job[1])} of {shown(job[0])}{again} has no row for the core type"
                raise table.error(line, f"{cause} {shown(core_type)}; every job needs one for each type")
            if found[job][3] != costs[types[0]][job][3]:
                raise table.error(line, f"the job {shown(job[1])} has other macs on {shown(core_type)}")
    by_type = np.array([[found[job] for job in lines] for found in costs.values()]).T
    columns = [list(costs).index(core_type) for core_type in types]
    for notice in table.notices:
        notify(notice)
    with errors_at(path):
        return Instance(
            by_type[0][:, columns],
            by_type[1][:, columns],
            chip.bandwidth / chip.clock_ghz,
            energy=by_type[2][:, columns] if header.columns.keys() & _ENERGIES else None,
            static_power=chip.energy.static_watts,
            clock_ghz=chip.clock_ghz,
            macs=by_type[3][:, 0] if "macs" in header.columns else None,
            name=Path(path).stem,
            cost_model="measured",
            job_names=[name for _, name, _ in lines],
            tenants=[tenant for tenant, _, _ in lines],
            core_names=chip.core_names,
            notices=table.notices,
        )


def write_costs(path: PathLike, instance: Instance, platform: Platform | PathLike) -> None:
    """Write an instance's tables in the form that `read_costs` reads, as a template for measurements."""
    types = _core_types(resolve_platform(platform))
    if len(types) != instance.num_cores:
        raise InputError(f"the platform has {len(types)} cores, but the instance has {instance.num_cores}")
    first_cores: dict[str, int] = {}
    for core, core_type in enumerate(types):
        first = first_cores.setdefault(core_type, core)
        tables = (instance.latency, instance.demand, instance.energy)
        if any(t is not None and not np.array_equal(t[:, first], t[:, core]) for t in tables):
            raise InputError(
                f"cores {first} and {core} are both {shown(core_type)} but differ in cost; give each a name"
            )
    too_large = InputError(f"{path}: the costs would pass the limits of a CSV file; split the group")
    if instance.num_jobs * len(first_cores) + 2 > MAX_LINES:
        raise too_large
    header = ["job", "tenant", "core_type", "latency_cycles", "bytes"]
    header += ["energy_j"] * (instance.energy is not None) + ["macs"] * (instance.macs is not None)
    content = (version_marker(_FORMAT) + table_text(header, _template_rows(instance, first_cores))).encode()
    if len(content) > MAX_FILE_BYTES:
        raise too_large
    write_atomic(path, content)


def _core_types(platform: Platform) -> list[str]:
    return [unicodedata.normalize("NFC", core.label.strip()) for core in platform.cores]


def _header(table: TextTable) -> Header:
    headers = header_candidates(table, _SPELLINGS)
    if not headers:
        cause = "measured costs need a header such as 'job, tenant, core_type, latency_us, bytes'"
        raise table.error(table.head[0].line, cause)
    header = headers[0]
    for index, cell in header.others.items():
        for quantity, names in (("latency", _LATENCIES), ("energy", _ENERGIES)):
            if cell.lower() == quantity:
                raise table.error(header.line, f"{quantity} needs its unit: {', '.join(names)}", index)
    header.refuse_others()
    header.accept(["job", "core_type", "bytes"])
    if len(header.columns.keys() & _LATENCIES) != 1 or len(header.columns.keys() & _ENERGIES) > 1:
        cause = f"the header needs exactly one of {', '.join(_LATENCIES)}, and at most one energy column"
        raise table.error(header.line, cause)
    for name, micro in (("latency_s", "latency_us"), ("energy_j", "energy_uj")):
        if name in header.columns and not _WHOLE_UNIT.fullmatch(title := header.titles[header.columns[name]]):
            cause = f"the unit in {shown(title)} is damaged, perhaps a lost µ; write {micro} or {name}"
            raise table.error(header.line, cause, header.columns[name])
    return header


def _read_rows(
    header: Header, clock_ghz: float, types: list[str]
) -> tuple[dict[Job, int], dict[str, dict[Job, Costs]]]:
    """Each job's first line, in order, and each core type's costs."""
    table, reader = header.table, _CostReader(header, clock_ghz)
    stem = Path(table.path).stem
    costs: dict[str, dict[Job, Costs]] = {core_type: {} for core_type in types}
    other_cases = {core_type.casefold(): core_type for core_type in types}
    lines: dict[Job, int] = {}
    repeats: Counter[tuple[str, str, str]] = Counter()
    strangers: dict[str, int] = {}
    for row in header.full_rows():
        name, tenant, given = (label_from(header.cell(row, key)) for key in ("job", "tenant", "core_type"))
        if not name or not given:
            empty = "core_type" if name else "job"
            raise table.error(row.line, f"{empty} is empty", header.columns[empty])
        row_costs, tenant = reader.costs(row), tenant or stem
        core_type = given if given in costs else other_cases.get(given.casefold(), given)
        job = (tenant, name, repeats[tenant, name, core_type])
        repeats[tenant, name, core_type] += 1
        lines.setdefault(job, row.line)
        if core_type in costs:
            costs[core_type][job] = row_costs
        else:
            strangers.setdefault(given, row.line)
    if strangers:
        # One file may serve several platforms, so a stranger is a fault only if it leaves a gap.
        if any(len(found) < len(lines) for found in costs.values()):
            given, line = next(iter(strangers.items()))
            raise table.error(line, unknown_name("core type", given, costs), header.columns["core_type"])
        names = ", ".join(map(shown, list(strangers)[:8]))
        table.note(f"skipped the rows of core types that the platform lacks ({names})")
    return lines, costs


class _CostReader:
    def __init__(self, header: Header, clock_ghz: float) -> None:
        self.columns = header.columns
        measured = [index for name, index in header.columns.items() if name in _MEASUREMENTS]
        self.numbers = NumberReader(header.table, measured)
        # An unquoted 1,5 or 150 000 pushes the row's last number into the column after it.
        after = max(measured) + 1
        self.overflow = after if after in header.others and header.table.delimiter in ", " else None
        self.latency = next(name for name in _LATENCIES if name in header.columns)
        self.energy = next((name for name in _ENERGIES if name in header.columns), None)
        power = _LATENCIES[self.latency]
        self.cycles_a_unit = Decimal(1) if power is None else _EXACT.scaleb(Decimal(repr(clock_ghz)), power)

    def costs(self, row: TextRow) -> Costs:
        if self.overflow is not None and looks_like_number(note := row.cell(self.overflow)):
            cause = (
                f"the note {shown(note)} is a bare number, so a value before it may have been split in two; "
                "write 1.5 for 1,5 and 1500 for 1,500, or add a word to the note"
            )
            raise self.numbers.table.error(row.line, cause, self.overflow)
        cycles = _EXACT.multiply(self._number(row, self.latency, or_zero=False), self.cycles_a_unit)
        demand = float(_EXACT.divide(self._number(row, "bytes"), cycles))
        if not SMALLEST_COST <= float(cycles) <= LARGEST_COST or demand > LARGEST_COST:
            cause = f"{float(cycles):g} cycles at {demand:g} bytes a cycle is out of range; check the units"
            raise self.numbers.table.error(row.line, cause)
        joules = _EXACT.scaleb(self._number(row, self.energy), _ENERGIES[self.energy]) if self.energy else 0
        macs = self._number(row, "macs") if "macs" in self.columns else 0
        return float(cycles), demand, float(joules), float(macs)

    def _number(self, row: TextRow, name: str, *, or_zero: bool = True) -> Decimal:
        return self.numbers.real(row, self.columns[name], name, or_zero=or_zero, is_count=name in _COUNTS)


def _template_rows(instance: Instance, first_cores: dict[str, int]) -> Iterator[list[object]]:
    for job, (name, tenant) in enumerate(zip(instance.job_names, instance.tenants, strict=True)):
        for core_type, core in first_cores.items():
            cycles = _decimal(instance.latency[job, core])
            row: list[object] = [name.strip() or f"job{job}", tenant.strip(), core_type, cycles]
            row.append(_bytes_moved(cycles, float(instance.demand[job, core])))
            if instance.energy is not None:
                row.append(float(instance.energy[job, core]))
            if instance.macs is not None:
                row.append(_decimal(instance.macs[job]))
            yield row


def _decimal(value: float) -> Decimal:
    return Decimal(repr(float(value)).removesuffix(".0"))


def _bytes_moved(cycles: Decimal, demand: float) -> Decimal:
    """The plainest number that gives `demand` back when it is divided by `cycles`."""
    product = _EXACT.multiply(cycles, Decimal.from_float(demand))
    for plain in (_EXACT.to_integral_value(product), _decimal(float(product))):
        if float(_EXACT.divide(plain, cycles)) == demand:
            return plain
    return Context(prec=20).plus(product)
