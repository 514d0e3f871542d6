"""Matching logits of image-text pairs, in shards that are stored as they finish."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from aetlab.compute.batches import in_batches
from aetlab.compute.executor import chunks
from aetlab.compute.filling import fill
from aetlab.data.images import Photo
from aetlab.models.memory import in_parts
from aetlab.models.model import Model
from aetlab.store.entries import Store
from aetlab.store.keys import decoding, key, key_within

IMAGES_PER_SHARD = 250


class _Shard(NamedTuple):
    photos: Sequence[Photo]
    partners: Sequence[np.ndarray]  # For each photo, the rows of the texts that it meets.


def match_pairs(
    model: Model, photos: Sequence[Photo], texts: Sequence[str], image_of: np.ndarray, text_of: np.ndarray, store: Store
) -> np.ndarray:
    """For pairs that are sorted by image.

    Image tokens are made as they are needed and not kept: COCO's would take 9 GB, and making them again costs
    little beside the hundreds of captions that each image meets.
    """
    images, starts = np.unique(image_of, return_index=True)
    partners, shards = np.split(text_of.astype(np.int32), starts[1:]), {}
    setting = key_within(key(_match, model, decoding(photos)), texts)
    for rows, groups in zip(chunks(images.tolist(), IMAGES_PER_SHARD), chunks(partners, IMAGES_PER_SHARD), strict=True):
        name = key_within(setting, [photos[row].digest for row in rows], [group.tolist() for group in groups])
        shards[name] = _Shard([photos[row] for row in rows], groups)
    work = functools.partial(_match, model, texts, store)
    found = fill(store, "matches", shards, work, 1, f"{model.name}: reranking", "image", lambda each: len(each.photos))
    return np.concatenate([found[name]["logits"] for name in shards])


@torch.no_grad()
def _match(model: Model, texts: Sequence[str], store: Store, shards: Sequence[tuple[str, _Shard]]) -> Iterator[int]:
    module: Any = model.module
    met = np.unique(np.concatenate([group for _, shard in shards for group in shard.partners]))
    with model.fast():
        tokens = dict(zip(met.tolist(), in_parts(module.text_tokens, [texts[row] for row in met], 128), strict=True))
    logits: dict[int, np.ndarray] = {}

    def handle(shard: _Shard, rows: range, images: np.ndarray) -> None:
        with model.fast():
            for row, image in zip(rows, module.image_tokens(model.as_input(images)), strict=True):
                partners = [tokens[text] for text in shard.partners[row].tolist()]
                logits[row] = module.match(image, partners).cpu().numpy()

    for name, shard in shards:
        yield from in_batches(model, shard.photos, model.images_per_pass, functools.partial(handle, shard))
        store.put("matches", name, {"logits": np.concatenate([logits[row] for row in range(len(shard.photos))])})
