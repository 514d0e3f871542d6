"""A job with its data and models in hand, and the store's key for each part of it."""

import functools
import inspect
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from aetlab.attacks.choosing import PROVIDED, import_function, keywords
from aetlab.attacks.recipes import DEFAULT_EPS, HELPER_MODELS, AttackLike
from aetlab.attacks.retrieval.projection import semantic_projector
from aetlab.attacks.white_box.goals import Gallery
from aetlab.compute.executor import executor
from aetlab.data.dataset import Example
from aetlab.data.embedded import load_embedded
from aetlab.data.loading import load_data
from aetlab.models.fast.hardware import chosen_precision
from aetlab.models.loading import load_model
from aetlab.runs.features import corpus, feature_width, image_outputs, text_features
from aetlab.runs.job import Job
from aetlab.runs.label_check import check_numbering
from aetlab.runs.sources import Source, source_for
from aetlab.runs.stage import run_stage
from aetlab.store.entries import Entry, Store
from aetlab.store.keys import decoding, key, key_within
from aetlab.support.errors import AetlabError

CAPTIONS_FOR_THE_MEAN = 200

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    function: Callable[..., Any]
    takes: tuple[str, ...]  # Its keyword arguments. Nothing else can reach it, so nothing else is in its key.
    identity: str


def _examples(job: Job, source: Source) -> dict[int, Example]:
    """Those to attack, by their place in the set, and labelled as the source numbers its classes."""
    examples = source.dataset.select(job.limit, job.offset)
    if source.classes:
        check_numbering(source.classes[0], source.dataset, list(examples))
        labels = source.classes[-1].labels
        examples = {index: replace(each, label=int(labels[index])) for index, each in examples.items()}
    if job.only is not None:
        examples = {index: examples[index] for index in sorted(examples.keys() & set(job.only))}
    if not examples:
        raise AetlabError(f"`only` names none of the images that limit and offset select from {source.dataset.name}.")
    return examples


