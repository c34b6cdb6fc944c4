"""The ONNX operators without MACs: the kind of each for `Call.vector`, and its step in the graph.

The operators in a subgraph are judged one by one. Any that is neither here nor counted gets a warning.
"""

import re

import onnx

from m3e_env.workloads.readers.graph import Operand
from m3e_env.workloads.readers.onnx import nodes
from m3e_env.workloads.readers.tally import Call

_STANDARD = {
    "elementwise": """
        Abs Acos Acosh Add And Asin Asinh Atan Atanh BatchNormalization Bernoulli BitShift BitwiseAnd
        BitwiseNot BitwiseOr BitwiseXor Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Expm1 Floor GeGLU Gelu
        Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN LeakyRelu Less LessOrEqual Log Log1p Max Mean
        Min Mish Mod Mul Neg Not OneHot Or PRelu Pow Reciprocal Relu RotaryEmbedding Round Selu Shrink Sigmoid
        Sign Sin Sinh Softplus Softsign Sqrt Sub Sum SwiGLU Swish Tan Tanh ThresholdedRelu Trilu Where Xor
    """,
    "view": """
        BitCast CenterCropPad Compress Concat ConcatFromSequence DepthToSpace Dropout Expand Flatten Gather
        GatherElements GatherND Identity Optional OptionalGetElement Pad Reshape ReverseSequence Scatter
        ScatterElements ScatterND SequenceAt SequenceConstruct SequenceErase SequenceInsert Slice SpaceToDepth
        Split SplitToSequence Squeeze TensorScatter Tile Transpose Unsqueeze
    """,
    "convert": """
        Cast CastLike DequantizeLinear DequantizePacked DynamicQuantizeLinear Pack QuantizeLinear Unpack
    """,
    "constant": """
        BlackmanWindow Constant ConstantOfShape EyeLike HammingWindow HannWindow MelWeightMatrix
        OptionalHasElement Range SequenceEmpty SequenceLength Shape Size
    """,
    "input": "RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    "pool": "AveragePool LpPool MaxPool",
    "reduce": """
        ArgMax ArgMin GlobalAveragePool GlobalLpPool GlobalMaxPool ReduceL1 ReduceL2 ReduceLogSum
        ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
    """,
    "softmax": "Hardmax LogSoftmax Softmax",
    "normalize": "LRN LayerNormalization LpNormalization RMSNormalization SimplifiedLayerNormalization",
    "standardize": "GroupNormalization InstanceNormalization MeanVarianceNormalization",
    "resize": "Resize Upsample",
    "unknown": """
        Col2Im CumProd CumSum GridSample If ImageDecoder LogCumSumExp Loop MaxRoiPool MaxUnpool Multinomial
        NegativeLogLikelihoodLoss NonMaxSuppression NonZero RegexFullMatch RoiAlign Scan SequenceMap
        SoftmaxCrossEntropyLoss StringConcat StringNormalizer StringSplit TfIdfVectorizer TopK Unique
    """,
}
_RUNTIME = {
    "elementwise": """
        BiasAdd BiasDropout BiasGelu BiasSplitGelu FastGelu Gelu QLinearAdd QLinearLeakyRelu QLinearMul
        QLinearSigmoid QLinearWhere QuickGelu RotaryEmbedding Trilu
    """,
    "view": "ExpandDims GatherBlockQuantized GatherND Pad QLinearConcat",
    "convert": "DequantizeLinear QuantizeLinear",
    "constant": "Range",
    "pool": "NhwcMaxPool QLinearAveragePool",
    "reduce": "QLinearGlobalAveragePool QLinearReduceMean",
    "softmax": "BiasSoftmax QLinearSoftmax",
    "normalize": """
        EmbedLayerNormalization QEmbedLayerNormalization SkipLayerNormalization
        SkipSimplifiedLayerNormalization
    """,
    "standardize": "GroupNorm SkipGroupNorm",
    "unknown": "GridSample Unique",
}
KINDS = {
    prefix + name: kind
    for prefix, table in (("", _STANDARD), ("com.microsoft.", _RUNTIME))
    for kind, names in table.items()
    for name in names.split()
}
_KEEP_SIZE = ("elementwise", "convert", "softmax", "normalize", "standardize")
_RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_JOINING = re.compile("Concat|Scatter|Gather|Sequence|Compress")  # the views that read several inputs' values
_RESIZE_WINDOWS = {b"linear": 2, b"cubic": 4}


def keeps_size(operator: str) -> bool:
    return KINDS.get(operator) in _KEEP_SIZE or operator in _RESHAPES


def add_vector_operator(
    node: onnx.NodeProto,
    kind: str,
    call: Call,
    given: list[Operand],
    read: list[Operand],
    result: Operand,
    is_sized: bool,
) -> Operand:
    """`given` are the node's inputs by position, and `read` all the tensors whose values it needs."""
    name = node.op_type
    if kind == "unknown" and name not in call.name:
        call.name += f" ({name})"
    if kind == "pool" and is_sized and len(given[0].shape) > 2:
        return _add_pool(node, call, given[0], result)
    if kind == "resize":
        mode = nodes.attributes_of(node).get("mode", b"")
        return call.step(kind, given[:1], result, window=_RESIZE_WINDOWS.get(mode, 1))
    if name.startswith("Gather") and given[0].writer is None:
        kind = "lookup"
    elif name.endswith("EmbedLayerNormalization"):
        read = [call.from_memory(result)]
    elif name.startswith("Skip"):
        read = [call.step("elementwise", given[:2], name="add")]
        call.other_outputs[1 if name == "SkipGroupNorm" else 3] = read[0]
    elif name == "DynamicQuantizeLinear":  # its scale and zero point are applied as constant ones are
        call.other_outputs = dict.fromkeys((1, 2), Operand(()))
    elif kind == "convert" or (kind == "view" and not _JOINING.search(name)):
        read = given[:1]  # the others only say how
    return call.vector("unknown" if kind == "pool" else kind, read, result)


def _add_pool(node: onnx.NodeProto, call: Call, input: Operand, result: Operand) -> Operand:
    given = nodes.attributes_of(node)
    taps = given.get("kernel_shape", [1])
    ones = [1] * len(taps)
    reach = [step * (size - 1) + 1 for size, step in zip(taps, given.get("dilations", ones), strict=True)]
    padding = given.get("pads", [0] * len(taps))[: len(taps)]
    is_same = given.get("auto_pad", b"").startswith(b"SAME")
    channels_last = node.op_type == "NhwcMaxPool" or bool(given.get("channels_last"))
    strides = given.get("strides", ones)
    return call.pool(input, result, reach, strides, None if is_same else padding, channels_last=channels_last)
