import numpy as np
import pytest
import torch
import torch.nn.functional as F

import aetlab
from aetlab import AetlabError
from aetlab.attacks import views
from aetlab.attacks.budget import caption_fits
from aetlab.attacks.choosing import configured
from aetlab.attacks.draws import Draws
from aetlab.attacks.retrieval import substitutes
from aetlab.attacks.retrieval.words import replaced, swap_words
from aetlab.data.images import pixels
from aetlab.runs.job import Job
from aetlab.runs.prepared import Prepared
from aetlab.stats.metrics import differences
from aetlab.store.entries import Store


@pytest.mark.parametrize(("extent", "place"), [(1.0, 0.3), (0.5, 0.5), (0.7, 0.9), (0.61, 0.0)])
def test_a_crop_is_torchs_bicubic_sampling(extent, place):
    image = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    shift = (2 * place - 1) * (1 - extent)
    grid = F.affine_grid(torch.tensor([[[extent, 0, shift], [0, extent, shift]]]), image.shape, align_corners=False)
    expected = F.grid_sample(image, grid, "bicubic", "border", align_corners=False)
    matrix = views._zoom(32, torch.tensor(extent), torch.tensor(place))
    torch.testing.assert_close(
        (matrix @ image @ matrix.T)[..., 3:-3, 3:-3], expected[..., 3:-3, 3:-3], atol=1e-4, rtol=0
    )


def test_crops_cover_the_stated_area_and_half_are_mirrored():
    ramp = torch.linspace(0, 1, 64).expand(64, 64)
    crops = views.random_crops(torch.stack([ramp, ramp.T, ramp])[None], Draws([0]), 400, (0.3, 0.6), 0)[:, 0]
    width, height = crops[:, 0, 0, -1] - crops[:, 0, 0, 0], crops[:, 1, -1, 0] - crops[:, 1, 0, 0]
    area = (width * height).abs()
    assert (area.min().item(), area.max().item()) == pytest.approx((0.3, 0.6), abs=0.015)
    assert (width < 0).float().mean() == pytest.approx(0.5, abs=0.08)


def test_masked_substitutes_are_the_language_models_own():
    bert = aetlab.load_model("tiny-bert")
    tokenizer = bert.module.tokenizer
    logits = bert.module.network(**tokenizer("a red [MASK] on a table", return_tensors="pt")).logits
    top = tokenizer.convert_ids_to_tokens(logits[0, 3].topk(10).indices)
    expected = [word for word in top if word.isalpha() and len(word) > 1 and word not in substitutes.stop_words()]
    asked = [
        ("a longer caption that makes the other need padding", 1),
        ("a red cat on a table", 2),
        ("zzzzzz " * 30, 29),
    ]
    _, found, beyond_the_limit = substitutes.offer_masked(bert, asked, True, 77)
    assert found == [word for word in expected if word != "cat"] != []
    assert beyond_the_limit == []


def test_the_wide_search_finds_the_best_of_all_its_candidates():
    bert, model, caption = aetlab.load_model("tiny-bert"), aetlab.load_model("tiny-clip"), "a red cat on a table"
    offered = {i: substitutes.offer_masked(bert, [(caption, i)], True, 77)[0] for i in (1, 2, 5)}
    assert all(0 < len(words) <= 10 for words in offered.values())
    every = [replaced(caption, i, word) for i, words in offered.items() for word in words]
    best = every[(model.encode_text(every) @ model.encode_text([caption])[0]).argmin()]
    assert swap_words(model, model.encode_text, [[caption]], lambda v, o, _: -(v @ o), bert, "masked", True, 3) == [
        [best]
    ]
    assert caption_fits(caption, best, "masked")


@pytest.mark.parametrize(
    ("name", "source", "passes"),
    [
        ("swift", "tiny-clip", 12),
        ("swift", "tiny-vit", 10),
        ("swift-max", "tiny-clip", 250),
        ("swift-max", "tiny-vit", 100),
    ],
)
def test_the_defaults_keep_to_their_passes_and_budget(name, source, passes, attack):
    run = attack(name, source, steps=None, limit=1)
    assert run.record["per_image"]["gradient_passes"] == passes
    change = pixels([run.pairs[0].photo]).astype(int) - pixels([run.clean_photo(run.pairs[0])])
    assert np.abs(change).max() == (8 if source == "tiny-clip" else 16)
    assert ("masked_lm" in run.record["helper_weights"]) == (source == "tiny-clip")


@pytest.mark.parametrize(
    ("source", "harm"),
    [("tiny-clip", "margin_drop_image_only"), ("tiny-vit", "loss_rise"), ("tiny-resnet", "loss_rise")],
)
def test_swift_does_more_harm_than_noise(source, harm, attack):
    runs = attack("swift", source, steps=None, limit=8), attack("noise", source, limit=8)
    swift, noise = (aetlab.evaluate(run, source).queries for run in runs)
    assert differences(swift, noise, [harm])["low"][0] > 0


def test_a_classifiers_image_does_not_depend_on_its_batch(attack, empty_store):
    together = attack("swift", "tiny-vit").pairs[2].photo
    empty_store()
    assert (
        pixels([together]) == pixels([attack("swift", "tiny-vit", limit=1, offset=2).pairs[0].photo])
    ).mean() > 0.995


def test_a_setting_of_the_other_task_is_refused(attack):
    with pytest.raises(AetlabError, match="Unknown setting of swift 'words_searched'"):
        attack("swift", "tiny-vit", words_searched=2)


def test_the_projection_does_not_erase_the_only_caption_of_a_tiny_set(photos):
    (photos / "test.json").write_text('[{"image": "images/a.jpg", "caption": "a red cat on a table"}]')
    model = aetlab.load_model("tiny-clip")
    job = Prepared(Job(photos, model, configured("swift", {"masked_lm": "tiny-bert"})), Store())
    job.do_shared_work()
    assert (model.encode_text(["a red cat on a table"]) @ job.argument("projector", [])).norm() > 0.1
