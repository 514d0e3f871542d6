import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image, ImageDraw
from torch import nn

import aetlab
from aetlab import AetlabError, Frame
from aetlab.data.grounding import load_grounding
from aetlab.lab.bench import bench_generation
from aetlab.models import tiny
from aetlab.models.albef import Albef
from aetlab.models.loading import load_describer
from aetlab.tasks import captioning, grounding
from aetlab.tasks.description import least_related, rank_reply
from conftest import noise_image
from test_models import BLOCKS, randomised

needs_java = pytest.mark.skipif("cider" in captioning.unavailable(), reason="Java is not installed")


@needs_java
def test_caption_scores_are_pycocoevalcaps(demo):
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    references = {index: example.written[1:] for index, example in enumerate(demo.examples)}
    captions = {index: example.written[index % 2] for index, example in enumerate(demo.examples)}
    theirs, ours = captioning.tokenize(references), captioning.tokenize({i: [c] for i, c in captions.items()})
    captions[0] = captions[0].replace(" ", "\r", 1).replace(" ", " ||| ", 1)  # Must shift nothing.
    scorer = captioning.Scorer(references)
    scores = scorer.score(captions, ["bleu4", "meteor", "rouge_l", "cider"])
    assert scores["bleu4"].mean() == pytest.approx(Bleu(4).compute_score(theirs, ours, verbose=0)[0][3])
    assert scores["meteor"].mean() == pytest.approx(scorer._meteor.compute_score(theirs, ours)[0])
    assert scores["meteor"][1::2].mean() > scores["meteor"][::2].mean()
    np.testing.assert_allclose(scores["rouge_l"], Rouge().compute_score(theirs, ours)[1])
    np.testing.assert_allclose(scores["cider"], Cider().compute_score(theirs, ours)[1])
    # One image alone has no word weights of its own, and must score as it does in the whole set.
    assert scorer.score({1: captions[1]}, ["cider"])["cider"] == pytest.approx([scores["cider"][1]])
    process = scorer._meteor.meteor_p
    scorer.close()
    assert process.poll() is not None


def test_without_java_metrics_show_as_not_computed(monkeypatch, tmp_path):
    monkeypatch.setattr("shutil.which", lambda _: None)
    study = aetlab.Study("05_cross_task", {"sources": "tiny-clip", "limit": 2, "steps": 1})
    captions = study.sweep(["pgd"], task="captioning", targets=["tiny-smolvlm"])
    assert set(study.report.rates("t", "T", captions, ["cider"]).shown["CIDEr"]) == {"not computed"}
    assert all("needs Java" in captioning.unavailable()[metric] for metric in captioning.METRICS)
    tiny_models = "sources: tiny-clip\nmasked_lm: tiny-bert\ncaptioner: tiny-smolvlm\ngrounder: tiny-albef\n"
    (tmp_path / "p.yaml").write_text(f"{tiny_models}require_metrics: true")
    with pytest.raises(AetlabError, match="5 problems"):
        aetlab.reproduce(tmp_path / "p.yaml", only="05", out=tmp_path / "out")


TRUE_CAPTIONS = ["a red cat on a table", "a cup"]


def test_blip_captions_as_transformers_does(tmp_path):
    words = tiny.tokenizer()
    ids = {"vocab_size": len(words), "bos_token_id": 2, "sep_token_id": 3, "pad_token_id": 0, "eos_token_id": 3}
    config = transformers.BlipConfig(text_config={**BLOCKS, **ids}, vision_config={**BLOCKS, "image_size": 32})
    network = randomised(transformers.BlipForConditionalGeneration(config))
    processor = transformers.BlipProcessor(transformers.BlipImageProcessor(size=32), words)
    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    images = [noise_image(0), Image.new("RGB", (40, 40), "red")]
    for image, caption in zip(images, load_describer(f"hf:{tmp_path}").module.describe(images, "", 32), strict=True):
        inputs = processor(image, "a picture of", return_tensors="pt")
        tokens = network.generate(**inputs, num_beams=3, max_length=20, min_length=5)[0]
        assert f"a picture of {caption}" == processor.decode(tokens, skip_special_tokens=True)

    start, losses = [2, *inputs["input_ids"][0, 1:-1].tolist()], []
    for tokens in words(TRUE_CAPTIONS, add_special_tokens=False)["input_ids"]:
        logits = network.eval()(inputs["pixel_values"], torch.tensor([start + tokens])).logits[0, len(start) - 1 : -1]
        losses += torch.nn.functional.cross_entropy(logits, torch.tensor(tokens), reduction="none").tolist()
    ours = load_describer(f"hf:{tmp_path}").module.likelihood(image, "", TRUE_CAPTIONS)
    assert ours == pytest.approx(-np.mean(losses), abs=1e-4)


