"""Ranks of the right answers in image-text retrieval. TR is image to text, IR is text to image.

A wrong answer that ties with the right one counts against it. An item that was an exact copy of a right
answer when clean (the same words, or the same file) is neither right nor wrong, and is left out.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

SIMILARITIES_AT_ONCE = 4_000_000
Match = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Rows of images and texts -> logit of each pair.


@dataclass(frozen=True)
class Gallery:
    """Features of every version of every item. A `Version` picks one row for each."""

    images: Tensor
    texts: Tensor
    owner: Tensor  # Each caption's image.
    image_kind: Tensor  # Equal for items that were copies of each other when clean.
    text_kind: Tensor


@dataclass(frozen=True)
class Version:
    image_rows: Tensor
    text_rows: Tensor


@dataclass(frozen=True)
class _Block:
    direction: str
    query_rows: Tensor
    item_rows: Tensor
    similarity: Tensor  # (queries, items)
    right: Tensor
    rival: Tensor

    def shortlist(self, size: int, text_count: int) -> tuple[Tensor, Tensor]:
        """The nearest items, and a number for each (image row, text row) pair that they make."""
        nearest = self.similarity.topk(min(size, len(self.item_rows))).indices
        queries, items = self.query_rows[:, None], self.item_rows[nearest]
        return (nearest, queries * text_count + items if self.direction == "tr" else items * text_count + queries)


def _blocks(gallery: Gallery, version: Version, attacked: Tensor) -> Iterator[_Block]:
    images, texts = gallery.images[version.image_rows], gallery.texts[version.text_rows]
    for queries in attacked.split(max(1, SIMILARITIES_AT_ONCE // len(texts))):
        right = queries[:, None] == gallery.owner
        query, caption = right.nonzero().T
        own_kinds = torch.zeros_like(right)
        own_kinds[query, gallery.text_kind[caption]] = True
        rival = ~own_kinds[:, gallery.text_kind]
        yield _Block("tr", version.image_rows[queries], version.text_rows, images[queries] @ texts.T, right, rival)
    captions = torch.isin(gallery.owner, attacked).nonzero()[:, 0]
    for queries in captions.split(max(1, SIMILARITIES_AT_ONCE // len(images))):
        owners = gallery.owner[queries, None]
        right, rival = owners == torch.arange(len(images)), gallery.image_kind[owners] != gallery.image_kind
        yield _Block("ir", version.text_rows[queries], version.image_rows, texts[queries] @ images.T, right, rival)


def _best(scores: Tensor, among: Tensor, otherwise: float = -torch.inf) -> Tensor:
    return scores.where(among, otherwise).amax(1)


def _rank(scores: Tensor, right: Tensor, rival: Tensor) -> Tensor:
    return 1 + (rival & (scores >= _best(scores, right)[:, None])).sum(1)


def rank_queries(
    gallery: Gallery,
    versions: Mapping[str, Version],
    attacked: Sequence[int],
    match: Match | None = None,
    shortlist: int = 128,
) -> dict[str, dict[str, np.ndarray]]:
    """For each version: the rank, cosine and margin of the attacked images' TR queries, then their IR queries.

    With `match`, the nearest `shortlist` items are reordered by its logit alone. Each distinct pair is matched
    once, however many directions and versions it is in. Margins (over the best wrong answer) stay cosines.
    """
    queries, text_count = torch.tensor(sorted(attacked)), len(gallery.texts)
    if match:
        pairs = torch.empty(0, dtype=torch.long)
        for version in versions.values():
            wanted = [
                block.shortlist(shortlist, text_count)[1].flatten() for block in _blocks(gallery, version, queries)
            ]
            pairs = torch.cat([pairs, *wanted]).unique()
        logits = torch.from_numpy(match(*np.divmod(pairs.numpy(), text_count)))

    def scored(block: _Block) -> tuple[Tensor, Tensor, Tensor]:
        rank, own = _rank(block.similarity, block.right, block.rival), _best(block.similarity, block.right)
        if match:
            nearest, numbers = block.shortlist(shortlist, text_count)
            right, rival = block.right.gather(1, nearest), block.rival.gather(1, nearest)
            rank = _rank(logits[torch.searchsorted(pairs, numbers)], right, rival).where(right.any(1), rank)
        return rank, own, own - _best(block.similarity, block.rival, otherwise=-1)

    results = {}
    for name, version in versions.items():
        columns = zip(*map(scored, _blocks(gallery, version, queries)), strict=True)
        arrays = (torch.cat(column).numpy() for column in columns)
        results[name] = dict(zip(("rank", "similarity", "margin"), arrays, strict=True))
    return results
