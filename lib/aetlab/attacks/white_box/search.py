"""Tries images on the model, and keeps the best one for each clean image."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from aetlab.attacks.budget import grey_levels
from aetlab.attacks.step import Ball, gradient
from aetlab.attacks.white_box.goals import FAR_ENOUGH, Gallery, WrongAnswers, WrongClass
from aetlab.data.defences import parse_defence
from aetlab.data.images import stacked
from aetlab.models.model import Model

SLACK = 1e-4  # More than another batch's rounding could take back.
SURE = 3  # Standard deviations over a random model's draws.


class Search:
    """The model sees each image as it would be saved, and after the defence `through`."""

    def __init__(
        self, model: Model, clean: Tensor, truth: Any, gallery: Gallery | None, eps: float, through: str, repeats: int
    ) -> None:
        self.model, self.eps, self.repeats = model, grey_levels(eps) / 255, repeats if model.is_random else 1
        self.defence = None if through == "none" else parse_defence(through)
        self.ball, self.best = Ball(clean, self.eps), clean.clone()
        # A matching head has the last word, so a lost cosine is no reason to stop.
        self.reranks = any(hasattr(each.module, "match") for each in model.members) and gallery is not None
        self.goal: WrongClass | WrongAnswers
        if gallery is None:
            at_start = self._repeated(model.logits, clean)
            self.goal = WrongClass(model, at_start.mean(0), truth)
        else:
            at_start = self._repeated(model.encode_image, clean)
            self.goal = WrongAnswers(model, at_start.mean(0), truth, gallery, 2 if self.reranks else FAR_ENOUGH)
        self.progress = clean.new_full([len(clean)], -torch.inf)
        self.broken = torch.zeros(len(clean), dtype=torch.bool, device=clean.device)
        rows = torch.arange(len(clean), device=clean.device)
        margins = torch.stack([self.goal.margins(each, rows) for each in at_start])
        self._wrong_when_clean = self._lost(margins)
        self._note(clean, rows, margins)

    @property
    def standing(self) -> Tensor:
        """The rows that are not broken yet."""
        return (~self.broken).nonzero()[:, 0]

    def _as_seen(self, images: Tensor) -> Tensor:
        levels = (images * 255).round()
        if not self.defence:
            return levels / 255
        saved = (Image.fromarray(each) for each in levels.permute(0, 2, 3, 1).cpu().numpy().astype(np.uint8))
        return self.model.as_input(stacked(map(self.defence, saved)))

    def _repeated(self, outputs: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """Shape (repeats, n, outputs)."""
        return outputs(self._as_seen(images).repeat(self.repeats, 1, 1, 1)).unflatten(0, (self.repeats, -1))

    def _lost(self, margins: Tensor) -> Tensor:
        """Which queries are broken, by margins (repeats, n, queries)."""
        return (margins.mean(0) > SLACK + SURE * margins.std(0, correction=0)) & (not self.reranks)

    def _note(self, images: Tensor, rows: Tensor, margins: Tensor) -> None:
        lost = self._lost(margins) | self._wrong_when_clean[rows]
        # First by the queries broken, and then by how near the others are.
        progress = (margins.mean(0).atan() / 4).where(~lost, margins.shape[-1]).sum(1)
        better = progress > self.progress[rows]
        self.best[rows[better]], self.progress[rows[better]] = images[better], progress[better]
        self.broken[rows] |= lost.all(1)

    def loss(self, images: Tensor, rows: Tensor) -> Tensor:
        """The margins alone, with no gradient."""
        margins = torch.stack([self.goal.margins(each, rows) for each in self._repeated(self.goal.outputs, images)])
        self._note(images, rows, margins)
        return margins.mean(0).clamp(max=self.goal.cap).sum(1)

    def loss_and_gradient(self, images: Tensor, rows: Tensor, rival: int | None) -> tuple[Tensor, Tensor]:
        """The gradient goes straight through the saving, the defence, and any rounding in the model."""
        losses, margins = [], []

        def loss(part: Tensor, its_rows: Tensor) -> Tensor:
            outputs = self.goal.outputs(part)
            margins.append(self.goal.margins(outputs.detach(), its_rows))
            losses.append(self.goal.loss(outputs, its_rows, rival))
            return losses[-1]

        with self.model.straight_through():
            seen = self._as_seen(images).repeat(self.repeats, 1, 1, 1)
            slopes = gradient(self.model, loss, seen, rows.repeat(self.repeats))
        by_draw = (self.repeats, len(rows))
        self._note(images, rows, torch.cat(margins).unflatten(0, by_draw))
        return torch.cat(losses).detach().view(by_draw).mean(0), slopes.unflatten(0, by_draw).mean(0)
