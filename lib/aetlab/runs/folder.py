"""A run on disk: images/*.png, pairs.json and run.json."""

import contextlib
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from aetlab.data.dataset import Dataset
from aetlab.data.images import pixels, png_bytes
from aetlab.runs.run import FORMAT, Run
from aetlab.support.errors import AetlabError
from aetlab.support.files import read_json, write_whole

EVALUATION_FILES = ("results.csv", "margins.csv", "queries.csv", "evaluation.json")
_OUR_IMAGE = re.compile(r"\d{6}_[\w-]*\.png")
LOCK = ".aetlab-lock"

log = logging.getLogger(__name__)


def read_record(folder: Path) -> dict[str, Any] | None:
    """The folder's run.json, if aetlab wrote it."""
    record = read_json(folder / "run.json") if (folder / "run.json").is_file() else None
    if not isinstance(record, dict) or "aetlab_format" not in record:
        return None
    if record["aetlab_format"] > FORMAT:
        raise AetlabError(f"{folder} was written by a newer aetlab. Upgrade to read it.")
    return record


def check_out(folder: Path, dataset: Dataset) -> None:
    """Refuse a folder where writing would harm anything but an earlier run's own files."""
    if (folder / "images").is_symlink():
        raise AetlabError(f"{folder / 'images'} is a link to another folder. Choose another --out.")
    images, pairs = folder.resolve() / "images", folder.resolve() / "pairs.json"
    inputs = [Path(str(dataset.origin["data"])).resolve(), *(example.photo.path for example in dataset.examples)]
    if any(path in (pairs, images.parent) or path.parent == images for path in inputs):
        raise AetlabError(f"{folder} holds the input data. Choose another --out.")
    taken = [name for name in ("images", "pairs.json", "run.json", *EVALUATION_FILES) if (folder / name).exists()]
    if taken and read_record(folder) is None:
        raise AetlabError(f"{folder} already holds {', '.join(taken)}, not from aetlab. Choose another --out.")


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """One command at a time writes or scores a folder. Another waits."""
    lock = FileLock(folder / LOCK, is_singleton=True)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.warning("Waiting for another command to finish with %s.", folder)
        lock.acquire()
    except OSError as error:
        raise AetlabError(f"Cannot write in {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def still_holds(folder: Path, run: Run) -> bool:
    """False once another attack has replaced the run there."""
    record = read_record(folder)
    return record is None or record == json.loads(json.dumps(run.record, default=repr))


def write_run(run: Run, folder: Path) -> None:
    # In this order, a folder that is cut short is known to be ours and cannot be taken for a finished run.
    for name in ("pairs.json", *EVALUATION_FILES):
        (folder / name).unlink(missing_ok=True)
    write_whole(folder / "run.json", json.dumps(run.record, indent=2, default=repr) + "\n")
    for old in folder.glob("images/*.png"):
        if _OUR_IMAGE.fullmatch(old.name):
            old.unlink()
    entries = []
    for pair in run.pairs:
        example = run.dataset.examples[pair.index]
        stem = re.sub(r"[^\w-]", "_", Path(example.name).stem, flags=re.ASCII)[:80]
        name = f"images/{pair.index:06d}_{stem}.png"
        unchanged = pair.photo == run.clean_photo(pair)
        write_whole(folder / name, png_bytes(pixels([pair.photo])[0]) if unchanged else pair.photo.path.read_bytes())
        truth: dict[str, Any] = {"caption": pair.captions, "clean_caption": example.captions}
        truth = truth if run.record["task"] == "retrieval" else {"label": example.label}
        entries.append({"image": name, **truth, "original": example.name, "index": pair.index})
    lines = ",\n".join(json.dumps(entry, ensure_ascii=False) for entry in entries)
    write_whole(folder / "pairs.json", f"[\n{lines}\n]\n")
