"""Swift: large sign steps with momentum, each on fresh random crops. It is in neither paper; see docs/attacks.md."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from aetlab.attacks.classification.hooks import lean_last_block
from aetlab.attacks.classification.losses import cross_entropy
from aetlab.attacks.draws import Draws
from aetlab.attacks.retrieval.evolution import away_from_captions
from aetlab.attacks.retrieval.projection import projected
from aetlab.attacks.step import Adversarial, Ball, Captions, Loss, ascend, gradient
from aetlab.attacks.views import random_crops
from aetlab.models.model import Model

STRIDE = 2.6  # A step is eps × this / √steps: three quarters of eps for 12 steps, and a sixth for 250.


def _ascend_over_crops(
    model: Model,
    loss: Loss,
    images: Tensor,
    rows: Tensor,
    draws: Draws,
    eps: float,
    steps: int,
    step_size: float | None,
    momentum: float,
    crops: int,
    crop_area: Sequence[float],
    noise: float,
) -> Tensor:
    def direction(_: int, __: Tensor, current: Tensor) -> Tensor:
        point = current.detach().requires_grad_()
        views = random_crops(point, draws, crops, crop_area, noise).flatten(0, 1)
        (total,) = torch.autograd.grad(views, point, gradient(model, loss, views, torch.cat([rows] * crops)))
        return total.sign() * total.abs().sqrt()  # Or one crop's few large values would outvote all the other crops.

    size = step_size or eps * min(1, STRIDE / steps**0.5)
    return ascend(direction, images, Ball(images, eps), steps, size, momentum)[1]


def away_from_pair(
    model: Model,
    images: Tensor,
    captions: Captions,
    *,
    earlier: Adversarial,
    draws: Draws,
    projector: Tensor | None,
    eps: float,
    steps: int,
    step_size: float | None,
    momentum: float,
    crops: int,
    crop_area: Sequence[float],
    noise: float,
    image_term: float,
) -> Tensor:
    """Push images (n, 3, h, w) away from their clean captions and from their own clean features."""
    assert earlier.anchors is not None
    # Much of any image's feature says only that it is an image. A blank one shows which part.
    clean, blank = earlier.anchors[:, 0], model.encode_image(torch.full_like(images[:1], 0.5))
    content = projected(clean - (clean * blank).sum(-1, keepdim=True) * blank, projector)
    away = F.normalize(away_from_captions(model, captions, projector)) - image_term * F.normalize(content)

    def loss(views: Tensor, rows: Tensor) -> Tensor:
        return (model.encode_image(views) * rows).sum(-1)

    return _ascend_over_crops(
        model, loss, images, away, draws, eps, steps, step_size, momentum, crops, crop_area, noise
    )


def away_from_label(
    model: Model,
    images: Tensor,
    labels: Tensor,
    *,
    draws: Draws,
    eps: float,
    steps: int,
    step_size: float | None,
    momentum: float,
    crops: int,
    crop_area: Sequence[float],
    noise: float,
) -> Tensor:
    """Raise a classifier's cross-entropy."""

    def loss(views: Tensor, rows: Tensor) -> Tensor:
        return cross_entropy(model.logits(views), rows)

    with lean_last_block(model):
        return _ascend_over_crops(
            model, loss, images, labels, draws, eps, steps, step_size, momentum, crops, crop_area, noise
        )
