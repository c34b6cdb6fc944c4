"""The process that runs a model in ONNX Runtime: `python worker.py FOLDER MAX_BYTES`. See runtime.py.

It imports nothing of the project, so that it starts quickly. The runtime gets the model as bytes with every
weight inside, and so has no file to open.
"""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import Message
from onnx import helper, numpy_helper

MAX_WEIGHT_BYTES = 2**31 - 2**26  # protobuf holds 2 GiB, and the graph needs some


def tensors_in(message: Any) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from tensors_in(child)


def stored_bytes(tensor: onnx.TensorProto) -> int:
    """Elements under 8 bits are packed, so the size is taken from eight of them."""
    eight = numpy_helper.from_array(np.zeros(8, helper.tensor_dtype_to_np_dtype(tensor.data_type)))
    return -(-math.prod(tensor.dims) * len(eight.raw_data) // 8)


def fill_weights(model: onnx.ModelProto, path: Path, note: str) -> list[str]:
    """Put the values into every tensor. Returns the files for which zeros stand in."""
    tensors, absent = list(tensors_in(model)), set()
    if sum(max(0, stored_bytes(tensor)) for tensor in tensors) > MAX_WEIGHT_BYTES:
        raise ValueError("its weights are past the limit of 2 GiB")
    # A download cache links the model and its weights into one other folder.
    folders = path.parent.resolve(), path.resolve().parent
    for tensor in tensors:
        if tensor.doc_string.startswith(note):
            name, (offset, size) = tensor.name, map(int, tensor.doc_string.removeprefix(note).split())
            tensor.ParseFromString(read_part(path, offset, size))
            tensor.name = name
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            place = {entry.key: entry.value for entry in tensor.external_data}
            file, size = (path.parent / place["location"]).resolve(), max(0, stored_bytes(tensor))
            if any(map(file.is_relative_to, folders)) and file.is_file():
                tensor.raw_data = read_part(file, int(place.get("offset", 0)), size)
            else:
                tensor.raw_data = bytes(size)
                absent.add(place["location"])
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return sorted(absent)


def read_part(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as stream:
        stream.seek(offset)
        part = stream.read(size)
    if len(part) != size:
        raise ValueError(f"{path.name} is cut off")
    return part


def run(folder: Path) -> dict[str, Any]:
    job = json.loads((folder / "job.json").read_text())
    model = onnx.ModelProto.FromString((folder / "probe.onnx").read_bytes())
    absent = fill_weights(model, Path(job["model"]), job["note"])
    with np.load(folder / "example.npz") as arrays:
        inputs = {name: arrays[f"arr_{index}"] for index, name in enumerate(job["given"])}
    types = {
        entry.name: helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
        for entry in model.graph.input
    }
    content = model.SerializeToString()
    del model
    options = onnxruntime.SessionOptions()
    # The optimiser and the memory planner would rely on the inferred shapes that are in doubt.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = options.enable_mem_pattern = options.enable_cpu_mem_arena = False
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # reads shapes at once, then frees
    options.intra_op_num_threads = 1  # the order of sums, and so a rounded size, is then the same everywhere
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_seed(0)
    session = onnxruntime.InferenceSession(
        content, options, ["CPUExecutionProvider"], read_config_from_model=False
    )
    for name, shape in job["made_up"].items():
        inputs[name] = getattr(np, job["filling"])(shape, str if types[name].kind == "O" else types[name])
    return {"shapes": [shape.tolist() for shape in session.run(None, inputs)], "absent": absent}


def main(folder: Path, max_bytes: int) -> None:
    if sys.platform == "linux":
        import resource

        inherited = [limit for limit in resource.getrlimit(resource.RLIMIT_DATA) if limit >= 0]
        max_bytes = min([max_bytes, *inherited])
        resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        answer = run(folder)
    except Exception as error:  # the runtime's kinds share no base
        text = str(error)
        if isinstance(error, MemoryError) or "bad_alloc" in text or "allocate memory" in text:
            text = f"it passed the limit of {max_bytes / 2**30:g} GiB of memory"
        answer = {"error": text}
    (folder / "answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
