"""Losses on logits (n, classes) whose gradient survives a model that is very sure of itself."""

import torch
import torch.nn.functional as F
from torch import Tensor

SURE = 16  # Beyond these log-odds, float32 rounds the true class's probability to 1.


def other_classes(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.scatter(1, labels[:, None], -torch.inf)


def odds_against(logits: Tensor, labels: Tensor) -> Tensor:
    """The log-odds against the true class. Its gradient has the cross-entropy's direction, and never underflows."""
    own = logits.gather(1, labels[:, None])[:, 0]
    return other_classes(logits, labels).logsumexp(1) - own


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """For each image. Where that would have no gradient, the log-odds stand in."""
    odds = odds_against(logits, labels)
    return F.softplus(odds).where(odds > -SURE, odds)
