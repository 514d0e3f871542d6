"""Scores a run's saved pairs on a retrieval target, within the gallery that they came from."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from aetlab.data.images import Photo
from aetlab.models.model import Model
from aetlab.runs.features import facts, image_outputs, text_features
from aetlab.runs.run import Run
from aetlab.scoring.rerank import match_pairs
from aetlab.store.entries import Entry, Store
from aetlab.store.keys import decoding, key, key_within
from aetlab.tasks.retrieval import Gallery, Version, default_shortlist, rank_queries

Condition = tuple[Sequence[Photo], Sequence[str]]  # What stands in for the attacked images and their captions.


def score_retrieval(
    run: Run, target: Model, clean: Sequence[Photo], shortlist: int | None, alone: bool, store: Store
) -> pd.DataFrame:
    """One row for each query, with its rank, similarity and margin under each condition."""
    examples, indices = run.dataset.examples, [pair.index for pair in run.pairs]
    photos, captions = [pair.photo for pair in run.pairs], [c for pair in run.pairs for c in pair.captions]
    originals = [caption for index in indices for caption in examples[index].captions]
    conditions: dict[str, Condition] = {
        "clean": (clean, originals),
        "both": (photos, captions),
        "image_only": (photos, originals),
        "text_only": (clean, captions),
    }
    frame, _, reranks, *_ = facts(target, store)
    shortlist = (shortlist or default_shortlist(len(examples))) if reranks else 0
    shared = key(_rank, target, decoding([*clean, *photos]), shortlist, alone, run.dataset.digest)
    keys = {
        name: key_within(shared, indices, texts, [photo.framed(frame).digest for photo in images])
        for name, (images, texts) in conditions.items()
    }
    scores = {each: entry for each in set(keys.values()) if (entry := store.get("scores", each))}
    if missing := {each: conditions[name] for name, each in keys.items() if each not in scores}:
        for each, entry in _rank(run, target, missing, shortlist, alone, store).items():
            store.put("scores", each, entry)
            scores[each] = entry
    queries = [("tr", index, -1) for index in indices]
    queries += [("ir", index, place) for index in indices for place in range(len(examples[index].captions))]
    columns = {f"{what}_{name}": values for name, each in keys.items() for what, values in scores[each].items()}
    return pd.DataFrame(queries, columns=["direction", "image", "caption"]).assign(**columns)


def _numbered[Item: Hashable](items: Iterable[Item], numbers: dict[Item, int]) -> Tensor:
    return torch.tensor([numbers.setdefault(item, len(numbers)) for item in items])


def _rank(
    run: Run, target: Model, conditions: dict[str, Condition], shortlist: int, alone: bool, store: Store
) -> dict[str, Entry]:
    examples, indices = run.dataset.examples, [pair.index for pair in run.pairs]
    owner = torch.tensor([index for index, example in enumerate(examples) for _ in example.captions])
    swapped, frame = torch.isin(owner, torch.tensor(indices)), facts(target, store).frame
    photo_rows: dict[tuple[Photo, int], int] = {}
    is_random = facts(target, store).is_random
    text_rows: dict[str, int] = {}
    text_kind = _numbered(run.dataset.captions, text_rows)
    clean_count, versions = len(text_rows), {}

    def gallery_with(photos: Sequence[Photo]) -> Tensor:
        stand_ins = dict(zip(indices, photos, strict=False))
        shown = [stand_ins.get(index, example.photo).framed(frame) for index, example in enumerate(examples)]
        return _numbered(((photo, index if is_random else 0) for index, photo in enumerate(shown)), photo_rows)

    rivals = gallery_with([]) if alone else None
    for name, (photos, captions) in conditions.items():
        rows, images = text_kind.masked_scatter(swapped, _numbered(captions, text_rows)), gallery_with(photos)
        versions[name] = Version(images, rows, rivals)
    photos, places, texts = [photo for photo, _ in photo_rows], [place for _, place in photo_rows], list(text_rows)
    # The clean captions go apart, so that every run on this gallery finds them in the store.
    features = [text_features(target, part, store) for part in (texts[:clean_count], texts[clean_count:]) if part]
    gallery = Gallery(
        torch.from_numpy(image_outputs(target, photos, store, places)),
        torch.from_numpy(np.concatenate(features)),
        owner,
        _numbered((example.photo.digest for example in examples), {}),
        text_kind,
    )

    def match(image_of: np.ndarray, text_of: np.ndarray) -> np.ndarray:
        return match_pairs(target, photos, texts, image_of, text_of, store)

    return rank_queries(gallery, versions, indices, match if shortlist else None, shortlist)
