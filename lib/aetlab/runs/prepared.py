"""A job with its data and models in hand, and the store's key for each part of it."""

import functools
import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from aetlab.attacks.choosing import PROVIDED, import_function, keywords
from aetlab.attacks.recipes import DEFAULT_EPS, HELPER_MODELS, AttackLike
from aetlab.attacks.retrieval.projection import semantic_projector
from aetlab.compute.executor import executor
from aetlab.data.dataset import Example
from aetlab.data.embedded import load_embedded
from aetlab.data.loading import load_data
from aetlab.models.fast.hardware import chosen_precision
from aetlab.models.loading import load_model, model_for
from aetlab.runs.features import check_labels, corpus, facts, text_features
from aetlab.runs.job import Job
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


class Prepared:
    def __init__(self, job: Job, store: Store) -> None:
        dataset = load_data(job.data, job.images)
        dataset.select(job.limit, job.offset)  # Refuses before a model loads.
        source = model_for(job.source, dataset.name)
        self.source, self.attack, self.seed, self.store = source, job.recipe.name, job.seed, store
        self.frame, self.task, _, self.classes = facts(source, store)
        recipe = job.recipe.for_task(self.task)
        if recipe.task not in (None, self.task):
            raise AetlabError(f"{self.attack} is a {recipe.task} attack, and {source.name} is a {self.task} model.")
        self.dataset = dataset.for_task(self.task)
        check_labels(self.dataset, source.name, self.classes)
        self.settings, self.views = dict(recipe.settings), recipe.views(recipe.settings)
        self.helpers = {name: load_model(self.settings[name]) for name in HELPER_MODELS if name in self.settings}
        if self.settings["eps"] is None:
            self.settings["eps"] = DEFAULT_EPS[self.task]
        self.device_type = executor().device_type
        wanted = (self.settings["precision"], self.settings["compile"])
        self.settings["precision"] = executor().call(functools.partial(chosen_precision, *wanted))
        self._corpus_key = self._projector_key()
        machine = (self.device_type, self.settings["precision"], self.settings["compile"])
        harness = key(run_stage, decoding(), source, machine)
        self.stages = [self._stage(stage, harness, built_in=recipe.task is not None) for stage in recipe.stages]

    def _stage(self, path: AttackLike, harness: str, built_in: bool) -> Stage:
        function = import_function(path)
        parameters = keywords(function)
        takes = [name for name in parameters if name in self.settings or name in PROVIDED]
        if any(p.kind is inspect.Parameter.VAR_KEYWORD for p in parameters.values()):
            takes = list(dict.fromkeys([*takes, *self.settings, "draws"]))
        values = {**self.settings, **self.helpers, "projector": self._corpus_key, "draws": self.seed}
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
        return {name: value for name, value in vars(self).items() if name != "dataset"}

    def argument(self, name: str) -> Any:
        """A stage's keyword argument, of those that are the same for every image."""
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

    def make_projector(self) -> None:
        """The work that all images share."""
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
        if rank < size - 1:
            log.warning(
                "A corpus of %d captions spans only %d of %s's %d dimensions, and the attack works within those. "
                "projection=mean acts as a large corpus would.",
                len(features), rank, self.source.name, size,
            )  # fmt: skip
        return {"matrix": projector.numpy()}
