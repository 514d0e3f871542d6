"""A dual encoder as a classifier."""

import functools
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from aetlab.models.model import Model

ZERO_SHOT_SCALE = 100  # CLIP's temperature, used for every dual encoder.


class ZeroShot(Model):
    """`classes` holds a unit text feature for each."""

    def __init__(self, encoder: Model, classes: np.ndarray) -> None:
        super().__init__(encoder.name, None, lambda: encoder.module, encoder.origin, (ZeroShot, (encoder, classes)))
        self._encoder, self._classes, self.passes = encoder, classes, encoder.passes
        self._weights = torch.from_numpy(ZERO_SHOT_SCALE * classes).to(self.device)

    def __fingerprint__(self) -> object:
        return type(self), self._encoder, self._classes

    @property
    def task(self) -> str:
        return "classification"

    @functools.cached_property
    def is_random(self) -> bool:
        return self._encoder.is_random

    def running(self, precision: str, compile: bool) -> AbstractContextManager[None]:  # type: ignore[override]
        return self._encoder.running(precision, compile)

    def straight_through(self) -> AbstractContextManager[None]:
        return self._encoder.straight_through()

    def logits(self, images: Tensor) -> Tensor:
        return self._encoder.encode_image(images) @ self._weights.T
