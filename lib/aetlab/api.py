"""The steps of the command line, in Python."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aetlab.data.dataset import Dataset
from aetlab.data.defences import parse_defence
from aetlab.data.loading import load_data
from aetlab.errors import AetlabError
from aetlab.models.loading import ModelLike, load_model
from aetlab.models.model import Model
from aetlab.models.names import tuned_for
from aetlab.recipes import AttackLike, configured
from aetlab.report.metrics import differences, standard_metrics
from aetlab.report.tables import Table
from aetlab.runs.craft import craft
from aetlab.runs.evaluation import Evaluation, headline
from aetlab.runs.folder import check_out, write_run
from aetlab.runs.job import Job
from aetlab.runs.reading import read_run
from aetlab.runs.run import COSTS, FORMAT, Run, environment
from aetlab.runs.score import score
from aetlab.runs.store import Store
from aetlab.settings import listed

DataLike = str | Path | Dataset


def model_for(model: ModelLike | Sequence[ModelLike], dataset: Dataset) -> Model:
    if isinstance(model, list | tuple):
        return load_model([model_for(member, dataset) for member in model])
    return load_model(tuned_for(model, dataset.name) if isinstance(model, str) else model)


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
    **settings: Any,
) -> Run:
    """Attack `limit` images of `data`, from `offset` on, using the source model. Stored work is reused.

    `attack` is a name, `module:function` or a function. `settings` override its defaults, as in
    `eps="4/255"`. With `out`, the pairs are also written to that folder. Several sources are an ensemble.
    """
    configured(attack, settings)
    if batch_size is not None and batch_size < 1:
        raise AetlabError(f"The batch size must be 1 or more, not {batch_size}.")
    dataset = load_data(data, images)
    dataset.select(limit, offset)  # Refuses before a model loads.
    job = Job(dataset, model_for(source, dataset), attack, settings, seed, Store())
    examples, folder = job.dataset.select(limit, offset), Path(out).expanduser() if out else None
    if folder:
        check_out(folder, dataset)
    pairs = craft(job, examples, batch_size)
    record = {
        "aetlab_format": FORMAT,
        "task": job.task,
        "attack": job.attack,
        "settings": job.settings,
        "seed": seed,
        "source": job.source.name,
        "source_weights": job.source.origin,
        "helper_weights": {name: model.origin for name, model in job.helpers.items()},
        "frame": vars(job.frame),
        "classes": job.classes,
        "projection_keeps": job.dimensions_kept(),
        "data": {"origin": dataset.origin, "digest": job.dataset.digest, "images": len(job.dataset)},
        "attacked": {"offset": offset, "images": len(pairs)},
        "per_image": {name: float(np.mean([pair.cost[name] for pair in pairs])) for name in COSTS},
        **environment(),
    }
    run = Run(job.dataset, job.frame, pairs, record)
    if folder:
        write_run(run, folder)
    return replace(run, folder=folder)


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
) -> Evaluation:
    """Score a run, or a folder of pairs, on each target. A folder also gets results.csv and queries.csv.

    `data`, `eps` and `substitutes` give the gallery and the budget of pairs that another program made.
    `defence`, such as "jpeg:75", is applied to the attacked images and their clean ones, and nothing is written.
    """
    cleaning = parse_defence(defence) if defence else None
    if shortlist is not None and shortlist < 10:
        raise AetlabError(f"A shortlist of {shortlist} is too short to give ranks up to 10.")
    if not isinstance(run, Run):
        run = read_run(Path(run).expanduser(), data, images, eps=eps, substitutes=substitutes)
    names: Sequence[Any] = listed(targets) if isinstance(targets, str | list | tuple) else [targets]
    models = [model_for(target, run.dataset) for target in names]
    queries = score(run, models, baseline, shortlist, Store(), cleaning)
    record = {
        "aetlab_format": FORMAT,
        **{key: run.record[key] for key in ("task", "attack", "source")},
        "data": run.dataset.name,
        "data_digest": run.dataset.digest,
        "gallery": len(run.dataset),
        "attacked": len(run.pairs),
        "baseline": baseline,
        "defence": defence,
        "targets": {model.name: model.origin for model in models},
        **environment(),
    }
    evaluation = Evaluation(queries, record)
    if run.folder and not defence:
        evaluation.save(run.folder)
    return evaluation


def compare(first: Evaluation | str | Path, second: Evaluation | str | Path) -> Table:
    """First minus second, on the images and targets that both have. `.data` holds every metric."""
    a, b = (each if isinstance(each, Evaluation) else Evaluation.read(Path(each)) for each in (first, second))
    if any(a.record[key] != b.record[key] for key in ("data_digest", "baseline", "task")):
        raise AetlabError("The two runs were scored on different data or baselines, so they cannot be paired.")
    theirs = {name: origin["weights"] for name, origin in b.record["targets"].items()}
    shared = [name for name, origin in a.record["targets"].items() if theirs.get(name) == origin["weights"]]
    common = np.intersect1d(a.queries["image"], b.queries["image"])
    if not shared or not len(common):
        raise AetlabError(f"The two runs have no {'image' if shared else 'target'} in common.")
    rates, continuous = standard_metrics(a.queries)
    queries: pd.DataFrame = a.queries[a.queries["target"].isin(shared)]
    gaps = differences(queries, b.queries, [metric for metric in (*rates, *continuous) if "clean" not in metric])
    size = f"{len(common)} images of {a.record['data']}"
    return headline(gaps, f"{a.title} minus {b.title}, paired on {size}. Points, 95% interval, queries.")
