"""Scores a run's saved images on a classifier, or on a dual encoder as a zero-shot one."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from aetlab.data.images import Photo
from aetlab.models.model import Model
from aetlab.runs.features import facts, image_outputs, text_features
from aetlab.runs.run import Run
from aetlab.store.entries import Entry, Store
from aetlab.store.keys import key
from aetlab.tasks.classification import ZERO_SHOT_SCALE, judge, zero_shot_prompts


def _class_features(target: Model, store: Store) -> Entry:
    prompts = zero_shot_prompts()
    # ImageNet has two classes called "missile". The first of such twins stands for both.
    twin = np.array([prompts.index(prompt) for prompt in prompts])
    return {"features": text_features(target, prompts, store), "twin": twin}


def score_classification(run: Run, target: Model, clean: Sequence[Photo], store: Store) -> pd.DataFrame:
    indices = [pair.index for pair in run.pairs]
    labels = np.array([run.dataset.examples[index].label for index in indices])
    queries = pd.DataFrame({"direction": "class", "image": indices, "caption": -1, "label": labels})

    for condition, photos in {"clean": clean, "both": [pair.photo for pair in run.pairs]}.items():
        logits, truth = image_outputs(target, photos, store), labels
        if facts(target, store).task == "retrieval":
            entry = store.remember("classes", key(_class_features, target), partial(_class_features, target, store))
            is_first = entry["twin"] == np.arange(len(entry["twin"]))
            logits = np.where(is_first, ZERO_SHOT_SCALE * logits @ entry["features"].T, -np.inf)
            truth = entry["twin"][labels]
        queries = queries.assign(**{f"{what}_{condition}": values for what, values in judge(logits, truth).items()})
    return queries
