import copy
import json

import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file
from torch import nn

import aetlab
from aetlab import AetlabError
from aetlab.models import tiny
from aetlab.tasks.grounding import grad_cam
from conftest import noise_image

TEXTS = ["a red cat", "a red cup on a table", "a red", "coins", "a white rocket " * 30, "a red cat"]
BLOCKS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 40}


def randomised(network):
    """Fresh networks have zero biases and unit gains, which would hide mistakes."""
    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=generator)
    return network.eval()


def as_input(model, photo):
    return torch.from_numpy(np.array(model.frame(photo))).permute(2, 0, 1)[None] / 255


VIT = {"image_size": 48, "patch_size": 16, "width": 32, "layers": 2, "head_width": 16}
TEXT = {"width": 32, "heads": 2, "layers": 2}


@pytest.mark.parametrize(
    "config",
    [
        {"quick_gelu": True},
        {"vision_cfg": {**VIT, "ls_init_value": 0.5, "image_size": 50}},
        {"vision_cfg": {**VIT, "pool_type": "avg"}, "text_cfg": {**TEXT, "no_causal_mask": True, "pool_type": "last"}},
        {"quick_gelu": True, "vision_cfg": {"image_size": 64, "layers": [1, 1, 2, 1], "width": 8, "patch_size": None}},
    ],
    ids=["openai", "layer scale", "not lean", "resnet"],
)
def test_open_clip_models_match_open_clip(config, tmp_path):
    config = {"embed_dim": 16, "vision_cfg": VIT, "text_cfg": TEXT, **config}
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(randomised(open_clip.CLIP(**config)).state_dict(), tmp_path / "open_clip_model.safetensors")
    theirs, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{tmp_path}")
    ours, photo = aetlab.load_model(f"open_clip:{tmp_path}"), noise_image(0, (91, 70))
    images, their_input = as_input(ours, photo).requires_grad_(), preprocess(photo)[None].requires_grad_()
    features, expected = ours.encode_image(images), theirs.eval().encode_image(their_input, normalize=True)
    torch.testing.assert_close(features, expected, atol=1e-5, rtol=0)
    gradient, their_gradient = torch.autograd.grad(features[0, 0] + expected[0, 0], [images, their_input])
    std = torch.tensor(open_clip.OPENAI_DATASET_STD).view(3, 1, 1)
    torch.testing.assert_close(gradient * std, their_gradient, atol=1e-6, rtol=1e-3)
    torch.testing.assert_close(
        ours.encode_text(TEXTS), theirs.encode_text(open_clip.tokenize(TEXTS), True), atol=1e-5, rtol=0
    )


def test_openai_weights_get_quick_gelu_whatever_the_architecture_is_called(monkeypatch):
    from aetlab.models import clip

    real = open_clip.create_model
    monkeypatch.setattr(
        open_clip,
        "create_model",
        lambda name, tag, force_quick_gelu, require_pretrained: real(name, force_quick_gelu=force_quick_gelu),
    )
    model = clip.build("RN101", "openai").eval()
    assert isinstance(model.network.transformer.resblocks[0].mlp.gelu, nn.SiLU)
    assert model.encode_image(torch.rand(1, 3, 224, 224)).shape == (1, 512)


def save_hf(kind, folder):
    tokenizer = tiny.tokenizer()
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    text = {**BLOCKS, **ids, "max_position_embeddings": 40}
    parts = {"text_config": text, "vision_config": {**BLOCKS, "image_size": 32, "patch_size": 8}}
    square = {"height": 32, "width": 32}
    if kind == "clip":
        network = transformers.CLIPModel(transformers.CLIPConfig(**parts))
        processor = transformers.CLIPImageProcessor(size={"shortest_edge": 36}, crop_size=square)
    elif kind == "siglip":
        network = transformers.SiglipModel(transformers.SiglipConfig(**parts))
        processor = transformers.SiglipImageProcessor(size=square)
    else:
        network = transformers.BlipForImageTextRetrieval(transformers.BlipConfig(**parts))
        processor = transformers.BlipImageProcessor(size=square)
    for part in (randomised(network), processor, tokenizer):
        part.save_pretrained(folder)
    return network, processor, tokenizer