def test_an_image_is_encoded_once_for_its_caption_and_its_likelihood():
    model, images, encoded = tiny.build("tiny-smolvlm").eval(), [noise_image(0), noise_image(1)], []
    plain = tiny.build("tiny-smolvlm").eval()
    del plain.network.model.get_image_features  # Which leaves the library's own.
    model.network.model.vision_model.register_forward_hook(lambda *given: encoded.extend(given[2].last_hidden_state))
    assert model.describe(images, "a cat", 6) == plain.describe(images, "a cat", 6)
    for image in images:
        expected = plain.likelihood(image, "a cat", TRUE_CAPTIONS)
        assert model.likelihood(image, "a cat", TRUE_CAPTIONS) == pytest.approx(expected, abs=1e-5)
    assert len(encoded) == 2


def test_every_timed_reply_includes_encoding_its_image():
    vision, encoded = load_describer("tiny-smolvlm").module.network.model.vision_model, []
    with vision.register_forward_hook(lambda *given: encoded.extend(given[2].last_hidden_state)):
        bench_generation("tiny-smolvlm", "demo", 2)
    assert len(encoded) >= 2 * (1 + 2)  # Two prompts, each alone and in a batch. The warm-up may add two.


def test_a_chat_models_likelihood_is_the_librarys_own_loss_on_the_reply():
    model, image, losses = load_describer("tiny-smolvlm").module, noise_image(0), []
    inputs = model._inputs([image], "a cat")
    for tokens in model.processor.tokenizer(TRUE_CAPTIONS, add_special_tokens=False)["input_ids"]:
        whole = torch.cat([inputs["input_ids"], torch.tensor([tokens])], 1)
        labels = whole.masked_fill(torch.arange(whole.shape[1]) < whole.shape[1] - len(tokens), -100)
        given = {**inputs, "input_ids": whole, "attention_mask": torch.ones_like(whole)}
        losses += [model.network(**given, labels=labels).loss.item()] * len(tokens)
    ours = model.likelihood(image, "a cat", TRUE_CAPTIONS)
    assert ours == pytest.approx(-np.mean(losses), abs=1e-4)
    assert abs(model.likelihood(Image.new("RGB", (40, 40), "red"), "a cat", TRUE_CAPTIONS) - ours) > 1e-3


def test_a_batch_gives_each_image_its_own_reply():
    model, images = load_describer("tiny-smolvlm").module, [noise_image(0), Image.new("RGB", (40, 40), "red")]
    together = model.describe(images, "a cat", 8)
    assert together == [model.describe([image], "a cat", 8)[0] for image in images]
    assert together[0] != together[1]


def test_a_reply_must_beat_every_unrelated_text():
    image, others = np.array([1.0, 0]), np.array([[0.5, 0], [0.2, 0]])
    assert [rank_reply(image, np.array([x, 0]), others)[0] for x in (0.6, 0.5, 0.1)] == [1, 2, 3]


def test_unrelated_texts_are_those_least_like_the_images_captions():
    candidates = np.column_stack([np.linspace(1, 0, 150), np.zeros(150)])
    assert least_related(candidates, np.eye(2))[:, 0].max() == candidates[50, 0]


def test_grad_cam_matches_attention_weights_and_their_gradient():
    model, texts = randomised(Albef(tiny.tokenizer(), size=48, width=24, depth=12, heads=2)), ["a red cat", "cup"]
    image = torch.rand(1, 3, 48, 48, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        ours = grounding.grad_cam(copy.deepcopy(model).requires_grad_(False), image, texts)
    layers, caught = model.text_encoder.encoder.layer, []
    cross = layers[8].crossattention.self
    cross.config._attn_implementation = "eager"
    cross.register_forward_hook(lambda _, __, output: caught.append(output[1]))
    for text, found in zip(texts, ours, strict=True):
        states = model.text_tokens([text])[0][None]
        for layer in layers[6:]:
            states = layer(states, torch.zeros(1, 1, 1, states.shape[1]), model.image_tokens(image))
        (pull,) = torch.autograd.grad(model.itm_head(states[0, 0])[1], caught[-1])
        expected = (caught[-1] * pull.clamp(min=0))[0, :, :, 1:].mean((0, 1)).view(3, 3)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-6)


def test_a_map_scores_boxes_by_their_sum_over_the_root_of_their_area():
    maps, proposals = torch.rand(1, 4, 4), np.array([[3.7, 2.2, 20.5, 10.9], [0, 0, 50, 30]])
    spread = F.interpolate(maps[None], (30, 50), mode="bicubic")[0, 0]
    expected = [spread[2:13, 3:24].sum() / (20.5 * 10.9) ** 0.5, spread.sum() / 1500**0.5]
    np.testing.assert_allclose(grounding.score_by_map(maps, proposals, np.array([0, 0, 50, 30])), [expected], rtol=1e-5)
    assert grounding.iou(np.array([[0, 0, 2, 2], [5, 5, 1, 1]]), np.array([1, 0, 2, 2])).tolist() == [1 / 3, 0]


