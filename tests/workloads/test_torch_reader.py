import copy
import dataclasses
import functools
import re

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from m3e_env import InputError
from m3e_env.workloads import Layer
from m3e_env.workloads.sources import read_workload


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def macs(workload):
    return sum(layer.macs for layer in workload.layers)


def counted_by_torch(module, inputs):
    """With gradients on and the plain kernels, everything is a product that torch's counter knows."""
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None),
        torch.backends.opt_einsum.flags(enabled=False),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        module(*inputs)
    return counter.get_total_flops() // 2


CASES = {
    "conv1d": (nn.Conv1d(4, 6, 3, stride=2), [(2, 4, 17)]),
    "conv2d": (nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), (2, 3), groups=2), [(2, 4, 11, 13)]),
    "unbatched same": (nn.Conv2d(4, 6, 3, padding="same"), [(4, 9, 9)]),
    "conv3d": (nn.Conv3d(4, 4, 3, padding=1, groups=4), [(2, 4, 5, 6, 7)]),
    "transposed": (nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), [(2, 4, 5, 7)]),
    "transposed3d": (nn.ConvTranspose3d(4, 6, 2, 2), [(2, 4, 3, 5, 7)]),
    "linear": (nn.Linear(5, 7), [(2, 3, 4, 5)]),
    "linear on a vector": (nn.Linear(5, 7), [(5,)]),
    "broadcast": (Call(torch.matmul), [(2, 1, 3, 4, 5), (6, 3, 5, 7)]),
    "einsum": (Call(lambda a, b: torch.einsum("bhid,bhjd->bhij", a, b)), [(2, 3, 4, 5), (2, 3, 6, 5)]),
    "baddbmm": (Call(torch.baddbmm), [(2, 3, 5), (2, 3, 4), (2, 4, 5)]),
    "three operands": (Call(lambda *abc: torch.einsum("ij,jk,kl->il", *abc)), [(9, 3), (3, 8), (8, 2)]),
    "keywords": (Call(lambda a, b: functional.linear(input=a, weight=b)), [(2, 4), (3, 4)]),
    "grouped attention": (
        Call(lambda *qkv: functional.scaled_dot_product_attention(*qkv, enable_gqa=True)),
        [(2, 8, 3, 4), (2, 2, 5, 4), (2, 2, 5, 6)],
    ),
    "transformer": (nn.Transformer(16, 2, 2, 1, 24, batch_first=True), [(2, 5, 16), (2, 3, 16)]),
    "attention weights": (nn.MultiheadAttention(16, 4), [(3, 2, 16), (5, 2, 16), (5, 2, 16)]),
    "lstm": (nn.LSTM(5, 8, 2, bidirectional=True, proj_size=3), [(7, 2, 5)]),
    "gru": (nn.GRU(5, 8, batch_first=True), [(2, 7, 5)]),
    "cell": (nn.LSTMCell(5, 8), [(2, 5)]),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("case", CASES)
def test_macs_equal_torchs_own_count(case):
    module, shapes = CASES[case]
    inputs = tuple(torch.ones(shape) for shape in shapes)
    workload = read_workload(module, example_input=inputs)
    assert macs(workload) == counted_by_torch(module, inputs) > 0
    assert not any("too low" in notice for notice in workload.notices)


def test_packed_sequences_count_their_real_steps():
    packed = nn.utils.rnn.pack_sequence([torch.ones(4, 5), torch.ones(2, 5)])
    assert macs(read_workload(nn.GRU(5, 8), example_input=packed)) == 6 * 3 * 8 * (5 + 8)


def test_layers_keep_their_geometry_and_names_and_the_rest_is_reported():
    with torch.device("meta"):
        module = nn.Sequential(
            nn.Conv2d(8, 8, 3, 2, 1, 2, groups=8),
            *(nn.BatchNorm2d(8), nn.ReLU(), nn.ReLU(inplace=True), nn.Flatten(), nn.Dropout()),
            nn.Linear(8 * 4 * 4, 10),
        )
        workload = read_workload(module, example_input={"input": torch.ones(2, 8, 9, 9)})
    assert workload.layers == (
        Layer.conv(
            8, 8, 9, 3, stride=2, padding=1, dilation=2, groups=8, batch=2, name="0", tenant="Sequential"
        ),
        Layer.gemm(2, 10, 128, name="6", tenant="Sequential", position=1),
    )
    (notice,) = workload.notices
    assert notice.endswith('jobs="layers" leave out: relu × 2, batch_norm × 1, dropout × 1')


