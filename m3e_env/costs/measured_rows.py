"""The rows of measured costs, gathered into jobs."""

import difflib
import unicodedata
from collections import Counter
from pathlib import Path

from m3e_env.base.errors import InputError, unknown_name
from m3e_env.costs.measured_columns import CostReader, Costs
from m3e_env.files.table import label_from
from m3e_env.files.table_columns import Header
from m3e_env.files.table_predecessors import PredecessorNames
from m3e_env.files.text import shown

Job = tuple[str, str, int]  # tenant, name, and how many earlier jobs had both
_MISSPELLING = 0.7  # the likeness, from 0 to 1, of a name with a slip in it


def spelled(label: str) -> str:
    """A label without the slips of typing it again: case, the width of letters, and a last full stop."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


class MeasuredJobs:
    """Each job's first line, in order, and its costs on each of the platform's `types` of core."""

    def __init__(self, header: Header, clock_ghz: float, types: list[str]) -> None:
        self.header, self.table = header, header.table
        self.lines: dict[Job, int] = {}
        self.costs: dict[str, dict[Job, Costs]] = {core_type: {} for core_type in types}
        self._strangers: dict[str, dict[Job, int]] = {}  # the jobs and lines of types that the platform lacks
        self._listed: dict[Job, dict[str, int]] = {}  # a job's cells under predecessors, with their lines
        self._read_rows(CostReader(header, clock_ghz))

    def check(self, *, allow_missing: bool) -> None:
        """Refuse the gaps that must not be there, and rows of one job that disagree."""
        self._check_strangers(allow_missing)
        if allow_missing:
            self._check_spellings()
        for job, line in self.lines.items():
            found = [core_type for core_type, costs in self.costs.items() if job in costs]
            subject = f"the job {shown(job[1])} of {shown(job[0])}"
            if job[2]:
                subject += f" (repeat {job[2]} of that name)"
            for core_type, costs in self.costs.items():
                if job in costs:
                    if costs[job][3] != self.costs[found[0]][job][3]:
                        raise self.table.error(line, f"{subject} has other macs on {shown(core_type)}")
                    continue
                if not allow_missing:
                    fix = "add one, or pass --allow-missing-costs (allow_missing=True) if it can't run there"
                elif not found:
                    fix = "no core of the platform can run it"
                elif (*job[:2], 0) in costs:
                    fix = "it is unclear which repeat the other rows are for, so give each its own name"
                else:
                    continue
                raise self.table.error(
                    line, f"{subject} has no row for the core type {shown(core_type)}; {fix}"
                )

    def edges(self) -> list[tuple[int, int]]:
        if not self._listed:
            return []
        names = PredecessorNames([job[1] for job in self.lines], [job[0] for job in self.lines])
        edges = []
        for index, job in enumerate(self.lines):
            before: set[int] = set()
            for cell, line in self._listed.get(job, {}).items():
                try:
                    listed = names.read(index, cell)
                    if before and listed != before:
                        raise InputError(f"an earlier row gives the job {shown(job[1])} other predecessors")
                except InputError as error:
                    raise self.table.error(line, error, self.header.columns["predecessors"]) from error
                before = listed
            edges += [(first, index) for first in before]
        return edges

    def _read_rows(self, reader: CostReader) -> None:
        header, stem = self.header, Path(self.table.path).stem
        other_cases = {core_type.casefold(): core_type for core_type in self.costs}
        repeats: Counter[tuple[str, str, str]] = Counter()
        for row in header.full_rows():
            name, tenant, given = (
                label_from(header.cell(row, key)) for key in ("job", "tenant", "core_type")
            )
            if not name or not given:
                empty = "core_type" if name else "job"
                raise self.table.error(row.line, f"{empty} is empty", header.columns[empty])
            row_costs, tenant = reader.costs(row), tenant or stem
            core_type = given if given in self.costs else other_cases.get(given.casefold(), given)
            job = (tenant, name, repeats[tenant, name, core_type])
            repeats[tenant, name, core_type] += 1
            self.lines.setdefault(job, row.line)
            if core_type in self.costs:
                self.costs[core_type][job] = row_costs
            else:
                self._strangers.setdefault(given, {})[job] = row.line
            if cell := header.cell(row, "predecessors"):
                self._listed.setdefault(job, {}).setdefault(cell, row.line)

    def _check_spellings(self) -> None:
        """Where gaps are allowed, a slip in one row's names would split its job in two."""
        first_of: dict[tuple[str, str, int], Job] = {}
        for job, line in self.lines.items():
            first = first_of.setdefault((spelled(job[0]), spelled(job[1]), job[2]), job)
            if first != job and not any(first in costs and job in costs for costs in self.costs.values()):
                raise self.table.error(
                    line,
                    f"the job {shown(job[1])} of {shown(job[0])} looks like {shown(first[1])} of "
                    f"{shown(first[0])} on line {self.lines[first]}; spell them alike, or rename one",
                )

    def _check_strangers(self, allow_missing: bool) -> None:
        """One file may serve several platforms, so a stranger is a fault only if it leaves a gap."""
        for given, jobs in self._strangers.items():
            for core_type, costs in self.costs.items():
                if allow_missing:  # gaps are expected, so only a near name that fills them is in doubt
                    likeness = difflib.SequenceMatcher(
                        None, given[:80].casefold(), core_type.casefold()
                    ).ratio()
                    is_fault = likeness >= _MISSPELLING and costs.keys().isdisjoint(jobs)
                else:
                    is_fault = len(costs) < len(self.lines)
                if is_fault:
                    cause = unknown_name("core type", given, self.costs)
                    raise self.table.error(min(jobs.values()), cause, self.header.columns["core_type"])
        if self._strangers:
            names = ", ".join(map(shown, list(self._strangers)[:8]))
            self.table.note(f"skipped the rows of core types that the platform lacks ({names})")
