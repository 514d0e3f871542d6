"""Annotation files and folders, read into records."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aetlab.data.images import SUFFIXES
from aetlab.data.records import Record, record
from aetlab.data.tables import read_table
from aetlab.support.errors import AetlabError
from aetlab.support.files import read_text

ANNOTATION_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".token")


def read_annotations(path: Path) -> list[Record]:
    suffix = path.suffix.lower()
    if suffix not in ANNOTATION_SUFFIXES:
        raise AetlabError(f"{path} is not an annotation file. Save it as CSV, TSV, JSON or JSON Lines.")
    return list(_read_json(path) if "json" in suffix else read_table(path))


def _entry(where: str, value: Any) -> Record:
    return record(where, value.items()) if isinstance(value, dict) else Record(where, problem="is no object")


def _read_json(path: Path) -> Iterator[Record]:
    text = read_text(path)
    try:
        content = json.loads(text) if text.strip() else []
    except json.JSONDecodeError as error:
        if error.msg != "Extra data" and path.suffix.lower() == ".json":
            raise AetlabError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
        yield from _json_lines(text)
        return
    except RecursionError:
        raise AetlabError(f"{path} is nested too deeply to be read.") from None
    if isinstance(content, dict):
        if isinstance(content.get("images"), list) and isinstance(content.get("annotations"), list):
            yield from _coco(content)
            return
        if isinstance(content.get("images"), list):
            content = content["images"]
        elif content and all(name.lower().endswith(SUFFIXES) for name in content):
            content = [
                {
                    **(value if isinstance(value, dict) else {"label" if isinstance(value, int) else "caption": value}),
                    "image": name,
                }
                for name, value in content.items()
            ]
    entries = content if isinstance(content, list) else [content]
    yield from (_entry(f"entry {number}", entry) for number, entry in enumerate(entries, 1))


def _json_lines(text: str) -> Iterator[Record]:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield _entry(f"line {number}", json.loads(line))
        except json.JSONDecodeError as error:
            yield Record(f"line {number}", problem=f"is not valid JSON ({error.msg})")
        except RecursionError:
            yield Record(f"line {number}", problem="is nested too deeply to be read")


def _coco(content: dict[str, Any]) -> Iterator[Record]:
    captions = defaultdict(list)
    for note in content["annotations"]:
        fields = note if isinstance(note, dict) else {}
        captions[str(fields.get("image_id"))].append(fields.get("caption"))
    for number, image in enumerate(content["images"], 1):
        fields = image if isinstance(image, dict) else {}
        yield _entry(f"image {number}", {**fields, "caption": captions.pop(str(fields.get("id")), [])})
    for image_id in captions:
        yield Record(f"image_id {image_id}", problem="has captions but is not listed under 'images'")


def image_files(folder: Path) -> list[Path]:
    """Every photo below the folder, leaving out hidden files and the output of earlier attacks."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited or ({"run.json", "pairs.json"} <= set(names) and Path(parent) != folder):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found += [Path(parent, name) for name in names if name.lower().endswith(SUFFIXES) and name[0] != "."]
    return sorted(found)


def read_sidecars(folder: Path, images: list[Path]) -> list[Record]:
    """Photos with a `.txt` file beside each, one caption a line. Empty if no photo has one."""
    texts = {
        str(path).lower(): path
        for parent in {image.parent for image in images}
        for path in parent.glob("*.[tT][xX][tT]")
    }
    sidecars = [
        texts.get(str(image.with_suffix(".txt")).lower()) or texts.get(f"{image}.txt".lower()) for image in images
    ]
    if not any(sidecars):
        return []
    records = []
    for image, sidecar in zip(images, sidecars, strict=True):
        name = image.relative_to(folder).as_posix()
        try:
            if sidecar is None:
                raise AetlabError("has no .txt file beside it")
            lines = tuple(line for line in read_text(sidecar).split("\n") if line.strip())
            records.append(Record(sidecar.relative_to(folder).as_posix(), name, lines))
        except AetlabError as error:
            records.append(Record(name, problem=str(error)))
    return records
