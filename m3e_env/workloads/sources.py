"""One entry to every reader, chosen by the source's content."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from m3e_env.base.errors import InputError, errors_at, import_extra, notify
from m3e_env.files.storage import PathLike
from m3e_env.files.table import migrated_table
from m3e_env.files.text import read_text
from m3e_env.workloads.layer import Edge, Layer
from m3e_env.workloads.layer_table import WORKLOAD_FORMAT, LayerTable, find_layer_header, read_layer_table
from m3e_env.workloads.precision import with_precision
from m3e_env.workloads.readers.hugging_face.config import read_config
from m3e_env.workloads.readers.job_file import find_gamma_header, is_job_file, read_gamma, read_job_file
from m3e_env.workloads.readers.maestro import find_maestro_start, read_maestro
from m3e_env.workloads.readers.scalesim import find_scalesim_header, read_scalesim
from m3e_env.workloads.workload import Workload

if TYPE_CHECKING:
    import torch

_MODELS = {".onnx": "an ONNX", ".tflite": "a TFLite"}


def read_workload(
    source: "PathLike | torch.nn.Module",
    *,
    dimensions: Mapping[str, int] | None = None,
    example_input: Any = None,
    bits: int | None = None,
    weight_bits: int | None = None,
    activation_bits: int | None = None,
    psum_bits: int | None = None,
    kv_bits: int | None = None,
) -> Workload:
    """The layers of a file or a torch module, with their edges and its other operators.

    Args:
        source: An ONNX, TFLite or text file, a language model's `config.json` or its folder, or a torch
            module, which is run once.
        dimensions: An ONNX model's symbolic sizes, by name. For a `config.json`, `sequence_length` gives a
            prompt of that many tokens (128), and `context` one new token that sees that many.
        example_input: For a module, a tensor, a tuple of arguments or a dict of keyword arguments. For an
            ONNX model, an array, a tuple of them, a dict by input name or the path of an .npz file.
        bits: The default of both `weight_bits` and `activation_bits`.
        weight_bits: The bits of one weight.
        activation_bits: The bits of one input or finished output.
        psum_bits: The bits of one partial sum.
        kv_bits: The bits of one key or value of attention, in the cache too.
    """
    if isinstance(source, str | os.PathLike):
        workload = read_file(source, dimensions, example_input)
    # Whoever holds a module has imported torch already.
    elif "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module):
        if example_input is None or dimensions is not None:
            raise InputError("a torch module takes its sizes from example_input=, and no dimensions=")
        from m3e_env.workloads.readers.torch.reader import read_module

        workload = read_module(source, example_input)
    else:
        raise InputError(f"read_workload takes a path or a torch.nn.Module, not a {type(source).__name__}")
    for notice in workload.notices:
        notify(notice)
    return with_precision(
        workload,
        bits=bits,
        weight_bits=weight_bits,
        activation_bits=activation_bits,
        psum_bits=psum_bits,
        kv_bits=kv_bits,
    )


def read_file(
    path: PathLike, dimensions: Mapping[str, int] | None = None, example_input: Any = None
) -> Workload:
    if not isinstance(dimensions, Mapping | None):
        raise InputError('dimensions must be a dict of names and sizes, such as {"batch": 4}')
    path = _config_inside(path) or path
    found, suffix = _binary_format(path), Path(path).suffix.lower()
    if found == ".onnx":
        import_extra("onnx", "onnx", f"reading {path}")
        from m3e_env.workloads.readers.onnx.reader import read_onnx

        return read_onnx(path, dimensions or {}, example_input)
    if example_input is not None and suffix != ".onnx":
        raise InputError(f"{path}: example_input is for torch modules and ONNX files, and this is neither")
    if found == ".tflite":
        import_extra("tflite", "tflite", f"reading {path}")
        from m3e_env.workloads.readers.tflite import read_tflite

        workload = read_tflite(path)
    else:
        try:
            text = read_text(path)
            if suffix == ".json" or text.lstrip().startswith("{"):
                return read_config(Path(path), text, dimensions or {})
            workload = _read_layers(path, text)
        except InputError as error:
            if suffix in _MODELS and os.path.isfile(path):  # noqa: PTH113 (it never raises)
                cause = "(empty, damaged or a Git LFS pointer); export or copy it again"
                raise InputError(f"{path}: not {_MODELS[suffix]} model {cause}") from error
            raise
    if dimensions:
        raise InputError(
            f"{path}: only ONNX files and a config.json take options other than weight_bits, "
            "activation_bits, psum_bits, kv_bits and bits; this one states all its sizes"
        )
    return workload


def is_model_file(path: PathLike) -> bool:
    """Whether it is a model that no reader of tables should look into."""
    has_suffix = Path(path).suffix.lower() in (*_MODELS, ".json")
    return has_suffix or bool(_config_inside(path) or _binary_format(path))


def _config_inside(folder: PathLike) -> Path | None:
    config = Path(folder) / "config.json"
    return config if os.path.isfile(config) else None  # noqa: PTH113 (it never raises)


def _binary_format(path: PathLike) -> str | None:
    """The usual suffix of a file with this content."""
    try:
        if not Path(path).is_file():  # looking into a pipe would use up its first bytes
            return None
        with Path(path).open("rb") as stream:
            start = stream.read(8)
    except OSError:
        return None
    # ONNX begins with the tag of its version number, a control character that begins no text.
    return ".tflite" if start[4:] == b"TFL3" else ".onnx" if start[:1] == b"\x08" else None


def _read_layers(path: PathLike, text: str) -> Workload:
    if (start := find_maestro_start(text)) is not None:
        return read_maestro(path, text, start)
    table = migrated_table(path, text, WORKLOAD_FORMAT)
    ours, scalesim = find_layer_header(table), find_scalesim_header(table)
    of_jobs = False
    if ours and (not scalesim or len(ours.columns) >= len(scalesim.columns)):
        found = read_layer_table(ours)
    elif gamma := find_gamma_header(table):
        found = LayerTable(read_gamma(gamma))
    elif scalesim:
        found = LayerTable(read_scalesim(scalesim))
    elif of_jobs := is_job_file(table):
        found = LayerTable(read_job_file(table))
    else:
        raise table.error(
            next((row for row in table.head if not row.is_comment), table.head[0]).line,
            "not a known workload format, or cut off. It needs a header such as 'name, kind, out_channels, "
            "in_channels, input, filter', or SCALE-Sim's or GAMMA's, or rows of nine numbers, "
            "or MAESTRO's 'Network name {'",
        )
    layers, notices, edges, operators = found
    name = layers[0].tenant if len({layer.tenant for layer in layers}) == 1 else Path(path).stem
    edges = _tenant_chains(layers) if edges is None else edges
    with errors_at(path):
        return Workload(
            name, layers, (*notices, *table.notices), edges, operators=operators, is_job_file=of_jobs
        )


def _tenant_chains(layers: Sequence[Layer]) -> list[Edge]:
    edges, last = [], dict[str, int]()
    for index, layer in enumerate(layers):
        if layer.tenant in last:
            edges.append((last[layer.tenant], index))
        last[layer.tenant] = index
    return edges
