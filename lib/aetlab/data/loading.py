"""From a name, a file or a folder to a checked data set. Every problem is reported before any work."""

import logging
import re
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from aetlab.data import hub, viewing
from aetlab.data.dataset import Dataset, Example, clean_caption
from aetlab.data.embedded import load_embedded
from aetlab.data.images import Photo
from aetlab.data.labels import read_labels
from aetlab.data.readers import ANNOTATION_SUFFIXES, image_files, read_annotations, read_sidecars
from aetlab.data.records import Record
from aetlab.support import places
from aetlab.support.errors import AetlabError, refuse_any, unknown
from aetlab.support.progress import progress

MOST_IMAGES = 500_000
LONGEST_CAPTION = 2_000  # In characters, once cut to 30 words. A tokenizer's time grows with the square of a word.
_BY_HAND = {
    "flickr8k": "the test split of Flickr8k (Hodosh, Young and Hockenmaier, 2013), as test.json and its photos",
    "imagenet": "validation images of ILSVRC 2012 (PNA's are in github.com/jpzhang1810/TGR), with labels.csv",
    "refcoco+": "RefCOCO+ (see github.com/salesforce/ALBEF), with COCO's train2014 photos",
}
_SPLITS = ("train", "test", "val", "valid", "validation")
_USUAL_FILES = ("test.json", "labels.csv", "captions.json", *(files[1] for files in hub.HUB_SETS.values()))

log = logging.getLogger(__name__)


def find_data(data: str | Path) -> Path | None:
    """Where the set is on disk, or None for one that is embedded or comes from the hub."""
    if data == "demo":
        return None
    path = Path(data).expanduser()
    in_order = (places.data() / path, path) if data in hub.HUB_SETS else (path, places.data() / path)
    for candidate in (*in_order, places.project() / path):
        if candidate.exists():
            return candidate.absolute()
    if data in hub.HUB_SETS:
        return None
    if data in _BY_HAND:
        raise AetlabError(
            f"The data set {data} is not in {places.data()} (--data or DATA= names another folder). "
            f"Put there a folder {data} that holds {_BY_HAND[str(data)]}. docs/data.md has the formats, "
            "and how `aetlab prepare` makes it."
        )
    hint = f"Or give an annotation file or a folder: there is none at {path.absolute()} or {in_order[1]}."
    raise unknown("data set", data, ["demo", *hub.HUB_SETS], hint)


def load_data(data: str | Path | Dataset, images: str | Path | None = None, reading: str | None = None) -> Dataset:
    """Load `demo`, `flickr30k`, `coco`, an annotation file or a folder.

    `images` is the folder of the photos, if they are not beside or below the annotation file. `reading` is one of
    `data.viewing`'s. Unless it is given, a named benchmark is read as its authors read it.
    """
    if isinstance(data, Dataset):
        return data
    if data == "demo":
        return load_embedded()
    root = Path(images).expanduser().absolute() if images else None
    path = find_data(data)
    origin = {"data": str(path or data), "images": str(root) if root else None}
    if path is None:
        path, root = hub.download(str(data))
    path, records = _read_folder(path) if path.is_dir() else (path, read_annotations(path))
    folder = path if path.is_dir() else path.parent
    for _, table, archive in hub.HUB_SETS.values():
        if root is None and path.name == table and (folder / archive).exists():
            root = hub.unpack(folder / archive)
    name = str(data) if re.fullmatch(r"[\w+-]+", str(data)) else folder.resolve().name
    if path.is_file() and name != data:
        name = f"{name}/{path.name}"
    reading = reading or usual_reading(data)
    return Dataset(name, origin, checked_examples(path, _test_split(path, records), root or folder, reading), reading)


def usual_reading(data: object) -> str:
    return viewing.PLAIN if data in (*hub.HUB_SETS, *_BY_HAND) else viewing.VIEWER


def _read_folder(folder: Path) -> tuple[Path, list[Record]]:
    files = sorted(p for p in folder.iterdir() if p.suffix.lower() in ANNOTATION_SUFFIXES and p.is_file())
    usual = [file for file in files if file.name in _USUAL_FILES]
    images = [] if usual else image_files(folder)
    if records := read_sidecars(folder, images):
        return folder, records
    files = usual or [f for f in files if not re.match(r"readme|licen[cs]e|classes\.txt|\.", f.name, re.IGNORECASE)]
    if len(files) > 1:
        raise AetlabError(f"{folder} holds several annotation files. Name one: {', '.join(map(str, files))}")
    if files:
        return files[0], read_annotations(files[0])
    names = [image.relative_to(folder) for image in images]
    if not names or any(len(name.parts) < 2 for name in names):
        raise AetlabError(
            f"{folder} holds no data set: no annotation file, no photos with .txt captions beside them, "
            "and no folder of photos for each class."
        )
    if splits := sorted({name.parts[0] for name in names if name.parts[0].lower() in _SPLITS and len(name.parts) > 2}):
        raise AetlabError(
            f"{folder} is divided into {', '.join(splits)}. Name one of them, such as {folder / splits[-1]}."
        )
    return folder, [Record(f"folder {n.parts[0]}", n.as_posix(), label=n.parts[0]) for n in names]