@pytest.mark.parametrize("size", [(640, 427), (333, 500)])
@pytest.mark.parametrize(
    "frames", [[Frame(224)], [Frame(384, False), Frame(224)], [Frame(224), Frame(200, short_side=230)]]
)
def test_boxes_follow_every_resize_and_crop(size, frames):
    image, box = Image.new("L", size), np.array([150, 160, 90, 120])
    ImageDraw.Draw(image).rectangle([150, 160, 239, 279], fill=255)
    for frame in frames:
        image = frame(image)
    ours = grounding.corners_in_view(box, grounding.window(size, frames)) * image.width
    np.testing.assert_allclose(ours, image.point(lambda value: 255 * (value > 127)).getbbox(), atol=0.7)


BOXES = {"red": [60, 10, 30, 30], "green": [100, 50, 40, 40], "blue": [0, 0, 30, 90]}


def refcoco(folder, layout):
    (folder / "train2014").mkdir(parents=True)
    image, name = Image.new("RGB", (200, 100)), "COCO_train2014_000000000007.jpg"
    for colour, (x, y, w, h) in BOXES.items():
        ImageDraw.Draw(image).rectangle([x, y, x + w, y + h], fill=colour)
    image.save(folder / "train2014" / name)
    captions = [{"image": name, "caption": ["three boxes", "colours"]}, {"image": "absent_8.jpg", "caption": ["x"]}]
    (folder / "refcoco+_val_for_adv.json").write_text(json.dumps(captions))
    instances = [{"id": n, "image_id": 7, "bbox": box} for n, box in enumerate(BOXES.values())]
    refs = [
        {"ref_id": n, "ann_id": n, "image_id": 7, "split": "testA", "sentences": [{"sent": text}]}
        for n, text in enumerate(BOXES)
    ]
    if layout == "hub":
        corners = [[x, y, x + w, y + h] for x, y, w, h in BOXES.values()]
        pd.DataFrame(refs).assign(bbox=corners, split="test").to_parquet(folder / "test-00000-of-00001-ab.parquet")
        (folder / "dets.json").write_text(json.dumps({"7": [[*box, 0.9, 1] for box in BOXES.values()]}))
        return
    (folder / "instances.json").write_text(json.dumps({"annotations": instances}))
    if layout == "albef":
        (folder / "refs(unc).p").write_bytes(pickle.dumps(refs, protocol=0))
        entries = [{"image": f"train2014/{name}", "text": text.title(), "ref_id": n} for n, text in enumerate(BOXES)]
        (folder / "refcoco+_test.json").write_text(json.dumps(entries))
    else:
        entries = [{"image": name, "text": text, "bbox": box, "split": "testA"} for text, box in BOXES.items()]
        (folder / "expressions.json").write_text(json.dumps(entries))


@pytest.mark.parametrize("layout", ["plain", "albef", "hub"])
def test_refcoco_layouts(layout, tmp_path):
    refcoco(tmp_path, layout)
    dataset, (scene,) = load_grounding(str(tmp_path))
    assert dataset.captions == ["three boxes", "colours"]
    assert scene.expressions == [(text, tuple(box), "testA") for text, box in BOXES.items()]
    assert scene.proposals.tolist() == list(BOXES.values())


def test_a_grounding_set_may_be_named_by_a_path(tmp_path):
    refcoco(tmp_path, "albef")
    study = aetlab.Study("05_cross_task", {"sources": "tiny-clip", "steps": 1})
    rows = study.sweep(["pgd"], task="grounding", data=tmp_path, targets=["tiny-albef"])
    assert set(rows["variant"]) == {"no attack", "pgd"}


def test_a_refs_file_may_hold_no_code(tmp_path):
    refcoco(tmp_path, "albef")
    (tmp_path / "refs(unc).p").write_bytes(pickle.dumps([print]))
    with pytest.raises(AetlabError, match="not plain data"):
        load_grounding(str(tmp_path))


class Colours(nn.Module):
    frame = Frame(32, crop=False)

    def encode_image(self, images):
        return images.mean((2, 3)) + 1e-3

    def encode_text(self, captions):
        return torch.tensor([[float(colour == caption) for colour in BOXES] for caption in captions])


@pytest.mark.parametrize(("source", "right"), [("tiny-siglip", [True] * 3), ("tiny-clip", [True, True, False])])
def test_grounding_sees_what_the_source_framed_in_every_row(source, right, tmp_path):
    """tiny-clip's centre crop removes the blue box, from the clean row too."""
    refcoco(tmp_path / "refcoco", "plain")
    study = aetlab.Study("05_cross_task", {"sources": source, "steps": 1})
    boxes = study.sweep(["pgd"], task="grounding", data=str(tmp_path / "refcoco"), targets=[Colours()])
    assert boxes["accuracy"].tolist() == right * 2
    assert boxes["chance"].tolist() == [1 / 3] * 6


@pytest.mark.skipif("meteor" in captioning.unavailable(), reason="needs Java")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_meteor_is_the_same_in_a_german_java(monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    scorer = captioning.Scorer({0: ["a red cat"]})
    assert scorer.score({0: "a red cat"}, ["meteor"])["meteor"] == pytest.approx([1])
    scorer.close()
