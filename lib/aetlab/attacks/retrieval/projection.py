"""SA-AET's semantic projection (Eqs. 15 to 17)."""

import torch
from torch import Tensor


def semantic_projector(corpus: Tensor, projection: str) -> Tensor:
    """The (d, d) projector from a corpus of unit caption features (n, d).

    `paper` keeps their span. `released` keeps it without its first direction. `mean` removes that direction
    from the whole space, which is what `released` comes to once there are more captions than dimensions.
    """
    _, strengths, directions = torch.linalg.svd(corpus.cpu().double(), full_matrices=False)
    if projection == "mean":
        return (torch.eye(corpus.shape[1]) - directions[0].outer(directions[0])).to(corpus)
    # Repeated captions add directions of no strength, which are arbitrary.
    kept = directions[strengths > 1e-7 * strengths[0]]
    if projection == "released":
        kept = kept[1:]
    return (kept.T @ kept).to(corpus)


def projected(features: Tensor, projector: Tensor | None) -> Tensor:
    return features if projector is None else (features[:, None] * projector).sum(-1)
