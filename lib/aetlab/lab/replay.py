"""Finds a request's scores among the saved ones, by what was asked and with no model or data."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from torch import nn

from aetlab.data.dataset import Dataset
from aetlab.lab.requests import Request
from aetlab.models.loading import load_model
from aetlab.models.model import Model
from aetlab.report.saved import Scores, read_scores
from aetlab.support.errors import AetlabError
from aetlab.support.fingerprint import portable_fingerprint


def _named(thing: Any) -> str:
    if isinstance(thing, Path):
        return str(thing)
    if isinstance(thing, Dataset):
        return f"{thing.name} {thing.digest[:12]}"
    if isinstance(thing, nn.Module | Model):
        model = load_model(thing)
        return f"{model.name} {model.origin['weights'][:12]}"
    return f"{getattr(thing, '__name__', type(thing).__name__)} {portable_fingerprint(thing)[:12]}"


def plainly(value: Any) -> Any:
    """As JSON gives it back. Models, sets and functions become a name and a digest."""
    return json.loads(json.dumps(value, default=_named))


def asked(request: Request) -> dict[str, Any]:
    """All that determines its scores but its targets, the machine and aetlab's own code. Its label does not."""
    recipe, other_form = request.job.recipe, request.job.recipe.for_classifiers
    own_code = [stage for stage in recipe.stages if not isinstance(stage, str)]
    job = {**vars(request.job), "attack": recipe.name, "code": own_code, "attacked as": request.job.task}
    scoring = {name: getattr(request, name) for name in ("task", "defence", "baseline", "alone")}
    scoring["judge"] = request.judge if request.task == "description" else None
    others = other_form.settings if other_form else {}
    differs = {f"{key} for classifiers": value for key, value in others.items() if recipe.settings.get(key) != value}
    everything = {**{f"set {key}": value for key, value in {**recipe.settings, **differs}.items()}, **job, **scoring}
    return plainly({key: value for key, value in everything.items() if key != "recipe" and value is not None})


def targets_of(requests: Sequence[Request]) -> list[Any]:
    listed = [plainly(target) for request in requests for target in request.targets]
    return [target for place, target in enumerate(listed) if target not in listed[:place]]


def saved_for(sweep: Sequence[Sequence[Request]], folder: Path) -> list[Scores]:
    """From this notebook's folder, or else from one beside it. In one precision, where the report has that."""
    places = dict.fromkeys([folder, *sorted(folder.parent.glob("*/"))])
    saved = [scores for place in places for scores in read_scores(place)]
    choices = [_by_precision(requests, saved) for requests in sweep]
    for precision in itertools.chain(*choices):
        if all(precision in each for each in choices):
            return [each[precision] for each in choices]
    return [next(iter(each.values())) for each in choices]


def _by_precision(requests: Sequence[Request], saved: Sequence[Scores]) -> dict[str, Scores]:
    """The first that fits in each. `precision = "auto"` is another one on another machine."""
    jobs, targets = list(map(asked, requests)), targets_of(requests)
    found: dict[str, Scores] = {}
    for scores in saved:
        if scores.asked == jobs and all(target in scores.targets for target in targets):
            found.setdefault(scores.made[0]["settings"]["precision"], scores)
    if found:
        return found
    raise AetlabError(
        f"The saved scores do not have {', '.join(dict.fromkeys(each.variant for each in requests))}"
        f"{_nearest(jobs, targets, saved)}. A replay re-analyses what was run; set replay = None to run something else."
    )


def _nearest(jobs: list[dict[str, Any]], targets: list[Any], saved: Sequence[Scores]) -> str:
    def differences(scores: Scores) -> list[str]:
        pairs = zip(scores.asked, jobs, strict=True)
        found = [(key, old.get(key), new.get(key)) for old, new in pairs for key in old | new]
        found += [("targets", scores.targets, targets)] * any(each not in scores.targets for each in targets)
        return list({f"{key.removeprefix('set ')} = {old} and not {new}": 0 for key, old, new in found if old != new})

    attacks = [job["attack"] for job in jobs]
    near = [differences(each) for each in saved if [job["attack"] for job in each.asked] == attacks]
    nearest = min(near, key=len, default=[])
    return f" as it is asked for here. The nearest has {', '.join(nearest)}" if nearest else ""


class NotSaved:
    """Stands in for the pairs themselves."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AetlabError("A replay has scores and no pairs. Use them within study.keep(...), or set replay = None.")
