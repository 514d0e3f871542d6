"""What a profile will do and needs, found by running its notebooks' `jobs` cells against a study that only listens."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from aetlab.attacks.recipes import HELPER_MODELS, attacks_for
from aetlab.data import hub, samples
from aetlab.data.dataset import Dataset
from aetlab.data.loading import load_data
from aetlab.lab.counts import count_problems
from aetlab.lab.downloads import described
from aetlab.lab.estimate import estimate
from aetlab.lab.parameters import Shared, shared_in
from aetlab.lab.profiles import Notebook, tagged_cells
from aetlab.lab.requests import DataSets, Request, Variants, requests
from aetlab.models.fast.hardware import default_device
from aetlab.models.hosted import Hosted
from aetlab.models.locate import locate, pending_download
from aetlab.models.names import is_hosted, member_names, task_by_name, tuned_for
from aetlab.report import published
from aetlab.runs.classes import seems_imagenet
from aetlab.support.errors import AetlabError, refuse_any
from aetlab.support.hub import first_line
from aetlab.tasks import captioning


class _Listener:
    """Stands in for `Study`."""

    def __init__(self, notebook: Notebook) -> None:
        self.heard: list[Request] = []
        self.unplanned: list[str] = []
        self._variables: dict[str, Any] = {"__name__": "__main__", "study": self}
        if all(self._runs(cell, notebook) for cell in tagged_cells(notebook.path, "parameters")):
            self._variables |= notebook.given
            self._variables |= {name: value for name, value in self.parameters if name in self._variables}
            for cell in tagged_cells(notebook.path, "jobs"):
                self._runs(cell, notebook)

    def _runs(self, cell: str, notebook: Notebook) -> bool:
        try:
            exec(cell, self._variables)
        except AetlabError as error:
            if not self.unplanned:  # Or it may come of what an earlier cell has left undone.
                raise AetlabError(f"{notebook.where}: {error}") from None
            self.unplanned.append(f"{notebook.name}: {first_line(error)}")
        except Exception as error:  # It needs another cell, or a sweep's results.
            self.unplanned.append(f"{notebook.name}: {first_line(error)}")
        return not self.unplanned

    @property
    def parameters(self) -> Shared:
        return shared_in(self._variables)

    def _requests(self, variants: Variants, choices: dict[str, Any]) -> Iterator[Request]:
        """Each with the form of its recipe that suits the source."""
        for request in requests(self._variables, variants, choices):
            job, task = request.job, request.job.recipe.task
            if task is None or job.recipe.for_classifiers:
                task = job.task or self.task_of(job.source)
            yield replace(request, job=replace(job, recipe=replace(job.recipe.for_task(task), task=task)))

    def sweep(self, variants: Variants, **overrides: Any) -> None:
        self.heard += self._requests(variants, overrides)

    def run(self, attack: Any, **choices: Any) -> None:
        self.heard.append(replace(next(self._requests([attack], choices)), targets=()))

    def keep(self, name: str, make: Callable[[], Any]) -> None:
        """It needs results, which a plan has not got."""

    def task_of(self, model: Any) -> str:
        """Told from the name or else the data, since a plan neither downloads nor loads a model."""
        if isinstance(model, str) and "classification" in map(task_by_name, member_names(model)):
            return "classification"
        return "classification" if (dataset := self._dataset()) and not dataset.captions else "retrieval"

    def _dataset(self) -> Dataset | None:
        with contextlib.suppress(AetlabError):  # `fetch` reports it, with whatever else is wrong.
            if not hub.missing_files(data := self.parameters.data):
                return load_data(data, self.parameters.images)
        return None

    def has_imagenet_classes(self, model: Any) -> bool:
        dataset = self._dataset()
        return dataset is not None and not self.parameters.classes and seems_imagenet(dataset)

    def attacks_for(self, source: Any, task: str | None = None) -> list[str]:
        return attacks_for(task or self.task_of(source))


def _names(models: Sequence[Any], data: object) -> list[str]:
    """Of those that have to be fetched, and are not the user's own modules."""
    names = [each for each in models if isinstance(each, str)]
    members = [member for each in names for member in ([each] if is_hosted(each) else member_names(each))]
    return [tuned_for(name, str(data)) for name in members]


def _problem_of(check: Callable[[Any], object], argument: object) -> str:
    try:
        check(argument)
    except AetlabError as error:
        return str(error)
    return ""


