import json

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import aetlab
from aetlab import AetlabError
from aetlab.attacks.choosing import keywords
from aetlab.attacks.classification import baselines, hooks, patches
from aetlab.attacks.draws import Draws
from aetlab.attacks.recipes import ATTACKS
from aetlab.data.images import pixels
from aetlab.models.classifier import Timm
from aetlab.models.hf import Backbone, Classifier
from conftest import noise_image
from test_models import BLOCKS, randomised

CLASSIFIER_ATTACKS = [name for name, each in ATTACKS.items() if each.task == "classification"]
SMALL = {"img_size": 64, "num_classes": 5, "pretrained_cfg_overlay": {"input_size": (3, 64, 64)}}
TIMM = {
    "vit_base_patch16_224": {"embed_dim": 24, "depth": 2, "num_heads": 2},
    "deit_base_distilled_patch16_224": {"embed_dim": 24, "depth": 2, "num_heads": 2},
    "vit_medium_patch16_gap_256": {"embed_dim": 24, "depth": 2, "num_heads": 2},
    "pit_b_224": {"base_dims": [8, 8, 8], "depth": [1, 2, 1], "heads": [1, 2, 4]},
    "cait_s24_224": {"embed_dim": 24, "depth": 2, "num_heads": 2},
    "visformer_small": {"init_channels": 8, "embed_dim": 32, "depth": (1, 2, 1), "num_heads": 2},
}
HF = {"hf-vit": "ViTForImageClassification", "hf-deit": "DeiTForImageClassificationWithTeacher"}
IMAGES, LABELS = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0)), torch.tensor([1, 3])


def source(name):
    torch.manual_seed(0)
    if name in TIMM:
        return aetlab.load_model(Timm(randomised(timm.create_model(name, **SMALL, **TIMM[name]))))
    kind = getattr(transformers, HF[name])
    network = kind(kind.config_class(image_size=64, num_labels=5, **BLOCKS))
    return aetlab.load_model(Classifier(randomised(network), transformers.ViTImageProcessor(size=64)))


def plain_gradient(model):
    return baselines.loss_gradient(model, IMAGES, LABELS)


def assert_same(ours, expected):
    torch.testing.assert_close(ours, expected, atol=1e-4 * expected.abs().max(), rtol=0)


@pytest.mark.parametrize("name", [*TIMM, *HF])
def test_pna_equals_explicitly_detached_attention(name, monkeypatch):
    model = source(name)
    plain = plain_gradient(model)
    with hooks.constant_attention(model), hooks.lean_last_block(model):
        ours = plain_gradient(model)
    assert torch.equal(plain_gradient(model), plain)
    assert (ours - plain).norm() > 1e-3 * plain.norm()

    def detached_attention(query, key, value, *_, **__):
        return (query @ key.mT / query.shape[-1] ** 0.5).softmax(-1).detach() @ value

    monkeypatch.setattr(F, "scaled_dot_product_attention", detached_attention)
    for module_name, module in model.module.named_modules():
        if module_name.endswith("attn_drop"):  # Where timm forms the weights itself, they pass through here.
            module.register_forward_hook(lambda _, __, weights: weights.detach())
    assert_same(ours, plain_gradient(model))


@pytest.mark.parametrize("name", [*TIMM, *HF])
def test_sgm_halves_the_gradient_into_each_branch(name):
    model = source(name)
    plain = plain_gradient(model)
    with hooks.damped_branches(model, 0.5):
        ours = plain_gradient(model)
    assert torch.equal(plain_gradient(model), plain)
    for path, module in model.module.named_modules():
        # Each branch starts with its norm. Visformer's first stage has no attention, and is left alone.
        if path.endswith(("norm1", "norm2", "layernorm_before", "layernorm_after")) and "stage1" not in path:
            module.register_full_backward_hook(lambda _, gradients, __: (gradients[0] / 2,))
    assert_same(ours, plain_gradient(model))
    assert not torch.allclose(ours, plain)


@pytest.mark.parametrize("name", [*TIMM, *HF])
def test_tap_is_its_equation_and_leaves_no_hook(name):
    model, common = source(name), {"eps": 16 / 255, "step_size": 4 / 255}
    first = baselines.iterate(model, IMAGES, LABELS, steps=1, **common).requires_grad_()
    with hooks.block_outputs(model) as outputs:
        model.logits(IMAGES)
        loss = F.cross_entropy(model.logits(first), LABELS, reduction="sum")
    roots, count = [(h.sign() * h.abs().sqrt()).flatten(1) for h in outputs], len(outputs) // 2
    assert count == {"pit_b_224": 4, "visformer_small": 3}.get(name, 2)
    loss += 0.01 * sum((h - h0).norm(dim=1).sum() for h0, h in zip(roots[:count], roots[count:], strict=True))
    loss += 5e-5 * F.conv2d(first - IMAGES, torch.full((3, 1, 3, 3), 1 / 9), padding=1, groups=3).abs().sum()
    expected = (first + 4 / 255 * torch.autograd.grad(loss, first)[0].sign()).clamp(0, 1)
    ours = baselines.tap(model, IMAGES, LABELS, steps=2, feature_term=0.01, smoothness_term=5e-5, **common)
    assert torch.isclose(ours, expected, atol=1e-6).float().mean() > 0.99
    assert not torch.allclose(ours, baselines.iterate(model, IMAGES, LABELS, steps=2, **common))
    assert not any(m._forward_hooks or m._forward_pre_hooks or "forward" in vars(m) for m in model.module.modules())


