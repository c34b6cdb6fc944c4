import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from m3e_env import InputError
from m3e_env.workloads import Layer, read_workload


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
    assert workload.notices == ("Sequential: operators left out: relu × 2, batch_norm × 1, dropout × 1",)


def test_an_unread_product_is_called_out():
    module = Call(lambda x: nn.Bilinear(4, 4, 2)(x @ x, x))
    assert "may be too low" in read_workload(module, example_input=torch.ones(4, 4)).notices[1]


def test_empty_tensors_give_no_layer():
    module = Call(lambda x: (x[:0] @ x, x[:, :0] @ x[:0], x @ x))
    assert len(read_workload(module, example_input=torch.ones(4, 4)).layers) == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_traced_module_reads_like_its_source():
    module, image = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(36, 2)), torch.ones(1, 3, 5, 5)
    traced = read_workload(torch.jit.trace(module, image), example_input=image)
    assert macs(traced) == counted_by_torch(module, [image])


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
