"""Scores a run on its targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from aetlab.data.dataset import Dataset
from aetlab.data.defences import Defence
from aetlab.data.labels import IMAGENET_CLASSES
from aetlab.models.model import Model
from aetlab.runs.classes import Classes, imagenet_names, match_classes, own_names
from aetlab.runs.features import facts
from aetlab.runs.label_check import check_numbering
from aetlab.runs.run import Run
from aetlab.scoring.classification import score_classification
from aetlab.scoring.retrieval import score_retrieval
from aetlab.store.entries import Store
from aetlab.support.errors import AetlabError, unknown

BASELINES = ("framed", "original")


@dataclass(frozen=True)
class Scoring:
    baseline: str = "framed"
    shortlist: int | None = None
    defence: Defence | None = None
    alone: bool = False  # Each attacked image meets the clean gallery, and not the other attacked ones.
    classes: tuple[str, ...] = ()
    templates: tuple[str, ...] = ()


def check_targets(
    dataset: Dataset, record: dict, targets: Sequence[Model], how: Scoring, places: list[int], store: Store
) -> list[Classes]:
    """That they suit the run with this record. Returns each one's classes, unless it is a retrieval run."""
    names = [target.name for target in targets]
    if not names or len(set(names)) < len(names):
        raise AetlabError(f"Give one or more targets with different names, not {names}. See aetlab.load_model.")
    classifiers = [target for target in targets if facts(target, store).classes]
    if record["task"] == "retrieval":
        if classifiers:
            raise AetlabError(f"{classifiers[0].name} is a classifier, and cannot score a retrieval attack.")
        return []
    count, known = record.get("classes", 0), how.classes or tuple(record.get("class_names") or ())
    if not known and (count == IMAGENET_CLASSES or classifiers):
        known = imagenet_names(store) if count == IMAGENET_CLASSES else own_names(classifiers[0], (), store)
    templates, matched = how.templates or record.get("templates", ()), []
    for target in targets:
        matched.append(classes := match_classes(target, dataset, known, templates, store))
        if count not in (0, classes.count) and not classes.is_by_name:
            raise AetlabError(f"{target.name} has {classes.count} classes, and the source has {count}.")
        check_numbering(classes, dataset, places)
    return matched


def _notes(targets: Sequence[Model], matched: Sequence[Classes], how: Scoring, store: Store) -> list[str]:
    """What a reader could not tell from the rates."""
    notes = [
        f"{target.name} is random: each image is scored on one draw, the same when clean and when attacked."
        for target in targets
        if facts(target, store).is_random
    ]
    for each in matched:
        if each.is_zero_shot:
            among = "ImageNet's 1,000 classes" if each.is_imagenet else f"{each.count} class names"
            notes.append(f"Dual encoders classify zero-shot, among {among}.")
    if how.alone and not matched:
        notes.append("Each attacked image meets the clean gallery on its own.")
    return list(dict.fromkeys(notes))


def score(run: Run, targets: Sequence[Model], how: Scoring, store: Store) -> tuple[pd.DataFrame, list[str]]:
    """One row for each target and query, and notes on them.

    With the `framed` baseline, "clean" is the image that the attack started from, so that the attack is all
    that differs. With `original`, as in the paper, it is the whole photo, and the source's crop counts too.
    """
    if how.baseline not in BASELINES:
        raise unknown("baseline", how.baseline, BASELINES)
    examples, run = run.dataset.examples, replace(run, pairs=sorted(run.pairs, key=lambda pair: pair.index))
    matched = check_targets(run.dataset, run.record, targets, how, [pair.index for pair in run.pairs], store)
    clean = [run.clean_photo(pair) if how.baseline == "framed" else examples[pair.index].photo for pair in run.pairs]
    if how.defence:  # The clean images too, or what the defence itself breaks would count for the attack.
        clean = [photo.through(how.defence) for photo in clean]
        run = replace(run, pairs=[replace(pair, photo=pair.photo.through(how.defence)) for pair in run.pairs])
    tables = []
    for number, target in enumerate(targets):
        if matched:
            queries = score_classification(run, matched[number], clean)
        else:
            queries = score_retrieval(run, target, clean, how.shortlist, how.alone, store)
        labels = {key: run.record[key] for key in ("source", "attack", "seed")} | {"target": target.name}
        tables.append(queries.assign(**labels)[[*labels, *queries.columns]])
    return pd.concat(tables, ignore_index=True), _notes(targets, matched, how, store)
