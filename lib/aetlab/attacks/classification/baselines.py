"""FGSM, BIM, MI, SIM, SGM and TAP. Each raises the cross-entropy of images (n, 3, h, w) within eps in L∞."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from aetlab.attacks.classification import hooks
from aetlab.attacks.classification.losses import cross_entropy
from aetlab.attacks.step import Ball, ascend, gradient
from aetlab.models.model import Model


def loss_gradient(model: Model, images: Tensor, labels: Tensor) -> Tensor:
    return gradient(model, lambda x, y: cross_entropy(model.logits(x), y), images, labels)


def climb(
    direction: Callable[[int, Tensor], Tensor],
    images: Tensor,
    eps: float,
    steps: int,
    step_size: float | None,
    momentum: float = 0.0,
    stride: Tensor | None = None,
) -> Tensor:
    """From the clean images, in steps that add up to eps unless their size is given."""
    size = step_size or eps / steps
    return ascend(lambda step, _, now: direction(step, now), images, Ball(images, eps), steps, size, momentum, stride)[
        1
    ]


def iterate(
    model: Model,
    images: Tensor,
    labels: Tensor,
    *,
    eps: float,
    steps: int = 1,
    step_size: float | None = None,
    momentum: float = 0.0,
    copies: int = 1,
) -> Tensor:
    """FGSM with one step, BIM with more, MI with momentum, and SIM with copies at 1, 1/2, 1/4, ... of the contrast."""
    grey = getattr(getattr(model.module, "normalise", None), "mean", 0)  # SIM scales the normalised input.
    scales = 0.5 ** torch.arange(copies, device=images.device).view(-1, 1, 1, 1, 1)

    def direction(_: int, now: Tensor) -> Tensor:
        scaled = scales * now + (1 - scales) * grey
        return (scales * loss_gradient(model, scaled.flatten(0, 1), labels.repeat(copies)).view_as(scaled)).mean(0)

    with hooks.lean_last_block(model):
        return climb(direction, images, eps, steps, step_size, momentum)


def sgm(
    model: Model, images: Tensor, labels: Tensor, *, eps: float, steps: int, step_size: float | None, damping: float
) -> Tensor:
    with hooks.damped_branches(model, damping):
        return iterate(model, images, labels, eps=eps, steps=steps, step_size=step_size)


def tap(
    model: Model,
    images: Tensor,
    labels: Tensor,
    *,
    eps: float,
    steps: int,
    step_size: float | None,
    feature_term: float,
    smoothness_term: float,
) -> Tensor:
    """Also moves every block's output away from its clean value."""

    def logits_and_features(x: Tensor) -> tuple[Tensor, list[Tensor]]:
        with hooks.block_outputs(model) as outputs:
            logits = model.logits(x)
        # The root has an infinite slope at zero.
        return logits, [(h.sign() * h.abs().clamp(min=1e-12).sqrt()).flatten(1).float() for h in outputs]

    def loss(x: Tensor, clean: Tensor, y: Tensor, *clean_features: Tensor) -> Tensor:
        logits, features = logits_and_features(x)
        distance = sum((h - h0).norm(dim=1) for h, h0 in zip(features, clean_features, strict=True))
        smoothed = F.avg_pool2d(x - clean, 3, stride=1, padding=1).abs().sum((1, 2, 3))
        return cross_entropy(logits, y) + feature_term * distance + smoothness_term * smoothed

    parts = [logits_and_features(part)[1] for part in images.split(model.images_per_pass)]
    clean_features = [torch.cat(block) for block in zip(*parts, strict=True)]

    def direction(step: int, now: Tensor) -> Tensor:
        if step == 0:  # Both extra terms are at their cusp, where only rounding would give a direction.
            return loss_gradient(model, now, labels)
        return gradient(model, loss, now, images, labels, *clean_features)

    return climb(direction, images, eps, steps, step_size)