def _test_split(path: Path, records: list[Record]) -> list[Record]:
    splits = {record.split for record in records if not record.problem}
    if "test" not in splits or len(splits) == 1:
        return records
    kept = [record for record in records if record.split in ("test", "")]
    log.warning("%s: using the test split, %d of its %d entries.", path.name, len(kept), len(records))
    return kept


class _Finder:
    """Finds a photo by its path or, since most formats give a bare file name, anywhere below the root."""

    def __init__(self, root: Path, names: set[str]) -> None:
        self.root, self._listed = root, Counter(Path(name).name.lower() for name in names)

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in image_files(self.root):
            index[path.name.lower()].append(path)
            index[path.stem.lower()].append(path)  # Some files give no extension.
        return index

    def __call__(self, name: str) -> Path:
        if (self.root / name).is_file():
            return self.root / name
        wanted = Path(name.lower())
        if wanted.name not in self._by_name and wanted.suffix == ".jpeg":
            wanted = wanted.with_suffix(".png")  # PNA's label file names the JPEGs that its PNGs were made from.
        namesakes = self._by_name.get(wanted.name, [])
        folders = wanted.parts[:-1]
        matches = [path for path in namesakes if Path(str(path).lower()).parts[-1 - len(folders) : -1] == folders]
        # A root that is the folder of photos itself stands for whatever folder the file names.
        matches = matches or [path for path in namesakes if path.parent == self.root]
        if not matches and len(namesakes) == self._listed[Path(name).name.lower()] == 1:  # The name alone settles it.
            matches = namesakes
        if len(matches) > 1:
            raise AetlabError(f"could be any of {', '.join(map(str, matches))}")
        if not matches:
            raise AetlabError(f"not found in or below {self.root} (--images names another folder)")
        return matches[0]


def _label(rows: list[Record], labels: dict[str, tuple[int | None, str]], captioned: bool) -> tuple[int | None, str]:
    found = {labels.get(row.label, (None, "")) for row in rows}
    if len(found) == 1 and (None, "") not in found:
        return found.pop()
    if captioned:  # The set is still good for retrieval.
        return None, ""
    if len(found) > 1:
        raise AetlabError("has several labels")
    if not rows[0].label:
        raise AetlabError("has neither a caption nor a label")
    raise AetlabError(f"has the label '{rows[0].label}', which is no class index, as the others are")


def checked_examples(path: Path, records: list[Record], root: Path, reading: str) -> tuple[Example, ...]:
    if not records:
        raise AetlabError(f"{path} is empty: it lists no images.")
    if (count := len({record.image for record in records})) > MOST_IMAGES:
        raise AetlabError(f"{path} lists {count:,} images, past the limit of {MOST_IMAGES:,}.")
    find = _Finder(root, {record.image for record in records})
    labels = read_labels({record.label for record in records if record.label})
    captioned = any(record.captions is not None for record in records)
    problems: list[tuple[int, str]] = []
    by_file: dict[Path, list[int]] = defaultdict(list)

    def note(index: int, problem: object) -> None:
        record = records[index]
        problems.append((index, f"{record.where}: {record.image} {problem}".replace(":  ", ": ")))

    for index, record in enumerate(records):
        if record.problem:
            note(index, record.problem)
            continue
        if captioned and not record.captions:
            note(index, "has no caption")
        elif not all(isinstance(text, str) and clean_caption(text) for text in record.captions or ()):
            note(index, "has a caption that is empty or not text")
        elif any(len(clean_caption(text)) > LONGEST_CAPTION for text in record.captions or ()):
            note(index, f"has a caption past the limit of {LONGEST_CAPTION:,} characters")
        try:
            by_file[find(record.image).resolve()].append(index)
        except (AetlabError, OSError) as error:
            note(index, error)

    def example(file: Path) -> Example | None:
        rows = [records[index] for index in by_file[file]]
        written = tuple(str(text) for row in rows for text in row.captions or ())
        try:
            photo, (label, class_name) = Photo.checked(file, reading), _label(rows, labels, captioned)
            return Example(rows[0].image, photo, tuple(map(clean_caption, written)), label, written, class_name)
        except AetlabError as error:
            note(by_file[file][0], error)
            return None

    examples = []
    with ThreadPoolExecutor(4) as pool, progress("checking photos", len(by_file), "image") as bar:
        for each in pool.map(example, by_file):
            examples += [each] if each else []
            bar.update()
    refuse_any([problem for _, problem in sorted(problems)], path)
    return tuple(examples)
