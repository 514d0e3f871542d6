"""Against numbers measured with the authors' code, on real weights. Slow: `make test DATA=folder` runs them."""

import json
import os
from pathlib import Path

import pytest

import aetlab

DATA = Path(os.environ.get("AETLAB_TEST_DATA", ""))
pytestmark = [
    pytest.mark.any_device,
    pytest.mark.skipif(not DATA.name, reason="AETLAB_TEST_DATA does not name the benchmark samples"),
]


@pytest.fixture(autouse=True)
def own_folders():
    """These use the ordinary store, since encoding the galleries takes a quarter of an hour."""


@pytest.fixture(scope="module")
def flickr():
    return aetlab.load_data(DATA / "flickr8k/test.json")


@pytest.mark.parametrize(
    ("model", "tr", "ir"), [("clip-vit-b32", 694, 2700), ("clip-vit-b16", 727, 2841), ("siglip-b16", 853, 3609)]
)
def test_clean_counts(flickr, model, tr, ir):
    run = aetlab.attack(flickr, model, lambda model, images, captions: (None, None))
    right = aetlab.evaluate(run, model).queries.query("rank_clean == 1")["direction"].value_counts()
    assert right["tr"] == pytest.approx(tr, abs=3)
    assert right["ir"] == pytest.approx(ir, abs=8)


def test_released_swaps(flickr):
    theirs = json.loads((DATA / "flickr8k/released_swaps.json").read_text())
    against_clean = {"text_weights": (1, 0, 0), "steps": 1}
    run = aetlab.attack(flickr, "clip-vit-b32", "sga", limit=8, substitutes="released", **against_clean)
    ours = [caption for pair in run.pairs for caption in pair.captions]
    assert sum(caption == entry["swapped"] for caption, entry in zip(ours, theirs, strict=True)) >= 36


@pytest.mark.parametrize(
    ("name", "joint", "image_only"),
    [
        ("sga", [100, 100, 54.8, 73.3, 39.5, 45.7], [32.3, 52.6, 18.4, 22.8]),
        ("sa-aet", [100, 100, 77.4, 73.3, 39.5, 51.9], [41.9, 54.1, 18.4, 22.2]),
    ],
)
def test_success_rates(flickr, name, joint, image_only):
    run = aetlab.attack(flickr, "clip-vit-b32", name, limit=48, substitutes="released")
    rates = aetlab.evaluate(run, ["clip-vit-b32", "clip-vit-b16", "siglip-b16"]).rates
    for kind, theirs in {"asr": joint, "asr_image_only": image_only}.items():
        ours = rates[rates["metric"].isin([f"tr_{kind}@1", f"ir_{kind}@1"])]["value"].tolist()[-len(theirs) :]
        assert ours[::2] == pytest.approx(theirs[::2], abs=20)
        assert ours[1::2] == pytest.approx(theirs[1::2], abs=10)
        # Those tolerances would let a small rate be zero, or all rates be low together.
        assert all(mine > expected / 2 for mine, expected in zip(ours, theirs, strict=True))
        assert sum(ours) / len(ours) == pytest.approx(sum(theirs) / len(theirs), abs=7)


def test_pna():
    vit = "hf:google/vit-base-patch16-224"
    run = aetlab.attack(DATA / "imagenet/labels.csv", vit, "pna", limit=48)
    rates = aetlab.evaluate(run, [vit, "timm:resnet50.a1_in1k", "timm:resnet18.a1_in1k"]).rates.query("metric == 'asr'")
    assert rates["n"].tolist() == [48, 48, 46]
    assert (rates["value"] * rates["n"] / 100).tolist() == pytest.approx([47, 9, 11], abs=5)
