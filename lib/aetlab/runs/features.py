"""What a model makes of photos and captions, computed once and kept in the store."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from aetlab.compute.batches import in_batches
from aetlab.compute.executor import chunks, executor
from aetlab.compute.filling import fill
from aetlab.data.dataset import Dataset
from aetlab.data.images import Frame, Photo, saved_frame
from aetlab.models.model import Model
from aetlab.store.entries import Entry, Store
from aetlab.store.keys import decoding, key, key_within
from aetlab.support.errors import AetlabError
from aetlab.support.hashing import digest

CAPTIONS_PER_ENTRY = 250


class Facts(NamedTuple):
    frame: Frame
    task: str
    reranks: bool
    classes: int  # Zero for a retrieval model.
    names: list[str]  # Of its classes, if it has names of its own.
    is_random: bool


# A key takes milliseconds. Each step of a command opens the store anew, so these last no longer than that step.
_known_facts: WeakKeyDictionary[Store, dict[Model, Facts]] = WeakKeyDictionary()


def facts(model: Model, store: Store) -> Facts:
    """Kept in the store, so that a run with nothing left to do need not read the weights."""

    def look() -> Entry:
        if model.task not in ("retrieval", "classification"):
            raise AetlabError(f"{model.name} is a model for {model.task}, and cannot be a source or a target.")
        blank = torch.zeros(1, 3, model.frame.size, model.frame.size, device=model.device)
        classes = model.logits(blank).shape[1] if model.task == "classification" else 0
        listed = getattr(model.module, "classes", None)  # A user's module may keep their number there.
        names = [str(name) for name in listed] if classes and isinstance(listed, list | tuple) else []
        if names and len(names) != classes:
            raise AetlabError(f"{model.name} has {classes} outputs, and names {len(names)} classes.")
        reranks = hasattr(model.module, "match")
        return {"frame": vars(model.frame), "facts": [model.task, reranks, classes, names, model.is_random]}

    if model not in (known := _known_facts.setdefault(store, {})):
        entry = store.remember("facts", key(look), lambda: executor().call(look))
        known[model] = Facts(saved_frame(entry["frame"]), *entry["facts"])
    return known[model]


def feature_width(model: Model, store: Store) -> int:
    def look() -> Entry:
        return {"width": model.encode_text(["a"]).shape[1]}

    return store.remember("facts", key(look), lambda: executor().call(look))["width"]


def _finite(values: Tensor, model: Model) -> np.ndarray:
    if not values.isfinite().all():
        raise AetlabError(f"{model.name} returned NaN or infinity, so nothing can be ranked with it.")
    return values.cpu().numpy()


@torch.no_grad()
def _encode_images(model: Model, store: Store, items: Sequence[tuple[str, tuple[Photo, int]]]) -> Iterator[int]:
    run: Callable[[Tensor], Tensor] = model.encode_image if model.task == "retrieval" else model.logits

    def handle(rows: range, images: np.ndarray) -> None:
        with model.seeded(items[rows[0]][1][1]) if model.is_random else contextlib.nullcontext():
            outputs = _finite(run(model.as_input(images)), model)
        for row, output in zip(rows, outputs, strict=True):
            store.put("outputs", items[row][0], {"output": output})

    photos = [photo for _, (photo, _) in items]
    yield from in_batches(model, photos, 1 if model.is_random else model.images_per_pass, handle)


def image_outputs(model: Model, photos: Sequence[Photo], store: Store, places: Sequence[int] = ()) -> np.ndarray:
    """Unit features, or a classifier's logits, of photos that the model frames in its own way.

    A random model's draws follow each photo's place in its set, so a clean image and its attacked one meet the same.
    """
    known = facts(model, store)
    framed = [photo.framed(known.frame) for photo in photos]
    items = list(zip(framed, places if known.is_random and places else [0] * len(photos), strict=True))
    shared = key(_encode_images, model, decoding(framed))
    keys = [key_within(shared, photo.digest, seed) for photo, seed in items]
    work, wanted = functools.partial(_encode_images, model, store), dict(zip(keys, items, strict=True))
    found = fill(store, "outputs", wanted, work, 500, f"{model.name}: images", "image")
    return np.stack([found[each]["output"] for each in keys])


def shuffled(captions: Sequence[str]) -> list[str]:
    """A random order that depends on the captions alone."""
    return sorted(captions, key=digest)


def _encode_texts(model: Model, store: Store, items: Sequence[tuple[str, Sequence[str]]]) -> Iterator[int]:
    for name, block in items:
        store.put("texts", name, {"features": _finite(model.encode_text(block), model)})
        yield len(block)


def text_features(model: Model, captions: Sequence[str], store: Store) -> np.ndarray:
    """Unit features. Blocks follow `shuffled`, so that a corpus and its gallery share them."""
    distinct, shared = shuffled(list(set(captions))), key(_encode_texts, model)
    wanted = {key_within(shared, block): block for block in chunks(distinct, CAPTIONS_PER_ENTRY)}
    work = functools.partial(_encode_texts, model, store)
    found = fill(store, "texts", wanted, work, 8, f"{model.name}: captions", "caption", len)
    rows = {caption: row for row, caption in enumerate(distinct)}
    return np.concatenate([found[each]["features"] for each in wanted])[[rows[caption] for caption in captions]]


def corpus(dataset: Dataset, share: float) -> list[str]:
    """A random share of all the set's clean captions, whichever images are attacked."""
    return shuffled(dataset.captions)[: max(2, int(share * len(dataset.captions) + 1e-9))]
