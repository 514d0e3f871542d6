import copy
import json
import os
import time

import pytest
import torch

import aetlab
from aetlab.store.entries import Store
from aetlab.support.fingerprint import fingerprint
from aetlab.support.hashing import source_digest
from conftest import noise_image


@pytest.fixture
def spent():
    """The gradient passes that tiny-clip has made since the last call."""
    passes = aetlab.load_model("tiny-clip").passes
    passes.clear()
    return lambda: passes.pop("gradient", 0)


def test_only_what_depends_on_a_change_is_redone(attack, spent):
    first = attack("sa-aet", limit=2)
    assert spent() == 2 * 23
    assert attack("sa-aet", limit=2).pairs == first.pairs
    assert attack("sa-aet", limit=2, text_weights="0,0,1").pairs[0].photo == first.pairs[0].photo
    assert spent() == 0
    attack("sa-aet", limit=3)
    assert spent() == 23
    for change in (
        {"eps": "4/255"},
        {"seed": 1},
        {"corpus_share": 0.9},
        {"substitutes": "released"},
        {"triangle": "B"},
    ):
        attack("sa-aet", limit=1, **change)
        assert spent() == 23, change


def test_a_gallery_is_encoded_once(attack):
    runs, passes = [attack("pgd"), attack("sga")], aetlab.load_model("tiny-siglip").passes
    aetlab.evaluate(runs[0], "tiny-siglip")
    passes.clear()
    aetlab.evaluate(runs[1], "tiny-siglip")
    aetlab.evaluate(runs[0], "tiny-siglip")
    assert passes["forward"] == 3


def test_changed_pixels_or_captions_are_never_served_stale(attack, photos, spent):
    attack("pgd", data=photos)
    noise_image(9).save(photos / "images/a.jpg")
    spent()
    attack("pgd", data=photos)
    assert spent() == 3
    entries = json.loads((photos / "test.json").read_text())
    entries[1]["caption"] = ["a different rocket"]
    (photos / "test.json").write_text(json.dumps(entries))
    assert attack("pgd", data=photos).pairs[1].captions == ("a different rocket",)


def test_changed_weights_are_never_served_stale(attack):
    module = copy.deepcopy(aetlab.load_model("tiny-albef").module)
    before = attack("pgd", module).pairs[0].photo
    assert attack("pgd", module).pairs[0].photo == before
    module.visual_encoder.patch_embed.proj.weight.data.neg_()
    assert attack("pgd", module).pairs[0].photo != before


@pytest.mark.parametrize("pattern", ["stages/*/*", "images/*/*", "*/*/*"])
@pytest.mark.parametrize("keep", [0, 0.5])
def test_truncated_entries_are_redone(attack, pattern, keep):
    before = aetlab.evaluate(attack("sga"), "tiny-clip").queries
    for file in Store().root.glob(pattern):
        file.write_bytes(file.read_bytes()[: int(keep * file.stat().st_size)])
    assert aetlab.evaluate(attack("sga"), "tiny-clip").queries.equals(before)


CELL = """
import torch
SIZE = 1
TABLE = torch.zeros(2)
class Helper:
    def push(self, x): return x + SIZE / 255
def helper(x): return Helper().push(x) + TABLE[0]
def mine(model, images, captions, scale=1): return helper(images), captions
"""


@pytest.mark.parametrize(
    "edit",
    [
        ("SIZE = 1", "SIZE = 2"),
        ("x + SIZE", "x - SIZE"),
        ("zeros", "ones"),
        ("TABLE[0]", "TABLE[1]"),
        ("scale=1", "scale=2"),
    ],
)
def test_editing_anything_that_a_notebook_attack_reaches_changes_its_key(edit):
    def key(code):
        exec(code, namespace := {"__name__": "__main__"})
        return fingerprint(namespace["mine"])

    assert key(CELL) == key("\n# a comment\n" + CELL) != key(CELL.replace(*edit))


def test_an_attack_that_uses_global_randomness_is_seeded(attack, empty_store):
    def mine(model, images, captions, seed):
        assert seed in (0, 1)
        return images + torch.rand_like(images) / 50, captions

    first = attack(mine).pairs[0].photo.digest
    empty_store()
    assert attack(mine).pairs[0].photo.digest == first != attack(mine, seed=1).pairs[0].photo.digest


def test_editing_what_a_loader_imports_changes_its_key_but_a_comment_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr("aetlab.support.places.PACKAGE", tmp_path)
    (tmp_path / "loader.py").write_text("def build():\n    from aetlab import step")
    os.utime(tmp_path / "loader.py", (1, 1))

    def key(code, modified):
        (tmp_path / "step.py").write_text(code)
        os.utime(tmp_path / "step.py", (modified, modified))
        return source_digest(["aetlab.loader"])

    assert key("size = 1", 1) == key('"""Words."""\nsize = 1  # More.', 2) != key("size = 2", 3)
    # What a kernel makes after an edit may come from the old code, and must not be served to the next one.
    assert key("size = 2", time.time()) != key("size = 2", 4)
