"""Every tensor's shape in an ONNX graph, worked out node by node.

ONNX's whole-graph inference loses track in exported transformers, which compute shapes at run time. Here
that arithmetic is evaluated on small tensors, and ONNX's rule for each single operator does the rest.
"""

import contextlib
import math
import re
import warnings
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from m3e_env.base.checks import whole_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.workloads.readers.operators import Shape

MAX_EVALUATED_ELEMENTS = 512
MAX_RANK = 32
_SHAPE_ARITHMETIC = {
    *("Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Concat", "ConstantOfShape", "Div", "Equal"),
    *("Expand", "Floor", "Gather", "Greater", "GreaterOrEqual", "Identity", "Less", "LessOrEqual", "Max"),
    *("Min", "Mod", "Mul", "Neg", "Not", "Or", "Range", "Reciprocal", "ReduceMax", "ReduceMin", "ReduceProd"),
    *("Reshape", "Slice", "Split", "Sqrt", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"),
}


def operator_name(node: onnx.NodeProto) -> str:
    return str(node.op_type) if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


class Shapes:
    """Call `visit` on the graph's nodes in order; then `of` knows each one's inputs and outputs."""

    def __init__(self, model: onnx.ModelProto, dimensions: Mapping[str, int]) -> None:
        self.versions = {entry.domain: entry.version for entry in model.opset_import}
        self.versions.setdefault("", self.versions.pop("ai.onnx", 0))
        self.types: dict[str, onnx.TypeProto] = {}
        self.values: dict[str, onnx.TensorProto] = {}
        self.lost: dict[str, str] = {}  # why a tensor's shape is unknown
        graph = model.graph
        for tensor in graph.initializer:
            self._set_tensor(tensor.name, tensor)
        for sparse in graph.sparse_initializer:
            self.types[sparse.values.name] = helper.make_tensor_type_proto(
                sparse.values.data_type, sparse.dims
            )
        inputs = [entry for entry in graph.input if entry.name not in self.types]
        _check_dimensions(_name_symbols(inputs), dimensions)
        self.declared = {
            entry.name: _with_dimensions(entry.type, dimensions)
            for entry in (*graph.value_info, *graph.output, *inputs)
        }
        self.types |= {entry.name: self.declared[entry.name] for entry in inputs}

    def of(self, name: str) -> Shape:
        shape = _static_shape(self.types.get(name))
        if shape is None:
            cause = self.lost.get(name, "the graph does not give it; export the model again")
            raise InputError(f"the shape of {name[:80]!r} is unknown: {cause}")
        return shape

    def visit(self, node: onnx.NodeProto) -> None:
        inputs = [name for name in node.input if name]
        cause = "its output's size depends on the data, or is not declared"
        try:
            inferred = self._infer(node, inputs)
        except Exception as error:  # ONNX raises many kinds, and a shape that no layer needs is no fault
            inferred, cause = {}, " ".join(str(error).split())[:200]
            if not onnx.defs.has(str(node.op_type), str(node.domain)):
                cause = "not a standard operator; export the model before any runtime optimises it"
        here = f"it is lost at {operator_name(node)[:60]} {node.name[:80]!r} ({cause})"
        for name in filter(None, node.output):
            self.values.pop(name, None)
            options = [kind for kind in (inferred.get(name), self.declared.get(name)) if kind is not None]
            known = [kind for kind in options if _static_shape(kind) is not None]
            self.types[name] = next(iter(known + options), onnx.TypeProto())
            if not known:
                self.lost[name] = next((self.lost[source] for source in inputs if source in self.lost), here)
        if inferred:
            # A value that cannot be computed is only unknown, and `of` reports any shape that needed it.
            with contextlib.suppress(Exception):
                self._evaluate(node, inputs)

    def _infer(self, node: onnx.NodeProto, inputs: list[str]) -> dict[str, onnx.TypeProto]:
        if any(attribute.HasField("g") for attribute in node.attribute):
            raise InputError("subgraphs are not followed; export the model by tracing")
        domain = "" if node.domain == "ai.onnx" else node.domain
        schema = onnx.defs.get_schema(node.op_type, self.versions.get(domain, 0), domain)
        if missing := [name for name in inputs if name not in self.types]:
            raise InputError(f"no earlier node gives {missing[0]!r}")
        types = {name: self.types[name] for name in inputs}
        values = {name: self.values[name] for name in inputs if name in self.values}
        imports = [helper.make_opsetid(*entry) for entry in self.versions.items()]
        return shape_inference.infer_node_outputs(schema, node, types, values, opset_imports=imports)

    def _evaluate(self, node: onnx.NodeProto, inputs: list[str]) -> None:
        operator = operator_name(node)
        if any(math.prod(self.of(name)) > MAX_EVALUATED_ELEMENTS for name in node.output):
            return
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if operator == "Constant" and "value" in attributes:
            self._set_tensor(node.output[0], attributes["value"])
            return
        if operator == "Constant":
            (value,) = attributes.values()
            results = [np.array(value, np.float32 if "float" in node.attribute[0].name else np.int64)]
        elif operator == "Shape":
            results = [
                np.array(self.of(inputs[0])[attributes.get("start") : attributes.get("end")], np.int64)
            ]
        elif operator == "Size":
            results = [np.array(math.prod(self.of(inputs[0])), np.int64)]
        elif operator in _SHAPE_ARITHMETIC and all(name in self.values for name in inputs):
            from onnx.reference import ReferenceEvaluator

            arrays = {name: numpy_helper.to_array(self.values[name]) for name in inputs}
            outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
            evaluator = ReferenceEvaluator(helper.make_graph([node], "", [], outputs), opsets=self.versions)
            with warnings.catch_warnings(action="ignore"):
                results = [np.asarray(result) for result in evaluator.run(None, arrays)]
        else:
            return
        for name, result in zip(node.output, results, strict=True):
            self._set_tensor(name, numpy_helper.from_array(result))

    def _set_tensor(self, name: str, tensor: onnx.TensorProto) -> None:
        self.types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        shape = _static_shape(self.types[name])
        if shape is None or math.prod(shape) > MAX_EVALUATED_ELEMENTS:
            return
        # External data is never opened. Values go through NumPy so that damaged ones stop here.
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            with contextlib.suppress(Exception):
                self.values[name] = numpy_helper.from_array(numpy_helper.to_array(tensor))


def _static_shape(kind: onnx.TypeProto | None) -> Shape | None:
    if kind is None or not kind.tensor_type.HasField("shape") or len(kind.tensor_type.shape.dim) > MAX_RANK:
        return None
    shape = tuple(axis.dim_value if axis.HasField("dim_value") else -1 for axis in kind.tensor_type.shape.dim)
    return None if any(size < 0 for size in shape) else shape


def _name_symbols(inputs: list[onnx.ValueInfoProto]) -> list[str]:
    """The inputs' open dimensions. One without a name is called after its input and axis."""
    symbols = []
    for entry in inputs:
        for index, axis in enumerate(entry.type.tensor_type.shape.dim):
            if not axis.HasField("dim_value") or axis.dim_value < 0:
                if axis.dim_param in ("", "?"):
                    axis.dim_param = re.sub(r"\W", "_", f"{entry.name}_{index}")
                symbols.append(str(axis.dim_param))
    return list(dict.fromkeys(symbols))


def _check_dimensions(symbols: list[str], dimensions: Mapping[str, int]) -> None:
    for name, size in dimensions.items():
        if not symbols:
            raise InputError(f"all its sizes are fixed, so {str(name)[:80]!r} cannot be set; export it again")
        if name not in symbols:
            raise unknown_name("symbolic dimension", name, symbols)
        whole_number(f"the dimension {name}", size, low=0)
    if unset := [name[:80] for name in symbols if name not in dimensions][:20]:
        example = "".join(f":{name}=1" for name in unset)
        raise InputError(
            f"its symbolic dimensions {', '.join(map(repr, unset))} are not set; write them after the path, "
            f"as in model.onnx{example}, or pass dimensions= to read_workload"
        )


def _with_dimensions(kind: onnx.TypeProto, dimensions: Mapping[str, int]) -> onnx.TypeProto:
    for axis in kind.tensor_type.shape.dim:
        if axis.dim_param in dimensions:
            axis.dim_value = int(dimensions[axis.dim_param])
    return kind
