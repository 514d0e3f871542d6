"""Attacks and scores on models that are wide enough for the fast layers."""

import contextlib

import pytest
import timm
import torch

import aetlab
from aetlab.data.images import pixels
from aetlab.models.classifier import Timm
from aetlab.models.fast import products
from aetlab.models.model import Model
from test_fast import Operators, x86


@pytest.fixture(scope="module")
def vit():
    torch.manual_seed(0)
    shape = {"img_size": 64, "embed_dim": 128, "depth": 2, "num_heads": 2}
    network = timm.create_model("vit_tiny_patch16_224", pretrained_cfg_overlay={"input_size": (3, 64, 64)}, **shape)
    return aetlab.load_model(Timm(network))


@x86
@pytest.mark.parametrize("name", ["bim", "pna", "sgm", "tap"])
def test_hooks_act_on_every_route_as_on_torchs_own(name, vit, attack, empty_store, monkeypatch):
    def result(precision):
        return pixels([pair.photo for pair in attack(name, vit, steps=2, precision=precision).pairs])

    monkeypatch.setattr(products, "cpu_has", lambda name: name != "avx512_bf16")
    packed, rounded, half = map(result, ("float32", "int8", "bfloat16"))
    monkeypatch.setattr(Model, "fast", lambda *_: contextlib.nullcontext())
    empty_store()
    plain = result("float32")
    assert (packed == plain).mean() > 0.999
    assert 0.9 < (rounded == plain).mean() < 1
    assert 0.9 < (half == plain).mean() < 1


@x86
def test_scoring_is_float32_whatever_made_the_run(vit, attack):
    run = attack("bim", vit, precision="int8")
    with Operators() as operators:
        aetlab.evaluate(run, vit)
    assert "_linear_pointwise" in operators.seen
    assert "qlinear_pointwise" not in operators.seen


def test_a_convolutional_networks_gradient_has_the_usual_layout():
    images = torch.rand(2, 3, 64, 64, requires_grad=True)
    (gradient,) = torch.autograd.grad(aetlab.load_model("tiny-resnet").logits(images).sum(), images)
    assert gradient.is_contiguous()
