"""Models as users bring them."""

import json

import numpy as np
import open_clip
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file

import aetlab
from aetlab import AetlabError
from aetlab.data.images import pixels
from conftest import noise_image
from linear import TWINS, Linear, twin, write_set


@pytest.fixture
def folder(tmp_path):
    return write_set(tmp_path / "set", Linear())[0]


def scores(folder, model, name="bim", **settings):
    return aetlab.evaluate(aetlab.attack(folder, model, name, **settings), model).queries


@pytest.mark.parametrize("name", ["fgsm", "bim", "mi", "sim"])
def test_huge_logits_hide_nothing(name, folder):
    assert (scores(folder, TWINS["scaled"](), name)["rank_both"] > 1).all()


def test_huge_logits_hide_nothing_from_swift(folder):
    settings = {"crop_area": (1, 1), "noise": 0, "crops": 8, "eps": "40/255"}
    plain, scaled = (
        scores(folder, TWINS[kind](), "swift", **settings)["rank_both"] > 1 for kind in ("plain", "scaled")
    )
    assert scaled.sum() >= plain.sum() - 2 > 10


@pytest.mark.parametrize("kind", ["rounded", "bytes", "opaque"])
def test_a_source_with_no_gradient_is_refused_with_the_cause(kind, folder):
    with pytest.raises(AetlabError, match="gives no gradient: it rounds"):
        aetlab.attack(folder, TWINS[kind](), "bim")
    assert (aetlab.evaluate(aetlab.attack(folder, Linear(), "bim"), TWINS[kind]()).queries["rank_both"] > 1).all()


@pytest.mark.parametrize("name", ["mi", "swift"])
def test_one_bad_value_in_the_gradient_loses_only_that_value(name, folder):
    (path, *_) = sorted(folder.glob("images/*"))
    image = Image.open(path)
    image.paste((0, 0, 0), (3, 3, 6, 6))
    image.save(path)
    run = aetlab.attack(folder, twin(before=lambda x: x.sqrt().square()), name, limit=1, steps=5)
    moved = pixels([run.pairs[0].photo]) != pixels([run.clean_photo(run.pairs[0])])
    assert moved.mean() > 0.7


@pytest.mark.parametrize("draw", [torch.randn_like, lambda x: torch.tensor(np.random.randn(*x.shape)).float()])
def test_a_random_model_is_not_fooled_by_nothing_and_is_said_to_be_random(draw, folder):
    model = twin(before=lambda x: x + 0.1 * draw(x))
    scored = aetlab.evaluate(aetlab.attack(folder, model, "bim", eps=0), model)
    assert 0 < (scored.queries["rank_clean"] == 1).mean() < 1
    assert scored.rates.set_index("metric")["value"]["asr"] == 0
    assert "Twin is random" in repr(scored)


def test_randomness_that_cannot_be_seeded_is_refused(folder):
    with pytest.raises(AetlabError, match="generator of its own"):
        scores(folder, twin(before=lambda x: x + np.random.default_rng().normal()))


@pytest.mark.parametrize(
    "model",
    [
        twin(after=lambda z: z.softmax(1)),
        twin(after=torch.nn.Softmax(1)),
        twin(after=lambda z: z.exp() / z.exp().sum(1, keepdim=True)),
        twin(after=lambda z: z.log_softmax(1)),
        *(TWINS[kind]() for kind in ("tuple", "output", "half")),
    ],
)
def test_any_form_of_output_gives_the_plain_models_scores(model, folder):
    run = aetlab.attack(folder, Linear(), "bim", eps="2/255")
    ours, plain = (aetlab.evaluate(run, each).queries[["loss_clean", "loss_both"]] for each in (model, Linear()))
    np.testing.assert_allclose(ours, plain, atol=0.01)
    assert (scores(folder, model)["rank_both"] > 1).all()


@pytest.mark.parametrize("end", [lambda z: z, lambda z: z[:, 0], torch.sigmoid])
def test_one_logit_is_two_classes(end, tmp_path):
    folder, images, truth = write_set(tmp_path, twin(after=lambda z: F.pad(z, (1, 0)), count=1))
    queries = scores(folder, twin(after=end, count=1))
    expected = F.binary_cross_entropy_with_logits(Linear(1)(images)[:, 0], truth.float(), reduction="none")
    np.testing.assert_allclose(queries["loss_clean"], expected.detach(), atol=1e-4)
    assert (queries["rank_both"] == 2).all()


