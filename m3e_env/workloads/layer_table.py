"""Our own workload CSV: one layer a row, under named columns, and then perhaps one operator a row."""

import contextlib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from m3e_env.base.errors import InputError, errors_at, unknown_name
from m3e_env.files.documents import Format, only_additions
from m3e_env.files.predecessors import PredecessorNames
from m3e_env.files.storage import PathLike
from m3e_env.files.table import (
    Header,
    NumberReader,
    TextRow,
    TextTable,
    header_candidates,
    label_from,
    write_marked_table,
)
from m3e_env.files.text import shown
from m3e_env.workloads.layer import (
    KINDS,
    PRECISION_FIELDS,
    Edge,
    Layer,
    has_weights_by_default,
    transposed_layer,
)
from m3e_env.workloads.operators import Operator, Tensor, output_of

_PAIRS = ("input", "filter", "stride", "padding", "dilation", "output_padding", "output")
_SIZES = ("out_channels", "in_channels", *_PAIRS, "groups", "batch", "m", "n", "k", *PRECISION_FIELDS)
_WINDOW = ("stride", "padding", "dilation", "groups", "batch")
_COLUMNS_OF = {  # each kind's required columns, then its optional ones
    "conv": (("out_channels", "in_channels", "input", "filter"), _WINDOW),
    "depthwise": (("in_channels", "input", "filter"), ("out_channels", *_WINDOW)),
    "transposed": (("out_channels", "in_channels", "input", "filter"), ("output_padding", *_WINDOW)),
    "fc": (("out_channels", "in_channels"), ("batch",)),
    "gemm": (("m", "n", "k"), ("groups", "batch")),
}
# A row that states its output is a Layer field by field, whatever its kind.
_STATED = (("out_channels", "in_channels", "input", "filter", "output"), _WINDOW)
WORKLOAD_FORMAT = Format("m3e-workload", (only_additions, only_additions))
_GRAPH_COLUMNS = ("operator", "layer", "reads", "returned")
_COLUMNS = (
    *("name", "tenant", "position", "kind"),
    *_SIZES,
    "has_weights",
    "predecessors",
    *_GRAPH_COLUMNS,
    "notice",
)
# An operator's row has these too: its tensor's sizes, and the fields of its window.
_TENSOR_COLUMNS = ("out_channels", "output", "batch", "activation_bits")
_WINDOW_FIELDS = {"filter": "window", "stride": "stride", "padding": "padding"}
_OPERATOR_COLUMNS = {"name", "notice", *_GRAPH_COLUMNS, *_TENSOR_COLUMNS, *_WINDOW_FIELDS}
_ANSWERS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}
_SPELLINGS = {**{column: column for column in _COLUMNS}, "predecessor": "predecessors"}


class LayerTable(NamedTuple):
    """What the file holds. `edges` is None if it has no column for them."""

    layers: Sequence[Layer]
    notices: Sequence[str] = ()
    edges: Sequence[Edge] | None = None
    operators: Sequence[Operator] = ()


def find_layer_header(table: TextTable) -> Header | None:
    for header in header_candidates(table, _SPELLINGS):
        named = header.columns.keys()
        # Unlike SCALE-Sim's, which would skip these columns.
        is_gemm = named >= {"m", "n", "k"} and named & {"kind", "tenant", "groups", "predecessors"}
        if is_gemm or named & {"in_channels", "out_channels", "input", "filter"}:
            return header
    return None


def read_layer_table(header: Header) -> LayerTable:
    table = header.table
    header.refuse_others()
    header.accept(["kind"])
    numbers = NumberReader(table, [index for name, index in header.columns.items() if name in _SIZES])
    stem = Path(table.path).stem
    positions: Counter[str] = Counter()
    layers, listed, notices, operator_rows, no_tenant = [], [], [], [], []
    for row in header.full_rows():
        if notice := header.cell(row, "notice"):
            notices.append(label_from(notice))
        if header.cell(row, "operator"):
            operator_rows.append(row)
            continue
        kind = header.cell(row, "kind").lower()
        if kind not in KINDS:
            raise table.error(row.line, unknown_name("kind of layer", kind, KINDS), header.columns["kind"])
        _refuse_filled(header, row, _GRAPH_COLUMNS, "a row without an operator")
        sizes = _sizes(header, numbers, row, kind)
        sizes["has_weights"] = _answer(header, row, "has_weights")
        name, tenant = label_from(header.cell(row, "name")), label_from(header.cell(row, "tenant"))
        if not tenant:
            tenant = stem
            no_tenant.append(row.line)
        position = positions[tenant]
        if header.cell(row, "position"):
            position = numbers.whole(row, header.columns["position"], "position", low=0)
        try:
            layers.append(_layer_from(kind, {**sizes, "name": name, "tenant": tenant, "position": position}))
        except InputError as error:
            raise table.error(row.line, error) from error
        positions[tenant] += 1
        if cell := header.cell(row, "predecessors"):
            listed.append((len(layers) - 1, row.line, cell))
    if not layers:
        raise table.error(header.line, "no row is a layer; each of those has a kind, and no operator")
    table.note_doubtful_tenants(positions, no_tenant)
    edges = _edges(header, layers, listed) if "predecessors" in header.columns else None
    return LayerTable(layers, notices, edges, _operators(header, numbers, operator_rows, layers))


