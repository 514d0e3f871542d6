"""The altered copies of an image that a gradient is summed over. Each has shape (views, n, 3, h, w)."""

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from aetlab.attacks.draws import Draws


@functools.cache
def _resizer(size: int, new_size: int, antialias: bool, device: torch.device) -> Tensor:
    """Bicubic resizing along one axis as a matrix, whose backward pass is fast and deterministic."""
    identity = torch.eye(size)[None, None]
    return F.interpolate(identity, (new_size, size), mode="bicubic", antialias=antialias)[0, 0].to(device)


def resize(images: Tensor, size: int, antialias: bool) -> Tensor:
    matrix = _resizer(images.shape[-1], size, antialias, images.device)
    return matrix @ images @ matrix.T


def scaled_views(images: Tensor, draws: Draws, scales: Sequence[float], noise: float, antialias: bool) -> Tensor:
    """SGA's views: for each scale add noise, resize, clamp and resize back."""
    size, views = images.shape[-1], []
    for scale in scales:
        noisy = images + noise * draws.normal(*images.shape[1:], stream="noise")
        views.append(resize(resize(noisy, int(scale * size), antialias).clamp(0, 1), size, antialias))
    return torch.stack(views)
