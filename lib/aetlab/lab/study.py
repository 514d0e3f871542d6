"""What a notebook works with: the runs that its variables describe, and its report."""

import functools
from collections import defaultdict
from collections.abc import MutableMapping
from contextlib import AbstractContextManager
from typing import Any

import pandas as pd

from aetlab import api
from aetlab.attacks.budget import grey_levels
from aetlab.attacks.classification import hooks
from aetlab.attacks.recipes import ATTACKS, attacks_for
from aetlab.compute.executor import connect, using
from aetlab.data.defences import parse_defence
from aetlab.data.loading import load_data
from aetlab.lab.parameters import Shared, refuse_near_misses, shared_in
from aetlab.lab.requests import DataSets, Request, Variants, requests
from aetlab.models.loading import load_model, model_for
from aetlab.report import examples, published
from aetlab.report.article import Article
from aetlab.runs.features import facts
from aetlab.runs.run import Run
from aetlab.runs.sources import source_for
from aetlab.scoring import downstream
from aetlab.scoring.score import Scoring, check_targets
from aetlab.store.entries import Store
from aetlab.support.interrupts import finishing_imports
from aetlab.support.progress import one_bar

# Every sweep keeps the same workers, with their models loaded.
_cluster = functools.cache(connect)


class Study:
    """Made from the notebook's name and its `globals()`, which every sweep reads afresh."""

    def __init__(self, notebook: str, variables: MutableMapping[str, Any]) -> None:
        self._variables = variables
        cells_below_have_run = any(isinstance(value, Study) for value in variables.values())
        refuse_near_misses(variables, singular_of=() if cells_below_have_run else Shared.model_fields)
        # So that the cells below see "8/255" as a number, and "a,b" as a list.
        variables.update({name: value for name, value in self.parameters if name in variables})
        self.report = Article(notebook, lambda: self.parameters.verdicts)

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
        asked, data = requests(self._variables, variants, overrides), DataSets()
        work = [_work(request, data) for request in asked]
        with self.workers(), one_bar(sum(map(sum, work))) as bar:
            for request in asked:
                _check(request, data)
            own, others, scoring_left = [], [], 0.0
            for request, (attacking, scoring) in zip(asked, work, strict=True):
                bar.begin(attacking)
                run = api.run_job(data.job(request))
                if request.task == "own":
                    bar.begin(scoring)
                    own.append(_own_task(request, run))
                else:
                    others.append((request, run))
                    scoring_left += scoring
            bar.begin(scoring_left)
            return pd.concat([*own, *_downstream(others, data)], ignore_index=True)

    @finishing_imports
    def run(self, attack: Any, **choices: Any) -> Run:
        """The pairs themselves, from the first source and seed."""
        with self.workers():
            return api.run_job(DataSets().job(requests(self._variables, [attack], choices)[0]))

    @finishing_imports
    def task_of(self, model: Any) -> str:
        """`retrieval` or `classification`. A dual encoder classifies a set that has no captions."""
        dataset = load_data(self.parameters.data, self.parameters.images)
        with self.workers():
            tasks = {facts(each, Store()).task for each in model_for(model, dataset.name).members}
        return "retrieval" if tasks == {"retrieval"} and dataset.captions else "classification"

    @finishing_imports
    def has_imagenet_classes(self, model: Any) -> bool:
        """On this notebook's data."""
        job = requests(self._variables, ["noise"], {"sources": [model], "task": "classification"})[0].job
        with self.workers():
            return source_for(job, load_data(job.data, job.images), Store()).classes[0].is_imagenet

    def attacks_for(self, source: Any, task: str | None = None) -> list[str]:
        """Every built-in transfer attack that can run on it."""
        names = attacks_for(task or self.task_of(source))
        return [name for name in names if not ATTACKS[name].needs_vit or hooks.can_hook(load_model(source))]