class Prepared:
    def __init__(self, job: Job, store: Store) -> None:
        dataset = load_data(job.data, job.images)
        dataset.select(job.limit, job.offset)  # Refuses before a model loads.
        found = source_for(job, dataset, store)
        self.source, self.task, self.frame, self.dataset = found.model, found.task, found.frame, found.dataset
        self.attack, self.seed, self.store, self.naming = job.recipe.name, job.seed, store, found.naming
        self.recipe = recipe = job.recipe.for_task(self.task)
        if recipe.task not in (None, self.task):
            raise AetlabError(f"{self.attack} is a {recipe.task} attack, and the task is {self.task}.")
        source, self.examples = self.source, _examples(job, found)
        self.settings, self.views = dict(recipe.settings), recipe.views(recipe.settings)
        if self.settings.get("projection") == "auto":
            spans = len(set(corpus(self.dataset, self.settings["corpus_share"]))) >= feature_width(source, store)
            self.settings["projection"] = "released" if spans else "mean"
        self.helpers = {name: load_model(self.settings[name]) for name in HELPER_MODELS if name in self.settings}
        if self.settings["eps"] is None:
            self.settings["eps"] = DEFAULT_EPS[self.task]
        self.device_type = executor().device_type
        wanted = (self.settings["precision"], self.settings["compile"])
        self.settings["precision"] = executor().call(functools.partial(chosen_precision, *wanted))
        self._corpus_key = self._projector_key()
        asks_for_gallery = any("gallery" in keywords(import_function(stage)) for stage in recipe.stages)
        self.meets_gallery = asks_for_gallery and self.task == "retrieval"
        self._gallery_key = key(Prepared._gallery, source, self.dataset.digest) if self.meets_gallery else None
        machine = (self.device_type, self.settings["precision"], self.settings["compile"])
        harness = key(run_stage, decoding(), source, machine)
        self.stages = [self._stage(stage, harness, built_in=recipe.task is not None) for stage in recipe.stages]

    def _stage(self, path: AttackLike, harness: str, built_in: bool) -> Stage:
        function = import_function(path)
        parameters = keywords(function)
        takes = [name for name in parameters if name in self.settings or name in PROVIDED]
        if any(p.kind is inspect.Parameter.VAR_KEYWORD for p in parameters.values()):
            takes = list(dict.fromkeys([*takes, *self.settings, "draws"]))
        shared = {"projector": self._corpus_key, "gallery": self._gallery_key, "draws": self.seed}
        values = {**self.settings, **self.helpers, **shared}
        # A user's function may ignore the budget, which then shapes its result, or use global randomness.
        if built_in:
            values = {name: values.get(name) for name in takes}
        return Stage(function, tuple(takes), key(function, harness, values))

    def _corpus(self) -> list[str]:
        captions = corpus(self.dataset, self.settings["corpus_share"])
        if self.settings["projection"] != "mean":
            return captions
        # Few captions find the mean. In a tiny set it would be the attacked caption itself, so ours fill up.
        return [*captions, *load_embedded().captions][:CAPTIONS_FOR_THE_MEAN]

    def _projector_key(self) -> str | None:
        if self.settings.get("projection", "none") == "none":
            return None
        return key(Prepared._projector, self.source, self.settings["projection"], self._corpus())

    def __getstate__(self) -> dict[str, Any]:
        """Workers get their examples with each task, and the projector from the store."""
        return {name: value for name, value in vars(self).items() if name not in ("dataset", "examples")}

    def argument(self, name: str, batch: Sequence[Example]) -> Any:
        """A stage's keyword argument."""
        if name == "gallery":
            return self._gallery_for(batch) if self._gallery_key else None
        if name in self.helpers:
            return self.helpers[name]
        if name != "projector":
            return self.seed if name == "seed" else self.settings[name]
        if self._corpus_key is None:
            return None
        return torch.from_numpy(self.store.need("projectors", self._corpus_key)["matrix"]).to(self.source.device)

    def keys(self, example: Example) -> list[str]:
        keys: list[str] = []
        for stage in self.stages:
            truth = example.captions if self.task == "retrieval" else example.label
            earlier = keys if "earlier" in stage.takes else []
            keys.append(key_within(stage.identity, example.photo.digest, truth, earlier))
        return keys

    def _gallery(self) -> Entry:
        examples, captions = self.dataset.examples, sorted(set(self.dataset.captions))
        photos = [each.photo.framed(self.frame) for each in examples]
        images = image_outputs(self.source, photos, self.store, range(len(examples)))
        features = {"texts": text_features(self.source, captions, self.store), "images": images}
        return {**features, "captions": captions, "digests": np.array([each.photo.digest for each in examples])}

    def _gallery_for(self, batch: Sequence[Example]) -> Gallery:
        entry = self.store.need("galleries", self._gallery_key or "")
        is_own = np.array([entry["digests"] == each.photo.digest for each in batch])
        tensors = (torch.from_numpy(each).to(self.source.device) for each in (entry["texts"], entry["images"], is_own))
        return Gallery(entry["captions"], *tensors)

    def do_shared_work(self) -> None:
        if self._gallery_key:
            self.store.remember("galleries", self._gallery_key, self._gallery)
        if self._corpus_key:
            self.store.remember("projectors", self._corpus_key, self._projector)

    def dimensions_kept(self) -> list[int] | None:
        """By the projection, and in all."""
        entry = self.store.get("projectors", self._corpus_key) if self._corpus_key else None
        return [round(float(entry["matrix"].trace())), len(entry["matrix"])] if entry else None

    def _projector(self) -> Entry:
        projection = self.settings["projection"]
        features = text_features(self.source, self._corpus(), self.store)
        projector = semantic_projector(torch.from_numpy(features), projection)
        rank, size = round(float(projector.trace())), len(projector)
        if rank == 0:
            raise AetlabError(
                f"{self.dataset.name} has too few different captions for a projection. Use --set projection=none."
            )
        if rank < size - 2:  # The projection takes one dimension, and a last layer norm may take another.
            log.warning(
                "A corpus of %d captions spans only %d of %s's %d dimensions, and the attack works within those. "
                "projection=auto acts as a large corpus would.",
                len(features), rank, self.source.name, size,
            )  # fmt: skip
        return {"matrix": projector.numpy()}
