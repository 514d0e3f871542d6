"""One entry of an annotation file, whatever its fields are called."""

import ast
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

# In order of preference, for files that have several.
IMAGE_KEYS = (
    *("image", "filename", "file_name", "image_name", "image_path", "image_file", "img", "img_path"),
    *("photo", "file", "path", "filepath", "file_path", "image_id", "imageid"),
)
CAPTION_KEYS = ("caption", "captions", "raw", "sentences", "sentence", "comment", "text", "description", "title")
LABEL_KEYS = ("label", "class_id", "class", "truelabel", "true_label", "predictionstring", "class_name", "target")


@dataclass(frozen=True)
class Record:
    where: str  # Its place in the file, for messages.
    image: str = ""
    captions: tuple[Any, ...] | None = None
    label: str = ""
    split: str = ""
    problem: str = ""


def field_name(text: object) -> str:
    return re.sub(r"[\W_]+", "_", str(text).lower()).strip("_")


def record(where: str, fields: Iterable[tuple[str, Any]]) -> Record:
    pairs = [(field_name(key), value) for key, value in fields]
    named = dict(pairs)
    image = next((named[key] for key in IMAGE_KEYS if key in named), None)
    if not isinstance(image, str) or not image.strip():
        return Record(where, problem="names no image file")
    if "filename" in named and named.get("filepath") and not str(named["filepath"]).endswith(image):
        image = f"{named['filepath']}/{image}"  # Karpathy's files give the folder apart.
    image = re.sub(r"#\d+$", "", image.strip().replace("\\", "/"))
    return Record(where, image, _captions(pairs), _label(named), str(named.get("split") or "").strip().lower())


def _label(named: dict[str, Any]) -> str:
    key = next((key for key in LABEL_KEYS if key in named), "")
    text = "" if named.get(key) is None else str(named[key]).strip()
    if key == "predictionstring":  # Kaggle's ImageNet file: a WordNet id and a box for each object.
        return text.partition(" ")[0]
    if key == "truelabel" and "targetclass" in named and text.isdigit():  # The NIPS 2017 set counts from 1.
        return str(int(text) - 1)
    return text


def _captions(pairs: list[tuple[str, Any]]) -> tuple[Any, ...] | None:
    for key in CAPTION_KEYS:
        values = [value for name, value in pairs if name.rstrip("_0123456789") == key]
        if values:
            # With a column for each caption, images that have fewer leave cells blank.
            values = [value for value in values if value not in ("", None)] or [""]
            return tuple(caption for value in values for caption in _unpacked(value))
    return None


def _unpacked(value: Any) -> list[Any]:
    if isinstance(value, str) and re.fullmatch(r"""\[\s*(["'].*["']\s*)?\]""", value, re.DOTALL):
        for parse in (json.loads, ast.literal_eval):  # Lists in a cell come from JSON or from pandas.
            try:
                value = parse(value)
                break
            except ValueError, SyntaxError, RecursionError, MemoryError:
                continue
    items = value if isinstance(value, list) else [value]
    return [item.get("raw", item.get("caption")) if isinstance(item, dict) else item for item in items]