@pytest.mark.parametrize("kind", ["clip", "siglip", "blip"])
@torch.no_grad()
def test_hf_models_match_transformers(kind, tmp_path):
    network, processor, tokenizer = save_hf(kind, tmp_path)
    ours, photo = aetlab.load_model(f"hf:{tmp_path}"), noise_image(0, (72, 48)).resize((144, 96))
    images = as_input(ours, photo)
    inputs = {"pixel_values": ours.module.normalise(images)}
    torch.testing.assert_close(
        inputs["pixel_values"], processor(photo, return_tensors="pt")["pixel_values"], atol=0.04, rtol=0
    )
    options = {"padding": "max_length", "truncation": True, "max_length": 35 if kind == "blip" else 40}
    inputs |= tokenizer(
        TEXTS, return_tensors="pt", return_token_type_ids=False, return_attention_mask=kind != "siglip", **options
    )
    cosines = ours.encode_image(images) @ ours.encode_text(TEXTS).T
    if kind == "blip":
        torch.testing.assert_close(cosines, network(**inputs, use_itm_head=False).itm_score, atol=1e-5, rtol=0)
        logits = ours.module.match(ours.module.image_tokens(images)[0], ours.module.text_tokens(TEXTS))
        inputs["pixel_values"] = inputs["pixel_values"].expand(len(TEXTS), -1, -1, -1)
        inputs["input_ids"][:, 0] = network.config.text_config.vocab_size - 1  # [ENC], as in BLIP's own evaluation.
        torch.testing.assert_close(logits, network(**inputs).itm_score[:, 1], atol=1e-5, rtol=0)
    else:
        outputs = network(**inputs)
        torch.testing.assert_close(cosines, outputs.image_embeds @ outputs.text_embeds.T, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("damage", "message"),
    [("weight", "text_projection.weight is missing"), ("tokenizer", "tokenizer"), ("file", "Cannot load")],
)
def test_an_incomplete_hf_model_is_refused(damage, message, tmp_path):
    save_hf("clip", tmp_path)
    weights = load_file(file := tmp_path / "model.safetensors")
    if damage == "weight":
        save_file({name: value.clone() for name, value in weights.items() if name != "text_projection.weight"}, file)
    elif damage == "file":
        file.write_bytes(b"cut short")
    for path in tmp_path.glob("tokenizer*" if damage == "tokenizer" else "nothing"):
        path.unlink()
    with pytest.raises(AetlabError, match=message):
        aetlab.load_model(f"hf:{tmp_path}").encode_text(TEXTS)


@torch.no_grad()
def test_albef_matches_transformers_own_layers():
    model = randomised(copy.deepcopy(aetlab.load_model("tiny-albef").module))
    image = model.image_tokens(torch.rand(1, 3, 80, 80, generator=torch.Generator().manual_seed(0)))
    logits = model.match(image[0], model.text_tokens(TEXTS))
    for text, logit, feature in zip(TEXTS, logits, model.encode_text(TEXTS), strict=True):
        ids = model.tokenizer(text, return_tensors="pt")["input_ids"][:, :-1][:, :30]
        first, second = model.text_encoder.encoder.layer
        states = first(model.text_encoder.embeddings(ids))
        torch.testing.assert_close(feature, model.text_proj(states[0, 0]), atol=1e-4, rtol=0)
        fused = second(states, torch.zeros(1, 1, ids.shape[1], ids.shape[1]), encoder_hidden_states=image)
        torch.testing.assert_close(logit, model.itm_head(fused[0, 0])[1], atol=1e-4, rtol=0)


