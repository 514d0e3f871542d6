import csv
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision import transforms

from aetlab import AetlabError, Frame, attack, load_data
from aetlab.data.dataset import clean_caption
from aetlab.data.embedded import annotations
from aetlab.data.images import Photo
from conftest import CAPTIONS, noise_image

EXPECTED = {
    "a.jpg": ("a red cat on a table", "a small cup of coffee"),
    "b.jpg": ("a white rocket at dusk",),
    "c.jpg": ("grey stones a path", "old coins", "a café by a lake"),
}
ROWS = [(name, caption) for name, captions in CAPTIONS.items() for caption in captions]


def content(dataset):
    return {example.photo.path.name: example.captions for example in dataset.examples}


def table(rows, delimiter=",", **options):
    csv.writer(text := io.StringIO(), delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


KARPATHY = [
    {"filepath": "images", "filename": n, "split": "test", "sentences": [{"raw": c} for c in cs]}
    for n, cs in CAPTIONS.items()
]
FILES = {
    "albef.json": json.dumps([{"image": f"images/{name}", "caption": caption} for name, caption in ROWS]),
    "dataset_coco.json": json.dumps({"images": [*KARPATHY, {"filename": "x.jpg", "split": "train", "sentences": []}]}),
    "captions_val.json": json.dumps(
        {
            "images": [{"id": n[0], "file_name": n} for n in CAPTIONS],
            "annotations": [{"image_id": n[0], "caption": c} for n, c in ROWS],
        }
    ),
    "by_name.json": "\ufeff" + json.dumps(CAPTIONS),
    "metadata.jsonl": "\r\n\r\n".join(json.dumps({"file_name": name, "text": caption}) for name, caption in ROWS),
    "plain.csv": table([("image", "caption"), *ROWS]),
    "excel.CSV": "\ufeffsep=;\r\n"
    + table([(" Caption", "IMAGE ", ""), *((c, f"images\\{n}", "") for n, c in ROWS), ("", "", "")], ";"),
    "titled.csv": table(
        [("My image set", ""), (), ("File Name", "Description"), *ROWS[:2], (), *ROWS[2:]], quoting=csv.QUOTE_ALL
    ),
    "unquoted.csv": "image,caption\n" + "\n".join(map(",".join, ROWS)),
    "headless.csv": table(ROWS),
    "wide.tsv": table(
        [("image", "caption_1", "caption_2", "caption_3"), *((n, *cs) for n, cs in CAPTIONS.items())], "\t"
    ),
    "lists.csv": table([("raw", "split", "filename"), *((json.dumps(cs), "test", n) for n, cs in CAPTIONS.items())]),
    "pandas.csv": table([("", "image", "captions"), *((0, n, repr(cs)) for n, cs in CAPTIONS.items())]),
    "results.csv": "image_name| comment_number| comment\n"
    + "\n".join(f"{n}| {i}{'|' * (i != 2)} {c}" for i, (n, c) in enumerate(ROWS)),
    "Flickr8k.token.txt": "\n".join(
        f"{name}#{i}\t{chr(34) * (i == 0)}{caption}" for i, (name, caption) in enumerate(ROWS)
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_set(name, photos):
    (photos / name).write_bytes(FILES[name].encode())
    assert content(load_data(photos / name)) == EXPECTED


def test_folders(photos, tmp_path, monkeypatch):
    assert content(load_data(photos)) == EXPECTED
    monkeypatch.setenv("AETLAB_DATA", str(tmp_path))
    assert content(load_data("photos")) == EXPECTED
    (elsewhere := tmp_path / "notes").mkdir()
    shutil.move(photos / "test.json", elsewhere)
    assert content(load_data(elsewhere / "test.json", images=photos / "images")) == EXPECTED
    for name, captions in CAPTIONS.items():
        (photos / "images" / name).with_suffix(".TXT").write_text("\n\n".join(captions), encoding="utf-8-sig")
    assert content(load_data(photos)) == EXPECTED
    (photos / "images/b.TXT").unlink()
    with pytest.raises(AetlabError, match=r"images/b.jpg: has no .txt"):
        load_data(photos)


def test_every_problem_is_reported_at_once(photos):
    (photos / "images/cut.jpg").write_bytes((photos / "images/a.jpg").read_bytes()[:-900])
    (photos / "images/text.png").write_text("not a picture")
    rows = [
        ("image", "caption"),
        ("a.jpg", "fine"),
        ("gone.jpg", "x"),
        ("cut.jpg", "x"),
        ("text.png", "x"),
        ("b.jpg", " . "),
        ("", "x"),
    ]
    (photos / "bad.csv").write_text(table(rows))
    with pytest.raises(AetlabError) as error:
        load_data(photos / "bad.csv")
    lines = str(error.value).splitlines()
    assert "bad.csv: 5 problems" in lines[0]
    starts = [
        "row 3: gone.jpg not found",
        "row 4: cut.jpg cannot",
        "row 5: text.png not an image",
        "row 6: b.jpg has a caption",
        "row 7: names no",
    ]
    assert all(line.strip().startswith(start) for line, start in zip(lines[1:], starts, strict=True))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.json", b"[]", "is empty"),
        ("a.json", b'[{"image": ', "line 1: not valid JSON"),
        ("a.json", b'[{"image": "a.jpg", "caption": []}]', "has no caption"),
        ("a.csv", b"image,caption\n", "is empty"),
        ("a.csv", b"", "no header"),
        ("a.csv", FILES["plain.csv"].encode("utf-16"), "UTF-8"),
        ("a.csv", FILES["plain.csv"].encode("cp1252"), "UTF-8"),
        ("a.csv", b'image,caption\na.jpg,"open\nb.jpg,closed"\n', "row 2: a quotation mark"),
        ("a.csv", b"caption,image\na cat, sitting,a.jpg\n", "3 cells under 2"),
        ("a.xlsx", b"PK", "Save it as CSV"),
    ],
)
def test_bad_files_name_their_cause(name, data, message, photos):
    (photos / name).write_bytes(data)
    with pytest.raises(AetlabError, match=f"(?s){name}.*{message}"):
        load_data(photos / name)


def test_namesakes_stay_apart_and_no_name_leads_out_of_the_run(photos, tmp_path, attack):
    (photos / "more").mkdir()
    noise_image(7).save(photos / "more/a.jpg")
    noise_image(8).save(tmp_path / "outside.JPG")
    names = ["images/a.jpg", "more/a.jpg", "../outside.JPG"]
    (photos / "n.csv").write_text(table([("image", "caption"), *((name, "a cat") for name in names)]))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    attack("pgd", data=photos / "n.csv", out=tmp_path / "run")
    assert len({path.read_bytes() for path in tmp_path.glob("run/images/*.png")}) == 3
    assert all(path.read_bytes() == data for path, data in before.items())
    assert {path.name for path in tmp_path.iterdir()} == {"photos", "outside.JPG", "run", "aetlab-cache"}
    (photos / "n.csv").write_text("image,caption\na.jpg,a cat")
    with pytest.raises(AetlabError, match="could be any of"):
        load_data(photos / "n.csv")


def test_captions_are_cleaned_as_in_the_benchmark():
    assert clean_caption(" A <PERSON>'s (well-fed) cat/dog:\r\n#1!  ") == "a persons well fed cat dog 1"
    assert len(clean_caption("word " * 50).split()) == 30


@pytest.mark.parametrize("kind", ["grey", "cmyk", "palette", "alpha", "16-bit", "rotated", "webp"])
def test_photos_open_as_a_viewer_shows_them(kind, tmp_path):
    seen = noise_image(0, (6, 4)).convert("L").convert("RGB")
    saved, name, options = seen, "a.PNG", {}
    if kind == "alpha":
        saved = seen.convert("RGBA")
        saved.putpixel((0, 0), (9, 9, 9, 0))
        seen.putpixel((0, 0), (255, 255, 255))
    elif kind == "16-bit":
        saved = Image.fromarray(np.asarray(seen.convert("L")).astype(np.uint16) * 257)
    elif kind == "rotated":
        (exif := Image.Exif())[0x0112] = 6
        saved, options = seen.rotate(90, expand=True), {"exif": exif}
    elif kind == "webp":
        name, options = "a.webp", {"lossless": True}
    else:
        saved = seen.convert("L").convert({"grey": "L", "cmyk": "CMYK", "palette": "P"}[kind])
        name = "a.tif" if kind == "cmyk" else name
    saved.save(tmp_path / name, **options)
    photo = Photo.checked(tmp_path / name)
    assert photo.size == (6, 4)
    assert photo.open().tobytes() == seen.tobytes()


@pytest.mark.parametrize("size", [(1, 1), (3, 7), (640, 427), (333, 500), (64, 65), (900, 70)])
def test_the_crop_is_torchvisions(size):
    theirs = transforms.Compose([transforms.Resize(64, Image.BICUBIC), transforms.CenterCrop(64)])
    assert Frame(64)(noise_image(0, size)).tobytes() == theirs(noise_image(0, size)).tobytes()


def test_extreme_sizes(tmp_path, monkeypatch):
    assert Frame(224)(ImageOps.pad(noise_image(0, (1, 1)), (60_000, 1))).size == (224, 224)
    noise_image(0).save(tmp_path / "a.png")
    monkeypatch.setattr("aetlab.data.images.MOST_PIXELS", 1000)
    with pytest.raises(AetlabError, match="past the limit"):
        Photo.checked(tmp_path / "a.png")


def test_the_embedded_set(demo):
    assert len({example.photo.open().tobytes() for example in demo.examples}) == 30
    assert len(set(demo.captions)) == 150
    for region in annotations()["regions"].values():
        outer = np.array(region["box"]) * [-1, -1, 1, 1]
        assert all((np.array(box) * [-1, -1, 1, 1] <= outer).all() for box in region.get("expressions", {}).values())


def test_a_large_photo_is_decoded_once_for_several_attacks(tmp_path, monkeypatch):
    noise_image(0).resize((900, 600)).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("a cat")
    dataset, real, opened = load_data(tmp_path), Image.open, []
    monkeypatch.setattr(Image, "open", lambda path, **options: opened.append(path) or real(path, **options))
    first, second = (attack(dataset, "tiny-clip", "pgd", steps=steps) for steps in (1, 2))
    assert opened.count(dataset.examples[0].photo.path) == 1
    assert first.pairs[0].photo != second.pairs[0].photo
