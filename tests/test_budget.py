import json

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

import aetlab
from aetlab import AetlabError
from aetlab.attacks.budget import caption_fits, quantise
from conftest import noise_image


@pytest.mark.parametrize("eps", [0, 1 / 255, 2.5 / 255, 8 / 255, 0.1])
def test_any_image_is_brought_within_the_budget(eps):
    random = np.random.default_rng(0)
    clean = random.integers(0, 256, (50, 50), np.uint8)
    saved = quantise(random.normal(0.5, 1, clean.shape), clean, eps)
    assert np.abs(saved.astype(int) - clean).max() == int(eps * 255 + 1e-9)
    assert (quantise(saved.astype(np.float32) / 255, clean, eps) == saved).all()


@pytest.mark.parametrize(
    ("new", "aligned", "released"),
    [
        ("a boston terrier runs", True, True),
        ("a boston cat runs", True, True),
        ("a boston boston terri runs", False, True),
        ("a boston terrier runs runs", False, True),
        ("a a boston terrier runs", False, True),
        ("a boston runs", False, False),
        ("a big cat runs", False, False),
        ("one boston terrier walks", False, False),
        ("", False, False),
    ],
)
def test_the_word_budget(new, aligned, released):
    assert [caption_fits("a boston terrier runs", new, mode) for mode in ("aligned", "released")] == [aligned, released]


def test_a_greedy_attack_is_clipped_in_the_saved_files(attack, photos, tmp_path, caplog):
    attack(lambda model, images, captions: (1 - images, captions), data=photos, eps="4/255", out=tmp_path / "run")
    entry = json.loads((tmp_path / "run/pairs.json").read_text())[1]
    square = transforms.Compose([transforms.Resize(64, Image.BICUBIC), transforms.CenterCrop(64)])
    clean = np.asarray(square(Image.open(photos / "images/b.jpg")), int)
    assert np.abs(np.asarray(Image.open(tmp_path / "run" / entry["image"])) - clean).max() == 4
    assert "clipped" in caplog.text


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, x, c: (x, [["all new words"] * len(g) for g in c]), "one replaced word"),
        (lambda m, x, c: (x, [g[0] for g in c]), "as many captions"),
        (lambda m, x, c: (x * torch.nan, c), "NaN"),
        (lambda m, x, c: (x[:, :, :8], c), "shape"),
        (lambda m, x, c: None, "must return"),
    ],
)
def test_broken_attacks_are_refused(function, message, attack):
    with pytest.raises(AetlabError, match=message):
        attack(function)


def test_scores_come_from_the_saved_files(attack, tmp_path):
    run = attack("sga", out=tmp_path / "run")
    first = aetlab.evaluate(tmp_path / "run", "tiny-clip").queries
    assert first.equals(aetlab.evaluate(run, "tiny-clip").queries)
    file = sorted(tmp_path.glob("run/images/*.png"))[0]
    run.clean_photo(run.pairs[0]).open().save(file)
    second = aetlab.evaluate(tmp_path / "run", "tiny-clip").queries.query("image == 0")
    np.testing.assert_allclose(second["similarity_image_only"], second["similarity_clean"], atol=1e-6)
    noise_image(0, (64, 64)).save(file)
    with pytest.raises(AetlabError, match=r"entry 1: images/000000_cat.png is \d+/255 from cat"):
        aetlab.evaluate(tmp_path / "run", "tiny-clip")


@pytest.mark.parametrize("size", [None, (48, 48)])
@pytest.mark.parametrize("named", [True, False])
def test_another_programs_pairs(photos, tmp_path, size, named):
    (folder := tmp_path / "theirs").mkdir()
    entries = json.loads((photos / "test.json").read_text())[:: -1 if named else 1][:2]
    for number, entry in enumerate(entries):
        clean = Image.open(photos / entry["image"])
        entry["image"] = entry["image"][7] + ".png" if named else f"{number}.png"
        clean.resize(size or clean.size, Image.BICUBIC).point(lambda v: min(v + 12, 255)).save(folder / entry["image"])
    entries[1]["caption"] = ["A white cup at dusk."]
    (folder / "pairs.json").write_text(json.dumps(entries))
    with pytest.raises(AetlabError, match="--data"):
        aetlab.evaluate(folder, "tiny-clip")
    with pytest.raises(AetlabError, match=r"2 problems[\s\S]*12/255"):
        aetlab.evaluate(folder, "tiny-clip", data=photos)
    queries = aetlab.evaluate(folder, "tiny-clip", data=photos, eps="12/255").queries
    assert set(queries["image"]) == ({1, 2} if named else {0, 1})
    assert set(queries.query("abs(similarity_text_only - similarity_clean) > 1e-6")["image"]) == {1}
    entries[1]["caption"] = ["A red cup at dusk"]
    (folder / "pairs.json").write_text(json.dumps(entries))
    with pytest.raises(AetlabError, match="one replaced word"):
        aetlab.evaluate(folder, "tiny-clip", data=photos, eps="12/255")
