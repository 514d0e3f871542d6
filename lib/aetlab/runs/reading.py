"""Reads saved pairs back, ours or another program's, and checks their budget before they are scored."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from aetlab.attacks import budget
from aetlab.attacks.recipes import DEFAULT_EPS
from aetlab.attacks.settings import Settings, validated
from aetlab.data import viewing
from aetlab.data.dataset import Dataset, Example, clean_caption
from aetlab.data.decoding import squares
from aetlab.data.images import Frame, Photo, pixels, saved_frame
from aetlab.data.loading import load_data
from aetlab.data.readers import image_files
from aetlab.runs.folder import read_record
from aetlab.runs.run import Pair, Run
from aetlab.support.errors import AetlabError, refuse_any
from aetlab.support.files import read_json
from aetlab.support.progress import progress

# What is usually kept of the short side: 224 of 256, and timm's and torchvision's other crops.
USUAL_CROPS = (0.875, 0.9, 0.95, 224 / 232)


def read_run(
    folder: Path, data: str | Path | Dataset | None = None, images: str | Path | None = None, **limits: Any
) -> Run:
    """`limits` are `eps` and `substitutes`, for pairs whose folder does not record them."""
    record = read_record(folder)
    entries, given = _entries(folder, record), validated(Settings, limits, "evaluate").model_dump(exclude_none=True)
    if record:
        reading = record["data"].get("reading", viewing.UNMANAGED)
        dataset = (
            _its_data(folder, record["data"], images, reading) if data is None else load_data(data, images, reading)
        )
        return _checked(folder, entries, dataset, record, given, may_differ=data is not None)
    if data is None:
        raise AetlabError(f"{folder} does not say which data it came from. Name it with --data.")
    dataset = load_data(data, images)
    try:
        return _checked(folder, entries, dataset, None, given)
    except AetlabError as error:  # Most programs ignore a photo's orientation and colour profile.
        if (plain := load_data(data, images, viewing.PLAIN)).digest != dataset.digest:
            with contextlib.suppress(AetlabError):
                return _checked(folder, entries, plain, None, given)
        raise error


def _entries(folder: Path, record: dict[str, Any] | None) -> list[dict[str, Any]]:
    """Those of pairs.json, or else one for each of another program's images."""
    if (path := folder / "pairs.json").is_file():
        entries = read_json(path)
        if not entries or not isinstance(entries, list) or not all(_is_entry(entry) for entry in entries):
            raise AetlabError(f'{path} must be a list of {{"image": "images/….png", "caption": [...]}}.')
        return entries
    if record:
        raise AetlabError(f"{folder} has no pairs.json: its attack was cut short. Run that again.")
    if not (files := image_files(folder)):
        raise AetlabError(f"{folder} has no pairs.json, and no images.")
    names = [file.relative_to(folder).as_posix() for file in files]
    return [{"image": name, "original": name} for name in names]


def _checked(
    folder: Path,
    entries: list[dict[str, Any]],
    dataset: Dataset,
    record: dict[str, Any] | None,
    given: dict[str, Any],
    may_differ: bool = True,
) -> Run:
    task = "retrieval" if dataset.captions and "label" not in entries[0] else "classification"
    task = record["task"] if record else task
    dataset = dataset.for_task(task)
    if record and not may_differ and dataset.digest != record["data"]["digest"]:
        raise AetlabError(
            f"{dataset.origin['data']} has changed since the attack. To use it anyway, name it with --data."
        )
    record = record or {"source": "external", "attack": folder.resolve().name, "seed": 0, "task": task}
    allowed = {"eps": DEFAULT_EPS[task], "substitutes": "aligned", **record.get("settings", {}), **given}
    frames = [saved_frame(record["frame"])] if "frame" in record else None
    pairs, problems = {}, []
    with progress("checking the budget", len(entries), "image") as bar:
        for number, (entry, index) in enumerate(zip(entries, _indices(entries, dataset), strict=True), 1):
            try:
                if index is None or index in pairs:
                    raise AetlabError(f"matches no image of {dataset.name}, or one that is already taken")
                example, photo = dataset.examples[index], Photo.checked(folder / entry["image"], viewing.UNMANAGED)
                fitting = _fitting_frames(photo, example, frames, allowed["eps"], "frame" in record)
                captions = _captions(entry, example, allowed["substitutes"]) if task == "retrieval" else ()
                frames, pairs[index] = fitting, Pair(index, photo, captions)
            except AetlabError as error:
                problems.append(f"entry {number}: {entry['image']} {error}")
            bar.update()
    refuse_any(problems, folder / "pairs.json" if (folder / "pairs.json").exists() else folder)
    return Run(dataset, frames[0] if frames else None, [pairs[index] for index in sorted(pairs)], record, folder)


