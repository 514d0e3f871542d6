"""Scores adversarial images on other tasks. Each scorer adds its columns to a table with a row for each image.

The clean rows hold the images that the attacks started from, so that the attack is all that differs.
"""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from aetlab.data.dataset import Dataset
from aetlab.data.grounding import Scene
from aetlab.data.images import Photo
from aetlab.models.model import Model
from aetlab.runs.features import facts, image_outputs, shuffled, text_features
from aetlab.scoring.describe import describe, likelihoods
from aetlab.store.entries import Entry, Store
from aetlab.store.keys import decoding, key, key_within
from aetlab.support.errors import AetlabError
from aetlab.support.progress import progress
from aetlab.tasks import captioning, description, grounding

NO_ATTACK = "no attack"


def score_captioning(rows: pd.DataFrame, dataset: Dataset, captioner: str, store: Store) -> pd.DataFrame:
    replies = describe(captioner, list(rows["photo"]), captioning.CAPTION_PROMPT, captioning.CAPTION_TOKENS, store)
    rows = rows.assign(
        direction="caption", status=[status for status, _ in replies], text=[text for _, text in replies]
    )
    references = {index: example.written or example.captions for index, example in enumerate(dataset.examples)}
    truths = [references[index] for index in rows["image"]]
    rows["likelihood"] = likelihoods(captioner, list(rows["photo"]), truths, captioning.CAPTION_PROMPT, store)
    missing = captioning.unavailable()
    metrics = [metric for metric in captioning.METRICS if metric not in missing]
    rows = rows.assign(**dict.fromkeys(captioning.METRICS, np.nan))
    answered = rows[rows["status"] == "reply"] if metrics else rows[:0]
    with contextlib.closing(captioning.Scorer(references)) as scorer:
        for _, part in answered.groupby(["source", "variant", "seed"], sort=False):
            captions = dict(zip(part["image"].tolist(), part["text"], strict=True))
            name = key_within(key(captioning.Scorer), references, captions, metrics)
            scores = store.remember("caption scores", name, functools.partial(scorer.score, captions, metrics))
            rows.loc[part.index, metrics] = np.column_stack([scores[metric] for metric in metrics])
    return rows


def score_description(rows: pd.DataFrame, dataset: Dataset, llm: str, judge: Model, store: Store) -> pd.DataFrame:
    """Ranks each reply against other images' captions. What is no reply has no rank, and counts nowhere."""
    pool = shuffled(list(set(dataset.captions)))[: description.POOL]
    others, unrelated = text_features(judge, pool, store), {}
    for index in rows["image"].unique():
        own = dataset.examples[index].captions
        foreign = others[[text not in own for text in pool]]
        if len(foreign) < description.UNRELATED_TEXTS:
            raise AetlabError(f"{dataset.name} has too few captions to rank a reply against 100 of other images.")
        unrelated[index] = description.least_related(foreign, text_features(judge, own, store))
    images = image_outputs(judge, [dataset.examples[index].photo for index in rows["image"]], store)
    statuses, texts = zip(
        *describe(llm, list(rows["photo"]), description.PROMPT, description.REPLY_TOKENS, store), strict=True
    )
    ranked = [
        description.rank_reply(image, reply, unrelated[index])
        for index, image, reply in zip(rows["image"], images, text_features(judge, texts, store), strict=True)
    ]
    rows = rows.assign(direction="reply", status=statuses, text=texts)
    rows[["rank_both", "margin_both"]] = pd.DataFrame(ranked, rows.index).where(rows["status"] == "reply", axis=0)
    clean = rows[rows["variant"] == NO_ATTACK].set_index(["source", "seed", "image"])["margin_both"]
    # The paper's rate is over all replies, whether or not the clean one ranked first.
    rows["rank_clean"] = np.where(rows["status"] == "reply", 1, np.nan)
    return rows.join(clean.rename("margin_clean"), on=["source", "seed", "image"])


def score_grounding(
    rows: pd.DataFrame, dataset: Dataset, scenes: Sequence[Scene], model: Model, store: Store
) -> pd.DataFrame:
    """A row for each expression."""
    frame, task, *_ = facts(model, store)
    if task != "retrieval":
        raise AetlabError(f"{model.name} is a classifier, and cannot ground an expression.")

    shared = key(grounding.ground, model, decoding(rows["photo"]))

    def grounded(photo: Photo, view: np.ndarray, scene: Scene) -> Entry:
        texts = [expression.text for expression in scene.expressions]
        name = key_within(shared, photo.digest, view.tolist(), texts, scene.proposals.tolist())

        def compute() -> Entry:
            chosen, maps = grounding.ground(model, photo.open(), view, texts, scene.proposals)
            return {"chosen": chosen, "maps": maps}

        return store.remember("grounding", name, compute)

    found = []
    with progress(f"{model.name}: grounding", len(rows), "image") as bar:
        for row in rows.to_dict("records"):
            scene, photo = scenes[row["image"]], row["photo"].framed(frame)
            view = grounding.window(dataset.examples[row["image"]].photo.size, [row["frame"], frame])
            entry = grounded(photo, view, scene)
            for place, (expression, chosen) in enumerate(zip(scene.expressions, entry["chosen"], strict=True)):
                overlaps = grounding.iou(scene.proposals, np.array(expression.box))
                overlap = overlaps[chosen] if chosen >= 0 else 0.0
                boxes = grounding.corners_in_view(np.array([expression.box, scene.proposals[chosen]]), view)
                scores = {"iou": overlap, "accuracy": overlap >= grounding.RIGHT_IOU}
                scores["chance"] = (overlaps >= grounding.RIGHT_IOU).mean()
                shown = {"photo": photo, "text": expression.text, "map": entry["maps"][place], "boxes": boxes}
                found.append({**row, "direction": expression.split, "caption": place, **scores, **shown})
            bar.update()
    return pd.DataFrame(found)
