"""The public samples behind `bench`: their lists and digests, and how to make them from the downloads."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from PIL import Image

from aetlab.data.dataset import Dataset, Example
from aetlab.data.grounding import Scene, image_id, load_grounding
from aetlab.data.loading import checked_examples, load_data
from aetlab.data.readers import read_annotations
from aetlab.data.viewing import PLAIN
from aetlab.support import places
from aetlab.support.errors import AetlabError, refuse_any, unknown
from aetlab.support.files import read_text, write_whole
from aetlab.support.hashing import digest

SAMPLES = ("flickr8k", "imagenet", "refcoco+")
SQUARE = (224, 224)


def listed(name: str) -> list[dict[str, str]]:
    """Each image's name, and the starts of two digests: of its file, and of its captions, label or boxes."""
    if name not in SAMPLES:
        raise unknown("sample", name, SAMPLES)
    return list(csv.DictReader(read_text(places.shipped("params") / "samples" / f"{name}.csv").splitlines()))


def _stem(name: str) -> str:
    return PurePosixPath(name).stem.lower()


def listing(dataset: Dataset, scenes: Sequence[Scene] = ()) -> list[dict[str, str]]:
    rows = []
    for place, each in enumerate(dataset.examples):
        boxes = (scenes[place].expressions, scenes[place].proposals.tolist()) if scenes else ()
        digests = {"photo": each.photo.digest[:16], "annotation": digest(each.captions, each.label, boxes)[:12]}
        rows.append({"image": PurePosixPath(each.name).name, **digests})
    return rows


def likeness(name: str, dataset: Dataset, scenes: Sequence[Scene] = ()) -> str:
    """Whether a set is the sample of that name, in words."""
    ours, theirs = ({_stem(row["image"]): row for row in rows} for rows in (listing(dataset, scenes), listed(name)))
    shared = [stem for stem in ours if stem in theirs]
    counts = {
        "images missing": len(theirs) - len(shared),
        "further images": len(ours) - len(shared),
        "in another place": sum(a != b for a, b in zip(shared, filter(ours.get, theirs), strict=True)),
        "other photo files": sum(ours[stem]["photo"] != theirs[stem]["photo"] for stem in shared),
        "other annotations": sum(ours[stem]["annotation"] != theirs[stem]["annotation"] for stem in shared),
    }
    if found := ", ".join(f"{what}: {count:,}" for what, count in counts.items() if count):
        return f"Your {name} is not the same as bench's sample of {len(theirs):,} images ({found})."
    return f"Your {name} is the same as bench's sample: {len(theirs):,} images."


def loaded(name: str, folder: Path) -> tuple[Dataset, list[Scene]]:
    """As it is read when it is given by its name."""
    return load_grounding(folder, reading=PLAIN) if name == "refcoco+" else (load_data(folder, reading=PLAIN), [])


def _photo_file(example: Example, name: str, squash: bool) -> bytes:
    if not squash or example.photo.size == SQUARE:
        return example.photo.path.read_bytes()
    # Of Pillow's filters, this comes nearest to the copy of Flickr8k that bench used.
    square, kind = example.photo.open().resize(SQUARE, Image.Resampling.HAMMING), PurePosixPath(name).suffix
    square.save(buffer := io.BytesIO(), Image.registered_extensions()[kind], quality=95)
    return buffer.getvalue()


def _refuse_missing(names: dict[str, str], found: Sequence[str], annotations: Path) -> None:
    refuse_any([f"it does not list {names[stem]}" for stem in names if stem not in found], annotations)


def _with_scenes(names: dict[str, str], annotations: Path, photos: Path) -> tuple[list[Example], dict[str, object]]:
    dataset, scenes = load_grounding(annotations, photos)
    found = {_stem(each.name): (each, scene) for each, scene in zip(dataset.examples, scenes, strict=True)}
    _refuse_missing(names, list(found), annotations)
    expressions = [
        {"image": f"images/{name}", "text": each.text, "bbox": each.box, "split": each.split}
        for stem, name in names.items()
        for each in found[stem][1].expressions
    ]
    proposals = {image_id(stem): found[stem][1].proposals.tolist() for stem in names}
    return [found[stem][0] for stem in names], {"expressions.json": expressions, "dets.json": proposals}


def prepare(name: str, annotations: str | Path, photos: str | Path, data: str | Path | None = None) -> Path:
    """Write the sample to the data folder, from any annotations and photos that include it."""
    names = {_stem(row["image"]): row["image"] for row in listed(name)}
    annotations, photos = Path(annotations).expanduser().absolute(), Path(photos).expanduser().absolute()
    folder = Path(data or places.data()).expanduser() / name
    if folder.exists():
        raise AetlabError(f"{folder} exists. Move it away, or name another folder with --data.")
    if not photos.is_dir():
        raise AetlabError(f"{photos} is not a folder of photos.")
    if name == "refcoco+":
        examples, files = _with_scenes(names, annotations, photos)
    else:
        records = defaultdict(list)
        for record in read_annotations(annotations):
            records[_stem(record.image)].append(record)
        _refuse_missing(names, list(records), annotations)
        wanted = [record for stem in names for record in records[stem]]
        examples, files = list(checked_examples(annotations, wanted, photos, PLAIN)), {}
    entries = []
    for example, file in zip(examples, names.values(), strict=True):
        write_whole(folder / "images" / file, _photo_file(example, file, squash=name != "refcoco+"))
        label = example.class_name if example.label is None else example.label
        entries.append(
            {"image": f"images/{file}", **({"caption": example.written} if example.written else {"label": label})}
        )
    for file, content in {**files, "captions.json" if files else "test.json": entries}.items():
        write_whole(folder / file, json.dumps(content, indent=1))
    return folder
