"""The demo set: regions of photographs that ship inside scikit-image and scikit-learn."""

import functools
import importlib.util
from pathlib import Path
from typing import Any

import yaml

from aetlab.data.dataset import Dataset, Example, clean_caption
from aetlab.data.images import Photo
from aetlab.data.viewing import UNMANAGED
from aetlab.support.files import read_text


@functools.cache
def annotations() -> dict[str, Any]:
    return yaml.safe_load(read_text(Path(__file__).with_suffix(".yaml")))


def _shipped_file(name: str) -> Path:
    package, _, inside = name.partition("/")
    spec = importlib.util.find_spec(package)  # Importing the package would take a second.
    assert spec and spec.origin, f"{package} is a dependency"
    return Path(spec.origin).parent / inside


@functools.cache
def load_embedded() -> Dataset:
    notes = annotations()
    photos = {name: Photo.checked(_shipped_file(photo["file"]), UNMANAGED) for name, photo in notes["photos"].items()}
    examples = tuple(
        Example(
            name,
            photos[region["photo"]].region(tuple(region["box"])),
            tuple(map(clean_caption, region["captions"])),
            region.get("label"),
            tuple(region["captions"]),
        )
        for name, region in notes["regions"].items()
    )
    return Dataset("demo", {"data": "demo"}, examples, UNMANAGED)
