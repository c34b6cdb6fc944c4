"""The sizes of an ONNX graph's inputs, from the user's dimensions and example."""

import os
import re
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from m3e_env.base.checks import check_memory, whole_number
from m3e_env.base.errors import InputError, errors_at, unknown_name
from m3e_env.workloads.readers.onnx.nodes import stored_in

Arrays = dict[str, np.ndarray]
EXAMPLE_HINT = "give an example, as in model.onnx:example=inputs.npz or read_workload's example_input="


def set_inputs(graph: onnx.GraphProto, dimensions: Mapping[str, int], example: Any) -> Arrays:
    """Write the sizes into the graph's declarations, and return the example's arrays by input."""
    stored = stored_in(graph)
    inputs = {entry.name: entry.type.tensor_type for entry in graph.input if entry.name not in stored}
    symbols = _name_symbols(inputs)
    for name, size in dimensions.items():
        if not symbols:
            raise InputError(f"all its sizes are fixed, so {str(name)[:80]!r} cannot be set; export it again")
        if name not in symbols:
            raise unknown_name("symbolic dimension", name, symbols)
        whole_number(f"the dimension {name}", size, low=0)
    sizes, arrays = dict(dimensions), {}
    for name, values in _by_name(example, list(inputs)).items():
        if name not in inputs:
            raise unknown_name("input in the example", name, map(str, inputs))
        with errors_at(f"the example's {name[:80]!r}"):
            arrays[name] = _typed(values, inputs[name].elem_type)
            _take_sizes(arrays[name].shape, inputs[name], sizes)
    if unset := [name[:80] for name in symbols if name not in sizes][:20]:
        options = "".join(f":{name}=1" for name in unset)
        raise InputError(
            f"its symbolic dimensions {', '.join(map(repr, unset))} are not set; write them after the path, "
            f"as in model.onnx{options}, or pass dimensions= to read_workload, or {EXAMPLE_HINT}"
        )
    for entry in (*graph.input, *graph.value_info, *graph.output):
        for axis in entry.type.tensor_type.shape.dim:
            if axis.dim_param in sizes:
                axis.dim_value = int(sizes[axis.dim_param])
    return arrays


def _name_symbols(inputs: Mapping[str, Any]) -> list[str]:
    """The inputs' open dimensions. One without a name is called after its input and axis."""
    symbols = []
    for name, kind in inputs.items():
        for index, axis in enumerate(kind.shape.dim):
            if not axis.HasField("dim_value") or axis.dim_value < 0:
                if axis.dim_param in ("", "?"):
                    axis.dim_param = re.sub(r"\W", "_", f"{name}_{index}")
                symbols.append(str(axis.dim_param))
    return list(dict.fromkeys(symbols))


def _by_name(example: Any, names: list[str]) -> Mapping[str, Any]:
    if example is None:
        return {}
    if isinstance(example, str | os.PathLike):
        with errors_at(example):
            return _read_arrays(example)
    if isinstance(example, Mapping):
        return example
    values = example if type(example) is tuple else (example,)
    if len(values) > len(names):
        raise InputError(f"the example has {len(values)} arrays, but its inputs are {names[:20]}")
    return dict(zip(names, values, strict=False))


def _read_arrays(path: str | os.PathLike[str]) -> Arrays:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_memory("the example", size, "use a smaller one")
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror or error})") from error
    except Exception as error:  # zipfile, zlib and NumPy each have their own kinds
        raise InputError(
            "not an .npz file of plain arrays; write it with numpy.savez(path, input_name=array, ...)"
        ) from error


def _typed(values: Any, element_type: int) -> np.ndarray:
    try:
        dtype = helper.tensor_dtype_to_np_dtype(element_type)
        given = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        with np.errstate(all="ignore"):
            array = given.astype(str if dtype.kind == "O" else dtype)
    except (KeyError, TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"not an array of the input's type ({str(error)[:200]})") from error
    if dtype.kind in "iub" and not np.array_equal(array, given):
        raise InputError(f"its values do not fit the input's type, {dtype}")
    return array


def _take_sizes(shape: tuple[int, ...], kind: Any, sizes: dict[str, int]) -> None:
    if not kind.HasField("shape"):
        kind.shape.CopyFrom(helper.make_tensor_type_proto(kind.elem_type, shape).tensor_type.shape)
    axes = kind.shape.dim
    for axis, size in zip(axes, shape, strict=False):
        if axis.dim_param:
            sizes.setdefault(axis.dim_param, size)
    if shape != tuple(sizes.get(axis.dim_param, axis.dim_value) for axis in axes):
        wanted = ", ".join(
            f"{axis.dim_param}={sizes.get(axis.dim_param, '?')}" if axis.dim_param else str(axis.dim_value)
            for axis in axes
        )
        raise InputError(f"its shape is {shape}, but the model takes ({wanted[:200]})")
