"""Decodes a model's squares side by side and keeps the latest, since a study returns to the same photos."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from aetlab.data.images import Photo, stacked

SQUARES_KEPT = 256
LARGEST_KEPT = 512
THREADS = 4

_remembered = functools.lru_cache(SQUARES_KEPT)(Photo.open)


def square(photo: Photo) -> Image.Image:
    """Shared, so not to be changed. A phone's photo takes longer to decode than a model takes to encode it."""
    return _remembered(photo) if photo.changes and max(photo.size) <= LARGEST_KEPT else photo.open()


def squares(photos: Sequence[Photo]) -> np.ndarray:
    with ThreadPoolExecutor(THREADS) as pool:
        return stacked(pool.map(square, photos))
