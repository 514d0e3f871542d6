"""PNA with PatchOut (Wei et al., AAAI 2022) and FAPA. They differ only in the masks."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from aetlab.attacks.classification import hooks
from aetlab.attacks.classification.baselines import climb, loss_gradient
from aetlab.attacks.draws import Draws
from aetlab.attacks.step import Adversarial
from aetlab.models.model import Model
from aetlab.models.pixels import resize
from aetlab.support.errors import AetlabError

PATCH = 16
PHASE_ENDS = (0.4, 0.8)  # Foreground, then background, then random patches.


def grid_side(images: Tensor) -> int:
    return math.ceil(images.shape[-1] / PATCH)


def find_foreground(model: Model, images: Tensor, labels: Tensor, *, foreground_model: Model) -> Adversarial:
    """DINO's attention from [CLS], averaged over heads and resampled to our patches: anchors of shape (n, g, g)."""
    if not hasattr(foreground_model.module, "class_attention"):
        raise AetlabError(f"{foreground_model.name} has no class attention to find the foreground with. Use a DINO.")
    seen = resize(images, foreground_model.frame.size, antialias=True).clamp(0, 1)
    with foreground_model.fast():
        attention = torch.cat([foreground_model.module.class_attention(part).mean(1) for part in seen.split(8)])
    side = math.isqrt(attention.shape[1])
    maps = F.interpolate(attention.view(-1, 1, side, side), grid_side(images), mode="bilinear")
    return Adversarial(anchors=maps[:, 0])


def _top_patches(scores: Tensor, share: float) -> Tensor:
    flat = scores.flatten(-2)
    chosen = flat.argsort(descending=True, stable=True)[..., : max(1, round(share * flat.shape[-1]))]
    return torch.zeros_like(flat).scatter(-1, chosen, 1).view_as(scores)


def random_masks(draws: Draws, steps: int, side: int, share: float) -> Tensor:
    """PatchOut's, of shape (n, steps, g, g)."""
    return _top_patches(draws.uniform(steps, side, side, stream="patches"), share)


def foreground_masks(
    attention: Tensor, draws: Draws, steps: int, share: float, weights: tuple[float, float], phases: str
) -> Tensor:
    """FAPA's, of shape (n, steps, g, g). `phases` reads 40/40/20 as a `schedule`, or as odds at `random`."""
    progress = draws.uniform(steps, stream="phases")
    if phases == "schedule":
        progress = ((torch.arange(steps, device=attention.device) + 0.5) / steps).expand_as(progress)
    foreground, background = (_top_patches(sign * attention, share)[:, None] for sign in (1, -1))
    when, masks = progress[..., None, None], random_masks(draws, steps, attention.shape[-1], share)
    masks = torch.where(when < PHASE_ENDS[1], weights[1] * background, masks)
    return torch.where(when < PHASE_ENDS[0], weights[0] * foreground, masks)


def _masked_ascent(
    model: Model,
    images: Tensor,
    labels: Tensor,
    masks: Tensor,
    eps: float,
    step_size: float | None,
    norm_term: float,
    scale_step: bool = False,
) -> Tensor:
    """The model sees x + M·δ. Maximises its loss plus the norm of δ, and returns x + δ."""
    pixels = torch.arange(images.shape[-1], device=images.device) // PATCH

    def spread(patches: Tensor) -> Tensor:
        return patches[..., pixels[:, None], pixels].unsqueeze(-3)

    def direction(step: int, now: Tensor) -> Tensor:
        mask, delta = spread(masks[:, step]), now - images
        outwards = F.normalize(delta.flatten(1)).view_as(delta)  # The gradient of ‖δ‖.
        return mask * loss_gradient(model, images + mask * delta, labels) + norm_term * outwards

    stride = spread(masks.transpose(0, 1)) if scale_step else None
    with hooks.constant_attention(model), hooks.lean_last_block(model):
        return climb(direction, images, eps, masks.shape[1], step_size, stride=stride)


def pna(
    model: Model,
    images: Tensor,
    labels: Tensor,
    *,
    draws: Draws,
    eps: float,
    steps: int,
    step_size: float | None,
    patch_share: float,
    norm_term: float,
) -> Tensor:
    masks = random_masks(draws, steps, grid_side(images), patch_share)
    return _masked_ascent(model, images, labels, masks, eps, step_size, norm_term)


def fapa(
    model: Model,
    images: Tensor,
    labels: Tensor,
    *,
    earlier: Adversarial,
    draws: Draws,
    eps: float,
    steps: int,
    step_size: float | None,
    patch_share: float,
    norm_term: float,
    region_weights: tuple[float, float],
    phases: str,
    scale_step: bool,
    swap_regions: bool,
) -> Tensor:
    assert earlier.anchors is not None
    attention = -earlier.anchors if swap_regions else earlier.anchors
    masks = foreground_masks(attention, draws, steps, patch_share, region_weights, phases)
    return _masked_ascent(model, images, labels, masks, eps, step_size, norm_term, scale_step)