def _answer(header: Header, row: TextRow, column: str) -> bool | None:
    answer = header.cell(row, column).lower()
    if answer and answer not in _ANSWERS:
        cause = f"{column} must be yes or no, not {shown(answer)}"
        raise header.table.error(row.line, cause, header.columns[column])
    return _ANSWERS.get(answer)


def _refuse_filled(header: Header, row: TextRow, columns: Iterable[str], subject: str) -> None:
    for name in columns:
        if header.cell(row, name):
            cause = f"{subject} has no {name}; leave it empty"
            raise header.table.error(row.line, cause, header.columns[name])


def _operators(
    header: Header, numbers: NumberReader, rows: list[TextRow], layers: list[Layer]
) -> list[Operator]:
    names = [label_from(header.cell(row, "name")) for row in rows]
    readable, operators = PredecessorNames(names, [""] * len(names)), []
    unused = [name for name in header.columns if name not in _OPERATOR_COLUMNS]
    for index, row in enumerate(rows):
        _refuse_filled(header, row, unused, "an operator's row")
        sizes = {
            name: _size(header, numbers, row, name)
            for name in ("layer", *_TENSOR_COLUMNS, *_WINDOW_FIELDS)
            if header.cell(row, name)
        }
        fields = {field: sizes[column] for column, field in _WINDOW_FIELDS.items() if column in sizes}
        fields |= {"layer": sizes.get("layer"), "is_output": bool(_answer(header, row, "returned"))}
        with errors_at(f"{header.table.path}, line {row.line}"):
            kind = header.cell(row, "operator").lower()
            inputs = readable.read(index, header.cell(row, "reads"))
            operators.append(Operator(kind, _tensor(sizes, layers), inputs, name=names[index], **fields))
    return operators


def _size(header: Header, numbers: NumberReader, row: TextRow, name: str) -> Any:
    return (numbers.pair if name in _PAIRS else numbers.whole)(row, header.columns[name], name, _lowest(name))


def _tensor(sizes: dict[str, Any], layers: list[Layer]) -> Tensor:
    if sizes.get("layer", 0) >= len(layers):
        raise InputError(f"layer {sizes['layer']} is past the last one, {len(layers) - 1}")
    if "out_channels" in sizes:
        height, width = sizes.get("output", (1, 1))
        return Tensor(
            sizes["out_channels"], height, width, sizes.get("batch", 1), sizes.get("activation_bits")
        )
    if "layer" not in sizes or sizes.keys() & set(_TENSOR_COLUMNS):
        raise InputError("an operator needs out_channels, unless it writes just its layer's output")
    return output_of(layers[sizes["layer"]])


def _sizes(header: Header, numbers: NumberReader, row: TextRow, kind: str) -> dict[str, Any]:
    states_output = bool(header.cell(row, "output"))
    required, optional = _columns_of(kind, states_output=states_output)
    subject = f"a {kind} layer{' with an output' * states_output}"
    sizes: dict[str, Any] = {}
    for name, column in header.columns.items():
        if name not in _SIZES or not row.cell(column):
            continue
        low, size = _lowest(name), _size(header, numbers, row, name)
        if name in required or name in optional:
            sizes[name] = size
        elif size not in (low, (low, low)):  # the lowest value changes nothing, so a filled column is fine
            raise header.table.error(row.line, f"{subject} has no {name}; leave it empty", column)
    for name in required:
        if name not in sizes:
            raise header.table.error(row.line, f"{subject} needs {name}", header.columns.get(name))
    return sizes


def _edges(header: Header, layers: list[Layer], listed: list[tuple[int, int, str]]) -> list[Edge]:
    """`listed` has the index, the line and the cell of each layer that names predecessors."""
    tenants = [layer.tenant for layer in layers]
    if not listed and len(layers) > 1:
        header.table.note(
            "no layer has predecessors, so all are independent; for a chain, remove that column"
        )
    names, edges = PredecessorNames([layer.name for layer in layers], tenants), []
    for index, line, cell in listed:
        try:
            edges += [(first, index) for first in names.read(index, cell)]
        except InputError as error:
            raise header.table.error(line, error, header.columns["predecessors"]) from error
    return edges


