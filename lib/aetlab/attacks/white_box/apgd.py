"""Auto-PGD (Croce and Hein, ICML 2020, Algorithm 1): on the cross-entropy, then towards each near rival in turn."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from aetlab.attacks.draws import Draws
from aetlab.attacks.white_box.goals import Gallery
from aetlab.attacks.white_box.search import Search
from aetlab.models.model import Model

NEW_STEP_SHARE = 0.75  # α. The rest repeats the last move.
ENOUGH_RISES = 0.75  # ρ.


def checkpoints(steps: int) -> list[int]:
    """The steps at which the step size may be halved."""
    percents, gap = [0], 22
    while percents[-1] + gap < 100:
        percents.append(percents[-1] + gap)
        gap = max(gap - 3, 6)
    return sorted({math.ceil(percent * steps / 100) for percent in percents})


@dataclass
class _Climbers:
    """A row for each image that is still standing."""

    rows: Tensor
    point: Tensor
    previous: Tensor
    loss: Tensor
    slope: Tensor
    top_point: Tensor
    top_loss: Tensor
    top_slope: Tensor
    size: Tensor
    rises: Tensor  # Since the last checkpoint.
    first_loss: Tensor
    top_to_beat: Tensor  # The top loss at that checkpoint, unless the size was halved there.

    def only(self, kept: Tensor) -> _Climbers:
        return self if kept.all() else _Climbers(**{name: value[kept] for name, value in vars(self).items()})

    def move_to(self, point: Tensor, loss: Tensor, slope: Tensor) -> None:
        self.rises = self.rises + (loss > self.loss)
        self.previous, self.point, self.loss, self.slope = self.point, point, loss, slope
        higher = (loss > self.top_loss).view(-1, 1, 1, 1)
        self.top_point, self.top_slope = point.where(higher, self.top_point), slope.where(higher, self.top_slope)
        self.top_loss = torch.maximum(loss, self.top_loss)

    def slow_down_if_stuck(self, steps_taken: int) -> None:
        stuck = (self.rises < ENOUGH_RISES * steps_taken) | (self.top_loss <= self.top_to_beat)
        self.rises, self.top_to_beat = 0 * self.rises, self.top_loss.where(~stuck, -torch.inf)
        stuck = stuck.view(-1, 1, 1, 1)
        self.size = (self.size / 2).where(stuck, self.size)
        self.point, self.slope = self.top_point.where(stuck, self.point), self.top_slope.where(stuck, self.slope)


def _climb(search: Search, start: Tensor, steps: int, rival: int | None) -> None:
    rows, checks = search.standing, checkpoints(steps)
    start = search.ball.clip(start)[rows]
    loss, slope = search.loss_and_gradient(start, rows, rival)
    size = torch.full_like(start[:, :1, :1, :1], 2 * search.eps)
    now = _Climbers(rows, start, start, loss, slope, start, loss, slope, size, torch.zeros_like(rows), loss, loss)
    for step in range(1, steps + 1):
        now = now.only(~search.broken[now.rows])
        if not len(now.rows):
            return
        low, high = search.ball.low[now.rows], search.ball.high[now.rows]
        point = (now.point + now.size * now.slope.sign()).clamp(low, high)
        if step > 1:
            point = torch.lerp(2 * now.point - now.previous, point, NEW_STEP_SHARE).clamp(low, high)
        now.move_to(point, *search.loss_and_gradient(point, now.rows, rival))
        if step in checks:
            now.slow_down_if_stuck(step - checks[checks.index(step) - 1])
            if rival is not None:  # Most of a climb comes in its first steps, so a rival not half reached is given up.
                now = now.only(2 * now.top_loss > now.first_loss)


def apgd(
    model: Model,
    images: Tensor,
    truth: Any,
    *,
    gallery: Gallery | None,
    draws: Draws,
    eps: float,
    steps: int,
    rivals: int,
    through: str,
    repeats: int,
) -> Tensor:
    search = Search(model, images, truth, gallery, eps, through, repeats)
    aims = range(0 if search.reranks else min(rivals, search.goal.rivals.shape[1]))
    for rival in (None, *aims):
        if len(search.standing) and search.eps:
            _climb(search, images + search.eps * (2 * draws.uniform(*images.shape[1:]) - 1), steps, rival)
    return search.best
