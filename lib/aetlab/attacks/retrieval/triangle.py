"""Mixing weights (clean, previous, current) from the adversarial evolution triangle."""

import functools

import torch
from torch import Tensor

from aetlab.attacks.draws import Draws

# Each corner's place when the weights are sorted, largest first. A is clean > previous > current.
SUB_TRIANGLES = {"A": (0, 1, 2), "B": (1, 0, 2), "C": (2, 0, 1), "D": (2, 1, 0), "E": (1, 2, 0), "F": (0, 2, 1)}


@functools.cache
def _dra_table(device: torch.device) -> tuple[Tensor, Tensor]:
    """DRA's whole percentages and their cumulative odds: the current image's share first, then the clean one's."""
    splits = [(clean, 100 - now - clean, now) for now in range(1, 99) for clean in range(1, 100 - now)]
    odds = torch.tensor([1 / (100 - now) for *_, now in splits], dtype=torch.float64)
    odds[-1] += 2  # Draws of 99 and 100 become (1, 1, 98).
    return torch.tensor(splits, device=device) / 100, (odds.cumsum(0) / odds.sum()).float().to(device)


def sample_mixes(draws: Draws, triangle: str, samples: int) -> Tensor:
    """Shape (images, samples, 3). Uniform over the region, except for `dra`."""
    points = draws.uniform(samples, 2, stream="mixes")
    if triangle == "dra":
        splits, cumulative = _dra_table(points.device)
        return splits[torch.searchsorted(cumulative, points[..., 0].contiguous())]
    low, high = points.aminmax(dim=-1)
    weights = torch.stack([low, high - low, 1 - high], dim=-1)
    if triangle == "whole":
        return weights
    ordered = weights.sort(descending=True).values
    return torch.stack([ordered[..., place] for place in SUB_TRIANGLES[triangle]], dim=-1)
