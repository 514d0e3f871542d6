"""PGD, BERT-Attack and Co-Attack, as in Zhang et al. (ACM MM 2022). Sep-Attack is the first two together."""

import torch.nn.functional as F
from torch import Tensor

from aetlab.attacks.draws import Draws
from aetlab.attacks.retrieval.words import divergence, swap_words
from aetlab.attacks.step import Adversarial, Ball, Captions, Loss, ascend, gradient
from aetlab.models.model import Model


def _maximise(
    model: Model,
    loss: Loss,
    images: Tensor,
    rows: list[Tensor],
    draws: Draws,
    eps: float,
    steps: int,
    step_size: float | None,
) -> Adversarial:
    start = images + eps * draws.uniform(*images.shape[1:], stream="start")
    size = step_size or 1.25 * eps / steps
    _, final = ascend(lambda _, __, now: gradient(model, loss, now, *rows), start, Ball(images, eps), steps, size)
    return Adversarial(final)


def pgd(
    model: Model, images: Tensor, captions: Captions, *, draws: Draws, eps: float, steps: int, step_size: float | None
) -> Adversarial:
    """Move each image's embedding away from its clean one."""

    def loss(adversarial: Tensor, clean: Tensor) -> Tensor:
        return divergence(clean, model.image_state(adversarial))

    return _maximise(model, loss, images, [model.image_state(images)], draws, eps, steps, step_size)


def bert_attack(
    model: Model, images: Tensor, captions: Captions, *, masked_lm: Model, substitutes: str, sep_token: bool
) -> Adversarial:
    """Move each caption's embedding away from its original one."""

    def score(variants: Tensor, original: Tensor, _: int) -> Tensor:
        return divergence(original, variants)

    swapped = swap_words(model, model.text_state, captions, score, masked_lm, substitutes, sep_token)
    return Adversarial(captions=swapped)


def co_attack(
    model: Model,
    images: Tensor,
    captions: Captions,
    *,
    earlier: Adversarial,
    draws: Draws,
    eps: float,
    steps: int,
    step_size: float | None,
    text_term: float,
) -> Adversarial:
    """PGD that also moves away from the swapped text. Upstream keeps only the image for the last caption."""

    def loss(adversarial: Tensor, clean: Tensor, text: Tensor) -> Tensor:
        state = model.image_state(adversarial)
        return divergence(clean, state) + text_term * divergence(text, F.normalize(state, dim=-1))

    texts = F.normalize(model.text_state([group[-1] for group in earlier.captions or captions]), dim=-1)
    return _maximise(model, loss, images, [model.image_state(images), texts], draws, eps, steps, step_size)
