"""What a notebook works with: the runs that its variables describe, and its report."""

import functools
import logging
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pandas as pd

from aetlab import api
from aetlab.attacks.classification import hooks
from aetlab.attacks.recipes import ATTACKS, attacks_for
from aetlab.compute.executor import connect, using
from aetlab.data.loading import load_data
from aetlab.lab import sweep
from aetlab.lab.parameters import Shared, refuse_near_misses, shared_in
from aetlab.lab.replay import NotSaved, plainly
from aetlab.lab.requests import DataSets, Variants, requests
from aetlab.models.loading import load_model, model_for
from aetlab.report import saved
from aetlab.report.article import Article
from aetlab.runs.features import facts
from aetlab.runs.run import Run
from aetlab.runs.sources import source_for
from aetlab.store.entries import Store
from aetlab.support import places
from aetlab.support.errors import AetlabError
from aetlab.support.interrupts import finishing_imports

# Every sweep keeps the same workers, with their models loaded.
_cluster = functools.cache(connect)

log = logging.getLogger(__name__)


class Study:
    """Made from the notebook's name and its `globals()`, which every sweep reads afresh."""

    def __init__(self, notebook: str, variables: MutableMapping[str, Any]) -> None:
        self._notebook, self._own = notebook, variables
        cells_below_have_run = any(isinstance(value, Study) for value in variables.values())
        refuse_near_misses(variables, singular_of=() if cells_below_have_run else Shared.model_fields)
        recorded = self._recorded_parameters()
        if changed := {name: value for name, value in recorded.items() if variables.get(name, value) != value}:
            listed = ", ".join(f"{name} = {value!r}" for name, value in changed.items())
            log.warning("The replay sets %s. To change one of them, assign it in a cell below.", listed)
            variables.update(changed)
        # So that the cells below see "8/255" as a number, and "a,b" as a list.
        variables.update({name: value for name, value in self.parameters if name in variables})
        self.report = Article(notebook, lambda: self.parameters.verdicts, lambda: bool(variables.get("replay")))

    @property
    def _replayed(self) -> Path | None:
        """This notebook's saved scores, if its `replay` names some."""
        if not (report := self._own.get("replay")):
            return None
        if not isinstance(report, str | Path):
            raise AetlabError(f'replay = {report!r}: name a profile, as in replay = "bench", or a report\'s folder.')
        return saved.of_notebook(report, self._notebook)

    def _recorded_parameters(self) -> dict[str, Any]:
        return saved.read_parameters(folder)[1] if (folder := self._replayed) else {}

    @property
    def _variables(self) -> Mapping[str, Any]:
        """Those that only the replayed profile names stay out of the notebook, so that they end with the replay."""
        return ChainMap(self._own, self._recorded_parameters())

    @property
    def _saves_to(self) -> Path | None:
        return places.report() / saved.SCORES / self._notebook if places.profile() else None

    @property
    def parameters(self) -> Shared:
        """The shared ones, checked, as they are now."""
        return shared_in(self._variables)

    def workers(self) -> AbstractContextManager[None]:
        """Within this block, work goes to the notebook's workers, if it has any."""
        return using(_cluster(self.parameters.workers, self.parameters.scheduler))

    @finishing_imports
    def sweep(self, variants: Variants, **overrides: Any) -> pd.DataFrame:
        """Run each variant from every source and seed, and score it on every target. One row per query.

        `variants` is a list of attacks (names or functions), or maps labels to choices such as
        `{"attack": "dra", "samples": 3}`. The attack is SA-AET unless one is named. `overrides` are choices
        for all of them. Besides settings, a choice may be data, sources, targets, limit, offset, seeds
        or a defence: docs/parameters.md has them all.
        With `task="captioning"`, `"grounding"` or `"description"`, the targets do that with the images.
        """
        asked = requests(self._variables, variants, overrides)
        if folder := self._replayed:
            results = sweep.replayed(asked, folder)
        else:
            with self.workers():
                results = sweep.run(asked)
            if folder := self._saves_to:
                for each in results:
                    each.save(folder)
        return pd.concat([each.labelled() for each in results], ignore_index=True)

    @finishing_imports
    def run(self, attack: Any, **choices: Any) -> Run | NotSaved:
        """The pairs themselves, from the first source and seed."""
        if self._replayed:
            return NotSaved()
        with self.workers():
            return api.run_job(DataSets().job(requests(self._variables, [attack], choices)[0]))

    def keep(self, name: str, make: Callable[[], Any]) -> Any:
        """What `make` returns: a DataFrame, a plain value or something to show. A replay has it as it was saved."""
        if folder := self._replayed:
            return saved.read_kept(folder, name)
        value = make()
        if folder := self._saves_to:
            saved.write_kept(folder, name, value)
        return value

    def _fact(self, name: str, model: Any, look: Callable[[], Any]) -> Any:
        """Naming a user's module means reading all of its weights, so that is done only to save or replay."""
        return self.keep(name.format(plainly(model)), look) if self._replayed or self._saves_to else look()

    @finishing_imports
    def task_of(self, model: Any) -> str:
        """`retrieval` or `classification`. A dual encoder classifies a set that has no captions."""

        def look() -> str:
            dataset = load_data(self.parameters.data, self.parameters.images)
            with self.workers():
                tasks = {facts(each, Store()).task for each in model_for(model, dataset.name).members}
            return "retrieval" if tasks == {"retrieval"} and dataset.captions else "classification"

        return self._fact("task of {}", model, look)

    @finishing_imports
    def has_imagenet_classes(self, model: Any) -> bool:
        """On this notebook's data."""

        def look() -> bool:
            job = requests(self._variables, ["noise"], {"sources": [model], "task": "classification"})[0].job
            with self.workers():
                return source_for(job, load_data(job.data, job.images), Store()).classes[0].is_imagenet

        return self._fact("classes of {}", model, look)

    def attacks_for(self, source: Any, task: str | None = None) -> list[str]:
        """Every built-in transfer attack that can run on it."""
        names = attacks_for(task or self.task_of(source))
        return self._fact(
            f"attacks for {{}} {task}",
            source,
            lambda: [name for name in names if not ATTACKS[name].needs_vit or hooks.can_hook(load_model(source))],
        )