@pytest.mark.parametrize("method", ["pna", "fapa", "sgm", "tap"])
def test_a_source_that_cannot_be_hooked_is_refused(method, attack):
    parallel = timm.models.vision_transformer.ParallelScalingBlock
    options = {"embed_dim": 24, "depth": 1, "num_heads": 2, "block_fn": parallel, **SMALL, "num_classes": 1000}
    for model in ("tiny-resnet", Timm(timm.create_model("vit_base_patch16_224", **options))):
        with pytest.raises(AetlabError, match="cannot hook"):
            attack(method, model)


class Linear(nn.Module):
    frame = aetlab.Frame(64)

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2, 3 * 64 * 64, generator=torch.Generator().manual_seed(0)) / 500)

    def forward(self, images):
        return images.flatten(1) @ self.weight.T


@pytest.mark.parametrize("name", ["fgsm", "bim", "mi", "sim"])
def test_the_optimum_on_a_linear_classifier(name):
    model = aetlab.load_model(Linear())
    settings = {key: value for key, value in ATTACKS[name].settings.items() if key in keywords(baselines.iterate)}
    found = baselines.iterate(model, IMAGES, torch.tensor([0, 0]), **settings)
    uphill = (model.module.weight[1] - model.module.weight[0]).view(3, 64, 64).sign()
    assert torch.isclose(found, (IMAGES + 16 / 255 * uphill).clamp(0, 1), atol=1e-5).float().mean() > 0.999


def test_patchout_is_its_equation():
    model, eps = source("hf-vit"), 16 / 255
    settings = {"eps": eps, "steps": 4, "step_size": None, "patch_share": 0.6, "norm_term": 0.1}
    ours, delta = patches.pna(model, IMAGES, LABELS, draws=Draws([0, 1]), **settings), torch.zeros_like(IMAGES)
    for mask in patches.random_masks(Draws([0, 1]), 4, 4, 0.6).unbind(1):
        with hooks.constant_attention(model):
            logits = model.logits(IMAGES + F.interpolate(mask[:, None], 64) * delta.requires_grad_())
        loss = F.cross_entropy(logits, LABELS, reduction="sum") + 0.1 * delta.flatten(1).norm(dim=1).sum()
        delta = (delta.detach() + eps / 4 * torch.autograd.grad(loss, delta)[0].sign()).clamp(-eps, eps)
        delta = (IMAGES + delta).clamp(0, 1) - IMAGES
    assert torch.isclose(ours, IMAGES + delta, atol=1e-6).float().mean() > 0.995


def test_fapas_masks():
    attention = torch.arange(196.0).view(1, 14, 14)
    masks = patches.foreground_masks(attention, Draws([0]), 10, 130 / 196, (1.3, 0.7), "schedule")[0].flatten(1)
    assert ((masks > 0).sum(1) == 130).all()
    assert (masks[:4, 66:] == 1.3).all()
    assert (masks[4:8, :130] == 0.7).all()
    assert masks[8:].max() == 1
    assert not masks[8].equal(masks[9])
    odds = patches.foreground_masks(attention, Draws([0]), 2000, 0.5, (1.3, 0.7), "random")[0].amax((1, 2))
    assert [(odds == weight).float().mean() for weight in (1.3, 0.7, 1)] == pytest.approx([0.4, 0.4, 0.2], abs=0.04)


def test_the_foreground_is_the_class_tokens_attention_on_another_grid():
    network = randomised(transformers.Dinov2Model(transformers.Dinov2Config(image_size=56, patch_size=7, **BLOCKS)))
    dino = aetlab.load_model(Backbone(network, transformers.ViTImageProcessor(size=56)))
    attention = dino.module.class_attention(IMAGES[..., :56, :56])
    assert attention.shape == (2, 2, 64)
    assert ((attention.sum(-1) > 0.8) & (attention.sum(-1) < 1)).all()  # [CLS] keeps a little for itself.
    for model in (dino, aetlab.load_model("tiny-dino")):
        maps = patches.find_foreground(model, IMAGES, LABELS, foreground_model=model).anchors
        assert maps.shape == (2, 4, 4)
        assert not torch.allclose(maps[0], maps[1])


@pytest.mark.parametrize("name", CLASSIFIER_ATTACKS)
def test_each_attack_raises_the_loss_whatever_its_batch(name, attack, empty_store):
    run = attack(name, "tiny-vit")
    queries = aetlab.evaluate(run, "tiny-vit").queries
    assert (queries["loss_both"] > queries["loss_clean"] + 0.02).all()
    cost = run.record["per_image"]
    assert (cost["gradient_passes"], cost["forward_passes"]) == ATTACKS[name].for_task("classification").passes(
        run.record["settings"]
    )
    empty_store()
    alone = attack(name, "tiny-vit", limit=1, offset=2)
    assert (pixels([alone.pairs[0].photo]) == pixels([run.pairs[2].photo])).mean() > 0.99