class Plan:
    def __init__(self, notebooks: Sequence[Notebook]) -> None:
        self.notebooks, self._data = notebooks, DataSets()
        listeners = {notebook.name: _Listener(notebook) for notebook in notebooks}
        self.requests = {name: listener.heard for name, listener in listeners.items()}
        self._unplanned = [reason for listener in listeners.values() for reason in listener.unplanned]

    def _dataset(self, request: Request) -> Dataset:
        """The request's data, checked."""
        dataset = self._data.dataset(request).for_task(request.job.recipe.task or "retrieval")
        dataset.select(request.job.limit, request.job.offset)
        return dataset

    def _size(self, request: Request) -> int:
        """How many images can be attacked. For a set that is not here yet, the paper's, or else those asked for."""
        job = request.job
        with contextlib.suppress(AetlabError):
            if not hub.missing_files(job.data):
                return len(self._data.scenes(request)) or len(self._dataset(request))
        sets = {**published.paper()["data"], **published.paper("classification")["data"]}
        return sets.get(str(job.data), {}).get("images") or job.offset + (job.limit or 0)

    def _models(self, notebook: Notebook) -> Iterator[str]:
        for request in self.requests[notebook.name]:
            helpers = [request.job.recipe.settings.get(key) for key in HELPER_MODELS]
            judge = request.judge if request.task == "description" else None
            yield from _names([request.job.source, *request.targets, *helpers, judge], request.job.data)

    def describe(self) -> str:
        device = default_device()
        downloads: list[Any] = [
            file for heard in self.requests.values() for r in heard for file in hub.missing_files(r.job.data)
        ]
        models = {name: None for notebook in self.notebooks for name in self._models(notebook) if not is_hosted(name)}
        downloads = list(dict.fromkeys(filter(None, [*downloads, *map(pending_download, models)])))
        lines = [
            estimate(self.requests, self._size, device).to_string(index=False),
            f"These are for an empty store. Times are for this machine ({device}), from counted operations.",
            *(f"Not counted, but it will run: a cell of {reason}" for reason in self._unplanned),
        ]
        return "\n".join([*lines, *self._samples(), *described(downloads)])

    def _samples(self) -> Iterator[str]:
        """Whether the user's copies are those that the shipped scores came from."""
        heard = (each for requests in self.requests.values() for each in requests if each.task != "description")
        for name, request in {each.job.data: each for each in heard if each.job.data in samples.SAMPLES}.items():
            with contextlib.suppress(AetlabError):  # `fetch` and `check_data` report it.
                yield samples.likeness(str(name), self._data.dataset(request), self._data.scenes(request))

    def check_data(self) -> None:
        """Say what is wrong with the sets that no download would bring."""
        here = [each for heard in self.requests.values() for each in heard if not hub.missing_files(each.job.data)]
        problems = filter(None, (_problem_of(self._dataset, request) for request in here))
        refuse_any(list(dict.fromkeys(problems)), "The plan lacks data, so its figures are incomplete")

    def fetch(self) -> None:
        """Get every data set and model, or say all that is missing."""
        lacking: dict[str, set[str]] = defaultdict(set)
        model_problems: dict[str, str] = {}
        for notebook in self.notebooks:
            problems = [_problem_of(self._dataset, request) for request in self.requests[notebook.name]]
            for name in self._models(notebook):
                if name not in model_problems:
                    model_problems[name] = _problem_of(Hosted if is_hosted(name) else locate, name)
                problems.append(model_problems[name])
            asks_for_captions = any(request.task == "captioning" for request in self.requests[notebook.name])
            if notebook.parameters.require_metrics and asks_for_captions:
                problems += [f"Cannot compute {metric}: {why}." for metric, why in captioning.unavailable().items()]
            for problem in filter(None, problems):
                lacking[problem].add(notebook.name)
        ready = [each.name[:2] for each in self.notebooks if not any(each.name in names for names in lacking.values())]
        way_out = f" (--only {','.join(ready)} lacks nothing)" if ready else ""
        refuse_any(list(lacking), f"Nothing was run{way_out}")

    def check_counts(self) -> None:
        pairings = {
            (str(request.job.data), model): request
            for notebook in self.notebooks
            for request in self.requests[notebook.name]
            for model in _names([request.job.source, *request.targets], request.job.data)
            if notebook.parameters.check_counts and request.task != "grounding"
        }
        problems = [p for (_, model), each in pairings.items() for p in count_problems(self._dataset(each), model)]
        refuse_any(list(dict.fromkeys(problems)), "The clean counts are not the paper's")
