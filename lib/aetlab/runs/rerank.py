"""Matching logits of image-text pairs, in shards that are stored as they finish."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from aetlab.data.images import Photo
from aetlab.hashing import code_digest, digest
from aetlab.models.model import Model
from aetlab.progress import progress
from aetlab.runs.batches import as_input, in_batches
from aetlab.runs.executor import chunks, executor
from aetlab.runs.store import Store

IMAGES_PER_SHARD = 250


class _Shard(NamedTuple):
    key: str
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
    partners, shards = np.split(text_of.astype(np.int32), starts[1:]), []
    setting = digest(code_digest("runs/rerank.py", "data/images.py"), model.identity, texts)
    for rows, groups in zip(chunks(images.tolist(), IMAGES_PER_SHARD), chunks(partners, IMAGES_PER_SHARD), strict=True):
        key = digest(setting, [photos[row].digest for row in rows], [group.tolist() for group in groups])
        shards.append(_Shard(key, [photos[row] for row in rows], groups))
    missing = [shard for shard in shards if store.get("matches", shard.key) is None]
    with progress(f"{model.name}: reranking", sum(len(shard.photos) for shard in missing), "image") as bar:
        for done in executor().share_out(functools.partial(_match, model, texts, store), missing, 1):
            bar.update(done)
    return np.concatenate([store.need("matches", shard.key)["logits"] for shard in shards])


@torch.no_grad()
def _match(model: Model, texts: Sequence[str], store: Store, shards: Sequence[_Shard]) -> Iterator[int]:
    module: Any = model.module
    tokens: dict[int, Tensor] = {}
    for part in chunks(
        np.unique(np.concatenate([group for shard in shards for group in shard.partners])).tolist(), 128
    ):
        tokens.update(zip(part, module.text_tokens([texts[row] for row in part]), strict=True))
    logits: dict[int, np.ndarray] = {}

    def handle(shard: _Shard, rows: range, images: np.ndarray) -> None:
        for row, image in zip(rows, module.image_tokens(as_input(images, model)), strict=True):
            logits[row] = module.match(image, [tokens[text] for text in shard.partners[row].tolist()]).cpu().numpy()

    for shard in shards:
        yield from in_batches(model, shard.photos, model.images_per_pass, functools.partial(handle, shard))
        store.put("matches", shard.key, {"logits": np.concatenate([logits[row] for row in range(len(shard.photos))])})
