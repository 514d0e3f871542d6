"""The sign step and the loop around it, which every image attack shares."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from aetlab.models.model import Model

Captions = Sequence[Sequence[str]]  # Each image's own.
Loss = Callable[..., Tensor]  # (images, *one row for each image) -> one value for each image.


class Adversarial(NamedTuple):
    """What a stage changed. None leaves that part as the stage before left it."""

    images: Tensor | None = None
    captions: Captions | None = None
    anchors: Tensor | None = None  # A note on each image for a later stage, such as features to move away from.


class Ball:
    """The images within eps of the clean ones and inside [0, 1]."""

    def __init__(self, clean: Tensor, eps: float) -> None:
        self.low, self.high = (clean - eps).clamp(min=0), (clean + eps).clamp(max=1)

    def clip(self, images: Tensor) -> Tensor:
        """Takes any leading dimensions before the clean images' own."""
        return images.clamp(self.low, self.high)


def gradient(model: Model, loss: Loss, images: Tensor, *rows: Tensor) -> Tensor:
    """Each image's gradient of its own loss, in passes of a size that suits the device."""
    count = -(-len(images) // model.images_per_pass)
    parts = []
    for part, *its_rows in zip(*(tensor.tensor_split(count) for tensor in (images, *rows)), strict=True):
        with torch.enable_grad():
            part = part.detach().requires_grad_()
            parts += torch.autograd.grad(loss(part, *its_rows).sum(), part)
    return torch.cat(parts)


def ascend(
    direction: Callable[[int, Tensor, Tensor], Tensor],
    start: Tensor,
    ball: Ball,
    steps: int,
    step_size: float,
    momentum: float = 0.0,
    stride: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Step along the sign of `direction(step, previous, current)`. Returns the last two images.

    `stride[step]`, if given, scales that step pixel by pixel.
    """
    previous, current, velocity = start, start, torch.zeros_like(start)
    for step in range(steps):
        heading = direction(step, previous, current)
        if momentum:
            size = heading.abs().mean((1, 2, 3), keepdim=True).clamp(min=torch.finfo(heading.dtype).tiny)
            heading = velocity = momentum * velocity + heading / size
        move = heading.sign() if stride is None else heading.sign() * stride[step]
        previous, current = current, ball.clip(current + step_size * move)
    return previous, current
