"""Resizing, and the normalisation that lives inside each model so that attacks see [0, 1]."""

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


@functools.cache
def _resizer(size: int, new_size: int, antialias: bool, device: torch.device) -> Tensor:
    """Bicubic resizing along one axis as a matrix, whose backward pass is fast and deterministic."""
    identity = torch.eye(size)[None, None]
    return F.interpolate(identity, (new_size, size), mode="bicubic", antialias=antialias)[0, 0].to(device)


def resize(images: Tensor, size: int, antialias: bool) -> Tensor:
    matrix = _resizer(images.shape[-1], size, antialias, images.device)
    return matrix @ images @ matrix.T


def as_patches(images: Tensor, side: int) -> Tensor:
    """Shape (n, rows, columns, values). Embedding these has a much cheaper backward pass than a convolution."""
    rows, columns = images.shape[2] // side, images.shape[3] // side
    tiled = images[..., : rows * side, : columns * side].unflatten(3, (columns, side)).unflatten(2, (rows, side))
    return tiled.permute(0, 2, 4, 1, 3, 5).flatten(3)
