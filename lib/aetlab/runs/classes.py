"""Matches a set's labels to a model's classes: a classifier's outputs, or the names that a dual encoder is shown."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aetlab.data.dataset import Dataset
from aetlab.data.images import Photo
from aetlab.data.labels import IMAGENET_CLASSES, imagenet_index, is_wordnet_id, plain_name
from aetlab.models.model import Model
from aetlab.models.zero_shot import ZERO_SHOT_SCALE
from aetlab.runs.features import facts, image_outputs, text_features
from aetlab.store.entries import Entry, Store
from aetlab.store.keys import key, key_within
from aetlab.support.errors import AetlabError, refuse_any

TEMPLATES = ("a photo of a {}.",)
MOST_OWN_CLASSES = 100  # Unnamed indices that go beyond this are taken for ImageNet's.
GIVE_CLASSES = "Give `classes` (--classes): their names, in the order of their indices"


def imagenet_names(store: Store) -> tuple[str, ...]:
    def read() -> Entry:
        from open_clip import IMAGENET_CLASSNAMES  # Which takes seconds.

        return {"names": list(IMAGENET_CLASSNAMES)}

    return tuple(store.remember("classes", key(read), read)["names"])


def seems_imagenet(dataset: Dataset) -> bool:
    """By its labels alone."""
    if dataset.examples[0].class_name:
        return all(is_wordnet_id(each.class_name) for each in dataset.examples)
    highest = max(each.label or 0 for each in dataset.examples)
    return dataset.origin["data"] == "demo" or MOST_OWN_CLASSES < highest <= IMAGENET_CLASSES


@dataclass(frozen=True)
class Classes:
    model: Model
    names: tuple[str, ...]  # One for each output. Empty if nothing names them.
    labels: np.ndarray  # Each example's output.
    is_imagenet: bool
    is_by_name: bool  # Or else the labels are trusted to be in the model's order.
    templates: tuple[str, ...]
    store: Store

    @property
    def count(self) -> int:
        return len(self.names) or facts(self.model, self.store).classes

    @property
    def is_zero_shot(self) -> bool:
        return not facts(self.model, self.store).classes

    def name(self, index: int) -> str:
        return self.names[index] if self.names else str(index)

    @functools.cached_property
    def _spoken(self) -> list[str]:
        in_imagenet = [imagenet_index(name) if is_wordnet_id(name) else None for name in self.names]
        return [
            name.replace("_", " ") if index is None else imagenet_names(self.store)[index]
            for name, index in zip(self.names, in_imagenet, strict=True)
        ]

    @functools.cached_property
    def prompt_features(self) -> np.ndarray:
        """Each class's unit mean over the templates."""

        def encode() -> Entry:
            prompts = [template.replace("{}", name) for name in self._spoken for template in self.templates]
            total = text_features(self.model, prompts, self.store).reshape(self.count, len(self.templates), -1).sum(1)
            return {"features": total / np.linalg.norm(total, axis=1, keepdims=True)}

        name = key_within(key(Classes, self.model), self.names, self.templates)
        return self.store.remember("classes", name, encode)["features"]

    def logits(self, photos: Sequence[Photo], places: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Of photos that stand for the examples at those places, and their true classes."""
        outputs, truth = image_outputs(self.model, photos, self.store, places), self.labels[list(places)]
        if not self.is_zero_shot:
            return outputs, truth
        # ImageNet has two classes called "missile". The first of such twins stands for both.
        first = {name: index for index, name in reversed(list(enumerate(self.names)))}
        twin = np.array([first[name] for name in self.names])
        logits = ZERO_SHOT_SCALE * outputs @ self.prompt_features.T
        return np.where(twin == np.arange(len(twin)), logits, -np.inf), twin[truth]


def own_names(model: Model, known: Sequence[str], store: Store) -> tuple[str, ...]:
    """A classifier's: those that it has, those that are known if they are as many, or ImageNet's."""
    count, names = facts(model, store).classes, tuple(facts(model, store).names)
    if count == IMAGENET_CLASSES and names and (names[0].lower().startswith("tench") or names[0] == "n01440764"):
        return imagenet_names(store)
    if names or len(known) == count:
        return names or tuple(known)
    return imagenet_names(store) if count == IMAGENET_CLASSES else ()


def match_classes(
    model: Model, dataset: Dataset, known: Sequence[str], templates: Sequence[str], store: Store
) -> Classes:
    """`known` are the names behind the set's indices, from the user or from the model that was attacked."""
    count, written = facts(model, store).classes, sorted({each.class_name for each in dataset.examples} - {""})
    names = own_names(model, known, store) if count else tuple(known) or _names_in(dataset, written, model, store)
    is_imagenet = len(names) == IMAGENET_CLASSES and names == imagenet_names(store)
    labels: Sequence[int | None]
    if written and not names:
        if len(written) != count:
            raise AetlabError(
                f"{dataset.name} names {len(written)} classes, and {model.name} has {count}, unnamed. {GIVE_CLASSES}."
            )
        names = tuple(written)  # The order in which torchvision and timm number class folders.
    is_guessed = bool(count) and not facts(model, store).names and not is_imagenet
    is_by_name = bool(written) and not is_guessed
    if written:
        places = {name: _place(name, names, is_imagenet) for name in written}
        strays = [f"'{name}' is none of them" for name, place in places.items() if place is None]
        some = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
        refuse_any(strays, f"{dataset.name} does not fit the {len(names)} classes of {model.name} ({some})")
        labels = [places[each.class_name] for each in dataset.examples]
    else:
        labels = _by_index(dataset, model, names, count or len(names), known)
    return Classes(model, names, np.array(labels), is_imagenet, is_by_name, tuple(templates) or TEMPLATES, store)


def _names_in(dataset: Dataset, written: list[str], model: Model, store: Store) -> tuple[str, ...]:
    if seems_imagenet(dataset) or (len(written) == 1 and imagenet_index(written[0]) is not None):
        return imagenet_names(store)
    if len(written) < 2:
        raise AetlabError(
            f"{model.name} classifies by name, and {dataset.name} does not name its classes. {GIVE_CLASSES}."
        )
    return tuple(written)


@functools.lru_cache(8)
def _places(names: tuple[str, ...]) -> dict[str, int]:
    """By the whole name, or by one of the synonyms that commas part in it."""
    numbered = list(enumerate(names))[::-1]
    synonyms = {plain_name(part.strip()): index for index, name in numbered for part in name.split(",")}
    return synonyms | {plain_name(name): index for index, name in numbered}


def _place(name: str, names: tuple[str, ...], is_imagenet: bool) -> int | None:
    if is_imagenet and (index := imagenet_index(name)) is not None:
        return index
    is_ambiguous = is_imagenet and names.count(name) > 1
    return None if is_ambiguous else _places(names).get(plain_name(name))


def _by_index(dataset: Dataset, model: Model, names: tuple[str, ...], count: int, known: Sequence[str]) -> list[int]:
    labels, places = [each.label or 0 for each in dataset.examples], _places(names)
    if all(str(label) in places for label in set(labels)):  # Folders 0 to 11 are numbered 0, 1, 10, 11, 2, ...
        return [places[str(label)] for label in labels]
    beyond = [f"{each.name} has the label {each.label}" for each in dataset.examples if (each.label or 0) >= count]
    hint = " (its labels seem to count from 1)" if min(labels) > 0 and max(labels) == count else ""
    refuse_any(beyond, f"{dataset.name} does not fit {model.name}, whose classes are 0 to {count - 1}{hint}")
    if known and len(known) != count:
        raise AetlabError(f"{model.name} has {count} classes, and the labels of {dataset.name} have {len(known)}.")
    if known and tuple(known) != names and all(plain_name(name) in places for name in known):
        return [places[plain_name(known[label])] for label in labels]
    return labels
