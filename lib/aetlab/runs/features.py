"""What a model makes of photos and captions, computed once and kept in the store."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from aetlab.data.dataset import Dataset
from aetlab.data.images import Frame, Photo, pixels
from aetlab.errors import AetlabError, refuse_any
from aetlab.hashing import code_digest, digest
from aetlab.models.model import Model
from aetlab.progress import progress
from aetlab.runs.store import Entry, Store

Item = TypeVar("Item")
CAPTIONS_PER_ENTRY = 250


class Facts(NamedTuple):
    frame: Frame
    task: str
    reranks: bool
    classes: int  # Zero for a retrieval model.


def facts(model: Model, store: Store) -> Facts:
    """Kept in the store, so that a run with nothing left to do need not read the weights."""

    def look() -> Entry:
        if model.task not in ("retrieval", "classification"):
            raise AetlabError(f"{model.name} is a model for {model.task}, and cannot be a source or a target.")
        blank = torch.zeros(1, 3, model.frame.size, model.frame.size, device=model.device)
        classes = model.logits(blank).shape[1] if model.task == "classification" else 0
        return {"frame": vars(model.frame), "facts": [model.task, hasattr(model.module, "match"), classes]}

    entry = store.remember("facts", model.identity, look)
    return Facts(Frame(**entry["frame"]), *entry["facts"])


def check_labels(dataset: Dataset, model: str, classes: int) -> None:
    beyond = [f"{e.name} has the label {e.label}" for e in dataset.examples if 0 < classes <= (e.label or 0)]
    refuse_any(beyond, f"{dataset.name} does not fit {model}, whose classes are 0 to {classes - 1}")


def chunks(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def loaded_ahead(batches: Sequence[Sequence[Photo]]) -> Iterator[np.ndarray]:
    """Each batch's pixels, with the next batch decoding while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(pixels, batches[0]) if batches else None
        for following in [*batches[1:], None]:
            if coming:
                ready, coming = coming.result(), pool.submit(pixels, following) if following else None
                yield ready


def as_input(images: np.ndarray, model: Model) -> Tensor:
    return torch.from_numpy(images).to(model.device).float() / 255


def _finite(values: Tensor, model: Model) -> np.ndarray:
    if not values.isfinite().all():
        raise AetlabError(f"{model.name} returned NaN or infinity, so nothing can be ranked with it.")
    return values.cpu().numpy()


@torch.no_grad()
def image_outputs(model: Model, photos: Sequence[Photo], store: Store) -> np.ndarray:
    """Unit features, or a classifier's logits, of photos that the model frames in its own way."""
    frame, task, *_ = facts(model, store)
    framed = [photo.framed(frame) for photo in photos]
    keys = [digest(model.identity, code_digest("data/images.py"), photo.digest) for photo in framed]
    by_key = dict(zip(keys, framed, strict=True))
    found = {key: entry["output"] for key in by_key if (entry := store.get("outputs", key))}
    if missing := [key for key in by_key if key not in found]:
        run: Callable[[Tensor], Tensor] = model.encode_image if task == "retrieval" else model.logits
        batches = chunks(missing, model.images_per_pass)
        loaded = loaded_ahead([[by_key[key] for key in batch] for batch in batches])
        with progress(f"{model.name}: images", len(missing), "image") as bar:
            for batch, images in zip(batches, loaded, strict=True):
                for key, output in zip(batch, _finite(run(as_input(images, model)), model), strict=True):
                    store.put("outputs", key, {"output": output})
                    found[key] = output
                bar.update(len(batch))
    return np.stack([found[key] for key in keys])


def shuffled(captions: Sequence[str]) -> list[str]:
    """A random order that depends on the captions alone."""
    return sorted(captions, key=digest)


def text_features(model: Model, captions: Sequence[str], store: Store) -> np.ndarray:
    """Unit features. Blocks follow `shuffled`, so that a corpus and its gallery share them."""
    blocks = chunks(shuffled(list(set(captions))), CAPTIONS_PER_ENTRY)
    found: dict[str, np.ndarray] = {}
    keys = [digest(model.identity, block) for block in blocks]
    entries = [store.get("texts", key) for key in keys]
    total = sum(len(block) for block, entry in zip(blocks, entries, strict=True) if entry is None)
    with progress(f"{model.name}: captions", total, "caption") as bar:
        for block, key, entry in zip(blocks, keys, entries, strict=True):
            if entry is None:
                store.put("texts", key, entry := {"features": _finite(model.encode_text(block), model)})
                bar.update(len(block))
            found.update(zip(block, entry["features"], strict=True))
    return np.stack([found[caption] for caption in captions])


def corpus(dataset: Dataset, share: float) -> list[str]:
    """A random share of all the set's clean captions, whichever images are attacked."""
    return shuffled(dataset.captions)[: max(2, int(share * len(dataset.captions) + 1e-9))]
