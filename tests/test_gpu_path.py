"""The GPU path. Tests marked `any_device` use a GPU if there is one, and the rest check what a CPU can."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import aetlab
from aetlab import AetlabError
from aetlab.attacks import step, swift
from aetlab.attacks.classification import baselines as classifier_baselines
from aetlab.attacks.draws import Draws
from aetlab.attacks.recipes import ATTACKS
from aetlab.attacks.retrieval import baselines, evolution
from aetlab.data.images import pixels
from aetlab.lab import estimate
from aetlab.lab.profiles import load_profile
from aetlab.lab.requests import requests
from aetlab.models.fast import hardware
from aetlab.models.fast.flop import counting_flop
from aetlab.models.fast.hardware import default_device
from aetlab.models.loading import load_describer
from aetlab.scoring.describe import describe
from aetlab.store.entries import Store


@pytest.mark.parametrize(("cuda", "mps", "device"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")])
def test_the_device_is_chosen_in_order(cuda, mps, device, monkeypatch):
    monkeypatch.delenv("AETLAB_DEVICE")
    monkeypatch.setattr(hardware, "_gpu_problem", lambda: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert default_device() == device


@pytest.mark.parametrize(("name", "source"), [("sa-aet", "tiny-clip"), ("sa-aet", "tiny-albef"), ("fapa", "tiny-vit")])
def test_bfloat16_is_another_key_and_much_the_same_attack(name, source, attack):
    full, half = (attack(name, source, precision=precision) for precision in ("float32", "bfloat16"))
    assert (full.record["settings"]["precision"], half.record["settings"]["precision"]) == ("float32", "bfloat16")
    clean = pixels([full.clean_photo(pair) for pair in full.pairs]).astype(float)
    a, b = (torch.tensor(pixels([pair.photo for pair in run.pairs]) - clean).flatten() for run in (full, half))
    assert 0.8 < torch.cosine_similarity(a, b, dim=0) < 1 - 1e-6


def test_under_autocast_the_gradient_stays_float32():
    model = aetlab.load_model("tiny-clip")
    with model.running("bfloat16", compile=False):
        found = step.gradient(model, lambda x: model.encode_image(x)[:, 0], torch.rand(2, 3, 64, 64))
    assert found.dtype == torch.float32


@pytest.mark.parametrize("source", ["tiny-clip", "tiny-albef", "tiny-siglip"])
def test_the_pass_compiles_with_no_graph_break(source, attack, empty_store, monkeypatch):
    graphs, real = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda function: real(function, fullgraph=True, backend=backend))
    compiled = attack("sga", source, compile=True, limit=1).pairs[0].photo
    empty_store()
    assert graphs
    assert (pixels([compiled]) == pixels([attack("sga", source, limit=1).pairs[0].photo])).mean() > 0.99


class Waits(TorchDispatchMode):
    """Operations that make the host wait for a GPU: reading a value, or a shape that depends on values."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.add(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


# The white-box attacks must look, to stop at a broken image.
@pytest.mark.parametrize("name", [name for name in ATTACKS if name not in ("bert-attack", "noise", "apgd", "square")])
def test_the_step_loop_never_waits_for_the_device(name, attack, monkeypatch):
    waits = Waits()

    def watched(*arguments):
        with waits:
            return step.ascend(*arguments)

    for module in (baselines, evolution, classifier_baselines, swift):
        monkeypatch.setattr(module, "ascend", watched)
    attack(name, "tiny-clip" if ATTACKS[name].task == "retrieval" else "tiny-vit", limit=2)
    assert "sign" in waits.seen
    assert not waits.seen & {"_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero", "_unique2"}


def test_the_batch_backs_off_when_memory_runs_out(attack, empty_store, monkeypatch):
    model, room = aetlab.load_model("tiny-clip"), 3
    expected, real = attack("sa-aet", limit=5), model.module.encode_image

    def cramped(images):
        if len(images) > room:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(images)

    monkeypatch.setattr(model.module, "encode_image", cramped)
    monkeypatch.setattr(model, "images_per_pass", 40)
    empty_store()
    run = attack("sa-aet", limit=5)
    assert (
        pixels([pair.photo for pair in run.pairs]) == pixels([pair.photo for pair in expected.pairs])
    ).mean() > 0.995
    assert run.record["per_image"]["gradient_passes"] == 23
    model.images_per_pass = 40
    assert len(aetlab.evaluate(run, model).queries) == 30
    room = 0
    with pytest.raises(AetlabError, match="with a single image"):
        attack("pgd")


