"""Scores a run on its targets."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from aetlab.data.dataset import Dataset
from aetlab.data.defences import Defence
from aetlab.models.model import Model
from aetlab.runs.features import check_labels, facts
from aetlab.runs.run import Run
from aetlab.scoring.classification import score_classification
from aetlab.scoring.retrieval import score_retrieval
from aetlab.store.entries import Store
from aetlab.support.errors import AetlabError, unknown

IMAGENET_CLASSES = 1000
BASELINES = ("framed", "original")


def check_targets(dataset: Dataset, task: str, source_classes: int, targets: Sequence[Model], store: Store) -> None:
    names = [target.name for target in targets]
    if not names or len(set(names)) < len(names):
        raise AetlabError(f"Give one or more targets with different names, not {names}. See aetlab.load_model.")
    for target in targets:
        classes = facts(target, store).classes
        if task == "retrieval":
            if classes:
                raise AetlabError(f"{target.name} is a classifier, and cannot score a retrieval attack.")
            continue
        classes = classes or IMAGENET_CLASSES  # A dual encoder classifies by ImageNet's class names.
        check_labels(dataset, target.name, classes)
        if source_classes not in (0, classes):
            raise AetlabError(f"{target.name} has {classes} classes, and the source has {source_classes}.")


def score(
    run: Run, targets: Sequence[Model], baseline: str, shortlist: int | None, store: Store, defence: Defence | None
) -> pd.DataFrame:
    """One row for each target and query.

    With the `framed` baseline, "clean" is the image that the attack started from, so that the attack is all
    that differs. With `original`, as in the paper, it is the whole photo, and the source's crop counts too.
    """
    if baseline not in BASELINES:
        raise unknown("baseline", baseline, BASELINES)
    check_targets(run.dataset, run.record["task"], run.record.get("classes", 0), targets, store)
    examples, run = run.dataset.examples, replace(run, pairs=sorted(run.pairs, key=lambda pair: pair.index))
    clean = [run.clean_photo(pair) if baseline == "framed" else examples[pair.index].photo for pair in run.pairs]
    if defence:  # The clean images too, or what the defence itself breaks would count for the attack.
        clean = [photo.through(defence) for photo in clean]
        run = replace(run, pairs=[replace(pair, photo=pair.photo.through(defence)) for pair in run.pairs])
    tables = []
    for target in targets:
        if run.record["task"] == "retrieval":
            queries = score_retrieval(run, target, clean, shortlist, store)
        else:
            queries = score_classification(run, target, clean, store)
        labels = {key: run.record[key] for key in ("source", "attack", "seed")} | {"target": target.name}
        tables.append(queries.assign(**labels)[[*labels, *queries.columns]])
    return pd.concat(tables, ignore_index=True)
