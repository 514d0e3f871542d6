"""RefCOCO+ and the embedded boxes: photos with captions to attack with, expressions, and proposals."""

import pickle
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from aetlab.data.dataset import Dataset, clean_caption
from aetlab.data.embedded import annotations, load_embedded
from aetlab.data.loading import checked_examples, find_data, usual_reading
from aetlab.data.readers import read_annotations
from aetlab.support.errors import AetlabError, refuse_any
from aetlab.support.files import read_json

HUB_SPLITS = {"validation": "val", "test": "testA", "testA": "testA", "testB": "testB"}


class Expression(NamedTuple):
    text: str
    box: tuple[float, ...]  # x, y, w, h
    split: str


@dataclass(frozen=True)
class Scene:
    expressions: list[Expression]
    proposals: np.ndarray


def load_grounding(
    data: Any, images: str | Path | None = None, reading: str | None = None
) -> tuple[Dataset, list[Scene]]:
    """A data set, and the scenes of its first examples. Any further examples only lend their captions to the corpus."""
    if data == "demo":
        return _embedded()
    folder = None if isinstance(data, Dataset) else find_data(data)
    if folder is None or not folder.is_dir():
        raise AetlabError(f"Grounding needs a folder laid out as docs/data.md describes, and {data} is not one.")
    expressions: dict[int, list[Expression]] = defaultdict(list)
    try:
        for image, text, box, split in _expressions(folder):
            expressions[int(image)].append(Expression(clean_caption(text), tuple(map(float, box)), split))
        proposals = _proposals(folder)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise AetlabError(
            f"{folder}: an expression or a box is not laid out as docs/data.md says ({error!r})."
        ) from None
    files = sorted([*folder.glob("captions*.json"), *folder.glob("*_for_adv.json")])
    first_file: dict[int | None, Path] = {}
    records = [
        replace(record, where=f"{file.name}, {record.where}")
        for file in files
        for record in read_annotations(file)
        if (image := image_id(record.image)) in expressions and first_file.setdefault(image, file) == file
    ]
    problems = [
        f"image {i} has no captions in captions*.json or *_for_adv.json" for i in expressions if i not in first_file
    ]
    problems += [f"image {i} has no proposals" for i in expressions if not proposals.get(i)]
    problems += [
        f"image {i} has an empty expression or a bad box: {each}"
        for i, its in expressions.items()
        for each in its
        if not each.text or len(each.box) != 4 or min(each.box[2:]) <= 0
    ]
    refuse_any(problems, folder)
    reading = reading or usual_reading(data)
    examples = checked_examples(folder, records, Path(images).absolute() if images else folder, reading)
    ids = [image_id(example.name) or 0 for example in examples]
    scenes = [Scene(expressions[image], np.array(proposals[image], float)) for image in ids]
    origin = {"data": str(folder), "images": str(images) if images else None}
    return Dataset(folder.name, origin, examples, reading), scenes


def image_id(name: str) -> int | None:
    digits = re.search(r"\d+$", Path(name).stem)
    return int(digits[0]) if digits else None


def _expressions(folder: Path) -> Iterator[tuple[Any, str, Any, str]]:
    if (folder / "expressions.json").exists():
        for entry in read_json(folder / "expressions.json"):
            yield image_id(entry["image"]), entry["text"], entry["bbox"], entry.get("split", "all")
        return
    refs = {ref["ref_id"]: ref for ref in _refs(folder) if ref["split"] != "train"}
    if not refs:
        raise AetlabError(f"{folder} has no expressions.json, no parquet files of the hub, and no refs(unc).p.")
    # ALBEF's own lists hold each expression with the number of its box.
    lists = [file for name in ("refcoco+_val.json", "refcoco+_test.json") if (file := folder / name).exists()]
    texts = [(entry["ref_id"], entry["text"]) for file in lists for entry in read_json(file)]
    for number, text in texts or [(n, each["sent"]) for n, ref in refs.items() for each in ref["sentences"]]:
        yield refs[number]["image_id"], text, refs[number]["bbox"], refs[number]["split"]


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it refers to the code {module}.{name}")


def _refs(folder: Path) -> Iterator[dict[str, Any]]:
    if (file := folder / "refs(unc).p").exists():
        boxes = {each["id"]: each["bbox"] for each in read_json(folder / "instances.json")["annotations"]}
        try:
            with file.open("rb") as content:
                refs = _DataOnly(content, encoding="utf-8").load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise AetlabError(f"{file} is not plain data: {error}.") from None
        yield from ({**ref, "bbox": boxes[ref["ann_id"]]} for ref in refs)
        return
    for file in sorted([*folder.glob("*.parquet"), *folder.glob("data/*.parquet")]):
        if split := HUB_SPLITS.get(file.stem.partition("-")[0]):
            for ref in pd.read_parquet(file, columns=["ref_id", "image_id", "sentences", "bbox"]).itertuples():
                left, top, right, bottom = ref.bbox
                yield {**ref._asdict(), "bbox": (left, top, right - left, bottom - top), "split": split}


def _proposals(folder: Path) -> dict[int, list[Any]]:
    if (folder / "dets.json").exists():
        found = {int(image): [box[:4] for box in boxes] for image, boxes in read_json(folder / "dets.json").items()}
    elif (folder / "instances.json").exists():
        found = defaultdict(list)
        for each in read_json(folder / "instances.json")["annotations"]:
            found[each["image_id"]] += [] if each.get("iscrowd") else [each["bbox"]]
    else:
        raise AetlabError(f"{folder} has no proposals: neither dets.json nor instances.json.")
    return {image: [box for box in boxes if min(box[2:]) > 0] for image, boxes in found.items()}


def _embedded() -> tuple[Dataset, list[Scene]]:
    dataset, regions, scenes = load_embedded(), annotations()["regions"], []
    examples = sorted(dataset.examples, key=lambda example: "expressions" not in regions[example.name])
    for region in (regions[example.name] for example in examples if "expressions" in regions[example.name]):
        x, y, *_ = region["box"]
        boxes = {text: (x0 - x, y0 - y, x1 - x0, y1 - y0) for text, (x0, y0, x1, y1) in region["expressions"].items()}
        expressions = [Expression(text, box, "all") for text, box in boxes.items()]
        scenes.append(Scene(expressions, np.array(list(boxes.values()), float)))
    return replace(dataset, examples=tuple(examples)), scenes