def test_generation_goes_on_in_smaller_batches_when_memory_runs_out(demo, monkeypatch, tmp_path):
    model, photos = load_describer("tiny-smolvlm"), [each.photo for each in demo.examples[:5]]
    real, sizes = model.module.describe, []
    expected = [real([photo.open()], "a cat", 4)[0] for photo in photos]

    def cramped(images, *rest):
        sizes.append(len(images))
        if len(images) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(images, *rest)

    monkeypatch.setattr(model.module, "describe", cramped)
    assert [text for _, text in describe("tiny-smolvlm", photos, "a cat", 4, Store(tmp_path))] == expected
    assert sizes == [5, 2, 2, 1]


def test_text_passes_go_on_in_smaller_parts_when_memory_runs_out(demo, monkeypatch):
    model = aetlab.load_model("tiny-clip")
    real = model.module.encode_text

    def cramped(captions):
        if len(captions) > 5:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(captions)

    model.forget_captions()
    monkeypatch.setattr(model.module, "encode_text", cramped)
    torch.testing.assert_close(model.encode_text(demo.captions[:23]), F.normalize(real(demo.captions[:23])))


def test_draws_are_made_on_the_cpu_whatever_the_device():
    assert Draws([0], "meta").normal(3).is_meta  # torch has no generator there.


@pytest.mark.any_device
@pytest.mark.parametrize("kind", ["normal", "uniform"])
def test_a_large_batch_draws_what_each_image_would_alone(kind):
    together = Draws(range(12), default_device())
    alone = [Draws([seed]) for seed in range(12)]
    for _ in range(2):
        expected = torch.cat([getattr(each, kind)(3, 224, 224) for each in alone])
        assert torch.equal(getattr(together, kind)(3, 224, 224).cpu(), expected)
    assert not torch.equal(expected[0], expected[1])


def test_convolutions_keep_float32_on_cuda(monkeypatch):
    monkeypatch.setenv("AETLAB_DEVICE", "cuda")
    monkeypatch.setattr(torch.nn.Module, "to", lambda self, *_, **__: self)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert aetlab.load_model("tiny-resnet", name="on cuda").task == "classification"
    assert not torch.backends.cudnn.allow_tf32


def test_the_paper_profile_attacks_in_float32():
    assert {notebook.parameters.precision for notebook in load_profile("paper")[1][:-1]} == {"float32"}


@pytest.mark.parametrize(("works", "cause"), [(False, "driver does not work"), (True, "as old as this V100")])
def test_a_gpu_that_torch_cannot_use_is_named_and_not_passed_over(works, cause, monkeypatch):
    monkeypatch.delenv("AETLAB_DEVICE")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    answers = {"device_count": 1, "is_available": works, "get_arch_list": ["sm_75", "sm_100", "compute_120"]}
    for name, answer in {**answers, "get_device_capability": (7, 0), "get_device_name": "V100"}.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setattr(hardware, "_gpu_problem", hardware._gpu_problem.__wrapped__)
    with pytest.raises(AetlabError, match=f"{cause}.*docs/scale.md"):
        default_device()


@pytest.mark.any_device
@pytest.mark.parametrize("name", ["co-attack", "sa-aet", "swift", "tap", "fapa"])
def test_the_best_device_agrees_with_the_cpu(name, attack, empty_store, monkeypatch):
    source = "tiny-clip" if ATTACKS[name].task == "retrieval" else "tiny-vit"

    def harm():
        return aetlab.evaluate(attack(name, source), source).margins["value"][0]

    found = harm()
    empty_store()
    monkeypatch.setenv("AETLAB_DEVICE", "cpu")
    assert found > 0
    assert found == pytest.approx(harm(), rel=0.2)


@pytest.mark.any_device
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_attention_is_counted_at_its_own_precision(precision):
    heads, tokens, width = 3, 20, 8
    states = torch.rand(1, heads, tokens, width, dtype=getattr(torch, precision), device=default_device())
    with counting_flop() as flop:
        F.scaled_dot_product_attention(states, states, states)
    assert flop == {precision: 2 * 2 * heads * tokens**2 * width}


@pytest.mark.parametrize(("precision", "minutes"), [("auto", 2), ("float32", 4)])
def test_the_plan_times_each_job_at_its_own_precision(precision, minutes, monkeypatch):
    """With an H100's rates. There 1,000 images take 70 s in bfloat16, and their 7.3 PFLOP cannot in float32."""
    monkeypatch.setenv("AETLAB_DEVICE", "cuda")
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(estimate, "matmul_rate", lambda _, kind: {"bfloat16": 650e12, "float32": 50e12}[kind])
    study = {"sources": ["clip-vit-b16"], "targets": ["clip-vit-b32"], "limit": 1000, "precision": precision}
    plan = estimate.estimate({"study": requests(study, "sa-aet", {})}, lambda _: 1000, "cuda")
    assert set(plan["estimated time"]) == {f"{minutes} min"}
