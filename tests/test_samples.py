import json

import pandas as pd
import pytest
from huggingface_hub import RepoFile

from aetlab import AetlabError
from aetlab.cli import main
from aetlab.data import samples
from aetlab.lab import downloads
from aetlab.lab.plan import Plan
from aetlab.lab.profiles import load_profile
from aetlab.support import places
from conftest import CAPTIONS, noise_image


@pytest.fixture
def download(tmp_path, monkeypatch):
    """A public download of three photos, of which c.jpg and a.jpg, in that order, are the sample."""
    folder = tmp_path / "download"
    (folder / "photos").mkdir(parents=True)
    for seed, name in enumerate(CAPTIONS):
        noise_image(seed, (224, 224)).save(folder / "photos" / name)
    lines = [f"{name}#{n}\t{text}" for name, texts in CAPTIONS.items() for n, text in enumerate(texts)]
    (folder / "Flickr8k.token.txt").write_text("\n".join(lines))
    rows = samples.listing(samples.loaded("flickr8k", folder)[0])
    monkeypatch.setattr(samples, "listed", lambda name: [rows[2], rows[0]])
    return folder


def prepare(download):
    return main(
        ["prepare", "flickr8k", "--annotations", str(download / "Flickr8k.token.txt"), "--images", str(download)]
    )


def test_prepare_picks_the_listed_images_in_order_and_the_plan_knows_them(download, tmp_path, capsys):
    assert prepare(download) == 0
    assert "is the same as bench's sample: 2 images" in capsys.readouterr().out
    entries = json.loads((places.data() / "flickr8k/test.json").read_text())
    assert entries == [{"image": f"images/{name}", "caption": CAPTIONS[name]} for name in ("c.jpg", "a.jpg")]
    assert prepare(download) == 2  # It replaces nothing.

    (tmp_path / "p.yaml").write_text("{data: flickr8k, sources: tiny-clip, targets: tiny-siglip, masked_lm: tiny-bert}")
    entries[0]["caption"][0] = "other words"
    (places.data() / "flickr8k/test.json").write_text(json.dumps(entries[::-1]))
    said = Plan(load_profile(tmp_path / "p.yaml", "01")[1]).describe()
    assert "not the same as bench's sample of 2 images (in another place: 2, other annotations: 1)" in said


def test_a_full_size_photo_is_squashed_and_said_to_differ(download, capsys):
    noise_image(0, (500, 375)).save(download / "photos/a.jpg")
    prepare(download)
    assert "(other photo files: 1)" in capsys.readouterr().out
    assert {each.photo.size for each in samples.loaded("flickr8k", places.data() / "flickr8k")[0].examples} == {
        (224, 224)
    }


def test_a_missing_photo_is_named_and_nothing_is_written(download):
    (download / "photos/c.jpg").unlink()
    with pytest.raises(AetlabError, match=r"c\.jpg not found"):
        samples.prepare("flickr8k", download / "Flickr8k.token.txt", download)
    assert not places.data().exists()


def test_the_lists_cover_what_bench_attacks():
    sizes = {name: len(pd.DataFrame(samples.listed(name))["image"].unique()) for name in samples.SAMPLES}
    assert sizes == {"flickr8k": 1000, "imagenet": 800, "refcoco+": 8}
    for notebook in load_profile("bench", "01,08")[1]:
        assert notebook.parameters.offset + notebook.parameters.limit <= sizes[notebook.parameters.data]


def test_a_download_counts_one_kind_of_weights_or_the_named_file(monkeypatch):
    sizes = {"model.safetensors": 3_000_000_000, "pytorch_model.bin": 4_000_000_000, "a.zip": 5_000_000}
    files = [RepoFile(path=path, size=size, oid="") for path, size in sizes.items()]
    monkeypatch.setattr(downloads, "list_repo_tree", lambda repo, repo_type: files if repo == "a/b" else 1 / 0)
    assert downloads.described(["a/b", "datasets/a/b/a.zip", "c/d"]) == [
        "To download from the Hugging Face hub (over 3.0 GB):",
        "  a/b: 3,000 MB",
        "  datasets/a/b/a.zip: 5 MB",
        "  c/d: size unknown",
    ]