def timm_folder(folder, config=(), **options):
    network = timm.create_model("resnet10t", channels=(8, 8, 8, 8), zero_init_last=False, **options).eval()
    network.pretrained_cfg = {**network.pretrained_cfg, "input_size": (3, 32, 32), "crop_pct": 1.0, **dict(config)}
    folder.mkdir()
    save_file(network.state_dict(), folder / "model.safetensors")
    arguments = {"channels": [8] * 4, **options}
    saved = {"architecture": "resnet10t", "model_args": arguments, "pretrained_cfg": network.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(saved))
    return network, aetlab.load_model(f"timm:{folder}")


def test_a_timm_model_for_grey_images_runs(tmp_path):
    network, model = timm_folder(tmp_path / "m", {"mean": [0.5], "std": [0.25]}, in_chans=1)
    grey = torch.rand(2, 1, 32, 32)
    torch.testing.assert_close(
        model.logits(grey.expand(-1, 3, -1, -1)), network((grey - 0.5) / 0.25), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_a_timm_model_squares_photos_as_it_was_trained_to(mode, tmp_path):
    network, model = timm_folder(tmp_path / "m", {"crop_mode": mode})
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(network))(
        photo := noise_image(0, (90, 55))
    )
    ours = model.module.normalise(torch.tensor(np.asarray(model.frame(photo))).permute(2, 0, 1) / 255)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    run = aetlab.attack("demo", model, "fgsm", limit=1, out=tmp_path / "run")
    assert aetlab.evaluate(run.folder, model).queries["loss_both"][0] > 0


def test_siglip_2_gets_lower_case():
    module = aetlab.load_model("tiny-siglip").module
    seen, tokenizer = [], module.tokenizer
    try:
        module.tokenizer = lambda captions, **options: seen.extend(captions) or tokenizer(captions, **options)
        module.encode_text(["a photo of a Great Dane."])
    finally:
        module.tokenizer = tokenizer
    assert seen == ["a photo of a great dane."]


@pytest.fixture
def clips(tmp_path):
    """Two QuickGELU CLIPs of an architecture that open_clip lists with both activations. The first is in a folder."""
    vision, text = {"image_size": 32, "patch_size": 16, "width": 64, "layers": 1}, {"width": 8, "heads": 1, "layers": 1}
    config = {"embed_dim": 8, "vision_cfg": vision, "text_cfg": text}
    for name, more in {"Small": {}, "Small-quickgelu": {"quick_gelu": True}}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(config | more))
        open_clip.add_model_config(tmp_path / f"{name}.json")
    base, tuned = (open_clip.create_model("Small-quickgelu").eval() for _ in range(2))
    (tmp_path / "base").mkdir()
    (tmp_path / "base/open_clip_config.json").write_text(json.dumps({"model_cfg": config | {"quick_gelu": True}}))
    save_file(base.state_dict(), tmp_path / "base/open_clip_model.safetensors")
    return base, tuned


def same_images(model, network):
    images = torch.rand(2, 3, 32, 32)
    theirs = network.encode_image(model.module.normalise(images), normalize=True)
    return torch.allclose(model.encode_image(images), theirs, atol=1e-5)


def test_a_checkpoint_must_say_its_activation(clips, tmp_path):
    torch.save({"epoch": 3, "state_dict": clips[1].state_dict()}, file := tmp_path / "epoch_3.pt")
    with pytest.raises(AetlabError, match=r"Small-quickgelu/.*Small-gelu/"):
        aetlab.load_model(f"open_clip:Small/{file}")
    assert same_images(aetlab.load_model(f"open_clip:Small-quickgelu/{file}"), clips[1])
    assert same_images(aetlab.load_model(f"open_clip:{tmp_path / 'base'}+{file}"), clips[1])
    assert not same_images(aetlab.load_model(f"open_clip:Small-gelu/{file}"), clips[1])


def test_a_vision_tower_loads_over_its_base(clips, tmp_path):
    base, tuned = clips
    torch.save(tuned.visual.state_dict(), file := tmp_path / "fare.pt")
    model = aetlab.load_model(f"open_clip:{tmp_path / 'base'}+{file}")
    assert same_images(model, tuned)
    theirs = base.encode_text(open_clip.tokenize(["a cat"]), normalize=True)
    torch.testing.assert_close(model.encode_text(["a cat"]), theirs, atol=1e-5, rtol=0)
    with pytest.raises(AetlabError, match="vision tower alone"):
        _ = aetlab.load_model(f"open_clip:Small-quickgelu/{file}").module
