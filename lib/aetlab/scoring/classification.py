"""Scores a run's saved images on a classifier, or on a dual encoder as a zero-shot one."""

from collections.abc import Sequence

import pandas as pd

from aetlab.data.images import Photo
from aetlab.runs.classes import Classes
from aetlab.runs.run import Run
from aetlab.tasks.classification import judge


def score_classification(run: Run, classes: Classes, clean: Sequence[Photo]) -> pd.DataFrame:
    indices = [pair.index for pair in run.pairs]
    queries = pd.DataFrame({"direction": "class", "image": indices, "caption": -1, "label": classes.labels[indices]})
    for condition, photos in {"clean": clean, "both": [pair.photo for pair in run.pairs]}.items():
        scores = judge(*classes.logits(photos, indices))
        queries = queries.assign(**{f"{what}_{condition}": values for what, values in scores.items()})
    named = {"class": "label", "class_clean": "prediction_clean", "class_both": "prediction_both"}
    return queries.assign(**{name: queries[column].map(classes.name) for name, column in named.items()})
