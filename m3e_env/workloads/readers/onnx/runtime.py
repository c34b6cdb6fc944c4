"""True shapes, from one run in ONNX Runtime.

The run has a process of its own, so that its memory and time can be limited and a crash is only an error.
"""

import importlib.util
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from m3e_env.base.errors import InputError, import_extra
from m3e_env.files.storage import PathLike
from m3e_env.workloads.readers.onnx.file import PLACE_NOTE
from m3e_env.workloads.readers.onnx.inputs import Arrays
from m3e_env.workloads.readers.onnx.nodes import stored_in, tensors_read
from m3e_env.workloads.readers.onnx.shapes import Inference
from m3e_env.workloads.readers.products import Shape

MAX_RUN_BYTES = 8 * 2**30
MAX_RUN_SECONDS = 600
_TENSOR_DOMAINS = ("", "ai.onnx", "com.microsoft")


class Observed(NamedTuple):
    shapes: dict[str, Shape]
    made_up_inputs: list[str]
    filling: str  # of those inputs: "zeros" or "ones"
    absent_files: list[str]  # of weights, for which zeros stood in


def run_once(
    path: PathLike, model: onnx.ModelProto, static: Inference, example: Arrays, wanted: list[str]
) -> Observed:
    """Run as much of the graph as gives the `wanted` tensors, and note the others' shapes on the way."""
    if importlib.util.find_spec("onnxruntime") is None:  # only the worker has to load it
        import_extra("onnxruntime", "onnx", "running it")
    leading = _leading_to(wanted, static.nodes)
    wanted = list(
        dict.fromkeys([*wanted, *(name for name in _passed_on(leading) if name not in static.known)])
    )
    probe = _probe(model, leading, wanted)
    inputs = [entry.name for entry in probe.graph.input]
    if unsized := [name for name in inputs if name not in static.known]:
        raise InputError(f"the input {unsized[0][:80]!r} has no shape")
    given = [name for name in inputs if name in example]
    made_up = {name: static.known[name] for name in inputs if name not in example}
    job = {"model": str(Path(path).absolute()), "note": PLACE_NOTE, "given": given, "made_up": made_up}
    with tempfile.TemporaryDirectory(prefix="m3e-onnx-") as name:
        folder = Path(name)
        (folder / "probe.onnx").write_bytes(probe.SerializeToString())
        np.savez(folder / "example.npz", *(example[name] for name in given))
        # A speed, a length or a mask may not be zero. Older runtimes die of it, so each try has a process.
        for filling in ("zeros", "ones") if made_up else ("zeros",):
            (folder / "job.json").write_text(json.dumps({**job, "filling": filling}, default=str))
            answer = _run_worker(folder)
            if "error" not in answer:
                break
    if "error" in answer:
        raise InputError(" ".join(answer["error"].split())[-400:])
    shapes = dict(zip(wanted, map(tuple, answer["shapes"]), strict=True))
    return Observed(shapes, list(made_up), filling, answer["absent"])


def _run_worker(folder: Path) -> dict:
    worker = Path(__file__).with_name("worker.py")
    command = [sys.executable, "-P", str(worker), str(folder), str(MAX_RUN_BYTES)]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=MAX_RUN_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise InputError(f"it passed the limit of {MAX_RUN_SECONDS} s") from error
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        return {"error": f"it crashed with status {done.returncode} {last_words}"}
    return dict(json.loads((folder / "answer.json").read_text()))


def _leading_to(wanted: list[str], nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    needed, kept = set(wanted), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(tensors_read(node))
    return kept[::-1]


def _passed_on(nodes: list[onnx.NodeProto]) -> list[str]:
    """What the nodes read and is sure to be a tensor, since a sequence has no shape to ask for."""
    return [
        name
        for node in nodes
        if not (
            re.search("Sequence|Optional|Identity|If|Loop|Scan", node.op_type)
            or node.domain not in _TENSOR_DOMAINS
        )
        for name in filter(None, node.input)
    ]


def _probe(model: onnx.ModelProto, nodes: list[onnx.NodeProto], wanted: list[str]) -> onnx.ModelProto:
    """A model whose outputs are the shapes of `wanted`. It declares no size, so none is taken on trust."""
    needed = set(wanted).union(*map(tensors_read, nodes))
    outputs = [f"m3e.shape/{index}" for index in range(len(wanted))]
    readers = [
        helper.make_node("Shape", [name], [output]) for name, output in zip(wanted, outputs, strict=True)
    ]
    dense = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    sparse = [tensor for tensor in model.graph.sparse_initializer if tensor.values.name in needed]
    needed -= stored_in(model.graph)
    graph = helper.make_graph(
        [*nodes, *readers],
        "probe",
        [entry for entry in model.graph.input if entry.name in needed],
        [helper.make_tensor_value_info(name, onnx.TensorProto.INT64, None) for name in outputs],
        dense,
        sparse_initializer=sparse,
    )
    for entry in graph.input:
        for axis in entry.type.tensor_type.shape.dim:
            axis.Clear()
    imports = {entry.domain: entry for part in (*model.functions, model) for entry in part.opset_import}
    # Runtimes refuse a newer version of the format, even where the model uses nothing of it.
    return helper.make_model(graph, ir_version=10, opset_imports=imports.values(), functions=model.functions)
