"""A workload from a TFLite (LiteRT) model. The file states every tensor's shape, and weights are not read."""

import mmap
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tflite

from m3e_env.base.errors import InputError, errors_at
from m3e_env.files.storage import PathLike
from m3e_env.workloads.readers import compound, products
from m3e_env.workloads.readers.graph import Operand
from m3e_env.workloads.readers.products import Shape
from m3e_env.workloads.readers.tally import Call, Tally
from m3e_env.workloads.workload import Workload

MAX_OPERATORS = 200_000
_MAX_DEPTH = 16
_MAX_RANK = 32
_DAMAGED = "not a whole TFLite model (cut off or damaged); convert or copy it again"
_FIX_SIZES = "convert it again with fixed input shapes"
_TYPES = tflite.TensorType
_BITS = {_TYPES.INT4: 4, _TYPES.INT8: 8, _TYPES.UINT8: 8, _TYPES.INT16: 16, _TYPES.UINT16: 16}
_NAMES = {number: name for name, number in vars(tflite.BuiltinOperator).items() if name.isupper()}
# The operators known to hold no MACs, by their kind for `Call.vector`.
_KIND_NAMES = {
    "elementwise": """
        ABS ADD ADD_N ATAN2 BITWISE_XOR CEIL COS DIV ELU EQUAL EXP FAKE_QUANT FLOOR FLOOR_DIV FLOOR_MOD GELU
        GREATER GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR
        LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL ONE_HOT POW PRELU RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1
        RIGHT_SHIFT ROUND RSQRT SELECT SELECT_V2 SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE SUB TANH
    """,
    "view": """
        BATCH_TO_SPACE_ND BITCAST BROADCAST_TO CONCATENATION DENSIFY DEPTH_TO_SPACE DILATE
        DYNAMIC_UPDATE_SLICE EXPAND_DIMS GATHER GATHER_ND MIRROR_PAD PACK PAD PADV2 RESHAPE REVERSE_SEQUENCE
        REVERSE_V2 SCATTER_ND SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE
        TRANSPOSE UNPACK
    """,
    "convert": "CAST DEQUANTIZE QUANTIZE",
    "constant": "ASSIGN_VARIABLE BROADCAST_ARGS CALL_ONCE FILL RANGE RANK SHAPE VAR_HANDLE ZEROS_LIKE",
    "input": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM READ_VARIABLE",
    "lookup": "EMBEDDING_LOOKUP",
    "pool": "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    "reduce": "ARG_MAX ARG_MIN MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM",
    "softmax": "LOG_SOFTMAX SOFTMAX",
    "normalize": "L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION",
    "resize": "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
    "unknown": """
        CUMSUM MULTINOMIAL NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SEGMENT_SUM SPARSE_TO_DENSE
        TFLite_Detection_PostProcess TOPK_V2 UNIQUE WHERE
    """,
}
_KINDS = {name: kind for kind, names in _KIND_NAMES.items() for name in names.split()}


class _Builtin(NamedTuple):
    """One operator of the file. An input that is absent has the shape ()."""

    name: str
    call: Call
    inputs: list[Operand]
    result: Operand
    entry: Any

    def options(self, kind: type) -> Any:
        options, table = kind(), self.entry.BuiltinOptions()
        if table is None:
            raise InputError("its options are missing; convert it again")
        options.Init(table.Bytes, table.Pos)
        return options


def read_tflite(path: PathLike) -> Workload:
    with errors_at(path), Path(path).open("rb") as stream:
        content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        tally = Tally(Path(path).stem, channels_last=True)
        try:
            _ModelReader(tflite.Model.GetRootAs(content), len(content), tally).read()
        except InputError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error) as error:
            raise InputError(_DAMAGED) from error
        return tally.workload()


