"""Refuses labels that are numbered otherwise than a model's classes. They would give 0% clean, and no rate."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from aetlab.data.dataset import Dataset
from aetlab.runs.classes import Classes
from aetlab.support.errors import AetlabError

FIRST_LOOK, SECOND_LOOK = 8, 40  # Images.
MANY_CLASSES, MANY_IMAGES = 8, 30


def check_numbering(classes: Classes, dataset: Dataset, first: list[int]) -> None:
    """`first` are the places of images that will be scored anyway."""
    if classes.is_by_name or dataset.origin["data"] == "demo":
        return
    scored = set(first)
    places = sorted(dataset.order, key=lambda place: place not in scored)
    for count in (FIRST_LOOK, SECOND_LOOK):
        logits, truth = classes.logits([dataset.examples[place].photo for place in places[:count]], places[:count])
        if (logits.argmax(1) == truth).mean() >= 0.75:
            return
    if cause := _cause(logits, truth):
        right = (logits.argmax(1) == truth).sum()
        raise AetlabError(
            f"{classes.model.name} gets only {right} of {len(truth)} clean images of {dataset.name} right. {cause} "
            "Labels are the model's indices from 0, or else class names or WordNet ids, which `classes` can order."
        )


def _cause(logits: np.ndarray, truth: np.ndarray) -> str | None:
    guess, (count, classes) = logits.argmax(1), logits.shape
    right, kinds = (guess == truth).mean(), len(set(truth))
    # A model with random weights is unsure, or says much the same of everything.
    is_sure = np.median(softmax(logits, 1).max(1)) > min(0.7, max(0.2, 2 / classes))
    if not is_sure or len(set(guess)) < max(2, kinds / 2):
        return None
    for shift, start in ((1, "count from 1, so subtract 1"), (-1, "are one too low, as if it had a background class")):
        shifted = truth[guess + shift == truth]
        if classes >= MANY_CLASSES and len(set(shifted)) >= 2 and len(shifted) / count > max(0.4, 2 * right):
            return f"It agrees with {len(shifted)} of them once they are shifted: the labels {start}."
    if kinds >= MANY_CLASSES and right <= 0.1 and classes > 100:
        return "It is sure of other classes, so the labels are in another order, such as the ImageNet devkit's."
    if count >= MANY_IMAGES and classes <= 100:
        confusion = np.zeros((classes, classes))
        np.add.at(confusion, (truth, guess), 1)
        if (best := confusion[linear_sum_assignment(confusion, maximize=True)].sum() / count) > max(0.7, right + 0.4):
            return f"It would get {best:.0%} if the labels were in another order."
    return None
