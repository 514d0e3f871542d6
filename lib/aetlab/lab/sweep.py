"""Requests in, labelled per-query scores out: by running them, or from saved scores."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from aetlab import api
from aetlab.attacks.budget import grey_levels
from aetlab.data.defences import parse_defence
from aetlab.lab import replay
from aetlab.lab.requests import DataSets, Request
from aetlab.models.loading import load_model, model_for
from aetlab.report import examples, published, saved
from aetlab.runs.run import Run
from aetlab.runs.sources import source_for
from aetlab.scoring import downstream
from aetlab.scoring.score import Scoring, check_targets
from aetlab.store.entries import Store
from aetlab.support.progress import one_bar

_RECORDED = ("task", "source", "source_weights", "projection_keeps", "versions")


class Scored(NamedTuple):
    """One request, or all those of a sweep that share their clean rows. The column `job` says whose a row is."""

    requests: Sequence[Request]
    made: list[dict[str, Any]]
    rows: pd.DataFrame

    def save(self, folder: Path) -> None:
        asked, rows = list(map(replay.asked, self.requests)), self.rows
        if "iou" in rows:  # Scores are for sharing, and a grounding's text is the data set's own.
            rows = rows.assign(text=rows["text"].mask(rows["iou"].notna(), ""))
        saved.write_scores(folder, asked, self.made, replay.targets_of(self.requests), rows)

    def labelled(self) -> pd.DataFrame:
        """The words are added last, so that changing them costs no run."""
        by_job = pd.DataFrame(map(_labels, self.requests, self.made, strict=True))
        labels = by_job.iloc[self.rows["job"]].set_axis(self.rows.index)
        if "variant" in self.rows:  # The clean rows have a name of their own.
            is_clean = self.rows["variant"].str.startswith(downstream.NO_ATTACK)
            labels["variant"] = labels["variant"].mask(is_clean, self.rows["variant"])
            labels["origin"] = labels["origin"].mask(is_clean, published.PAPERS_OWN)
        return self.rows.drop(columns="job").assign(**labels)


def run(asked: Sequence[Request]) -> list[Scored]:
    data = DataSets()
    work = [_work(request, data) for request in asked]
    with one_bar(sum(map(sum, work))) as bar:
        for request in asked:
            _check(request, data)
        own, others, scoring_left = [], [], 0.0
        for request, (attacking, scoring) in zip(asked, work, strict=True):
            bar.begin(attacking)
            pairs = api.run_job(data.job(request))
            if request.task == "own":
                bar.begin(scoring)
                own.append(_own_task(request, pairs))
            else:
                others.append((request, pairs))
                scoring_left += scoring
        bar.begin(scoring_left)
        return [*own, _downstream(others, data)] if others else own


def replayed(asked: Sequence[Request], folder: Path) -> list[Scored]:
    groups = [[each] for each in asked if each.task == "own"] + [[each for each in asked if each.task != "own"]]
    groups, found = list(filter(None, groups)), []
    for requests, scores in zip(groups, replay.saved_for(groups, folder), strict=True):
        rows, names = scores.queries(), scores.made[0]["names"]
        rows = pd.concat(rows[rows["target"] == names[scores.targets.index(t)]] for t in replay.targets_of(requests))
        made = [{**each, "notes": [*each["notes"], saved.REPLAYED]} for each in scores.made]
        found.append(Scored(requests, made, rows))
    return found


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


def _made(pairs: Run, names: Sequence[str], notes: Sequence[str] = (), weights: Any = None) -> dict[str, Any]:
    """What labels and comparisons need of a run, with no path or timing. `names` are what rows call the targets."""
    record, dataset = pairs.record, pairs.dataset
    return {
        **{key: record[key] for key in _RECORDED},
        "settings": replay.plainly(record["settings"]),
        "data": {"name": dataset.name, "images": len(dataset), "digest": dataset.digest},
        "passes": record["per_image"]["gradient_passes"],
        "hardware": {key: record["hardware"][key] for key in ("device", "instructions")},
        "names": list(names),
        "target_weights": weights,
        "notes": list(notes),
    }


def _own_task(request: Request, pairs: Run) -> Scored:
    how: dict[str, Any] = {"baseline": request.baseline, "defence": request.defence, "alone": request.alone}
    scored = api.evaluate(pairs, request.targets, **how)
    targets = scored.record["targets"]
    return Scored([request], [_made(pairs, targets, scored.record["notes"], targets)], scored.queries.assign(job=0))


def _downstream(asked: list[tuple[Request, Run]], data: DataSets) -> Scored:
    """Requests that are scored alike go together, and share their clean rows."""
    alike: dict[tuple[Any, ...], list[tuple[int, Request, Run]]] = defaultdict(list)
    for job, (request, pairs) in enumerate(asked):
        for target in request.targets:
            alike[target, request.task, pairs.dataset.digest, request.defence, request.judge].append(
                (job, request, pairs)
            )
    tables, names = [], {}
    for (target, task, _, defence, judge), runs in alike.items():
        rows, first, dataset, store = _photos(runs), runs[0][1], runs[0][2].dataset, Store()
        if task == "captioning":
            scored = downstream.score_captioning(rows, dataset, target, store)
        elif task == "description":
            scored = downstream.score_description(rows, dataset, target, load_model(judge), store)
        else:
            scored = downstream.score_grounding(rows, dataset, data.scenes(first), load_model(target), store)
        if defence and any(request.defence != defence for request, _ in asked):  # Each defence has its own clean rows.
            scored["variant"] = scored["variant"].replace(downstream.NO_ATTACK, f"{downstream.NO_ATTACK}, {defence}")
        names[target] = target if isinstance(target, str) else load_model(target).name
        tables.append(scored.assign(target=names[target]))
    made = [_made(pairs, list(names.values())) for _, pairs in asked]
    return Scored([request for request, _ in asked], made, pd.concat(tables, ignore_index=True))


def _photos(runs: list[tuple[int, Request, Run]]) -> pd.DataFrame:
    """A row for each clean image, then for each attacked one."""
    clean, attacked = [], []
    for job, request, pairs in runs:
        shared = {"source": pairs.record["source"], "seed": request.job.seed, "frame": pairs.frame, "caption": -1}
        shared |= {"variant": request.variant, "job": job}
        for pair, name in zip(pairs.pairs, examples.names(pairs), strict=True):
            photos = [pairs.clean_photo(pair), pair.photo]
            if request.defence:
                photos = [photo.through(parse_defence(request.defence)) for photo in photos]
            attacked.append({**shared, "image": pair.index, "name": name, "photo": photos[1]})
            clean.append({**attacked[-1], "variant": downstream.NO_ATTACK, "photo": photos[0]})
    return pd.DataFrame(clean + attacked).drop_duplicates(["source", "seed", "variant", "image"], ignore_index=True)


def _labels(request: Request, made: dict[str, Any]) -> dict[str, Any]:
    settings, baseline = made["settings"], request.baseline if request.task == "own" else None
    return {
        "variant": request.variant,
        "origin": published.origin(request.job.recipe.name, settings),
        "task": request.task,
        "data": made["data"]["name"],
        "gallery": made["data"]["images"],
        "departures": published.departures(made, baseline, request.task, request.job.recipe.chosen),
        "eps": grey_levels(settings["eps"]),
        "steps": settings.get("steps"),
        "defence": request.defence or "none",
        "passes": made["passes"],
        "notes": "\n".join(made["notes"]),
    }
