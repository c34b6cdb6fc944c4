"""Measured costs: a CSV with one row for each job on each type of core."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from decimal import Context, Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np

from m3e_env.base.arrays import Flags
from m3e_env.base.checks import LARGEST_COST, SMALLEST_COST, check_problem_size
from m3e_env.base.errors import InputError, errors_at, notify, unknown_name
from m3e_env.files.documents import Format, only_additions
from m3e_env.files.predecessors import PredecessorNames
from m3e_env.files.storage import PathLike
from m3e_env.files.table import (
    Header,
    NumberReader,
    TextRow,
    header_candidates,
    label_from,
    loosely_spelled,
    migrated_table,
    write_marked_table,
)
from m3e_env.files.text import read_text, shown
from m3e_env.platform import Platform
from m3e_env.platform_file import resolve_platform
from m3e_env.problem.instance import Instance
from m3e_env.problem.request import Request

__all__ = ["read_costs", "write_costs"]

_FORMAT = Format("m3e-costs", (only_additions,))
# Powers of ten: to nanoseconds, and to joules.
_LATENCIES = {"latency_cycles": None, "latency_ns": 0, "latency_us": 3, "latency_ms": 6, "latency_s": 9}
_ENERGIES = {"energy_pj": -12, "energy_nj": -9, "energy_uj": -6, "energy_mj": -3, "energy_j": 0}
_COUNTS = ("bytes", "macs")
_MEASUREMENTS = (*_LATENCIES, *_ENERGIES, *_COUNTS)
_COLUMNS = ("job", "tenant", "core_type", *_MEASUREMENTS, "predecessors")
_SPELLINGS = {
    **{column: column for column in _COLUMNS},
    "bytes_moved": "bytes",
    "predecessor": "predecessors",
}
# Headings match without their punctuation, which would turn a damaged "(?s)" into seconds.
_WHOLE_UNIT = re.compile(r"[a-z]+(\s*[-_/,.:]?\s*[sj]|[\s_]*[(\[][sj][)\]])", re.IGNORECASE)
# Decimal arithmetic rounds only once, so a template reads back to the very same floats.
_EXACT = Context(prec=40)
_MISSPELLING = 0.7  # the likeness, from 0 to 1, of a name with a slip in it

Costs = tuple[float, float, float, float]  # cycles, bytes a cycle, joules, MACs


class _Job(NamedTuple):
    tenant: str
    name: str
    repeat: int  # how many earlier jobs had both

    def __str__(self) -> str:
        return f"{shown(self.name)} of {shown(self.tenant)}"


def read_costs(
    path: PathLike,
    platform: Platform | PathLike,
    *,
    bandwidth: float | None = None,
    allow_missing: bool = False,
) -> Instance:
    """The instance that a file of measured costs describes. docs/formats.md gives the format.

    Args:
        path: The CSV file.
        platform: A preset's name, a TOML file or a `Platform`.
        bandwidth: In GB/s, in place of the platform's.
        allow_missing: Take a job with no row for a type of core to be unable to run there.
    """
    chip = resolve_platform(platform, bandwidth)
    return measured_instance(costs_header(path), chip, allow_missing)


def measured_instance(header: Header, chip: Platform, allow_missing: bool) -> Instance:
    """`read_costs`, for a file whose `header` has been read."""
    path, types = header.table.path, _core_types(chip)
    jobs = _MeasuredJobs(header, chip.clock_ghz, types)
    with errors_at(path):
        check_problem_size(len(jobs.lines), len(types))
    jobs.check(allow_missing=allow_missing)
    edges, tenants = jobs.edges(), [job.tenant for job in jobs.lines]
    gap = (np.nan,) * 4
    by_type = np.array([[found.get(job, gap) for job in jobs.lines] for found in jobs.costs.values()]).T
    tables = by_type[:, :, [list(jobs.costs).index(core_type) for core_type in types]]
    allowed = ~np.isnan(tables[0])
    # A gap takes the job's costs on its slowest core. No schedule uses them, but the tables need numbers.
    slowest = np.take_along_axis(tables, np.nanargmax(tables[0], axis=1)[None, :, None], axis=2)
    latency, demand, energy, macs = np.where(allowed, tables, slowest)
    if not allowed.all():
        gaps = np.count_nonzero(np.isnan(by_type[0]))
        header.table.note(
            f"a job can't run on a type of core for which it has no row (missing rows: {gaps:,})"
        )
    for notice in header.table.notices:
        notify(notice)
    with errors_at(path):
        return Instance(
            latency,
            demand,
            chip.bandwidth / chip.clock_ghz,
            energy=energy if header.columns.keys() & _ENERGIES else None,
            static_power=chip.energy.static_watts,
            clock_ghz=chip.clock_ghz,
            macs=macs[:, 0] if "macs" in header.columns else None,
            name=Path(path).stem,
            cost_model="measured",
            job_names=[job.name for job in jobs.lines],
            tenants=tenants,
            core_names=chip.core_names,
            notices=header.table.notices,
            edges=np.array(edges, np.int64).reshape(-1, 2),
            requests=_request_for_each(tenants) if edges else (),
            allowed=allowed,
        )


def write_costs(path: PathLike, instance: Instance, platform: Platform | PathLike) -> None:
    """Write the tables and edges of `instance` to the CSV file `path`, as a template for `read_costs`.

    `platform` names the cores. A job has no row for a type of core that it is not allowed on.
    """
    types = _core_types(resolve_platform(platform))
    if len(types) != instance.num_cores:
        raise InputError(f"the platform has {len(types)} cores, but the instance has {instance.num_cores}")
    first_cores: dict[str, int] = {}
    for core, core_type in enumerate(types):
        first = first_cores.setdefault(core_type, core)
        tables = (instance.latency, instance.demand, instance.energy, instance.allowed)
        if any(t is not None and not np.array_equal(t[:, first], t[:, core]) for t in tables):
            raise InputError(
                f"cores {first} and {core} are both {shown(core_type)} but differ in cost; give each a name"
            )
    header = ["job", "tenant", "core_type", "latency_cycles", "bytes"]
    header += ["energy_j"] * (instance.energy is not None) + ["macs"] * (instance.macs is not None)
    header += ["predecessors"] * (len(instance.edges) > 0)
    write_marked_table(path, _FORMAT, header, _template_rows(instance, first_cores))


def _core_types(platform: Platform) -> list[str]:
    return [_as_read(core.label) for core in platform.cores]


def _as_read(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())


def _request_for_each(tenants: list[str]) -> list[Request]:
    members: dict[str, list[int]] = {}
    for job, tenant in enumerate(tenants):
        members.setdefault(tenant, []).append(job)
    return [Request(jobs) for jobs in members.values()]


def costs_header(path: PathLike) -> Header:
    """The table of a costs file, with its columns found and checked."""
    table = migrated_table(path, read_text(path), _FORMAT)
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


class _CostReader:
    def __init__(self, header: Header, clock_ghz: float) -> None:
        self.columns = header.columns
        self.free_rows = 0  # those with no time, which profiles give to fused layers
        measured = [index for name, index in header.columns.items() if name in _MEASUREMENTS]
        self.numbers = NumberReader(header.table, measured)
        self.header, self.last_measured = header, max(measured)
        self.latency = next(name for name in _LATENCIES if name in header.columns)
        self.energy = next((name for name in _ENERGIES if name in header.columns), None)
        power = _LATENCIES[self.latency]
        self.cycles_a_unit = Decimal(1) if power is None else _EXACT.scaleb(Decimal(repr(clock_ghz)), power)

    def costs(self, row: TextRow) -> Costs:
        self.header.refuse_split_number(row, self.last_measured)
        cycles = _EXACT.multiply(self._number(row, self.latency), self.cycles_a_unit)
        moved = self._number(row, "bytes")
        if not cycles:
            if moved:
                cause = (
                    f"{moved:f} bytes can't move in no time; give the time with more digits, "
                    "or 0 bytes if the layer was fused into another"
                )
                raise self.numbers.table.error(row.line, cause, self.columns[self.latency])
            self.free_rows += 1
            cycles = Decimal(1)
        demand = float(_EXACT.divide(moved, cycles))
        if not SMALLEST_COST <= float(cycles) <= LARGEST_COST or demand > LARGEST_COST:
            cause = f"{float(cycles):g} cycles at {demand:g} bytes a cycle is out of range; check the units"
            raise self.numbers.table.error(row.line, cause)
        joules = _EXACT.scaleb(self._number(row, self.energy), _ENERGIES[self.energy]) if self.energy else 0
        macs = self._number(row, "macs") if "macs" in self.columns else 0
        return float(cycles), demand, float(joules), float(macs)

    def _number(self, row: TextRow, name: str) -> Decimal:
        return self.numbers.real(row, self.columns[name], name, or_zero=True, is_count=name in _COUNTS)


class _MeasuredJobs:
    """Each job's first line, in order, and its costs on each of the platform's `types` of core."""

    def __init__(self, header: Header, clock_ghz: float, types: list[str]) -> None:
        self.header, self.table = header, header.table
        self.lines: dict[_Job, int] = {}
        self.costs: dict[str, dict[_Job, Costs]] = {core_type: {} for core_type in types}
        self._strangers: dict[str, dict[_Job, int]] = {}  # jobs and lines, of types that the platform lacks
        self._listed: dict[_Job, dict[str, int]] = {}  # a job's cells under predecessors, with their lines
        reader = _CostReader(header, clock_ghz)
        rows = self._read_rows(reader)
        if reader.free_rows == rows > 0:
            raise self.table.error(header.line, "every row's time is 0; give the times with more digits")
        if reader.free_rows:
            self.table.note(f"rows with no time and no bytes take one cycle each ({reader.free_rows:,})")

    def check(self, *, allow_missing: bool) -> None:
        """Refuse the gaps that must not be there, and rows of one job that disagree."""
        self._check_strangers(allow_missing)
        if allow_missing:
            self._check_spellings()
        for job, line in self.lines.items():
            found = [core_type for core_type, costs in self.costs.items() if job in costs]
            subject = f"the job {job} (repeat {job.repeat} of that name)" if job.repeat else f"the job {job}"
            for core_type, costs in self.costs.items():
                if job in costs:
                    if costs[job][3] != self.costs[found[0]][job][3]:
                        raise self.table.error(line, f"{subject} has other macs on {shown(core_type)}")
                    continue
                if not allow_missing:
                    fix = "add one, or pass --allow-missing-costs (allow_missing=True) if it can't run there"
                elif not found:
                    fix = "no core of the platform can run it"
                elif job._replace(repeat=0) in costs:
                    fix = "it is unclear which repeat the other rows are for, so give each its own name"
                else:
                    continue
                raise self.table.error(
                    line, f"{subject} has no row for the core type {shown(core_type)}; {fix}"
                )

    def edges(self) -> list[tuple[int, int]]:
        if not self._listed:
            return []
        names = PredecessorNames([job.name for job in self.lines], [job.tenant for job in self.lines])
        edges = []
        for index, job in enumerate(self.lines):
            before: set[int] = set()
            for cell, line in self._listed.get(job, {}).items():
                try:
                    listed = set(names.read(index, cell))
                    if before and listed != before:
                        raise InputError(f"an earlier row gives the job {shown(job.name)} other predecessors")
                except InputError as error:
                    raise self.table.error(line, error, self.header.columns["predecessors"]) from error
                before = listed
            edges += [(first, index) for first in before]
        return edges

    def _read_rows(self, reader: _CostReader) -> int:
        header, stem = self.header, Path(self.table.path).stem
        other_cases = {core_type.casefold(): core_type for core_type in self.costs}
        repeats: Counter[tuple[str, str, str]] = Counter()
        no_tenant = []
        for row in header.full_rows():
            name, tenant, given = (
                label_from(header.cell(row, key)) for key in ("job", "tenant", "core_type")
            )
            if not name or not given:
                empty = "core_type" if name else "job"
                raise self.table.error(row.line, f"{empty} is empty", header.columns[empty])
            if not tenant:
                tenant = stem
                no_tenant.append(row.line)
            row_costs = reader.costs(row)
            core_type = given if given in self.costs else other_cases.get(given.casefold(), given)
            job = _Job(tenant, name, repeats[tenant, name, core_type])
            repeats[tenant, name, core_type] += 1
            self.lines.setdefault(job, row.line)
            if core_type in self.costs:
                self.costs[core_type][job] = row_costs
            else:
                self._strangers.setdefault(given, {})[job] = row.line
            if cell := header.cell(row, "predecessors"):
                self._listed.setdefault(job, {}).setdefault(cell, row.line)
        self.table.note_doubtful_tenants(dict.fromkeys(tenant for tenant, _, _ in repeats), no_tenant)
        return repeats.total()

    def _check_spellings(self) -> None:
        """Where gaps are allowed, a slip in one row's names would split its job in two."""
        first_of: dict[tuple[str, str, int], _Job] = {}
        for job, line in self.lines.items():
            loose = loosely_spelled(job.tenant), loosely_spelled(job.name), job.repeat
            first = first_of.setdefault(loose, job)
            if first != job and not any(first in costs and job in costs for costs in self.costs.values()):
                cause = f"the job {job} looks like {first} on line {self.lines[first]}"
                raise self.table.error(line, f"{cause}; spell them alike, or rename one")

    def _check_strangers(self, allow_missing: bool) -> None:
        """One file may serve several platforms, so a stranger is a fault only if it leaves a gap."""
        for given, jobs in self._strangers.items():
            for core_type, costs in self.costs.items():
                if allow_missing:  # gaps are expected, so only a near name that fills them is in doubt
                    matcher = difflib.SequenceMatcher(None, given[:80].casefold(), core_type.casefold())
                    is_fault = matcher.ratio() >= _MISSPELLING and costs.keys().isdisjoint(jobs)
                else:
                    is_fault = len(costs) < len(self.lines)
                if is_fault:
                    cause = unknown_name("core type", given, self.costs)
                    raise self.table.error(min(jobs.values()), cause, self.header.columns["core_type"])
        if self._strangers:
            names = ", ".join(map(shown, list(self._strangers)[:8]))
            self.table.note(f"skipped the rows of core types that the platform lacks ({names})")


