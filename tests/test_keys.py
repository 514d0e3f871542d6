"""The store never gives the result of other code or other values."""

import importlib
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import aetlab
from aetlab.attacks.retrieval import triangle
from aetlab.data.defences import Defence
from aetlab.data.images import pixels


def rise(run):
    """In grey levels."""
    pair = run.pairs[0]
    return int(np.median(pixels([pair.photo]).astype(int) - pixels([run.clean_photo(pair)])))


@pytest.mark.parametrize(
    "where",
    ["import knob\ndef push(m, x, c):", "lazy import knob\ndef push(m, x, c):", "def push(m, x, c):\n    import knob"],
)
def test_a_helper_that_is_edited_while_the_kernel_runs(where, attack, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "knob", raising=False)
    (tmp_path / "knob.py").write_text("K = 1")
    exec(f"{where}\n    return x + knob.K / 255", cell := {"__name__": "__main__"})
    assert rise(attack(cell["push"])) == 1
    (tmp_path / "knob.py").write_text("K = 5")
    assert rise(attack(cell["push"])) == 1
    importlib.reload(sys.modules["knob"])  # As a restart would.
    assert rise(attack(cell["push"])) == 5


def test_annotations_and_lazy_imports_do_not_keep_work_from_being_found(attack):
    cell = """
from typing import NamedTuple
lazy from operator import add

class Rise(NamedTuple):
    levels: int

def push(model: OnlyForTypeCheckers, images, captions):
    model.encode_image(images)
    return add(images, Rise(2).levels / 255)
"""
    passes = aetlab.load_model("tiny-clip").passes
    passes.clear()
    for _ in range(2):
        exec(cell, variables := {"__name__": "__main__"})
        assert rise(attack(variables["push"], limit=1)) == 2
    assert passes["forward"] == 1


def test_a_picture_or_an_attribute_that_an_attack_reads(attack):
    picture, holder = Image.new("L", (1, 1), 1), SimpleNamespace(cache=1)

    def push(model, images, captions):
        return images + (picture.getpixel((0, 0)) + holder.cache) / 255

    assert rise(attack(push)) == 2
    picture.putpixel((0, 0), 2)
    assert rise(attack(push)) == 3
    holder.cache = 4
    assert rise(attack(push)) == 6


def test_a_variable_that_a_loaded_model_reads(attack):
    knob = SimpleNamespace(sign=1)

    class Net(torch.nn.Module):
        frame = aetlab.Frame(32)

        def forward(self, images):
            return knob.sign * images.flatten(1)[:, :1000]

    model = aetlab.load_model(Net())
    before = attack("fgsm", model).pairs[0].photo.digest
    knob.sign = -1
    assert attack("fgsm", model).pairs[0].photo.digest != before


def test_what_cannot_be_fingerprinted_is_done_again(attack):
    lock = threading.Lock()

    def push(model, images, captions):
        return images + (3 if lock.locked() else 1) / 255

    assert rise(attack(push)) == 1
    with lock:
        assert rise(attack(push)) == 3


def test_our_code_under_a_users_attack(attack, monkeypatch):
    def push(model, images, captions, *, draws):
        return images + triangle.sample_mixes(draws, "A", 1)[0, 0].argmax() / 255

    assert rise(attack(push)) == 0
    monkeypatch.setitem(triangle.SUB_TRIANGLES, "A", (2, 1, 0))
    assert rise(attack(push)) == 2


def test_an_edited_defence(attack, monkeypatch):
    run = attack("pgd")
    aetlab.evaluate(run, "tiny-clip", defence="blur:2")
    monkeypatch.setattr(Defence, "__call__", lambda _, image: Image.new("RGB", image.size))
    assert aetlab.evaluate(run, "tiny-clip", defence="blur:2").margins["value"].abs().max() < 1e-4


def test_the_record_says_what_really_made_the_pixels(attack, monkeypatch):
    passes = aetlab.load_model("tiny-vit").passes
    attack("fgsm", "tiny-vit", precision="float32")
    passes.clear()
    attack("fgsm", "tiny-vit", precision="float32", compile=True)
    assert passes["gradient"] == 3
    monkeypatch.setattr("aetlab.store.keys.versions", lambda: {"torch": "99"})
    attack("fgsm", "tiny-vit", precision="float32")
    assert passes["gradient"] == 6


def test_an_edit_to_one_attack_keeps_the_others_in_the_next_process(tmp_path):
    package = shutil.copytree(Path(aetlab.__file__).parent, tmp_path / "site/aetlab")
    script = """
import aetlab
model = aetlab.load_model("tiny-vit")
for name in ("swift", "mi"):
    aetlab.evaluate(aetlab.attack("demo", model, name, limit=1, steps=2), model)
    print(model.passes.pop("gradient", 0), model.passes.pop("forward", 0))
"""

    def passes():
        environment = {**os.environ, "PYTHONPATH": str(package.parent)}
        return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).splitlines()

    passes()
    for file, old, new in [("swift.py", "STRIDE = 2.6", "STRIDE = 0.6"), ("recipes.py", "steps=100", "steps=99")]:
        (path,) = package.rglob(file)
        path.write_text(path.read_text().replace(old, new))
    assert passes() == ["2 1", "0 0"]