@pytest.mark.parametrize("layout", ["bare", "nested", "bert"])
def test_albef_checkpoint_layouts(layout, tmp_path):
    model = copy.deepcopy(aetlab.load_model("tiny-albef").module)
    weights = randomised(copy.deepcopy(model)).state_dict()
    stored = {
        name.replace("text_encoder.", "text_encoder.bert.") if layout == "bert" else name: w
        for name, w in weights.items()
    }
    unused = [
        "temp",
        "image_queue",
        "queue_ptr",
        "visual_encoder_m.cls_token",
        "text_encoder.cls.predictions.bias",
        "text_encoder.bert.embeddings.position_ids",
    ]
    stored |= dict.fromkeys(unused, torch.zeros(1))
    content = stored if layout == "bare" else {"model": stored, "epoch": 9, "config": {"k_test": 128}}
    torch.save(content, tmp_path / "a.pth")
    model.load_checkpoint(tmp_path / "a.pth")
    torch.testing.assert_close(model.state_dict(), weights)


def test_a_checkpoint_that_only_pickle_could_read_is_refused_with_the_way_out(tmp_path):
    model = copy.deepcopy(aetlab.load_model("tiny-albef").module)
    torch.save(model.state_dict(), tmp_path / "a.pth", _use_new_zipfile_serialization=False)
    with pytest.raises(AetlabError, match=r"a\.pth .* before 1\.6.*torch\.save"):
        model.load_checkpoint(tmp_path / "a.pth")


def test_a_checkpoint_without_projections_grounds_and_does_nothing_else(tmp_path):
    model = copy.deepcopy(aetlab.load_model("tiny-albef").module)
    image = torch.rand(1, 3, 80, 80)
    expected = grad_cam(model, image, TEXTS)
    torch.save({name: w for name, w in model.state_dict().items() if "_proj." not in name}, tmp_path / "a.pth")
    model.load_checkpoint(tmp_path / "a.pth")
    torch.testing.assert_close(grad_cam(model, image, TEXTS), expected)
    with pytest.raises(AetlabError, match="grounding alone"):
        model.encode_text(TEXTS)


def test_albef_loads_strictly_and_runs_no_pickled_code(tmp_path):
    model = copy.deepcopy(aetlab.load_model("tiny-albef").module)
    weights = {**model.state_dict(), "text_proj.bias": torch.zeros(3), "visual_encoder.extra": torch.zeros(1)}
    del weights["itm_head.weight"]
    torch.save(weights, tmp_path / "a.pth")
    with pytest.raises(
        AetlabError, match=r"itm_head.weight is missing[\s\S]*extra is not[\s\S]*text_proj.bias has shape"
    ):
        model.load_checkpoint(tmp_path / "a.pth")

    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"model": model.state_dict(), "config": Marker()}, tmp_path / "a.pth")
    with pytest.raises(AetlabError, match="never loaded"):
        model.load_checkpoint(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tcl-coco", r"huggingface.co/Sensen02.*aetlab-checkpoints/tcl_mscoco.pth"),
        ("hf:nobody/nothing", r"huggingface.co/nobody/nothing.*aetlab-checkpoints/nobody/nothing"),
        ("albef:absent.pth", "no file"),
        ("hf:./absent", "no folder"),
        ("open_clip:ViT-B-32/opnai", "Did you mean 'openai'"),
        ("timm:resnet50", "with its tag"),
        ("clip-vit-b-16", "Did you mean 'clip-vit-b16'"),
    ],
)
def test_a_model_that_cannot_be_had_says_what_to_do(name, message, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(AetlabError, match=message):
        aetlab.load_model(name)


class Mine(nn.Module):
    frame = aetlab.Frame(16, crop=False)

    def __init__(self):
        super().__init__()
        self.image, self.letters = nn.Linear(3 * 16 * 16, 8), nn.Linear(256, 8)

    def encode_image(self, images):
        return self.image(images.flatten(1) - 0.5)

    def encode_text(self, captions):
        return self.letters(
            torch.stack([F.one_hot(torch.tensor(list(c.encode())), 256).float().mean(0) for c in captions])
        )


def test_a_users_own_module_is_a_source_and_a_target_and_is_left_alone(attack):
    mine = randomised(Mine()).train()
    queries = aetlab.evaluate(attack("sga", mine), [mine, "tiny-clip"]).queries.query("target == 'Mine'")
    assert (queries["similarity_both"] < queries["similarity_clean"] - 0.05).all()
    assert mine.training
    assert mine.image.weight.requires_grad
    assert mine.image.weight.grad is None
