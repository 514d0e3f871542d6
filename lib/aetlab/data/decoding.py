"""Decodes a model's squares side by side and keeps the latest, since a study returns to the same photos."""

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image

from aetlab.data.images import Photo, stacked
from aetlab.support.threads import side_by_side

SQUARES_KEPT = 256
LARGEST_KEPT = 512


@functools.lru_cache(SQUARES_KEPT)
def _remembered(photo: Photo, *_changes_with: object) -> Image.Image:
    return photo.open()


def square(photo: Photo) -> Image.Image:
    """Shared, so not to be changed. A phone's photo takes longer to decode than a model takes to encode it."""
    if not photo.changes or max(photo.size) > LARGEST_KEPT:
        return photo.open()
    return _remembered(photo, *(type(change).__call__ for change in photo.changes))


def squares(photos: Sequence[Photo]) -> np.ndarray:
    return stacked(side_by_side(square, photos))
