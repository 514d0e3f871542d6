"""The fast layers against torch's own. Every route runs on any x86 machine, whichever its processor would choose."""

import copy
import gc

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from aetlab import AetlabError
from aetlab.models.fast import hardware, layers, products
from aetlab.models.fast.layers import fast_layers
from aetlab.models.fast.undrawn import Undrawn

x86 = pytest.mark.skipif(not hardware.cpu_has("avx2"), reason="oneDNN's routes are for x86")
LAYERS = 6  # Of a `Transformer`, that are caught.


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


class Transformer(nn.Module):
    """As a user might write one, from torch's own parts."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 128, 8, 8)
        self.block = nn.TransformerEncoderLayer(128, 2, 256, 0, nn.GELU("tanh"), batch_first=True, norm_first=True)
        self.head = nn.Linear(128, 200)

    def forward(self, images):
        return self.head(self.block(self.patches(images).flatten(2).mT).mean(1))


@pytest.fixture
def network():
    torch.manual_seed(0)
    return Transformer().eval().requires_grad_(False)


def images(count=3):
    return torch.randn(count, 3, 44, 60, generator=torch.Generator().manual_seed(1))


def both_passes(network, inputs):
    inputs = inputs.clone().requires_grad_()
    outputs = network(inputs).float()
    return outputs, torch.autograd.grad(outputs[:, 0].sum(), inputs)[0]


def error(ours, theirs):
    return ((ours - theirs).norm() / theirs.norm()).item()


@x86
@pytest.mark.parametrize("avx512", [False, True])
def test_float32_is_exact_up_to_rounding(avx512, network, monkeypatch):
    monkeypatch.setattr(products, "cpu_has", lambda name: name == "avx2" or avx512)
    expected = both_passes(network, images())
    with fast_layers(), Operators() as operators:
        torch.testing.assert_close(both_passes(network, images()), expected, atol=2e-6, rtol=1e-4)
        both_passes(network, images())
    # All layers, or the head alone. Each is packed once for each direction.
    assert operators.seen.count("_reorder_linear_weight") == (2 * LAYERS if avx512 else 2)
    assert operators.seen.count("_linear_pointwise") == (4 * LAYERS if avx512 else 4)
    with fast_layers():
        torch.testing.assert_close(network(images()), expected[0], atol=2e-6, rtol=1e-4)


@x86
def test_int8_rounds_the_backward_pass_and_leaves_the_forward_one(network):
    outputs, gradient = both_passes(network, images())
    with fast_layers("backward"):
        ours = both_passes(network, images())
    with fast_layers("all"):
        rough = network(images())
    assert error(ours[0], outputs) < 1e-5
    assert 1e-3 < error(ours[1], gradient) < 0.03
    assert 1e-4 < error(rough, outputs) < 0.03


@x86
@pytest.mark.parametrize("width", [128, 333, 3072])
def test_int8_neither_overflows_nor_lets_one_row_affect_another(width):
    signs = torch.randn(130, width, generator=torch.Generator().manual_seed(0)).sign()
    signs[0], signs[1] = 1, -1  # The greatest sums there can be.
    sizes = torch.tensor([1, 1e-30, 1e20, 0])[:, None]
    found = products.Matrix(signs).times(signs[:4] * sizes, in_int8=True)
    torch.testing.assert_close(found[:3] / sizes[:3], signs[:3] @ signs.T, atol=1e-2, rtol=1e-5)
    assert not found[3].any()


def test_bfloat16_casts_each_weight_once_and_keeps_the_gradients_direction(network):
    network.patches = nn.Sequential(network.patches, nn.Conv2d(128, 128, 3, padding=1)).requires_grad_(False)
    expected, casts = both_passes(network, images()), []
    for _ in range(2):
        with torch.autocast("cpu", torch.bfloat16), fast_layers(), Operators() as operators:
            ours = both_passes(network, images())
        casts.append(operators.seen.count("_to_copy"))
    assert casts[0] - casts[1] >= LAYERS + 1
    assert 1e-4 < error(ours[0], expected[0]) < 0.02
    assert 1e-4 < error(ours[1], expected[1]) < 0.03
    assert ("_linear_pointwise" in operators.seen) == hardware.cpu_has("avx512_bf16")


def test_attention_with_constant_weights_has_torchs_gradient():
    query, key, value = torch.randn(3, 2, 4, 9, 16, generator=torch.Generator().manual_seed(0))

    def attend(value):
        return F.scaled_dot_product_attention(query, key, value, scale=0.3)

    with fast_layers(), Operators() as operators:
        ours = both_passes(attend, value)
    torch.testing.assert_close(ours, both_passes(attend, value))
    assert "_softmax" in operators.seen


@x86
@pytest.mark.parametrize("edit", [lambda weight: weight.neg_(), lambda weight: weight.data.neg_()])
def test_an_attack_may_change_the_weights(edit, network):
    with fast_layers():
        before = network(images())
        edit(network.head.weight)
        after = network(images())
    torch.testing.assert_close(after - network.head.bias, network.head.bias - before)


@x86
def test_transforms_checkpoints_and_second_derivatives_still_work(network):
    small = nn.Sequential(network.block.linear1, nn.Tanh(), network.block.linear2)
    inputs = torch.randn(2, 5, 128, generator=torch.Generator().manual_seed(0))

    def derivatives():
        point = inputs.clone().requires_grad_()
        (first,) = torch.autograd.grad(small(point).sum(), point, create_graph=True)
        return (
            torch.autograd.grad(first.square().sum(), point)[0],
            torch.func.vmap(torch.func.grad(lambda each: small(each).sum()))(inputs),
            both_passes(lambda each: checkpoint(small, each, use_reentrant=False), inputs)[1],
        )

    expected = derivatives()
    with fast_layers("backward"):
        found = derivatives()
    assert max(map(error, found, expected, strict=True)) < 0.03


@x86
@pytest.mark.parametrize("shape", [(128,), (2, 128), (2, 5, 128), (2, 3, 40, 128)])
def test_any_shape_may_be_changed_in_place_afterwards(shape, network):
    small = nn.Sequential(network.block.linear1, nn.ReLU(inplace=True), network.block.linear2)
    inputs = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    expected = both_passes(lambda each: small(each).view(-1, 128), inputs)
    with fast_layers("backward"):
        assert (
            max(map(error, both_passes(lambda each: small(each).view(-1, 128), inputs), expected, strict=True)) < 0.03
        )


def test_a_module_may_autocast_for_itself(network):
    with torch.autocast("cpu", torch.float16), fast_layers():
        found = network(images())
    assert error(found.float(), network(images())) < 0.01


def test_a_compiled_module_is_left_to_the_compiler(network):
    with fast_layers():
        found = both_passes(torch.compile(network, fullgraph=True, backend="eager"), images())
    torch.testing.assert_close(found, both_passes(network, images()))


def test_a_weight_that_learns_gets_its_gradient(network):
    network.head.requires_grad_()
    with fast_layers("backward"):
        network(images()).sum().backward()
    assert network.head.weight.grad.any()


def test_packed_weights_go_with_their_model(network):
    gc.collect()
    before, other = len(layers._matrices), copy.deepcopy(network)
    with fast_layers():
        other(images())
    assert len(layers._matrices) == before + LAYERS
    del other
    gc.collect()
    assert len(layers._matrices) == before


def test_an_undrawn_network_draws_nothing():
    state = torch.get_rng_state()
    with Undrawn():
        Transformer()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("device", "has", "compiled", "precision"),
    [
        ("cpu", {"avx2", "avx512_f", "avx512_bf16"}, False, "bfloat16"),
        ("cpu", {"avx2", "avx512_f"}, False, "int8"),
        ("cpu", {"avx2"}, False, "int8"),
        ("cpu", {"avx2"}, True, "float32"),
        ("cpu", {"neon", "bf16"}, False, "float32"),
        ("mps", {"avx2"}, False, "float32"),
    ],
)
def test_the_precision_follows_the_processor(device, has, compiled, precision, monkeypatch):
    monkeypatch.setenv("AETLAB_DEVICE", device)
    monkeypatch.setattr(hardware, "cpu_has", has.__contains__)
    assert hardware.chosen_precision("auto", compiled) == precision
    if precision == "float32":
        with pytest.raises(AetlabError, match="precision=auto"):
            hardware.chosen_precision("int8", compiled)
