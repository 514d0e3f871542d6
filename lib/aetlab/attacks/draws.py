"""Random numbers that depend on the seed and the image, never on its batch, order, worker or device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from aetlab.support.hashing import digest
from aetlab.support.threads import side_by_side

NUMBERS_THAT_REPAY_THREADS = 500_000


class Draws:
    """Each draw has shape (images, *shape).

    Named streams are independent, so two variants of an attack share whichever draws they have in common,
    which makes their paired difference less noisy.
    """

    def __init__(self, seeds: Sequence[object], device: torch.device | str = "cpu") -> None:
        self._seeds, self._device = seeds, torch.device(device)
        self._streams: dict[str, list[torch.Generator]] = {}

    def uniform(self, *shape: int, stream: str = "") -> Tensor:
        return self._draw(torch.rand, shape, stream)

    def normal(self, *shape: int, stream: str = "") -> Tensor:
        return self._draw(torch.randn, shape, stream)

    def _draw(self, sample: Callable[..., Tensor], shape: tuple[int, ...], stream: str) -> Tensor:
        if stream not in self._streams:
            numbers = (int(digest(seed, stream)[:15], 16) for seed in self._seeds)
            self._streams[stream] = [torch.Generator().manual_seed(n) for n in numbers]
        # On the CPU, since a GPU's numbers depend on its model. From pinned memory, the copy waits for nothing.
        on_cuda = self._device.type == "cuda"
        drawn = torch.empty(len(self._seeds), *shape, pin_memory=on_cuda)
        each = side_by_side if drawn.numel() > NUMBERS_THAT_REPAY_THREADS else map
        list(each(lambda row, generator: sample(shape, generator=generator, out=row), drawn, self._streams[stream]))
        return drawn.to(self._device, non_blocking=on_cuda)