@torch.library.custom_op("m3e_tests::secret", mutates_args=())
def secret(x: torch.Tensor) -> torch.Tensor:
    return x @ x


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (secret, "m3e_tests::secret"),
        (torch.linalg.matrix_exp, "linalg_matrix_exp"),
        (torch.fft.rfft, "_fft_r2c"),
        (functional.pdist, "_pdist_forward"),
        (lambda x: torch.sparse.mm(x.to_sparse(), x), "_sparse_addmm"),
    ],
)
def test_an_operator_that_may_multiply_is_called_out(function, name):
    workload = read_workload(Call(lambda x: function(x @ x)), example_input=torch.ones(4, 4))
    assert workload.notices[1] == f"Call: its MACs may be too low, because these are not read: {name}"


def test_elementwise_operators_are_quiet_in_place_too():
    module = Call(lambda x: (x @ x).abs_().ge_(0).long() << 1)
    assert len(read_workload(module, example_input=torch.ones(4, 4)).notices) == 1


def test_no_kernel_named_after_a_product_is_quiet():
    from m3e_env.workloads.readers.torch.vectors import kind_of

    product = re.compile(r"conv(?!ert)|[^bi]linear(_|$)|mm$|matmul|attention|rnn|lstm$|gru$|dot$|cdist")
    names = {name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}
    names = [name.split("::") for name in names if product.search(name) and "upsample" not in name]
    packets = [getattr(getattr(torch.ops, namespace), name) for namespace, name in names]
    kernels = [getattr(packet, overload) for packet in packets for overload in packet.overloads()]
    assert len(kernels) > 100
    assert [kernel.name() for kernel in kernels if kind_of(kernel)] == []


def test_products_that_torchs_counter_misses():
    x, y = torch.ones(6, 4), torch.ones(6, 5)
    assert macs(read_workload(nn.Bilinear(4, 5, 3), example_input=(x, y))) == 6 * 3 * 5 * (4 + 1)
    for rows in (6, 40):  # torch changes its method at 25
        assert (
            macs(read_workload(Call(torch.cdist), example_input=(torch.ones(2, rows, 4), x))) == 2 * rows * 24
        )
    branch = Call(lambda x: torch.cond(x.sum() > 0, lambda x: x @ x.T @ x, lambda x: x.clone(), (x,)))
    assert [macs(read_workload(branch, example_input=x))] == [2 * 6 * 6 * 4]


@pytest.mark.filterwarnings("ignore")
def test_quantised_modules_have_the_layers_of_their_float_twins():
    from torch.ao.nn import quantized

    def shapes(module, x):
        layers = read_workload(module, example_input=x).layers
        return [
            dataclasses.replace(each, name="", tenant="", weight_bits=None, activation_bits=None)
            for each in layers
        ], {(each.weight_bits, each.activation_bits) for each in layers}

    for kind, arguments, shape in [
        ("Linear", (5, 7), (3, 5)),
        ("Conv1d", (4, 6, 3, 2), (2, 4, 9)),
        ("Conv2d", (4, 6, 3, 2, 1, 1, 2), (2, 4, 9, 8)),
        ("ConvTranspose2d", (4, 6, 3, 2), (2, 4, 5, 5)),
    ]:
        x = torch.quantize_per_tensor(torch.ones(shape), 1.0, 0, torch.quint8)
        plain, _ = shapes(getattr(nn, kind)(*arguments), torch.ones(shape))
        assert shapes(getattr(quantized, kind)(*arguments), x) == (plain, {(8, 8)})
    for module in (nn.Linear(5, 7), nn.LSTM(5, 8, 2, bidirectional=True), nn.GRU(5, 8, batch_first=True)):
        module, x = nn.Sequential(module), torch.ones(7, 2, 5)
        assert shapes(torch.ao.quantization.quantize_dynamic(module), x) == (
            shapes(module, x)[0],
            {(8, None)},
        )


