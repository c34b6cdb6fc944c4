"""Whole-model timings, and the CSV file that holds them."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from m3e_env.base.checks import positive_number, true_or_false, whole_number
from m3e_env.base.errors import InputError, errors_at, notify
from m3e_env.files.documents import Format
from m3e_env.files.storage import PathLike
from m3e_env.files.table import Header, NumberReader, TextRow, header_candidates, label_from, migrated_table
from m3e_env.files.text import read_text
from m3e_env.generation.tenant import located_model, one_model
from m3e_env.workloads import Workload
from m3e_env.workloads.language import MAX_TOKENS, at_length

MAX_TIMINGS = 100  # each is left out in turn, so a fit's time grows with their square
_FORMAT = Format("m3e-timings")
_LATENCIES = {"latency_us": 1e-6, "latency_ms": 1e-3}  # in seconds
_LENGTHS = {"ttft_ms": ("prompt",), "tokens_per_s": ("prompt", "tokens")}  # that each of these needs
_MEASURES = (*_LATENCIES, "fps", *_LENGTHS)
_SPELLINGS = {column: column for column in ("model", *_MEASURES, "prompt", "tokens")}
_SPELLINGS |= {"network": "model", "prompt_tokens": "prompt", "new_tokens": "tokens"}


@dataclass(frozen=True)
class Timing:
    """One measurement of a whole model.

    Args:
        name: Shown in results. Timings of one name are left out of a fit together.
        models: What was run. With several, `seconds` is the mean over them.
        seconds: The seconds of one request alone or, if `busy`, from one request's end to the next's.
        busy: Whether every core was kept busy with requests of its own.
        context: Where a language model wrote tokens, their mean context. `seconds` is then one token's.
        measure: What was read off, such as `latency_ms`. Shown in results.
        place: Where it was written down, for messages.
    """

    name: str
    models: Sequence[Workload]
    seconds: float
    _: KW_ONLY
    busy: bool = False
    context: int | None = None
    measure: str = ""
    place: str = ""

    def __post_init__(self) -> None:
        models = self.models
        if not (isinstance(models, list | tuple) and models and all(isinstance(m, Workload) for m in models)):
            raise InputError("a timing's models must be a list of Workload, such as [load_model('resnet50')]")
        if self.context is not None:
            context = whole_number("context", self.context, 2, 2 * MAX_TOKENS)
            models = [at_length(_language_model(model), 1, context - 1) for model in models]
        object.__setattr__(self, "models", tuple(models))
        object.__setattr__(self, "seconds", positive_number("seconds", self.seconds))
        object.__setattr__(self, "busy", true_or_false("busy", self.busy))
        usual = "tokens_per_s" if self.context else "fps" if self.busy else "latency_ms"
        object.__setattr__(self, "measure", self.measure or usual)

    @property
    def short_name(self) -> str:
        """Its name without the folders of a file."""
        file, colon, options = self.name.partition(":")
        return Path(file).name + colon + options


def read_timings(path: PathLike) -> list[Timing]:
    """The timings in the CSV file `path`. docs/calibration.md gives the format."""
    header = _header(path)
    rows = list(header.full_rows())
    if len(rows) > MAX_TIMINGS:
        raise header.table.error(rows[MAX_TIMINGS].line, f"more than the limit of {MAX_TIMINGS} rows")
    numbers = NumberReader(header.table, [at for name, at in header.columns.items() if name != "model"])
    timings = [timing for row in rows for timing in _row_timings(header, numbers, row)]
    for notice in header.table.notices:
        notify(notice)
    return timings


def _header(path: PathLike) -> Header:
    table = migrated_table(path, read_text(path), _FORMAT, fewest_columns=2)
    headers = header_candidates(table, _SPELLINGS, fewest_columns=1)
    if not headers:
        raise table.error(
            table.head[0].line, "timings need a header such as 'model, latency_ms' or 'model, fps'"
        )
    header = headers[0]
    for index, cell in header.others.items():
        if cell.lower() in ("latency", "time"):
            raise table.error(header.line, f"{cell} needs its unit: {' or '.join(_LATENCIES)}", index)
    header.refuse_others()
    header.accept(["model"])
    if header.columns.keys().isdisjoint(_MEASURES) or header.columns.keys() >= _LATENCIES.keys():
        wanted = "latency_ms, or of fps, or one of each; for language models, ttft_ms or tokens_per_s"
        raise table.error(header.line, f"the header needs one column of {wanted}")
    for measure in header.columns.keys() & _LENGTHS:
        if not header.columns.keys() >= {*_LENGTHS[measure]}:
            raise table.error(
                header.line, f"{measure} needs the lengths too: add {' and '.join(_LENGTHS[measure])}"
            )
    return header


def _row_timings(header: Header, numbers: NumberReader, row: TextRow) -> Iterator[Timing]:
    table, name = header.table, label_from(header.cell(row, "model"))
    if not name:
        raise table.error(row.line, "model is empty", header.columns["model"])
    given = [measure for measure in _MEASURES if header.cell(row, measure)]
    if not given:
        wanted = " or ".join(column for column in header.columns if column in _MEASURES)
        raise table.error(row.line, f"the row has no {wanted}")
    filled = [index for column, index in header.columns.items() if column != "model" and row.cell(index)]
    header.refuse_split_number(row, max(filled))
    place = f"{table.path}, line {row.line}"
    with errors_at(place):
        model = one_model(located_model(Path(table.path).parent, name))
    for measure in given:
        value = float(numbers.real(row, header.columns[measure], measure))
        lengths = [numbers.whole(row, header.columns[key], key) for key in _LENGTHS.get(measure, ())]
        with errors_at(place):
            whole_number("a length", max(lengths, default=1), high=MAX_TOKENS)
            if measure == "ttft_ms":
                prompt = at_length(_language_model(model), lengths[0], 0)
                yield Timing(name, [prompt], value * 1e-3, measure=measure, place=place)
            elif measure == "tokens_per_s":  # a token's time grows evenly with its context
                context = lengths[0] + (lengths[1] + 1) // 2
                yield Timing(name, [model], 1 / value, context=context, measure=measure, place=place)
            else:
                seconds = 1 / value if measure == "fps" else value * _LATENCIES[measure]
                yield Timing(name, [model], seconds, busy=measure == "fps", place=place)


def _language_model(model: Workload) -> Workload:
    if model.decoder is None:
        raise InputError(f"{model.name} writes no text, so it has no tokens to time; name a config.json")
    return model
