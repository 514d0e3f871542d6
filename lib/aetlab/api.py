"""The steps of the command line, in Python."""

import contextlib
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aetlab.attacks.choosing import attack_name, configured
from aetlab.attacks.recipes import AttackLike
from aetlab.attacks.settings import listed
from aetlab.data.defences import parse_defence
from aetlab.data.labels import checked_templates, given_classes
from aetlab.report import saved
from aetlab.report.agreement import agreement
from aetlab.report.evaluation import Evaluation, headline
from aetlab.report.tables import Table
from aetlab.runs.job import DataLike, Job
from aetlab.runs.run import COSTS, FORMAT, Pair, Run, environment
from aetlab.stats.measures import standard_metrics
from aetlab.stats.metrics import differences
from aetlab.store.entries import Store
from aetlab.support.errors import AetlabError, unknown
from aetlab.support.hashing import digest
from aetlab.support.interrupts import finishing_imports
lazy from aetlab.compute.executor import executor
lazy from aetlab.models.loading import ModelLike, model_for
lazy from aetlab.models.model import Model
lazy from aetlab.runs.craft import craft
lazy from aetlab.runs.folder import check_out, holding, still_holds, write_run
lazy from aetlab.runs.prepared import Prepared
lazy from aetlab.runs.reading import read_run
lazy from aetlab.scoring.score import Scoring, score

Names = str | Path | Sequence[str] | None
Scored = Evaluation | str | Path

log = logging.getLogger(__name__)


def attack(
    data: DataLike,
    source: ModelLike | Sequence[ModelLike],
    attack: AttackLike,
    *,
    limit: int | None = None,
    offset: int = 0,
    seed: int = 0,
    out: str | Path | None = None,
    images: str | Path | None = None,
    batch_size: int | None = None,
    classes: Names = None,
    templates: str | Sequence[str] | None = None,
    **settings: Any,
) -> Run:
    """Attack `limit` images of `data`, from `offset` on, using the source model. Stored work is reused.

    `attack` is a name, `module:function` or a function. `settings` override its defaults, as in
    `eps="4/255"`. With `out`, the pairs are also written to that folder. Several sources are an ensemble.
    `classes` names the labels' indices, and `templates` are a dual encoder's prompts for those names.
    """
    naming = given_classes(classes), checked_templates(templates)
    job = Job(data, source, configured(attack, settings), limit, offset, seed, images, *naming)
    return run_job(job, out, batch_size)


@finishing_imports
def run_job(job: Job, out: str | Path | None = None, batch_size: int | None = None) -> Run:
    if batch_size is not None and batch_size < 1:
        raise AetlabError(f"The batch size must be 1 or more, not {batch_size}.")
    prepared = Prepared(job, Store())
    folder = Path(out).expanduser() if out else None
    if folder:
        check_out(folder, prepared.dataset)
    with holding(folder) if folder else contextlib.nullcontext():
        pairs = craft(prepared, prepared.examples, batch_size)
        run = Run(prepared.dataset, prepared.frame, pairs, _record(prepared, job.offset, pairs, folder), folder)
        if folder:
            write_run(run, folder)
    return run


def _record(job: Prepared, offset: int, pairs: Sequence[Pair], folder: Path | None) -> dict[str, Any]:
    origin = job.dataset.origin
    paths = {part: place for part, place in origin.items() if place and Path(place).is_absolute()}
    relative = {
        part: os.path.relpath(Path(place).resolve(), folder.resolve()) for part, place in paths.items() if folder
    }
    data = {"digest": job.dataset.digest, "images": len(job.dataset), "reading": job.dataset.reading}
    return {
        "aetlab_format": FORMAT,
        "task": job.task,
        "attack": job.attack,
        "settings": {key: attack_name(value) if callable(value) else value for key, value in job.settings.items()},
        "seed": job.seed,
        "source": job.source.name,
        "source_weights": job.source.origin,
        "helper_weights": {name: model.origin for name, model in job.helpers.items()},
        "frame": vars(job.frame),
        **job.naming,
        "alone": job.meets_gallery,
        "projection_keeps": job.dimensions_kept(),
        "data": {"origin": origin, "relative": relative, **data},
        "attacked": {"offset": offset, "images": len(pairs)},
        "per_image": {name: float(np.mean([pair.cost[name] for pair in pairs])) for name in COSTS},
        **pairs[0].made_by,
    }


