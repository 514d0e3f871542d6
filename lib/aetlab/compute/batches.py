"""Feeds photos to a model in batches that fit its memory, with the next batch decoding meanwhile."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from aetlab.data.decoding import squares
from aetlab.data.images import Photo
from aetlab.models.memory import is_out_of_memory
from aetlab.models.model import Model
from aetlab.support.errors import AetlabError

log = logging.getLogger(__name__)


def in_batches(
    model: Model,
    photos: Sequence[Photo],
    size: int,
    handle: Callable[[range, Any], object],
    decode: Callable[[Sequence[Photo]], Any] = squares,
) -> Iterator[int]:
    """Call `handle(rows, decode(photos))` until every photo is done, yielding the size of each batch.

    When the device runs out of memory, the batch and the model's passes are halved, and the batch is tried again.
    """
    start = 0
    with ThreadPoolExecutor(1) as pool:

        def load(first: int) -> Any:
            return pool.submit(decode, photos[first : first + size]) if first < len(photos) else None

        coming = load(0)
        while start < len(photos):
            rows = range(len(photos))[start : start + size]
            ready, coming = coming.result(), load(rows.stop)
            try:
                handle(rows, ready)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            else:
                start = rows.stop
                yield len(rows)
                continue
            # Out here, the failed pass's tensors are no longer held by the exception.
            per_pass = getattr(model, "images_per_pass", 1)  # A describer takes each batch whole.
            if len(rows) == 1 and per_pass == 1:
                raise AetlabError(f"{model.name} runs out of memory on {model.device} with a single image.")
            size, model.images_per_pass = max(1, len(rows) // 2), max(1, per_pass // 2)
            log.warning("%s ran out of memory. Going on with batches of %d.", model.name, size)
            torch.cuda.empty_cache()
            coming = load(start)
