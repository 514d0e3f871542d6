"""What a profile will do and needs, found by running its notebooks' `jobs` cells against a study that only listens."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from aetlab.data import hub
from aetlab.data.dataset import Dataset
from aetlab.data.loading import load_data
from aetlab.errors import AetlabError, refuse_any
from aetlab.models.fast.hardware import default_device
from aetlab.models.hosted import Hosted
from aetlab.models.locate import locate, pending_download
from aetlab.models.names import is_hosted, member_names, task_by_name, tuned_for
from aetlab.recipes import HELPER_MODELS, attacks_for
from aetlab.report import published
from aetlab.runs.counts import count_problems
from aetlab.runs.estimate import estimate
from aetlab.runs.profiles import Notebook, tagged_code
from aetlab.runs.requests import Request, Variants, load_for, requests
from aetlab.tasks import captioning


class _Listener:
    def __init__(self, notebook: Notebook) -> None:
        self.parameters = notebook.parameters
        self.heard: list[Request] = []
        exec(tagged_code(notebook.path, "jobs"), {**dict(self.parameters), "study": self})

    def sweep(self, variants: Variants, **overrides: Any) -> None:
        self.heard += requests(self.parameters, variants, overrides, self.task_of)

    def run(self, attack: Any, **choices: Any) -> None:
        self.heard.append(replace(next(requests(self.parameters, [attack], choices, self.task_of)), targets=()))

    def task_of(self, model: str) -> str:
        """Told from the name or else the data, since a plan neither downloads nor loads a model."""
        if task := task_by_name(model):
            return task
        with contextlib.suppress(AetlabError):  # `fetch` reports it, with whatever else is wrong.
            if not hub.missing_files(data := self.parameters.data):
                return "retrieval" if load_data(data, self.parameters.images).captions else "classification"
        return "retrieval"

    def attacks_for(self, source: str) -> list[str]:
        return attacks_for(self.task_of(source))


class Plan:
    def __init__(self, notebooks: Sequence[Notebook]) -> None:
        self.notebooks = notebooks
        self.requests = {notebook.name: _Listener(notebook).heard for notebook in notebooks}
        self._data: dict[tuple[str, bool], tuple[Dataset, int] | AetlabError] = {}

    def _dataset(self, request: Request) -> tuple[Dataset, int]:
        """The request's data, checked, and how many of its images can be attacked."""
        key = (request.data, request.task == "grounding")
        if key not in self._data:
            try:
                dataset, scenes = load_for(request.task if key[1] else "own", request.data, request.images)
                self._data[key] = dataset, len(scenes)
            except AetlabError as error:
                self._data[key] = error
        if isinstance(found := self._data[key], AetlabError):
            raise found
        usable = found[0].for_task(request.recipe.task or "retrieval")
        return usable, found[1] or len(usable)

    def _size(self, request: Request) -> int:
        """For a set that is not here yet, the paper's."""
        with contextlib.suppress(AetlabError):
            if not hub.missing_files(request.data):
                return self._dataset(request)[1]
        sets = {**published.paper()["data"], **published.paper("classification")["data"]}
        return sets.get(request.data, {}).get("images", 0)

    def _models(self, notebook: Notebook) -> Iterator[str]:
        for request in self.requests[notebook.name]:
            yield from (tuned_for(name, request.data) for name in (*member_names(request.source), *request.targets))
            yield from (request.recipe.settings[key] for key in HELPER_MODELS if key in request.recipe.settings)
            yield from [notebook.parameters.judge] * (request.task == "description")

    def describe(self) -> str:
        device = default_device()
        downloads: list[Any] = [
            file for heard in self.requests.values() for r in heard for file in hub.missing_files(r.data)
        ]
        models = {name: None for notebook in self.notebooks for name in self._models(notebook) if not is_hosted(name)}
        downloads = list(dict.fromkeys(filter(None, [*downloads, *map(pending_download, models)])))
        lines = [
            estimate(self.requests, self._size, device).to_string(index=False),
            f"These are for an empty store. Times are for this machine ({device}), from counted operations.",
            "To download from the Hugging Face hub:" if downloads else "Nothing to download.",
        ]
        return "\n".join(lines + [f"  {download}" for download in downloads])

    def fetch(self) -> None:
        """Get every data set and model, or say all that is missing."""
        lacking: dict[str, set[str]] = defaultdict(set)
        model_problems: dict[str, str] = {}

        def problem_of(check: Any, *arguments: Any) -> str:
            try:
                check(*arguments)
            except AetlabError as error:
                return str(error)
            return ""

        for notebook in self.notebooks:
            problems = [problem_of(self._check_data, request) for request in self.requests[notebook.name]]
            for name in self._models(notebook):
                if name not in model_problems:
                    model_problems[name] = problem_of(Hosted if is_hosted(name) else locate, name)
                problems.append(model_problems[name])
            if notebook.parameters.require_metrics:
                problems += [f"Cannot compute {metric}: {why}." for metric, why in captioning.unavailable().items()]
            for problem in filter(None, problems):
                lacking[problem].add(notebook.name)
        ready = [each.name[:2] for each in self.notebooks if not any(each.name in names for names in lacking.values())]
        refuse_any(list(lacking), "Nothing was run" + f" (--only {','.join(ready)} lacks nothing)" * bool(ready))

    def _check_data(self, request: Request) -> None:
        self._dataset(request)[0].select(request.limit, request.offset)

    def check_counts(self) -> None:
        pairings = {
            (request.data, tuned_for(model, request.data)): request
            for notebook in self.notebooks
            for request in self.requests[notebook.name]
            for model in (*member_names(request.source), *request.targets)
            if notebook.parameters.check_counts and request.task != "grounding"
        }
        problems = [p for (_, model), each in pairings.items() for p in count_problems(self._dataset(each)[0], model)]
        refuse_any(list(dict.fromkeys(problems)), "The clean counts are not the paper's")