class _ModelReader:
    def __init__(self, model: Any, size: int, tally: Tally) -> None:
        self.model, self.size, self.tally = model, size, tally
        self.operators_read = 0

    def read(self) -> None:
        tally, graph = self.tally, _item(self.model, "Subgraphs", 0)
        if (signatures := self.model.SignatureDefsLength()) > 1:
            tally.remarks.append(f"only the first of its {signatures} signatures is read")
        inputs = []
        for index in _numbers(graph.InputsAsNumpy()):
            name, open_axes = _name(graph, index), _numbers(graph.Tensors(index).ShapeSignatureAsNumpy())
            if -1 in open_axes[1:]:
                raise InputError(f"the size of its input {name[:80]!r} is left open; {_FIX_SIZES}")
            inputs.append(tally.graph.input(name, self._stated(graph, index)._replace(is_weight=False)))
        for output in self._walk(graph, inputs, 0):
            tally.graph.returned(output)

    def _stated(self, graph: Any, index: int) -> Operand:
        """A tensor as the file states it. It holds weights until an operator or the user writes it."""
        tensor = _item(graph, "Tensors", index)
        shape, stored = tuple(_numbers(tensor.ShapeAsNumpy())), _item(self.model, "Buffers", tensor.Buffer())
        stored.DataAsNumpy()  # fails where the file ends before the weights do
        if len(shape) > _MAX_RANK or min(shape, default=0) < 0 or stored.Offset() + stored.Size() > self.size:
            raise InputError(_DAMAGED)
        return Operand(shape, bits=_BITS.get(tensor.Type()), is_weight=True)

    def _walk(self, graph: Any, inputs: list[Operand], depth: int) -> list[Operand]:
        """Add a subgraph's operators, and give its outputs."""
        tensors = dict(zip(_numbers(graph.InputsAsNumpy()), inputs, strict=True))

        def operand(index: int) -> Operand:
            return (
                Operand((), is_weight=True) if index < 0 else tensors.get(index) or self._stated(graph, index)
            )

        self.operators_read += graph.OperatorsLength()
        if self.operators_read > MAX_OPERATORS or depth > _MAX_DEPTH:
            raise InputError(
                f"its graph is past the limit of {MAX_OPERATORS:,} operators, or nested too deeply"
            )
        for entry in map(graph.Operators, range(graph.OperatorsLength())):
            name, outputs = self._operator_name(entry), _numbers(entry.OutputsAsNumpy())
            given = list(map(operand, _numbers(entry.InputsAsNumpy())))
            if name == "STABLEHLO_COMPOSITE":  # it names a subgraph that does the same in plain operators
                options, table = tflite.StableHLOCompositeOptions(), entry.BuiltinOptions2()
                options.Init(table.Bytes, table.Pos)
                body = _item(self.model, "Subgraphs", options.DecompositionSubgraphIndex())
                tensors |= zip(outputs, self._walk(body, given, depth + 1), strict=True)
                continue
            label = (_name(graph, outputs[0]) if outputs else "") or name
            call = Call(self.tally, label, self.tally.join(*(each.sources for each in given)))
            with errors_at(f"{name[:60]} operator {label[:80]!r}"):
                result = operand(outputs[0] if outputs else -1)._replace(is_weight=False)
                made = _add(_Builtin(name, call, given, result, entry))
            for index in outputs:
                stated = operand(index)
                bits = (stated.bits or made.bits) if made.is_weight else stated.bits
                tensors[index] = Operand(stated.shape, call.result(), bits, made.is_weight, made.writer)
        return list(map(operand, _numbers(graph.OutputsAsNumpy())))

    def _operator_name(self, entry: Any) -> str:
        code = _item(self.model, "OperatorCodes", entry.OpcodeIndex())
        name = _NAMES.get(code.BuiltinCode(), f"operator {code.BuiltinCode()}")
        if name != "CUSTOM":
            return name
        if code.CustomCode() == b"edgetpu-custom-op":
            raise InputError(
                "it is compiled for the Edge TPU, which hides its layers; give the model before that"
            )
        return str(code.CustomCode().decode(errors="replace"))


