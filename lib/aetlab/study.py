"""What a notebook works with: its checked parameters, the runs that they describe, and its report."""

from collections.abc import MutableMapping
from typing import Any

import pandas as pd
import torch

from aetlab import api
from aetlab.data.dataset import Dataset
from aetlab.data.loading import load_data
from aetlab.parameters import from_notebook
from aetlab.report import published
from aetlab.report.article import Article
from aetlab.runs.features import shuffled, text_features
from aetlab.runs.requests import Request, Variants, requests
from aetlab.runs.run import Run
from aetlab.runs.store import Store


class Study:
    """Made from the notebook's name and its `globals()`, right after the parameters cell."""

    def __init__(self, notebook: str, namespace: MutableMapping[str, Any]) -> None:
        first_time = not any(isinstance(value, Study) for value in namespace.values())
        self.parameters = from_notebook(namespace, first_time)
        self.report = Article(notebook, self.parameters)
        self._datasets: dict[str, Dataset] = {}

    def sweep(self, variants: Variants, **overrides: Any) -> pd.DataFrame:
        """Run each variant from every source and seed, and score it on every target. One row per query.

        `variants` is a list of attacks (names or functions), or maps labels to choices such as
        `{"attack": "dra", "samples": 3}`. The attack is SA-AET unless one is named. `overrides` are choices
        for all of them. Besides settings, a choice may be data, sources, targets, limit, offset or seeds.
        """
        tables = []
        for request in list(requests(self.parameters, variants, overrides)):
            run = self._attack(request)
            queries = api.evaluate(run, request.targets, baseline=self.parameters.baseline).queries
            changes = published.departures(run.record, self.parameters.baseline)
            labels = {"variant": request.variant, "data": run.dataset.name, "gallery": len(run.dataset)}
            tables.append(
                queries.assign(**labels, departures=changes, passes=run.record["per_image"]["gradient_passes"])
            )
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def run(self, attack: Any, **choices: Any) -> Run:
        """The pairs themselves, from the first source and seed."""
        return self._attack(next(requests(self.parameters, [attack], choices)))

    def caption_features(self) -> torch.Tensor:
        """The first source's features of every clean caption, in the order that corpora are taken in."""
        dataset = self._dataset(self.parameters.data, self.parameters.images)
        source, captions = api.model_for(self.parameters.sources[0], dataset), shuffled(dataset.captions)
        return torch.from_numpy(text_features(source, captions, Store())).double()

    def _dataset(self, data: Any, images: str | None) -> Dataset:
        if not isinstance(data, str):
            return load_data(data, images)
        if data not in self._datasets:
            self._datasets[data] = load_data(data, images)
        return self._datasets[data]

    def _attack(self, request: Request) -> Run:
        part = {"limit": request.limit, "offset": request.offset, "seed": request.seed}
        dataset = self._dataset(request.data, request.images)
        return api.attack(dataset, request.source, request.attack, **part, **request.settings)
