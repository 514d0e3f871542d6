"""Checks a loader and a data set together against the clean counts behind the paper's tables."""

from aetlab.api import evaluate
from aetlab.data.dataset import Dataset
from aetlab.report import published
from aetlab.report.agreement import CLEAN_TOLERANCE
from aetlab.runs.run import Pair, Run


def count_problems(dataset: Dataset, model: str) -> list[str]:
    """Nothing if the counts agree, or if the paper has none for this pairing."""
    theirs = published.paper()["data"].get(dataset.name, {})
    if model not in theirs.get("right_when_clean", {}):
        return []
    sizes = {"tr": len(dataset), "ir": len(dataset.captions)}
    if list(sizes.values()) != [theirs["images"], theirs["captions"]]:
        return [
            f"{dataset.origin['data']} has {sizes['tr']} images and {sizes['ir']} captions, "
            f"not the paper's {theirs['images']} and {theirs['captions']}"
        ]
    pairs = [Pair(index, example.photo, example.captions) for index, example in enumerate(dataset.examples)]
    record = {"task": "retrieval", "attack": "none", "source": model, "seed": 0}
    queries = evaluate(Run(dataset, None, pairs, record), [model], baseline="original").queries
    ours = (queries["rank_clean"] == 1).groupby(queries["direction"]).sum()
    return [
        f"{model} gets {ours[way]} clean {way.upper()} queries of {dataset.name} right, and the paper's gets {expected}"
        for (way, total), expected in zip(sizes.items(), theirs["right_when_clean"][model], strict=True)
        if abs(ours[way] - expected) > CLEAN_TOLERANCE * total
    ]
