"""Square Attack (Andriushchenko et al., ECCV 2020): a random search that needs scores, and no gradient."""

import bisect
import math
from typing import Any

import torch
from torch import Tensor

from aetlab.attacks.draws import Draws
from aetlab.attacks.white_box.goals import Gallery
from aetlab.attacks.white_box.search import Search
from aetlab.models.model import Model

FIRST_AREA = 0.8  # As a share of the image.
HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)  # After these shares of the queries.


def square(
    model: Model,
    images: Tensor,
    truth: Any,
    *,
    gallery: Gallery | None,
    draws: Draws,
    eps: float,
    queries: int,
    through: str,
    repeats: int,
) -> Tensor:
    """Every value is at one end of its budget. Each query sets a square of them anew, and keeps a gain."""
    search, width = Search(model, images, truth, gallery, eps, through, repeats), images.shape[-1]
    if not len(rows := search.standing) or not search.eps:
        return search.best
    low, high, pixels = search.ball.low, search.ball.high, torch.arange(width, device=images.device)
    is_up = (draws.uniform(3, 1, width) < 0.5).expand_as(images).clone()  # Upright stripes.
    loss = torch.zeros_like(search.progress).index_put((rows,), search.loss(high.where(is_up, low)[rows], rows))
    tries = max(1, queries // search.repeats) - 1
    for number, drawn in enumerate(draws.uniform(tries, 5).unbind(1)):
        if not len(rows := search.standing):
            break
        side = max(
            1, min(width - 1, round(width * math.sqrt(FIRST_AREA / 2 ** bisect.bisect(HALVINGS, number / tries))))
        )
        offsets = pixels - (drawn[rows, :2, None] * (width - side + 1)).long()
        down, across = ((offsets >= 0) & (offsets < side)).unbind(1)
        window, before = down[:, None, :, None] & across[:, None, None, :], is_up[rows]
        tried = (drawn[rows, 2:, None, None] < 0.5).where(window, before)
        tried ^= window & (tried == before).flatten(1).all(1).view(-1, 1, 1, 1)  # Or the query would be wasted.
        new = search.loss(high[rows].where(tried, low[rows]), rows)
        gains = new > loss[rows]
        is_up[rows[gains]], loss[rows[gains]] = tried[gains], new[gains]
    return search.best