@finishing_imports
def evaluate(
    run: Run | str | Path,
    targets: ModelLike | Sequence[ModelLike],
    *,
    data: DataLike | None = None,
    images: str | Path | None = None,
    baseline: str = "framed",
    shortlist: int | None = None,
    defence: str | None = None,
    eps: float | str | None = None,
    substitutes: str | None = None,
    classes: Names = None,
    templates: str | Sequence[str] | None = None,
    alone: bool = False,
) -> Evaluation:
    """Score a run, or a folder of pairs, on each target. A folder also gets results.csv and queries.csv.

    `data`, `eps` and `substitutes` give the gallery and the budget of pairs that another program made.
    `defence`, such as "jpeg:75", is applied to the attacked images and their clean ones, and nothing is written.
    Nor is it with `alone`, which ranks each image among clean ones only, as `apgd` and `square` always are.
    """
    naming = given_classes(classes), checked_templates(templates)
    how = Scoring(baseline, shortlist, parse_defence(defence) if defence else None, alone, *naming)
    if shortlist is not None and shortlist < 10:
        raise AetlabError(f"A shortlist of {shortlist} is too short to give ranks up to 10.")
    folder = run.folder if isinstance(run, Run) else Path(run).expanduser()
    with holding(folder) if folder and os.access(folder, os.W_OK) else contextlib.nullcontext():
        if not isinstance(run, Run):
            run = read_run(Path(run).expanduser(), data, images, eps=eps, substitutes=substitutes)
        models = [model_for(target, run.dataset.name) for target in listed(targets)]
        queries, notes = score(run, models, replace(how, alone=alone or run.record.get("alone", False)), Store())
        evaluation = Evaluation(queries, {**_scoring_record(run, models, baseline, defence), "notes": notes})
        if folder and not still_holds(folder, run):
            log.warning("%s holds another run by now, so these scores are not saved there.", folder)
        elif folder and not defence and not alone:
            evaluation.save(folder)
    return evaluation


def _scoring_record(run: Run, models: Sequence[Model], baseline: str, defence: str | None) -> dict[str, Any]:
    # `attack` removes the scores of what it replaces. Another program may not.
    foreign = [(pair.index, pair.captions, pair.photo.digest) for pair in run.pairs if "frame" not in run.record]
    return {
        "aetlab_format": FORMAT,
        **{key: run.record[key] for key in ("task", "attack", "source")},
        "data": run.dataset.name,
        "data_digest": run.dataset.digest,
        "gallery": len(run.dataset),
        "attacked": len(run.pairs),
        "pairs_digest": digest(foreign),
        "baseline": baseline,
        "defence": defence,
        "targets": {model.name: model.origin for model in models},
        **executor().call(environment),
    }


def compare(first: Scored, second: Scored | None = None, targets: str | Sequence[str] | None = None) -> Table:
    """First minus second, on the images and targets that both have. `.data` holds every metric.

    `targets` names two models to compare instead: the first as scored in `first`, minus the second as scored in
    `second`, or in `first` too.

    Two reports' folders are checked for agreement instead, and one alone against the scores that ship for its profile.
    """
    if not isinstance(first, Evaluation) and saved.notebooks_in(Path(first).expanduser() / saved.SCORES):
        if targets or isinstance(second, Evaluation):
            raise AetlabError(f"{first} is a report. Compare it with another report, and name no targets.")
        return agreement(Path(first), Path(second) if second else None)
    if second is None and not targets:
        raise AetlabError("Give two runs to compare, or two models as targets (--targets A,B).")
    a, b = (each if isinstance(each, Evaluation) else Evaluation.read(Path(each)) for each in (first, second or first))
    if any(a.record[key] != b.record[key] for key in ("data_digest", "baseline", "task")):
        raise AetlabError("The two runs were scored on different data or baselines, so they cannot be paired.")
    titles = [a.title, b.title]
    if titles[0] == titles[1] and not targets:
        places = [
            order if isinstance(each, Evaluation) else each for each, order in ((first, "first"), (second, "second"))
        ]
        titles = [f"{title} ({place})" for title, place in zip(titles, places, strict=True)]
    ours, theirs = _two_models(a, b, listed(targets)) if targets else _same_models(a, b)
    if not len(common := np.intersect1d(ours["image"], theirs["image"])):
        raise AetlabError("The two runs have no image in common.")
    rates, continuous = standard_metrics(a.queries)
    gaps = differences(ours, theirs, [metric for metric in (*rates, *continuous) if targets or "clean" not in metric])
    what = " minus ".join(titles)
    if targets:
        what = " minus ".join(f"{name} under {title}" for name, title in zip(listed(targets), titles, strict=True))
    size = f"{len(common)} images of {a.record['data']}"
    return headline(gaps, f"{what}, paired on {size}. Points, 95% interval, queries.")


def _same_models(a: Evaluation, b: Evaluation) -> tuple[pd.DataFrame, pd.DataFrame]:
    theirs = {name: origin["weights"] for name, origin in b.record["targets"].items()}
    shared = [name for name, origin in a.record["targets"].items() if theirs.get(name) == origin["weights"]]
    if not shared:
        raise AetlabError("The two runs have no target in common. To compare two models, name them: --targets A,B.")
    return a.queries[a.queries["target"].isin(shared)], b.queries


def _two_models(a: Evaluation, b: Evaluation, names: Sequence[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    if len(names) != 2:
        raise AetlabError(f"Name two targets to compare, not {list(names)}.")
    sides = []
    for name, scored in zip(names, (a, b), strict=True):
        if name not in scored.record["targets"]:
            raise unknown(f"target of {scored.title}", name, scored.record["targets"], "Or evaluate it first.")
        sides.append(scored.queries[scored.queries["target"] == name].assign(target=" − ".join(names)))
    return sides[0], sides[1]
