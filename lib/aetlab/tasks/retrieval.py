"""Ranks of the right answers in image-text retrieval. TR is image to text, IR is text to image.

A wrong answer that ties with the right one counts against it. An item that was an exact copy of a right
answer when clean (the same words, or the same file) is neither right nor wrong, and is left out.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

SIMILARITIES_AT_ONCE = 8_000_000
Match = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Rows of images and texts -> logit of each pair.
Cells = tuple[Tensor, Tensor]  # The queries and items of some cells of a block.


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
    rival_rows: Tensor | None = None  # The images that a caption's own competes with, if not `image_rows`.


@dataclass(frozen=True)
class _Block:
    direction: str
    query_rows: Tensor
    item_rows: Tensor
    similarity: Tensor  # (queries, items)
    right: Cells
    no_rivals: Cells  # The right answers and their copies.
    own: tuple[Tensor, Tensor] | None = None  # For each query, an item that has another row than `item_rows` says.

    def shortlist(self, size: int, text_count: int) -> tuple[Tensor, Tensor]:
        """The nearest items, and a number for each (image row, text row) pair that they make."""
        nearest = self.similarity.topk(min(size, len(self.item_rows))).indices
        queries, items = self.query_rows[:, None], self.item_rows[nearest]
        if self.own:
            items = items.where(nearest != self.own[0][:, None], self.own[1][:, None])
        return nearest, queries * text_count + items if self.direction == "tr" else items * text_count + queries

    def marked(self, cells: Cells, nearest: Tensor) -> Tensor:
        return (
            torch.zeros(self.similarity.shape, dtype=torch.bool)
            .index_put_(cells, torch.tensor(True))
            .gather(1, nearest)
        )


def default_shortlist(gallery_images: int) -> int:
    """The paper reranks 128 items on Flickr30K and 256 on COCO."""
    return 256 if gallery_images >= 5000 else 128


def _finder(labels: Tensor) -> Callable[[Tensor], Cells]:
    """For each wanted label, its own place among those wanted and every position that has it."""
    order = labels.argsort(stable=True)
    ordered = labels[order]

    def find(wanted: Tensor) -> Cells:
        starts = torch.searchsorted(ordered, wanted)
        counts = torch.searchsorted(ordered, wanted, right=True) - starts
        places = torch.repeat_interleave(counts)
        return places, order[torch.arange(len(places)) + (starts - counts.cumsum(0) + counts)[places]]

    return find


def _blocks(gallery: Gallery, version: Version, attacked: Tensor) -> Iterator[_Block]:
    images, texts = gallery.images[version.image_rows], gallery.texts[version.text_rows]
    captions_of, same_text, same_image = map(_finder, (gallery.owner, gallery.text_kind, gallery.image_kind))
    scratch = torch.empty(max(SIMILARITIES_AT_ONCE, len(texts)))  # Reused: fresh pages cost as much as the product.

    def cosines(queries: Tensor, items: Tensor) -> Tensor:
        return torch.mm(queries, items.T, out=scratch[: len(queries) * len(items)].view(len(queries), -1))

    for queries in attacked.split(max(1, SIMILARITIES_AT_ONCE // len(texts))):
        right = captions_of(queries)
        places, copies = same_text(gallery.text_kind[right[1]])
        rows = (version.image_rows[queries], version.text_rows)
        yield _Block("tr", *rows, cosines(images[queries], texts), right, (right[0][places], copies))
    rival_rows = version.image_rows if version.rival_rows is None else version.rival_rows
    rivals = gallery.images[rival_rows] if version.rival_rows is not None else images
    for queries in captions_of(attacked)[1].split(max(1, SIMILARITIES_AT_ONCE // len(images))):
        owners, rows, own = gallery.owner[queries], (version.text_rows[queries], rival_rows), None
        right, similarity = (torch.arange(len(queries)), owners), cosines(texts[queries], rivals)
        if version.rival_rows is not None:
            similarity[right], own = (texts[queries] * images[owners]).sum(1), (owners, version.image_rows[owners])
        yield _Block("ir", *rows, similarity, right, same_image(gallery.image_kind[owners]), own)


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

    def reranked(block: _Block) -> Tensor:
        """Zero where no right answer made the shortlist."""
        nearest, numbers = block.shortlist(shortlist, text_count)
        scores, right = logits[torch.searchsorted(pairs, numbers)], block.marked(block.right, nearest)
        best = scores.where(right, -torch.inf).amax(1, keepdim=True)
        return (1 + (~block.marked(block.no_rivals, nearest) & (scores >= best)).sum(1)) * right.any(1)

    def scored(block: _Block) -> tuple[Tensor, Tensor, Tensor]:
        by_logit = reranked(block) if match else None
        own = torch.full((len(block.query_rows),), -torch.inf)
        own.scatter_reduce_(0, block.right[0], block.similarity[block.right], "amax")
        rivals = block.similarity.index_put_(block.no_rivals, torch.tensor(-torch.inf))
        margin = own - rivals.amax(1).nan_to_num(neginf=-1)
        rank = 1 + rivals.ge_(own[:, None]).sum(1).long()
        return rank if by_logit is None else by_logit.where(by_logit > 0, rank), own, margin

    results = {}
    for name, version in versions.items():
        columns = zip(*map(scored, _blocks(gallery, version, queries)), strict=True)
        arrays = (torch.cat(column).numpy() for column in columns)
        results[name] = dict(zip(("rank", "similarity", "margin"), arrays, strict=True))
    return results