def _item(table: Any, vector: str, index: int) -> Any:
    """The schema's own code reads past a vector's end."""
    if not 0 <= index < getattr(table, f"{vector}Length")():
        raise InputError(_DAMAGED)
    return getattr(table, vector)(index)


def _numbers(vector: Any) -> list[int]:
    """The schema's code gives 0 for a vector that is absent."""
    return vector[:MAX_OPERATORS].tolist() if isinstance(vector, np.ndarray) else []


def _name(graph: Any, index: int) -> str:
    """The converter joins the names of all that it fused. The first is the last of them."""
    return str(
        (_item(graph, "Tensors", index).Name() or b"").decode(errors="replace").partition(";")[0][:200]
    )


def _add(builtin: _Builtin) -> Operand:
    """The operator's first result."""
    name, call, inputs, result, _ = builtin
    kind = _KINDS.get(name, "unknown")
    if name in _COUNTED:
        return call.finish(_COUNTED[name](builtin), result)
    if name == "RESHAPE" and inputs[0].values != result.values:
        raise InputError(f"it turns {inputs[0].shape} into {result.shape}; {_FIX_SIZES}")
    if name == "ASSIGN_VARIABLE":
        call.tally.graph.returned(inputs[1])
    if kind == "constant" or (kind != "input" and all(each.is_weight for each in inputs)):
        return Operand(result.shape, bits=inputs[0].bits if inputs else None, is_weight=True)
    call.tally.others[name] += 1
    if kind == "unknown":
        call.name += f" ({name})"
    if name not in _KINDS:
        call.tally.doubtful.add(name)
    if kind == "pool":
        options = builtin.options(tflite.Pool2DOptions)
        window = options.FilterHeight(), options.FilterWidth()
        stride = options.StrideH(), options.StrideW()
        padding = None if options.Padding() == tflite.Padding.SAME else (0, 0)
        return call.pool(inputs[0], result, window, stride, padding, channels_last=True)
    if kind == "resize":
        return call.step(kind, inputs[:1], result, window=2 if name == "RESIZE_BILINEAR" else 1)
    is_lookup = name.startswith("GATHER") and inputs[0].is_weight
    return call.vector("lookup" if is_lookup else kind, inputs, result)


