"""What a notebook asks for: variants of an attack, spelt out as one request for each source and seed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from aetlab.data.dataset import Dataset
from aetlab.data.grounding import Scene, load_grounding
from aetlab.data.loading import load_data
from aetlab.errors import unknown
from aetlab.parameters import AttackSettings, Common
from aetlab.recipes import AttackLike, attack_name, configured, recipe

DOWNSTREAM = ("captioning", "grounding", "description")
Variants = Mapping[str, Mapping[str, Any]] | Sequence[AttackLike]


@dataclass(frozen=True)
class Request:
    variant: str
    data: Any
    images: str | None
    source: Any
    targets: Sequence[Any]
    attack: AttackLike
    settings: Mapping[str, Any]
    limit: int | None
    offset: int
    seed: int
    task: str  # What the targets do: "own" for the attack's own task, or one of DOWNSTREAM.


def requests(parameters: Common, variants: Variants, overrides: Mapping[str, Any]) -> Iterator[Request]:
    """A variant's own choices win over `overrides`, which win over the notebook's parameters."""
    named = variants if isinstance(variants, Mapping) else {attack_name(each): {"attack": each} for each in variants}
    for variant, own in named.items():
        chosen = {**overrides, **own}
        attack, data = chosen.pop("attack", "sa-aet"), chosen.pop("data", parameters.data)
        if (task := chosen.pop("task", "own")) not in ("own", *DOWNSTREAM):
            raise unknown("task", task, DOWNSTREAM)
        limits = {} if "limit" in chosen else parameters.source_limits
        sources, targets, limit, offset, seeds = (
            chosen.pop(key, getattr(parameters, key)) for key in ("sources", "targets", "limit", "offset", "seeds")
        )
        shared = {key: chosen.pop(key, getattr(parameters, key)) for key in AttackSettings.model_fields}
        taken = {key: value for key, value in shared.items() if key in recipe(attack).settings or key in own}
        settings = configured(attack, {**taken, **chosen}).settings
        images = parameters.images if data == parameters.data else None
        for source in sources:
            for seed in seeds:
                count = limits.get(source, limit)
                yield Request(variant, data, images, source, targets, attack, settings, count, offset, seed, task)


def load_for(task: str, data: Any, images: str | None) -> tuple[Dataset, list[Scene]]:
    """The data set as that task uses it, with its scenes if it is grounding."""
    if task == "grounding":
        return load_grounding(data, images)
    dataset = load_data(data, images)
    if task == "description":  # The paper draws these images at random.
        dataset = replace(dataset, examples=tuple(sorted(dataset.examples, key=lambda each: each.photo.digest)))
    return dataset, []
