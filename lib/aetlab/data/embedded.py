"""The demo set: regions of photographs that ship inside scikit-image and scikit-learn."""

import functools
from importlib import metadata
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


@functools.cache
def _pictures_in(distribution: str) -> dict[str, Path]:
    """By its list of files, since importing it would take a second, and its releases move their folder."""
    files = metadata.files(distribution) or ()
    return {file.name: Path(file.locate()) for file in files if file.suffix in (".jpg", ".png")}


def _shipped_file(name: str) -> Path:
    distribution, file = name.split("/")
    return _pictures_in(distribution)[file]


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
