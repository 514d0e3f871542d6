"""Random numbers that depend on the seed and the image, never on its batch, its order or its worker."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from aetlab.hashing import digest


class Draws:
    """Each draw has shape (images, *shape).

    Named streams are independent, so two variants of an attack share whichever draws they have in common,
    which makes their paired difference less noisy.
    """

    def __init__(self, seeds: Sequence[object], device: torch.device | str = "cpu") -> None:
        self._seeds, self._device = seeds, device
        self._streams: dict[str, list[torch.Generator]] = {}

    def uniform(self, *shape: int, stream: str = "") -> Tensor:
        return self._draw(torch.rand, shape, stream)

    def normal(self, *shape: int, stream: str = "") -> Tensor:
        return self._draw(torch.randn, shape, stream)

    def _draw(self, sample: Callable[..., Tensor], shape: tuple[int, ...], stream: str) -> Tensor:
        if stream not in self._streams:
            numbers = (int(digest(seed, stream)[:15], 16) for seed in self._seeds)
            self._streams[stream] = [torch.Generator(self._device).manual_seed(n) for n in numbers]
        return torch.stack([sample(shape, generator=g, device=self._device) for g in self._streams[stream]])
