"""SGA, DRA and SA-AET: one loop (Algorithm 1 of the SA-AET paper) between two word swaps."""

from collections.abc import Sequence

import torch
from torch import Tensor

from aetlab.attacks.draws import Draws
from aetlab.attacks.retrieval.triangle import sample_mixes
from aetlab.attacks.retrieval.words import swap_words
from aetlab.attacks.step import Adversarial, Ball, Captions, ascend, gradient
from aetlab.attacks.views import scaled_views
from aetlab.models.model import Model


def _swap_away_from(
    anchors: Tensor, model: Model, captions: Captions, masked_lm: Model, substitutes: str, sep_token: bool
) -> Captions:
    away = -anchors.cpu().double()

    def score(variants: Tensor, _: Tensor, image: int) -> Tensor:
        return variants @ away[image]

    return swap_words(model, model.encode_text, captions, score, masked_lm, substitutes, sep_token)


def first_swap(
    model: Model, images: Tensor, captions: Captions, *, masked_lm: Model, substitutes: str, sep_token: bool
) -> Adversarial:
    """Swap words against the clean image. The image attack then works against these captions."""
    clean = model.encode_image(images)
    swapped = _swap_away_from(clean, model, captions, masked_lm, substitutes, sep_token)
    return Adversarial(captions=swapped, anchors=clean[:, None])


def evolve(
    model: Model,
    images: Tensor,
    captions: Captions,
    *,
    earlier: Adversarial,
    draws: Draws,
    projector: Tensor | None,
    eps: float,
    steps: int,
    step_size: float,
    triangle: str,
    samples: int,
    clip_trials: bool,
    scales: Sequence[float],
    noise: float,
    antialias: bool,
) -> Adversarial:
    """Push images (n, 3, h, w) away from their captions, within eps in L∞."""
    assert earlier.captions and earlier.anchors is not None
    # J = -Σ (P·image)·(P·caption). P is a projector, so that is one dot product with -P·Σ captions.
    features = model.encode_text([caption for group in earlier.captions for caption in group])
    away = -torch.stack([part.sum(0) for part in features.split([len(group) for group in captions])])
    away = away if projector is None else (away[:, None] * projector).sum(-1)
    ball, each = Ball(images, eps), torch.arange(len(images), device=images.device)

    def loss(points: Tensor, rows: Tensor) -> Tensor:
        return (model.encode_image(points) * rows).sum(-1)

    def gradients(copies: Tensor) -> Tensor:
        """Of J at each of several copies (k, n, 3, h, w) of the batch."""
        return gradient(model, loss, copies.flatten(0, 1), away.repeat(len(copies), 1)).view_as(copies)

    def over_views(point: Tensor, known: Tensor | None = None) -> Tensor:
        """Eq. 6's gradient. `known` is the unscaled view's, if the trials have already found it."""
        if not scales:
            return gradients(point[None])[0] if known is None else known
        with torch.enable_grad():
            point = point.detach().requires_grad_()
            views = scaled_views(point, draws, scales, noise, antialias)
            views = torch.cat([point[None], views]) if known is None else views
        (total,) = torch.autograd.grad(views, point, gradients(views.detach()))
        return total if known is None else total + known

    def direction(step: int, previous: Tensor, current: Tensor) -> Tensor:
        if step == 0 or triangle == "none":
            return over_views(current)
        weights = sample_mixes(draws, triangle, samples).permute(2, 1, 0)[..., None, None, None]
        mixes = weights[0] * images + weights[1] * previous + weights[2] * current  # Eq. 3
        if samples == 1:
            return over_views(mixes[0])
        at_mixes = gradients(mixes)
        trials = current + step_size * at_mixes.sign()  # Eq. 4
        trials = ball.clip(trials) if clip_trials else trials
        best = loss(trials.flatten(0, 1), away.repeat(samples, 1)).view(samples, -1).argmax(0)  # Eq. 5
        return over_views(mixes[best, each], at_mixes[best, each])

    start = (images + eps * (2 * draws.uniform(*images.shape[1:], stream="start") - 1)).clamp(0, 1)
    previous, final = ascend(direction, start, ball, steps, step_size)
    last_two = model.encode_image(torch.cat([previous, final])).unflatten(0, (2, -1)).transpose(0, 1)
    return Adversarial(final, anchors=torch.cat([earlier.anchors, last_two], dim=1))


def last_swap(
    model: Model,
    images: Tensor,
    captions: Captions,
    *,
    earlier: Adversarial,
    text_weights: Sequence[float],
    masked_lm: Model,
    substitutes: str,
    sep_token: bool,
) -> Adversarial:
    """Swap afresh from the original captions, against the clean, previous and final images (Eq. 7)."""
    assert earlier.anchors is not None
    anchors = earlier.anchors.new_tensor(text_weights) @ earlier.anchors
    return Adversarial(captions=_swap_away_from(anchors, model, captions, masked_lm, substitutes, sep_token))
