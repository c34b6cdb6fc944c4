"""Edges, functions, subgraphs, and the fused and quantised operators of ONNX graphs."""

import pytest

from m3e_env import load_model, read_workload
from tests.workloads.test_onnx_reader import LIGHT, macs, onnx

HEADER = '<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1, "own" : 1]>'


@pytest.fixture
def read(tmp_path):
    def save_and_read(inputs, body, constants="", functions="", **options):
        text = f"{HEADER} g ({inputs}) => (y) <{constants}> {{ {body} }} {functions}"
        onnx.save(onnx.parser.parse_model(text), tmp_path / "g.onnx")
        return read_workload(tmp_path / "g.onnx", **options)

    return save_and_read


@pytest.mark.parametrize(
    ("model", "file"), [("resnet50", "resnet50"), ("googlenet", "inception_v1"), ("shufflenet", "shufflenet")]
)
def test_a_real_graph_has_the_zoos_edges(model, file):
    assert read_workload(LIGHT / f"light_{file}.onnx").edges == load_model(model).edges


def test_a_shape_is_known_before_its_tensor(read):
    body = "a = MatMul(x, x) s = Shape(a) r = Reshape(x, s) b = MatMul(r, x) y = MatMul(a, b)"
    assert read("float[4,4] x", body).edges == ((0, 2), (1, 2))


def test_a_function_has_its_defaults_and_its_own_opset(read):
    functions = """
        <domain: "own", opset_import: ["" : 13]>
        Block <step: ints = [2, 2]> (image, weights) => (mean, same) {
            maps = Conv<strides: ints = @step>(image, weights)
            mean = ReduceMean<axes = [3]>(maps)
            same = Identity(image)
        }
        <domain: "own", opset_import: ["" : 23, "own" : 1]>
        Outer <step> (image, weights) => (maps) {
            maps, unused = own.Block<step: ints = @step>(image, weights)
        }
    """
    body = "a, b = own.Block(x, w) c = own.Outer<step = [1, 1]>(b, w) d = own.Outer(x, w) y = Conv(a, w)"
    workload = read("float[1,2,8,8] x, float[2,2,1,1] w", body, functions=functions)
    assert [layer.output for layer in workload.layers] == [(4, 4), (8, 8), (4, 4), (4, 1)]
    assert workload.edges == ((0, 3),)


@pytest.mark.parametrize(("cached", "total"), [(True, 64 + 64), (False, 64 + 2 * 64 + 128)])
def test_the_branch_that_the_example_takes_is_counted(read, cached, total):
    body = """
        a = MatMul(x, x)
        b = If(cached) <
            then_branch = short () => (t) { t = Relu(a) },
            else_branch = long () => (u) { t = Concat<axis = 0>(a, a) u = MatMul(t, x) }>
        y = MatMul(b, x)
    """
    workload = read("float[4,4] x, bool cached", body, example_input={"cached": cached})
    assert macs(workload) == total
    assert workload.edges == ((0, 1), (1, 2))[: 2 - cached]
    assert len(workload.notices) == 1


def test_edges_pass_through_a_loop_whose_products_are_named(read):
    pytest.importorskip("onnxruntime")
    body = """
        a = MatMul(x, x)
        b = Loop(three, "", x) <body = step (int64 i, bool go, float[?,4] old) => (bool on, float[?,4] more) {
            on = Identity(go) new = MatMul(a, x) more = Concat<axis = 0>(old, new)
        }>
        y = MatMul(b, x)
    """
    workload = read("float[4,4] x", body, "int64 three = {3}")
    assert (macs(workload), workload.edges) == (64 + 16 * 4 * 4, ((0, 1),))
    assert workload.notices[1].endswith("are not read: MatMul in Loop")


@pytest.mark.parametrize("operator", ["Det", "DFT", "com.microsoft.Inverse", "own.Mystery"])
def test_only_operators_known_to_hold_no_macs_are_quiet(read, operator):
    workload = read("float[2,2,2] x", f"a = MatMul(x, x) b = com.microsoft.FastGelu(a) y = {operator}(b)")
    assert workload.notices[1].endswith(f"are not read: {operator}")


def test_einsum_of_three_operands_goes_from_left_to_right(read):
    inputs = "float[9,3] a, float[3,8] b, float[8,2] c"
    stepwise = read(inputs, "t = MatMul(a, b) y = MatMul(t, c)")
    for equation in ("ij,jk,kl->il", "ij,jk,kl"):
        workload = read(inputs, f'y = Einsum<equation = "{equation}">(a, b, c)')
        assert [layer.macs for layer in workload.layers] == [layer.macs for layer in stepwise.layers]
        assert workload.edges == ((0, 1),)
    assert (
        macs(
            read("float[5,3] a, float[3,4] w, float[5,4] b", 'y = Einsum<equation = "bi,ij,bj->b">(a, w, b)')
        )
        == 80
    )