def test_four_bit_weights():
    weights = torch._convert_weight_to_int4pack_for_cpu(torch.ones(16, 64, dtype=torch.int32), 2)
    module = Call(lambda x: torch._weight_int4pack_mm_for_cpu(x, weights, 32, torch.ones(2, 16, 2)))
    (layer,) = read_workload(module, example_input=torch.ones(3, 64)).layers
    assert (layer.macs, layer.weight_bits) == (3 * 64 * 16, 4)


def geometry(workload):
    return [dataclasses.replace(layer, name="", tenant="") for layer in workload.layers], workload.edges


@pytest.mark.filterwarnings("ignore")
def test_scripted_and_compiled_attention_reads_like_the_plain_module():
    x = torch.ones(2, 5, 16)
    block = nn.TransformerEncoderLayer(16, 4, 32, batch_first=True).eval()
    for module, inputs in [(block, x), (block.self_attn, (x, x, x))]:
        plain = geometry(read_workload(module, example_input=inputs))
        assert geometry(read_workload(torch.jit.script(module), example_input=inputs)) == plain
        assert geometry(read_workload(torch.compile(module, backend="eager"), example_input=inputs)) == plain


@pytest.mark.parametrize("shared_heads", [1, 2])
@pytest.mark.parametrize(
    "repeat",
    [
        lambda x, times: x[:, :, None].expand(-1, -1, times, -1, -1).flatten(1, 2),
        lambda x, times: x.repeat_interleave(times, 1).double().float(),
        lambda x, times: x.repeat(1, times, 1, 1) * 0.5,
    ],
)
def test_grouped_attention_is_the_same_however_it_is_written(repeat, shared_heads):
    def by_hand(q, k, v):
        return (q @ repeat(k, 8 // shared_heads).mT).softmax(-1) @ repeat(v, 8 // shared_heads)

    def repeated(q, *kv):
        return functional.scaled_dot_product_attention(q, *(repeat(x, 8 // shared_heads) for x in kv))

    inputs = torch.ones(3, 8, 7, 4), torch.ones(3, shared_heads, 5, 4), torch.ones(3, shared_heads, 5, 6)
    fused = geometry(read_workload(CASES["grouped attention"][0], example_input=inputs))
    assert fused[0][0].groups == 3 * shared_heads
    for function in (by_hand, repeated):
        assert geometry(read_workload(Call(function), example_input=inputs)) == fused


def through_a_slice(x):
    a, b, out = x @ x, x @ x, torch.zeros(4, 4)
    view = out.T
    out[:2] = a[:2]
    return view @ x, b @ x


def in_place(x):
    a, b = x @ x, x @ x
    early = a @ x
    a.view(-1).add_(b.flatten())
    return early, a @ x


def residual(x):
    a = x @ x
    return (a + a @ x) @ x


@pytest.mark.parametrize(
    ("function", "edges"),
    [
        (through_a_slice, [(0, 2), (1, 3)]),
        (in_place, [(0, 2), (0, 3), (1, 3)]),
        (residual, [(0, 1), (1, 2)]),
        (lambda x: torch.cat([x @ x, (x @ x).relu()]).chunk(2)[0] @ x, [(0, 2), (1, 2)]),
        (lambda x: torch.zeros_like(x @ x).type_as(x @ x) @ x, []),
        (lambda x: torch.add(x @ x, 1, out=torch.empty(4, 4)) @ x, [(0, 1)]),
        (lambda x: torch.from_numpy((x @ x).numpy() + 1) @ x, [(0, 1)]),
        (lambda x: x @ x if (x @ x).sum() > 0 else x, [(0, 1)]),
        (
            lambda x: functional.scaled_dot_product_attention(x @ x, x @ x, x @ x),
            [(0, 3), (1, 3), (2, 4), (3, 4)],
        ),
        (
            nn.GRU(4, 3, 2, bidirectional=True),
            [(0, 1), (1, 4), (1, 6), (2, 3), (3, 4), (3, 6), (4, 5), (6, 7)],
        ),
    ],
)
def test_edges_follow_the_data(function, edges):
    module = function if isinstance(function, nn.Module) else Call(function)
    assert list(read_workload(module, example_input=torch.ones(4, 4)).edges) == edges


def test_empty_tensors_give_no_layer():
    module = Call(lambda x: (x[:0] @ x, x[:, :0] @ x[:0], x @ x))
    assert len(read_workload(module, example_input=torch.ones(4, 4)).layers) == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_traced_module_reads_like_its_source():
    module, image = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(36, 2)), torch.ones(1, 3, 5, 5)
    traced = read_workload(torch.jit.trace(module, image), example_input=image)
    assert macs(traced) == counted_by_torch(module, [image])


def test_an_exported_program_reads_like_its_source():
    module, x = nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 2)), torch.ones(5, 4)
    exported = read_workload(torch.export.export(module, (x,)).module(), example_input=x)
    assert geometry(exported) == geometry(read_workload(module, example_input=x))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout().eval())
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.cache = torch.rand(4)
        self.register_buffer("late", self.cache, persistent=False)
        return self.body(x)


@pytest.mark.parametrize("width", [4, 5])
def test_the_module_and_torch_are_left_unchanged_even_after_a_failure(width):
    module = Stateful()
    state, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    if width == 4:
        read_workload(module, example_input=torch.ones(2, width))
    else:
        with pytest.raises(InputError, match="Stateful: it failed on example_input"):
            read_workload(module, example_input=torch.ones(2, width))
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert [part.training for part in module.modules()] == [True, True, True, True, False]
    assert not hasattr(module, "cache") and not hasattr(module, "late")
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.backends.mha.get_fastpath_enabled()
    module(torch.ones(2, 4)).sum().backward()
    assert module.body[0].weight.grad is not None


class Merging(nn.Linear):
    """A low-rank adapter that folds itself into the weights for evaluation."""

    def __init__(self):
        super().__init__(4, 4)
        self.low, self.merged = nn.Parameter(torch.ones(4, 1)), False

    def eval(self):
        self.weight.data += self.low @ self.low.T
        self.bias.data = self.bias.data * 2
        self.merged = True
        return super().eval()

    def forward(self, x):
        return super().forward(x) + (0 if self.merged else x @ self.low @ self.low.T)


def test_an_overridden_eval_is_called_and_undone():
    module = Merging()
    state, pending = copy.deepcopy(module.state_dict()), module(torch.ones(2, 4, requires_grad=True)).sum()
    assert macs(read_workload(module, example_input=torch.ones(2, 4))) == 2 * 4 * 4
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert module.training and not module.merged
    pending.backward()


def test_the_example_and_outside_caches_stay_usable():
    @dataclasses.dataclass(slots=True)
    class Memory:
        seen: list
        steps: int = 0

    table = functools.cache(lambda: torch.ones(4, 4))

    def forward(x, memory):
        memory.seen.append(x)
        memory.steps += 1
        return x.relu_().unsqueeze_(0) @ table()

    x, memory = -torch.ones(2, 4), Memory([])
    read_workload(Call(forward), example_input=(x, memory))
    assert torch.equal(x, -torch.ones(2, 4)) and memory == Memory([])
    (x.requires_grad_() @ table()).sum().backward()


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.calls = nn.Linear(4, 4), 0

    def forward(self, x):
        self.calls += 1
        return self.fc(x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_module_is_left_unchanged():
    module = torch.jit.script(Counting())
    read_workload(module, example_input=torch.ones(4))
    assert (module.calls, module.training, module.fc.training) == (0, True, True)


def test_the_result_does_not_depend_on_the_random_state():
    module = Call(lambda x: x[torch.rand(1000) < 0.5] @ x[:4])
    with torch.random.fork_rng(devices=[]):
        totals = {macs(read_workload(module, example_input=torch.rand(1000, 4))) for _ in range(4)}
    assert len(totals) == 1


@pytest.mark.parametrize(
    ("module", "example", "message"),
    [
        (nn.Linear(2, 2), None, "example_input="),
        (nn.ReLU(), torch.ones(2), "no convolution or matrix product to count; its operators: relu × 1"),
        (nn.LazyLinear(2), torch.ones(2), "lazy layers"),
    ],
)
def test_unreadable_modules_are_refused(module, example, message):
    with pytest.raises(InputError, match=message):
        read_workload(module, example_input=example)
