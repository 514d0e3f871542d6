"""Choosing the proposal that an expression refers to. Boxes are (x, y, w, h) in the whole photo's pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from aetlab.data.images import Frame, stacked
from aetlab.models.fusion import keys_and_values, run_layers
from aetlab.models.model import Model
from aetlab.models.zero_shot import ZERO_SHOT_SCALE

RIGHT_IOU = 0.5
LAYERS_AFTER_GRAD_CAM = 3  # ALBEF reads text layer 8 of 0 to 11.
MAP_SIDE = 56


def window(size: tuple[int, int], frames: Sequence[Frame]) -> np.ndarray:
    """The box of a photo that is still in view after each frame in turn."""
    corner, extent, shape = np.zeros(2), np.array(size, float), np.array(size)
    for frame in frames:
        if frame.crop:
            scaled = (frame.short_side or frame.size) * shape // shape.min()
            corner = corner + extent * np.round((scaled - frame.size) / 2) / scaled
            extent = extent * frame.size / scaled
        shape = np.array([frame.size] * 2)
    return np.concatenate([corner, extent])


def corners_in_view(boxes: np.ndarray, view: np.ndarray) -> np.ndarray:
    """Boxes as (left, top, right, bottom), in shares of the window and clipped to it."""
    corners = np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], axis=-1)
    return ((corners - np.tile(view[:2], 2)) / np.tile(view[2:], 2)).clip(0, 1)


def iou(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    sides = np.minimum(boxes[:, :2] + boxes[:, 2:], box[:2] + box[2:]) - np.maximum(boxes[:, :2], box[:2])
    shared = sides.clip(min=0).prod(1)
    return shared / (boxes[:, 2:].prod(1) + box[2:].prod() - shared)


def grad_cam(module: Any, image: Tensor, expressions: list[str]) -> Tensor:
    """ALBEF's maps (expressions, g, g): cross-attention times its positive gradient, over heads and tokens."""
    layers, texts = module.fusion_layers(), module.text_tokens(expressions)
    image_memory = keys_and_values(layers, module.image_tokens(image)[0])
    index = max(0, len(layers) - 1 - LAYERS_AFTER_GRAD_CAM)
    cross, caught = layers[index].crossattention, []

    def catch_context(_: Any, given: tuple[Tensor, ...]) -> None:
        caught.append(given[0].requires_grad_())

    with (
        torch.enable_grad(),
        cross.self.query.register_forward_hook(lambda _, __, query: caught.append(query)),
        cross.output.register_forward_pre_hook(catch_context),
    ):
        states = run_layers(layers, texts, image_memory).split([len(text) for text in texts])
        logits = module.itm_head(torch.stack([tokens[0] for tokens in states]))[:, 1]
        (pull,) = torch.autograd.grad(logits.sum(), caught[1])
    # The fused kernel forms neither the weights nor their gradient, but both follow from what it is given.
    keys, values = (part[0] for part in image_memory[index])
    query, pull = (part.unflatten(-1, (len(keys), -1)).transpose(0, 1) for part in (caught[0], pull))
    weights = (query @ keys.mT / keys.shape[-1] ** 0.5).softmax(-1)
    per_token = (weights * (pull @ values.mT).clamp(min=0)).mean(0)[:, 1:]
    maps = torch.stack([tokens.mean(0) for tokens in per_token.split([len(text) for text in texts])])
    return maps.unflatten(-1, (round(maps.shape[-1] ** 0.5), -1))


def score_by_map(maps: Tensor, proposals: np.ndarray, view: np.ndarray) -> np.ndarray:
    """Each map's sum over each proposal, divided by the root of its area."""
    width, height = view[2:].round().astype(int).clip(min=1).tolist()
    spread = F.interpolate(maps[:, None].cpu(), (height, width), mode="bicubic")[:, 0].numpy()
    pixels = (corners_in_view(proposals, view) * [width, height, width, height] + 1e-6).astype(int)
    sums = np.stack([spread[:, top:bottom, left:right].sum((1, 2)) for left, top, right, bottom in pixels], axis=1)
    return sums / np.sqrt(proposals[:, 2:].prod(1))


def score_by_crops(model: Model, image: Image.Image, expressions: list[str], corners: np.ndarray) -> np.ndarray:
    """A dual encoder's cosine between each expression and each proposal, cut out and squashed."""
    size = (model.frame.size, model.frame.size)
    crops = [image.resize(size, Image.Resampling.BICUBIC, tuple(box)) for box in corners * np.tile(image.size, 2)]
    return (model.encode_text(expressions) @ model.encode_image(model.as_input(stacked(crops))).T).cpu().numpy()


@torch.no_grad()
def ground(
    model: Model, image: Image.Image, view: np.ndarray, expressions: list[str], proposals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each expression's chosen proposal, and its map over `image`, which shows the window `view` of the photo."""
    corners = corners_in_view(proposals, view)
    visible = np.flatnonzero((corners[:, 2:] > corners[:, :2]).all(1))
    if not len(visible):
        return np.full(len(expressions), -1), np.zeros((len(expressions), 1, 1))
    if hasattr(model.module, "match"):
        with model.fast():
            maps = grad_cam(model.module, model.as_input(stacked([image])), expressions)
        return visible[score_by_map(maps, proposals[visible], view).argmax(1)], maps.cpu().numpy()
    # People seldom refer to specks, whose blurry crops match anything a little.
    areas = (corners[visible, 2:] - corners[visible, :2]).prod(1)
    scores = ZERO_SHOT_SCALE * score_by_crops(model, image, expressions, corners[visible]) + np.log(areas) / 2
    odds, painted = np.exp(scores - scores.max(1, keepdims=True)), np.zeros((len(scores), MAP_SIDE, MAP_SIDE))
    for column, (left, top, right, bottom) in enumerate((corners[visible] * MAP_SIDE).round().astype(int)):
        inside = painted[:, top:bottom, left:right]
        np.maximum(inside, odds[:, column, None, None], out=inside)
    return visible[scores.argmax(1)], painted.astype(np.float16)