def _columns_of(kind: str, *, states_output: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A row's required columns, then its optional ones."""
    required, optional = _STATED if states_output else _COLUMNS_OF[kind]
    return required, (*optional, *PRECISION_FIELDS)


def _lowest(column: str) -> int:
    return 0 if column.endswith("padding") or column == "layer" else 1


def _layer_from(kind: str, fields: dict[str, Any]) -> Layer:
    if kind == "fc" or "output" in fields:
        return Layer(kind, **fields)
    if kind == "gemm":
        return Layer.gemm(**fields)
    if kind == "transposed":
        return transposed_layer(**fields)
    if kind == "depthwise":
        channels = fields["in_channels"]
        fields = {"out_channels": channels, "groups": channels, **fields}
        if fields["groups"] != channels:
            raise InputError(f"a depthwise layer has one group a channel ({channels}); leave groups empty")
    return Layer.conv(**fields)


def write_layer_table(path: PathLike, table: LayerTable) -> None:
    rows = [*_rows(table.layers, list(table.notices), table.edges or ()), *_operator_rows(table)]
    used = set().union(*rows)
    header = [column for column in _COLUMNS if column in used]
    write_marked_table(path, WORKLOAD_FORMAT, header, ([row.get(name) for name in header] for row in rows))


def _rows(layers: Sequence[Layer], notices: list[str], edges: Sequence[Edge]) -> Iterator[dict[str, object]]:
    names, tenants = [_as_read(layer.name) for layer in layers], [_as_read(layer.tenant) for layer in layers]
    cells = PredecessorNames(names, tenants).cells(edges)
    if len(notices) > len(layers):
        notices[len(layers) - 1 :] = ["; ".join(notices[len(layers) - 1 :])]
    positions: Counter[str] = Counter()
    for index, layer in enumerate(layers):
        row: dict[str, object] = {"name": names[index], "tenant": tenants[index], "kind": layer.kind}
        row |= _cells(_sizes_of(layer))
        if layer.has_weights != has_weights_by_default(layer):
            row["has_weights"] = "yes" if layer.has_weights else "no"
        if layer.position != positions[tenants[index]]:
            row["position"] = layer.position
        positions[tenants[index]] += 1
        if index < len(notices):
            row["notice"] = notices[index]
        yield row | {"predecessors": cells[index]}


def _operator_rows(table: LayerTable) -> Iterator[dict[str, object]]:
    names = [_as_read(operator.name) for operator in table.operators]
    edges = [(source, index) for index, each in enumerate(table.operators) for source in each.inputs]
    cells = PredecessorNames(names, [""] * len(names)).cells(edges)
    for operator, name, reads in zip(table.operators, names, cells, strict=True):
        tensor = operator.tensor
        sizes = {column: getattr(operator, field) for column, field in _WINDOW_FIELDS.items()}
        if operator.layer is None or tensor != output_of(table.layers[operator.layer]):
            sizes |= {"out_channels": tensor.channels, "output": (tensor.height, tensor.width)}
            sizes |= {"batch": tensor.batch, "activation_bits": tensor.bits}
        stated = {
            column: size for column, size in sizes.items() if not _is_default(column, size, ("out_channels",))
        }
        row = {"name": name, "operator": operator.kind, "layer": operator.layer, "reads": reads}
        yield row | _cells(stated) | {"returned": "yes" * operator.is_output}


def _as_read(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())


def _cells(sizes: dict[str, Any]) -> dict[str, object]:
    return {
        column: size if column not in _PAIRS else size[0] if size[0] == size[1] else "{}x{}".format(*size)
        for column, size in sizes.items()
    }


def _is_default(column: str, value: object, required: tuple[str, ...]) -> bool:
    low = _lowest(column)
    return value is None or (column not in required + PRECISION_FIELDS and value in (low, (low, low)))


def _sizes_of(layer: Layer) -> dict[str, Any]:
    """The values from which `_layer_from` makes this layer. The output is stated only where it must be."""
    usual = _values(layer, states_output=False)
    labels = {"name": layer.name, "tenant": layer.tenant, "position": layer.position}
    labels["has_weights"] = layer.has_weights
    with contextlib.suppress(InputError):
        if _layer_from(layer.kind, usual | labels) == layer:
            return usual
    return _values(layer, states_output=True)


def _values(layer: Layer, *, states_output: bool) -> dict[str, Any]:
    required, optional = _columns_of(layer.kind, states_output=states_output)
    product = {
        "m": layer.input[0],
        "n": layer.out_channels // layer.groups,
        "k": layer.in_channels // layer.groups,
    }
    values = {column: product.get(column, getattr(layer, column, None)) for column in (*required, *optional)}
    return {column: value for column, value in values.items() if not _is_default(column, value, required)}
