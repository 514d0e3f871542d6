"""SGA, DRA and SA-AET: one loop (Algorithm 1 of the SA-AET paper) between two word swaps."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from aetlab.attacks.draws import Draws
from aetlab.attacks.retrieval.projection import projected
from aetlab.attacks.retrieval.triangle import sample_mixes
from aetlab.attacks.retrieval.words import Score, swap_words
from aetlab.attacks.step import Adversarial, Ball, Captions, ascend, gradient
from aetlab.attacks.views import scaled_views
from aetlab.models.model import Model
from aetlab.support.errors import AetlabError


def _away_from(anchors: Tensor) -> Score:
    away = -anchors.cpu().double()
    return lambda variants, _, image: variants @ away[image]


def away_from_captions(model: Model, captions: Captions, projector: Tensor | None) -> Tensor:
    """J = -Σ (P·image)·(P·caption). P is a projector, so that is one dot product with this, -P·Σ captions."""
    features = model.encode_text([caption for group in captions for caption in group])
    away = -torch.stack([part.sum(0) for part in features.split([len(group) for group in captions])])
    return projected(away, projector)


def _shaped(setting: str, returned: Tensor, *shape: int) -> Tensor:
    if getattr(returned, "shape", None) != shape:
        found = tuple(returned.shape) if isinstance(returned, Tensor) else type(returned).__name__
        raise AetlabError(f"`{setting}` must return a tensor of shape {shape}, not {found}. See docs/notebooks.md.")
    return returned


def first_swap(
    model: Model,
    images: Tensor,
    captions: Captions,
    *,
    masked_lm: Model,
    substitutes: str,
    sep_token: bool,
    words_searched: int,
) -> Adversarial:
    """Swap words against the clean image."""
    clean, search = model.encode_image(images), (masked_lm, substitutes, sep_token, words_searched)
    swapped = swap_words(model, model.encode_text, captions, _away_from(clean), *search)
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
    momentum: float,
    loss: Callable[[Tensor, Tensor, Tensor], Tensor] | None,
    views: Callable[[Tensor, Draws], Tensor] | None,
    sampler: Callable[[Draws, int], Tensor] | None,
) -> Adversarial:
    """Push images (n, 3, h, w) away from their swapped captions, within eps in L∞.

    The last three replace a part of the method with the user's own; see docs/notebooks.md.
    """
    assert earlier.captions and earlier.anchors is not None
    away = away_from_captions(model, earlier.captions, projector)
    ball, each = Ball(images, eps), torch.arange(len(images), device=images.device)

    clean = projected(earlier.anchors[:, 0], projector)

    def harm(points: Tensor, rows: Tensor, rough: bool = False) -> Tensor:
        """J, of points that belong to the images at these rows."""
        features = model.encode_image(points, rough)
        if loss is None:
            return (features * away[rows]).sum(-1)
        return _shaped("loss", loss(projected(features, projector), -away[rows], clean[rows]), len(points))

    def gradients(copies: Tensor) -> Tensor:
        """Of J at each of several copies (k, n, 3, h, w) of the batch."""
        return gradient(model, harm, copies.flatten(0, 1), each.repeat(len(copies))).view_as(copies)

    def over_views(point: Tensor, known: Tensor | None = None) -> Tensor:
        """Eq. 6's gradient. `known` is the unscaled view's, if the trials have already found it."""
        if not scales and views is None:
            return gradients(point[None])[0] if known is None else known
        with torch.enable_grad():
            point = point.detach().requires_grad_()
            seen = views(point, draws) if views else scaled_views(point, draws, scales, noise, antialias)
            seen = _shaped("views", seen, len(seen), *point.shape)
            seen = torch.cat([point[None], seen]) if known is None else seen
        (total,) = torch.autograd.grad(seen, point, gradients(seen.detach()))
        return total if known is None else total + known

    def direction(step: int, previous: Tensor, current: Tensor) -> Tensor:
        if step == 0 or (triangle == "none" and sampler is None):
            return over_views(current)
        weights = sampler(draws, samples) if sampler else sample_mixes(draws, triangle, samples)
        weights = _shaped("sampler", weights, len(images), samples, 3).permute(2, 1, 0)[..., None, None, None]
        mixes = weights[0] * images + weights[1] * previous + weights[2] * current  # Eq. 3
        if samples == 1:
            return over_views(mixes[0])
        at_mixes = gradients(mixes)
        trials = current + step_size * at_mixes.sign()  # Eq. 4
        trials = ball.clip(trials) if clip_trials else trials
        best = harm(trials.flatten(0, 1), each.repeat(samples), rough=True).view(samples, -1).argmax(0)  # Eq. 5
        return over_views(mixes[best, each], at_mixes[best, each])

    start = (images + eps * (2 * draws.uniform(*images.shape[1:], stream="start") - 1)).clamp(0, 1)
    previous, final = ascend(direction, start, ball, steps, step_size, momentum)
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
    words_searched: int,
) -> Adversarial:
    """Swap afresh from the original captions, against the clean, previous and final images (Eq. 7)."""
    assert earlier.anchors is not None
    anchors = earlier.anchors.new_tensor(text_weights) @ earlier.anchors
    search = (masked_lm, substitutes, sep_token, words_searched)
    return Adversarial(captions=swap_words(model, model.encode_text, captions, _away_from(anchors), *search))