def test_each_reading_of_fapa_is_another_attack(attack):
    readings = [{}, {"phases": "random"}, {"scale_step": True}, {"swap_regions": True}, {"region_weights": "1,1"}]
    runs = [attack("fapa", "tiny-vit", steps=5, **reading) for reading in readings]
    assert len({tuple(pair.photo.digest for pair in run.pairs) for run in runs}) == len(readings)


def test_asr_counts_only_images_that_were_right(photos, tmp_path):
    model = aetlab.load_model(Linear())
    clean = [example.photo.framed(model.frame) for example in aetlab.load_data(photos).examples]
    a, b, c = model.logits(torch.from_numpy(pixels(clean)) / 255).argmax(1).tolist()
    (photos / "labels.csv").write_text(f"image,label\na.jpg,{a}\nb.jpg,{1 - b}\nc.jpg,{c}")
    aetlab.attack(photos / "labels.csv", model, "fgsm", out=tmp_path / "run")
    rates = aetlab.evaluate(tmp_path / "run", model).rates
    assert rates[["metric", "n"]].to_numpy().tolist() == [["asr", 2], ["clean", 3]]
    assert rates["value"].tolist() == pytest.approx([100, 200 / 3])
    with pytest.raises(AetlabError, match="has 1000 classes, and the source has 2"):
        aetlab.evaluate(tmp_path / "run", "tiny-vit")


def test_a_dual_encoder_classifies_zero_shot(attack):
    from open_clip import IMAGENET_CLASSNAMES

    run, clip = attack("fgsm", "tiny-vit", limit=1), aetlab.load_model("tiny-clip")
    prompts = list(dict.fromkeys(f"a photo of a {name}." for name in IMAGENET_CLASSNAMES))
    logits = 100 * clip.encode_image(torch.from_numpy(pixels([run.pairs[0].photo])) / 255) @ clip.encode_text(prompts).T
    expected = F.cross_entropy(logits, torch.tensor([prompts.index("a photo of a tabby cat.")]))
    assert aetlab.evaluate(run, clip).queries["loss_both"].item() == pytest.approx(expected.item(), abs=1e-3)


def test_a_timm_folder_keeps_its_own_size_and_normalisation(tmp_path):
    config = {"input_size": (3, 40, 40), "mean": (0.1, 0.2, 0.3), "std": (0.5, 0.6, 0.7), "crop_pct": 1.0}
    network = randomised(timm.create_model("resnet10t", num_classes=5, pretrained_cfg_overlay=config))
    timm.models._hub.save_for_hf(network, str(tmp_path), safe_serialization=True)
    model, photo = aetlab.load_model(f"timm:{tmp_path}"), noise_image(0)
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(network))(photo)[None]
    ours = torch.from_numpy(np.array(model.frame(photo))).permute(2, 0, 1)[None] / 255
    torch.testing.assert_close(model.logits(ours), network(theirs), atol=1e-3, rtol=1e-4)


def test_label_files_and_class_folders(tmp_path):
    for seed, folder in enumerate(["n02123045", "espresso", "7"]):
        (tmp_path / "val" / folder).mkdir(parents=True)
        noise_image(seed).save(tmp_path / "val" / folder / f"{seed}.png")
    pna = {f"{seed}.JPEG": {"class_id": label, "class_name": "x"} for seed, label in enumerate([281, 967, 7])}
    (tmp_path / "pna.json").write_text(json.dumps(pna))
    (tmp_path / "l.csv").write_text(
        "Image;Label;Description\n0.png;281;tabby\n1.png;967,0;espresso\n2.png;7.0E+00;cock\n"
    )
    for data in ("val", "pna.json", "l.csv"):
        labels = {example.photo.path.stem: example.label for example in aetlab.load_data(tmp_path / data).examples}
        assert labels == {"0": 281, "1": 967, "2": 7}


@pytest.mark.parametrize(
    ("row", "name", "model", "message"),
    [
        ("label\na.jpg,1000", "bim", "tiny-vit", "classes are 0 to 999"),
        ("label\na.jpg,crane", "bim", "tiny-vit", "(?s)classes of tiny-vit.*'crane' is none of them"),
        ("label\na.jpg,-1", "bim", "tiny-vit", "row 2"),
        ("caption\na.jpg,a cat", "bim", "tiny-vit", "no class labels"),
        ("label\na.jpg,1", "pgd", "tiny-clip", "no captions"),
        ("label\na.jpg,1", "sga", "tiny-vit", "sga is a retrieval attack"),
    ],
)
def test_mismatched_data_attack_and_model(row, name, model, message, photos, attack):
    (photos / "l.csv").write_text(f"image,{row}")
    with pytest.raises(AetlabError, match=message):
        attack(name, model, photos / "l.csv")
