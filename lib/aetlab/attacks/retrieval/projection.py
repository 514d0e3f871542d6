"""SA-AET's semantic projection (Eqs. 15 to 17)."""

import torch
from torch import Tensor


def semantic_projector(corpus: Tensor, projection: str) -> Tensor:
    """The (d, d) projector from a corpus of unit caption features (n, d).

    `paper` keeps their span. `released` keeps it without its first direction. `mean` removes that direction
    from the whole space, which is what `released` comes to once there are more captions than dimensions.
    """
    _, strengths, directions = torch.linalg.svd(corpus.cpu().double(), full_matrices=False)
    size = corpus.shape[1]
    # A large corpus keeps the directions that no caption takes too, as the authors' does. CLIP ResNet-50 has 512.
    if projection == "mean" or len(corpus.unique(dim=0)) >= size:
        removed = 0 if projection == "paper" else directions[0].outer(directions[0])
        return (torch.eye(size) - removed).to(corpus)
    # Repeated captions add directions of no strength, which are arbitrary.
    kept = directions[strengths > 1e-7 * strengths[0]]
    if projection == "released":
        kept = kept[1:]
    return (kept.T @ kept).to(corpus)


def projected(features: Tensor, projector: Tensor | None) -> Tensor:
    return features if projector is None else (features[:, None] * projector).sum(-1)