def _its_data(folder: Path, recorded: dict[str, Any], images: str | Path | None, reading: str) -> Dataset:
    """Where it was, or else where it would be if it had been moved together with the run."""
    origin = dict(recorded["origin"])
    for part, relative in recorded.get("relative", {}).items():
        if not Path(origin[part]).exists() and (folder / relative).exists():
            origin[part] = (folder / relative).resolve()
    if Path(origin["data"]).is_absolute() and not Path(origin["data"]).exists():
        raise AetlabError(f"The data of {folder} is no longer at {origin['data']}. Name its new place with --data.")
    return load_data(origin["data"], images or origin.get("images"), reading)


def _is_entry(entry: object) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("image"), str)


def _indices(entries: list[dict[str, Any]], dataset: Dataset) -> list[int | None]:
    """Each entry's place in the gallery: by its `original`, by its file's stem, or failing those in order."""
    by_name = {example.name: index for index, example in enumerate(dataset.examples)}
    by_stem = defaultdict(list)
    for index, example in enumerate(dataset.examples):
        for stem in {Path(example.name).stem, Path(example.name).name}:  # Some programs write a.jpg.png.
            by_stem[stem].append(index)
    if all("original" in entry for entry in entries):
        names = [str(entry["original"]) for entry in entries]
        return [by_name.get(name, _one_of(by_stem[Path(name).stem], name, dataset)) for name in names]
    namesakes = [by_stem[Path(entry["image"]).stem] for entry in entries]
    if all(len(found) == 1 for found in namesakes):
        return [found[0] for found in namesakes]
    return [index if index < len(dataset) else None for index in range(len(entries))]


def _one_of(namesakes: list[int], name: str, dataset: Dataset) -> int | None:
    """Class folders often reuse their file names."""
    if len(namesakes) > 1:
        namesakes = [i for i in namesakes if Path(dataset.examples[i].name).parent.name == Path(name).parent.name]
    return namesakes[0] if len(namesakes) == 1 else None


def _possible_frames(photo: Photo) -> Iterator[Frame | None]:
    yield None
    for resample in (Image.Resampling.BICUBIC, Image.Resampling.BILINEAR):
        yield from (Frame(photo.size[0], crop, resample.value) for crop in (True, False))
        yield from (
            Frame(photo.size[0], True, resample.value, int(photo.size[0] / each + 1e-6)) for each in USUAL_CROPS
        )


def _fitting_frames(photo: Photo, example: Example, frames: list[Any] | None, eps: float, is_ours: bool) -> list[Any]:
    """The ways of squaring the clean photo under which this one is within budget."""
    image, distances, typical = pixels([photo]), {}, 255.0
    for frame in frames or _possible_frames(photo):
        clean = example.photo.framed(frame) if frame else example.photo
        if clean.size == photo.size:
            distances[frame] = budget.distance(image, square := squares([clean]))
            if distances[frame] > budget.grey_levels(eps):
                typical = min(typical, np.percentile(np.abs(image.astype(int) - square), 95))
    if not distances:
        raise AetlabError(f"is {photo.size[0]}×{photo.size[1]}, unlike its clean image or the other pairs")
    if (nearest := min(distances.values())) > budget.grey_levels(eps):
        if not is_ours and (nearest > 2 * typical + 8 or nearest > 64):  # An attack's changes are about equally large.
            raise AetlabError(
                f"does not line up with any usual resize and crop of {example.name} (it is up to {nearest}/255 away, "
                f"and the budget is {eps * 255:g}/255). Give --data the clean squares that the attack started from"
            )
        raise AetlabError(f"is {nearest}/255 from {example.name}, over the budget of {eps * 255:g}/255 (--eps)")
    return [
        frame for frame in sorted(distances, key=distances.__getitem__) if distances[frame] <= budget.grey_levels(eps)
    ]


def _captions(entry: dict[str, Any], example: Example, substitutes: str) -> tuple[str, ...]:
    given = entry.get("caption", list(example.captions))
    given = [given] if isinstance(given, str) else given
    if not isinstance(given, list) or len(given) != len(example.captions):
        raise AetlabError(f"needs {len(example.captions)} captions, as {example.name} has")
    captions = []
    for old, new in zip(example.captions, map(str, given), strict=True):
        # Other programs may keep capitals and punctuation. A substitute of our own may be punctuation.
        forms = (new, clean_caption(new)) if "clean_caption" in entry else (clean_caption(new), new)
        if not (fitting := [form for form in forms if budget.caption_fits(old, form, substitutes)]):
            several = budget.caption_fits(old, new, "released")
            hint = " (--substitutes released allows several in one's place)" if several else ""
            raise AetlabError(f"is over the budget of one replaced word{hint}: '{old}' became '{new}'")
        captions.append(fitting[0])
    return tuple(captions)
