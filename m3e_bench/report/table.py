"""One table, as the page, CSV, Markdown and LaTeX show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from m3e_bench.report.text import latex, markdown
from m3e_env.files import write_atomic
from m3e_env.table_file import write_table


@dataclass(frozen=True, kw_only=True)
class Table:
    """`cells` are for reading. `records` hold the same data at full precision, for the CSV."""

    name: str
    caption: str
    header: Sequence[str]
    align: str  # "l" or "r" for each column
    cells: Sequence[Sequence[str]]
    records: Sequence[dict[str, object]]

    def to_markdown(self) -> str:
        rule = ["---:" if side == "r" else ":---" for side in self.align]
        lines = [map(markdown, self.header), rule, *(map(markdown, row) for row in self.cells)]
        return markdown(self.caption) + "\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def to_latex(self) -> str:
        """A `tabular` that needs the booktabs package, with the caption above it as a comment."""
        header, *body = (" & ".join(map(latex, row)) + r" \\" for row in (self.header, *self.cells))
        opening = [f"% {latex(self.caption)}", rf"\begin{{tabular}}{{{self.align}}}", r"\toprule"]
        return "\n".join([*opening, header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])

    def write(self, folder: Path) -> None:
        rows = [list(record.values()) for record in self.records]
        write_table(folder / f"{self.name}.csv", list(self.records[0]), rows)
        write_atomic(folder / f"{self.name}.md", self.to_markdown())
        write_atomic(folder / f"{self.name}.tex", self.to_latex())


def without_empty_columns(table: Table) -> Table:
    """Columns that are blank in every row leave the view; the CSV keeps them."""
    kept = [index for index in range(len(table.header)) if any(row[index] for row in table.cells)]
    return Table(
        name=table.name,
        caption=table.caption,
        header=[table.header[index] for index in kept],
        align="".join(table.align[index] for index in kept),
        cells=[[row[index] for index in kept] for row in table.cells],
        records=table.records,
    )