ATTENTION = 2 * 4 * 3 * 8 * 2  # for each key: 2 samples, 4 heads, 3 queries of width 8, two products


@pytest.mark.parametrize(
    ("inputs", "node", "total", "bits"),
    [
        ("float[2,5,3] a, float[7,5] b", "FusedMatMul<transA = 1, transB = 1>(a, b)", 2 * 3 * 5 * 7, None),
        ("float[3,5] a, int8[5,7] b, float s", "DynamicQuantizeMatMul(a, b, s)", 105, 8),
        ("uint8[3,5] a, int8[7,5] b, float s, uint8 z", "QGemm<transB = 1>(a, s, z, b, s, z)", 105, 8),
        (
            "float[3,32] a, uint8[7,1,8] b, float[7] s",
            "MatMulNBits<K = 32, N = 7, bits = 2>(a, b, s)",
            672,
            2,
        ),
        ("float[3,32] a, uint8[112] b, float[7] s", "MatMulBnb4<K = 32, N = 7>(a, b, s)", 672, 4),
        ("float[3,5] a, float[7,5] b", "CDist(a, b)", 105, None),
        ("float[7,2,5] x, int8[1,5,32] w, int8[1,8,32] r", "DynamicQuantizeLSTM(x, w, r)", 14 * 32 * 13, 8),
        ("float[2,3,6] x, float[6,96] w", "Attention<num_heads = 4>(x, w)", 36 * 96 + 3 * ATTENTION, None),
        (
            "float[2,3,32] q, float[2,5,32] k",
            "MultiHeadAttention<num_heads = 4>(q, k, k)",
            5 * ATTENTION,
            None,
        ),
        ("float[2,3,4,3,8] q", "MultiHeadAttention<num_heads = 4>(q)", 3 * ATTENTION, None),
        (
            "float[2,3,32] q, float[2,3,16] k, float[2,2,6,8] past",
            "GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(q, k, k, past, past)",
            9 * ATTENTION,
            None,
        ),
        (
            "float[2,3,64] q, float[2,2,0,8] past",
            'GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(q, "", "", past, past)',
            3 * ATTENTION,
            None,
        ),
        (
            "float[5,8] x, float[5,4] p, float[4,6,8] up, float[4,8,6] down",
            'MoE<k = 2>(x, p, up, "", down, "", up)',
            5 * 2 * 3 * 48,
            None,
        ),
        (
            "float[5,8] x, float[5,4] p, uint8[4,6,4] up, uint8[4,8,3] down, float s",
            'QMoE<k = 2>(x, p, up, s, "", down, s)',
            5 * 2 * 2 * 48,
            4,
        ),
    ],
)
def test_onnx_runtimes_own_products(read, inputs, node, total, bits):
    workload = read(inputs, f"y = com.microsoft.{node}")
    assert (macs(workload), workload.layers[0].weight_bits) == (total, bits)


def test_a_dequantised_operand_keeps_its_stored_bits_unless_the_user_sets_them(read):
    body = "q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) b = DequantizeLinear(w, s)"
    model = "float[4,4] x, int4[4,4] w, float s, uint8 z", body + " t = MatMul(a, b) y = MatMul(t, x)"
    assert [(each.weight_bits, each.activation_bits) for each in read(*model).layers] == [
        (4, 8),
        (None, None),
    ]
    assert read(*model, weight_bits=16).layers[0].weight_bits == 16


def test_the_newest_standard_products(tmp_path):
    if not onnx.defs.has("GroupedMatMul"):
        pytest.skip("this version of onnx has neither operator")
    text = """
        <ir_version: 10, opset_import: ["" : 29]>
        g (float[5,8] x, float[4,8,6] w, int64[5,2] to, float[2,3,9] signal, float[3,1,4] taps) => (y, z) {
            y = GroupedMatMul(x, w, to)
            z, state = CausalConvWithState(signal, taps)
        }
    """
    onnx.save(onnx.parser.parse_model(text), tmp_path / "g.onnx")
    workload = read_workload(tmp_path / "g.onnx")
    assert [layer.macs for layer in workload.layers] == [3 * 48, 3 * 48, 2 * 48, 2 * 48, 2 * 3 * 9 * 4]
    assert "spread evenly" in workload.notices[0]
