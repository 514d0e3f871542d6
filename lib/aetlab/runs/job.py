"""An attack on a set of images, checked and ready to run, and the store's key for each part of it."""

import functools
import inspect
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from aetlab.attacks.retrieval.projection import semantic_projector
from aetlab.data.dataset import Dataset, Example
from aetlab.data.embedded import load_embedded
from aetlab.errors import AetlabError
from aetlab.fingerprint import fingerprint
from aetlab.hashing import code_digest, digest
from aetlab.models.fast.hardware import chosen_precision
from aetlab.models.loading import load_model
from aetlab.models.model import Model
from aetlab.recipes import (
    DEFAULT_EPS,
    HELPER_MODELS,
    PROVIDED,
    AttackLike,
    attack_name,
    configured,
    import_function,
    keywords,
)
from aetlab.runs.executor import executor
from aetlab.runs.features import check_labels, corpus, facts, text_features
from aetlab.runs.store import Entry, Store

_HARNESS = ("attacks/*.py", "runs/budget.py", "data/images.py", "models/model.py")
CAPTIONS_FOR_THE_MEAN = 200

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    function: Callable[..., Any]
    takes: tuple[str, ...]  # Its keyword arguments. Nothing else can reach it, so nothing else is in its key.
    identity: str


class Job:
    def __init__(
        self, dataset: Dataset, source: Model, attack: AttackLike, settings: Mapping[str, Any], seed: int, store: Store
    ) -> None:
        self.source, self.attack, self.seed, self.store = source, attack_name(attack), seed, store
        self.frame, self.task, _, self.classes = facts(source, store)
        recipe = configured(attack, settings, self.task)
        if recipe.task not in (None, self.task):
            raise AetlabError(f"{self.attack} is a {recipe.task} attack, and {source.name} is a {self.task} model.")
        self.dataset = dataset.for_task(self.task)
        check_labels(self.dataset, source.name, self.classes)
        self.settings = dict(recipe.settings)
        self.helpers = {name: load_model(self.settings[name]) for name in HELPER_MODELS if name in self.settings}
        if self.settings["eps"] is None:
            self.settings["eps"] = DEFAULT_EPS[self.task]
        self.device_type = executor().device_type
        wanted = (self.settings["precision"], self.settings["compile"])
        self.settings["precision"] = executor().call(functools.partial(chosen_precision, *wanted))
        self._corpus_key = self._projector_key()
        self.stages = [self._stage(stage, built_in=recipe.task is not None) for stage in recipe.stages]

    def _stage(self, path: AttackLike, built_in: bool) -> Stage:
        function = import_function(path)
        parameters = keywords(function)
        takes = [name for name in parameters if name in self.settings or name in PROVIDED]
        if any(p.kind is inspect.Parameter.VAR_KEYWORD for p in parameters.values()):
            takes = list(dict.fromkeys([*takes, *self.settings, "draws"]))
        # A user's function may ignore the budget, which then shapes its result, or use global randomness.
        code = (path, code_digest(f"attacks/{self.task}/*.py")) if built_in else fingerprint((function, self.settings))
        seed = self.seed if "draws" in takes or not built_in else None
        values = {
            name: self._identity_of(name)
            for name in takes
            if built_in or name not in self.settings or name in self.helpers
        }
        machine = (self.source.identity, self.device_type, self.settings["precision"], self.settings["compile"])
        return Stage(function, tuple(takes), digest(code, code_digest(*_HARNESS), machine, seed, values))

    def _identity_of(self, name: str) -> object:
        if name in self.helpers:
            return self.helpers[name].identity
        return self._corpus_key if name == "projector" else self.settings.get(name)

    def _corpus(self) -> list[str]:
        captions = corpus(self.dataset, self.settings["corpus_share"])
        if self.settings["projection"] != "mean":
            return captions
        # Few captions find the mean. In a tiny set it would be the attacked caption itself, so ours fill up.
        return [*captions, *load_embedded().captions][:CAPTIONS_FOR_THE_MEAN]

    def _projector_key(self) -> str | None:
        if self.settings.get("projection", "none") == "none":
            return None
        captions = self._corpus()
        return digest(
            code_digest("attacks/retrieval/projection.py"), self.source.identity, self.settings["projection"], captions
        )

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
            keys.append(digest(stage.identity, example.photo.digest, truth, keys * ("earlier" in stage.takes)))
        return keys

    def prepare(self) -> None:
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