def _template_rows(instance: Instance, first_cores: dict[str, int]) -> Iterator[list[object]]:
    names = [_as_read(name) or f"job{job}" for job, name in enumerate(instance.job_names)]
    tenants = [_as_read(tenant) for tenant in instance.tenants]
    if instance.allowed is not None:
        names = _told_apart(names, tenants, instance.allowed)
    cells = PredecessorNames(names, tenants).cells(instance.edges.tolist()) if len(instance.edges) else None
    for job, (name, tenant) in enumerate(zip(names, tenants, strict=True)):
        for core_type, core in first_cores.items():
            if instance.allowed is not None and not instance.allowed[job, core]:
                continue
            cycles = _decimal(instance.latency[job, core])
            row: list[object] = [name, tenant, core_type, cycles]
            row.append(_bytes_moved(cycles, float(instance.demand[job, core])))
            if instance.energy is not None:
                row.append(float(instance.energy[job, core]))
            if instance.macs is not None:
                row.append(_decimal(instance.macs[job]))
            yield row if cells is None else [*row, cells[job]]


def _told_apart(names: list[str], tenants: list[str], allowed: Flags) -> list[str]:
    """The reader can't tell like names apart unless their jobs have the same gaps, so number the others."""
    first: dict[tuple[str, str], int] = {}
    distinct = []
    for job, (name, tenant) in enumerate(zip(names, tenants, strict=True)):
        like = first.setdefault((loosely_spelled(tenant), loosely_spelled(name)), job)
        distinct.append(name if np.array_equal(allowed[like], allowed[job]) else f"{name} (job {job})")
    return distinct


def _decimal(value: float) -> Decimal:
    return Decimal(repr(float(value)).removesuffix(".0"))


def _bytes_moved(cycles: Decimal, demand: float) -> Decimal:
    """The plainest number that gives `demand` back when it is divided by `cycles`."""
    product = _EXACT.multiply(cycles, Decimal.from_float(demand))
    for plain in (_EXACT.to_integral_value(product), _decimal(float(product))):
        if float(_EXACT.divide(plain, cycles)) == demand:
            return plain
    return Context(prec=20).plus(product)