def _convolution(
    builtin: _Builtin, options: Any, input: Operand, weights: Operand, filters: Shape
) -> Operand:
    """`filters` is the weights' shape as PyTorch has it."""
    is_transposed, axes = "TRANSPOSE" in builtin.name, "DHW"[3 - len(filters[2:]) :]
    before, after = ((each.shape[0], each.shape[-1], *each.shape[1:-1]) for each in (input, builtin.result))
    strides = [getattr(options, f"Stride{axis}")() for axis in axes]
    dilations = [getattr(options, f"Dilation{axis}Factor", lambda: 1)() for axis in axes]
    many, few = (after, before) if is_transposed else (before, after)
    is_same, padding = options.Padding() == tflite.Padding.SAME, []
    for size, count, taps, stride, dilation in zip(
        many[2:], few[2:], filters[2:], strides, dilations, strict=True
    ):
        reach = dilation * (taps - 1) + 1
        if count != -(-(size if is_same else size - reach + 1) // stride):
            raise InputError(
                f"its input {input.shape} does not give its output {builtin.result.shape}; {_FIX_SIZES}"
            )
        padding.append(max((count - 1) * stride + reach - size, 0) // 2)
    groups = 1 if is_transposed else before[1] // filters[1]
    settings: dict[str, Any] = {"stride": strides, "padding": padding, "dilation": dilations}
    layer = products.convolution(before, filters, after, groups=groups, transposed=is_transposed, **settings)
    return builtin.call.add(layer, input, weights)


def _convolution_of(options: type, order: Sequence[int], input_at: int = 0) -> Callable[[_Builtin], Operand]:
    """`order` takes the file's axes of the weights to PyTorch's."""

    def read(builtin: _Builtin) -> Operand:
        input, weights = builtin.inputs[input_at], builtin.inputs[1]
        filters = tuple(weights.shape[axis] for axis in order)
        return _convolution(builtin, builtin.options(options), input, weights, filters)

    return read


def _fully_connected(builtin: _Builtin) -> Operand:
    input, weights, *builtin.call.extras = builtin.inputs
    _, k = weights.shape
    if input.values * weights.shape[0] != builtin.result.values * k:
        raise InputError(
            f"its input {input.shape} does not give its output {builtin.result.shape}; {_FIX_SIZES}"
        )
    if input.shape[-1] != k:
        input = input._replace(shape=(input.values // k, k))
    return compound.multiply(builtin.call, input, compound.transposed(weights))


def _batch_matmul(builtin: _Builtin) -> Operand:
    (left, right), options = builtin.inputs, builtin.options(tflite.BatchMatMulOptions)
    left = compound.transposed(left) if options.AdjX() else left
    right = compound.transposed(right) if options.AdjY() else right
    if left.shape[-1] != right.shape[-2]:
        raise InputError(f"the shapes {left.shape} and {right.shape} cannot be multiplied")
    return compound.multiply(builtin.call, left, right)


def _recurrent_of(options: type | None, *directions: Sequence[slice]) -> Callable[[_Builtin], Operand]:
    """A direction has the places of its gates' weights for the input, for the state, and of a projection."""

    def read(builtin: _Builtin) -> Operand:
        input = builtin.inputs[0]
        steps, batch = input.shape[:2] if options else (1, input.shape[0])
        if options and not builtin.options(options).TimeMajor():
            steps, batch = batch, steps
        chains = []
        for places, suffix in zip(directions, ("", "_reverse"), strict=False):
            chain = []
            for place, name in zip(places, ("input", "recurrent", "projection"), strict=False):
                if gates := [each for each in builtin.inputs[place] if len(each.shape) == 2]:
                    n, k = sum(gate.shape[0] for gate in gates), gates[0].shape[1]
                    chain.append(
                        products.product(
                            steps, n, k, batch=batch, name=name + suffix, weight_bits=gates[0].bits
                        )
                    )
            chains.append(chain)
        return compound.recurrent(builtin.call, chains, steps, input, input.sources)

    return read


_LSTM, _REVERSE_LSTM = (
    [slice(at + 1, at + 5), slice(at + 5, at + 9), slice(at + 16, at + 17)] for at in (0, 17)
)
_RNN, _REVERSE_RNN = ([slice(at + 1, at + 2), slice(at + 2, at + 3)] for at in (0, 4))
_COUNTED = {
    "CONV_2D": _convolution_of(tflite.Conv2DOptions, (0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": _convolution_of(tflite.DepthwiseConv2DOptions, (3, 0, 1, 2)),
    "TRANSPOSE_CONV": _convolution_of(tflite.TransposeConvOptions, (3, 0, 1, 2), input_at=2),
    "CONV_3D": _convolution_of(tflite.Conv3DOptions, (4, 3, 0, 1, 2)),
    "CONV_3D_TRANSPOSE": _convolution_of(tflite.Conv3DOptions, (4, 3, 0, 1, 2), input_at=2),
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "RNN": _recurrent_of(None, _RNN),
    "UNIDIRECTIONAL_SEQUENCE_RNN": _recurrent_of(tflite.SequenceRNNOptions, _RNN),
    "BIDIRECTIONAL_SEQUENCE_RNN": _recurrent_of(tflite.BidirectionalSequenceRNNOptions, _RNN, _REVERSE_RNN),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _recurrent_of(tflite.UnidirectionalSequenceLSTMOptions, _LSTM),
    "BIDIRECTIONAL_SEQUENCE_LSTM": _recurrent_of(
        tflite.BidirectionalSequenceLSTMOptions, _LSTM, _REVERSE_LSTM
    ),
}
