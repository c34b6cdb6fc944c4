"""One entry to every reader, chosen by the source's content."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from m3e_env.base.errors import InputError, import_extra, notify
from m3e_env.files.storage import PathLike
from m3e_env.workloads.precision import with_precision
from m3e_env.workloads.readers.onnx.file import is_onnx
from m3e_env.workloads.readers.text import read_text_workload
from m3e_env.workloads.workload import Workload

if TYPE_CHECKING:
    import torch


def read_workload(
    source: "PathLike | torch.nn.Module",
    *,
    dimensions: Mapping[str, int] | None = None,
    example_input: Any = None,
    bits: int | None = None,
    weight_bits: int | None = None,
    activation_bits: int | None = None,
    psum_bits: int | None = None,
) -> Workload:
    """The layers of a file or a torch module, and the edges between them.

    Args:
        source: An ONNX file, a text file, or a torch module, which is run once.
        dimensions: An ONNX model's symbolic sizes, by name.
        example_input: For a module, a tensor, a tuple of arguments or a dict of keyword arguments. For an
            ONNX model, an array, a tuple of them, a dict by input name or the path of an .npz file.
        bits: The default of both `weight_bits` and `activation_bits`.
        weight_bits: The bits of one weight.
        activation_bits: The bits of one input or finished output.
        psum_bits: The bits of one partial sum.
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
        workload, bits=bits, weight_bits=weight_bits, activation_bits=activation_bits, psum_bits=psum_bits
    )


def read_file(
    path: PathLike, dimensions: Mapping[str, int] | None = None, example_input: Any = None
) -> Workload:
    if not isinstance(dimensions, Mapping | None):
        raise InputError('dimensions must be a dict of names and sizes, such as {"batch": 4}')
    if is_onnx(path):
        import_extra("onnx", "onnx", f"reading {path}")
        from m3e_env.workloads.readers.onnx.reader import read_onnx

        return read_onnx(path, dimensions or {}, example_input)
    if example_input is not None and Path(path).suffix.lower() != ".onnx":
        raise InputError(f"{path}: example_input is for torch modules and ONNX files, and this is neither")
    try:
        workload = read_text_workload(path)
    except InputError as error:
        if Path(path).suffix.lower() == ".onnx" and os.path.isfile(path):  # noqa: PTH113 (it never raises)
            raise InputError(
                f"{path}: not an ONNX model (empty, damaged or a Git LFS pointer); export or copy it again"
            ) from error
        raise
    if dimensions:
        raise InputError(
            f"{path}: only ONNX files take options other than weight_bits, activation_bits, psum_bits and "
            "bits; this one states all its sizes"
        )
    return workload