def _check(request: Request, data: DataSets) -> None:
    """Before any long work."""
    job, store = data.job(request), Store()
    if request.task == "own":
        source = source_for(job, data.dataset(request), store)
        targets, places = (
            [model_for(each, source.dataset.name) for each in request.targets],
            source.dataset.select(job.limit, job.offset),
        )
        check_targets(source.dataset, {"task": source.task, **source.naming}, targets, Scoring(), list(places), store)


def _work(request: Request, data: DataSets) -> tuple[float, float]:
    """Roughly, in forward passes: of the attack, and of scoring it."""
    job, dataset = request.job, data.dataset(request)
    images = len(job.only or range(len(dataset))[job.offset :][: job.limit])
    gradient, forward = job.recipe.passes(job.recipe.settings)
    per_target = 4 * images if request.task == "own" else 40 * images
    return images * (2 * gradient + forward + 1), per_target * len(request.targets)


def _own_task(request: Request, run: Run) -> pd.DataFrame:
    scored = api.evaluate(run, request.targets, baseline=request.baseline, defence=request.defence, alone=request.alone)
    return scored.queries.assign(**_labels(request, run) | {"notes": "\n".join(scored.record["notes"])})


def _downstream(asked: list[tuple[Request, Run]], data: DataSets) -> list[pd.DataFrame]:
    """Requests that are scored alike go together, and share their clean rows."""
    alike: dict[tuple[Any, ...], list[tuple[Request, Run]]] = defaultdict(list)
    for request, run in asked:
        for target in request.targets:
            alike[target, request.task, run.dataset.digest, request.defence, request.judge].append((request, run))
    tables = []
    for (target, task, _, defence, judge), runs in alike.items():
        rows, (first, run), store = _photos(runs), runs[0], Store()
        if task == "captioning":
            scored = downstream.score_captioning(rows, run.dataset, target, store)
        elif task == "description":
            scored = downstream.score_description(rows, run.dataset, target, load_model(judge), store)
        else:
            scored = downstream.score_grounding(rows, run.dataset, data.scenes(first), load_model(target), store)
        if defence and any(request.defence != defence for request, _ in asked):  # Each defence has its own clean rows.
            scored["variant"] = scored["variant"].replace(downstream.NO_ATTACK, f"{downstream.NO_ATTACK}, {defence}")
        tables.append(scored.assign(target=target if isinstance(target, str) else load_model(target).name))
    return tables


def _photos(runs: list[tuple[Request, Run]]) -> pd.DataFrame:
    """A row for each clean image, then for each attacked one."""
    clean, attacked = [], []
    no_attack = {"variant": downstream.NO_ATTACK, "origin": published.PAPERS_OWN}
    for request, run in runs:
        shared = {"source": run.record["source"], "seed": request.job.seed, "frame": run.frame, "caption": -1}
        shared |= _labels(request, run)
        for pair, name in zip(run.pairs, examples.names(run), strict=True):
            photos = [run.clean_photo(pair), pair.photo]
            if request.defence:
                photos = [photo.through(parse_defence(request.defence)) for photo in photos]
            attacked.append({**shared, "image": pair.index, "name": name, "photo": photos[1]})
            clean.append({**attacked[-1], **no_attack, "photo": photos[0]})
    return pd.DataFrame(clean + attacked).drop_duplicates(["source", "seed", "variant", "image"], ignore_index=True)


def _labels(request: Request, run: Run) -> dict[str, Any]:
    return {
        "variant": request.variant,
        "origin": published.origin(request.job.recipe.name, run.record["settings"]),
        "task": request.task,
        "data": run.dataset.name,
        "gallery": len(run.dataset),
        "departures": published.departures(
            run.record, request.baseline if request.task == "own" else None, request.task, request.job.recipe.chosen
        ),
        "eps": grey_levels(run.record["settings"]["eps"]),
        "steps": run.record["settings"].get("steps"),
        "defence": request.defence or "none",
        "passes": run.record["per_image"]["gradient_passes"],
        "notes": "",
    }
