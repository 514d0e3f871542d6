"""What a notebook asks for: variants of an attack, spelt out as one job for each source and seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from aetlab.attacks.choosing import attack_name, configured
from aetlab.attacks.recipes import DEFAULT_EPS, AttackLike
from aetlab.attacks.settings import SharedSettings, listed, validated
from aetlab.data.dataset import Dataset
from aetlab.data.defences import parse_defence
from aetlab.data.grounding import Scene, load_grounding
from aetlab.data.labels import checked_templates, given_classes
from aetlab.data.loading import load_data
from aetlab.lab.parameters import Scope, Shared, refuse_near_misses, shared_in
from aetlab.report.claims import CONTROL
from aetlab.runs.job import Job
from aetlab.support.errors import AetlabError, unknown

DOWNSTREAM = ("captioning", "grounding", "description")
Variants = Mapping[str, Mapping[str, Any]] | Sequence[AttackLike] | AttackLike


@dataclass(frozen=True)
class Request:
    """A job, and how its pairs are to be scored."""

    variant: str
    job: Job
    targets: Sequence[Any]
    task: str  # What the targets do: "own" for the attack's own task, or one of DOWNSTREAM.
    defence: str | None
    baseline: str
    judge: Any
    alone: bool


def labelled(variants: Variants) -> Mapping[str, Mapping[str, Any]]:
    if isinstance(variants, Mapping):
        return variants
    named: dict[str, dict[str, Any]] = {}
    for attack in listed(variants):
        label, number = attack_name(attack), 1
        while label in named and named[label]["attack"] != attack:
            number += 1
            label = f"{attack_name(attack)} ({number})"
        named[label] = {"attack": attack}
    return named


def with_control(attacks: Variants, control: AttackLike | None, *limits: int | None) -> dict[str, Any]:
    """The attacks, and a stronger one that takes its own steps on the first few of their images."""
    limit = min((each for each in limits if each is not None), default=None)
    own = {"attack": control, "steps": None, "step_size": None, "limit": limit}
    return {**labelled(attacks), **({CONTROL: own} if control else {})}


def requests(variables: Mapping[str, Any], variants: Variants, overrides: Mapping[str, Any]) -> list[Request]:
    """A variant's own choices win over `overrides`, which win over the notebook's variables as they are now."""
    if not (named := labelled(variants)):
        raise AetlabError("There is nothing to sweep. List one or more attacks, as in attacks = ['sga'].")
    chosen = {key for choices in (overrides, *named.values()) for key in choices}
    refuse_near_misses(variables, singular_of={"sources", "targets", "seeds"} - chosen)
    parameters = shared_in(variables)
    return [request for label, own in named.items() for request in _spelt_out(parameters, label, own, overrides)]


def _spelt_out(parameters: Shared, label: str, own: Mapping[str, Any], overrides: Mapping[str, Any]) -> list[Request]:
    chosen = {**overrides, **own}
    attack, task, defence = chosen.pop("attack", "sa-aet"), chosen.pop("task", "own"), chosen.pop("defence", None)
    if task not in ("own", *DEFAULT_EPS, *DOWNSTREAM):
        raise unknown("task", task, [*DEFAULT_EPS, *DOWNSTREAM])
    only, alone = chosen.pop("only", None), chosen.pop("alone", False)
    focus: dict[str, Any] = {"against": chosen.pop("against", None), "only": None if only is None else tuple(only)}
    if task in DEFAULT_EPS:
        focus["task"], task = task, "own"
    if defence:
        parse_defence(defence)
    given = {key: chosen.pop(key) for key in Scope.model_fields if key in chosen}
    checked = validated(Scope, given, label)
    scope = parameters.model_copy(update={key: getattr(checked, key) for key in given})
    images = scope.images if "images" in given or scope.data == parameters.data else None
    shared = {key: getattr(parameters, key) for key in SharedSettings.model_fields}
    # A shared setting reaches only the attacks that take it, unless the variant itself names it.
    recipe = configured(attack, chosen, shared, optional=shared.keys() - own)
    focus |= {"classes": given_classes(scope.classes), "templates": checked_templates(scope.templates)}
    limits = {} if "limit" in given else parameters.source_limits
    jobs = [
        Job(scope.data, source, recipe, limits.get(str(source), scope.limit), scope.offset, seed, images, **focus)
        for source in scope.sources
        for seed in scope.seeds
    ]
    return [Request(label, job, scope.targets, task, defence, scope.baseline, scope.judge, alone) for job in jobs]


class DataSets:
    """Those of one sweep or plan, each read once."""

    def __init__(self) -> None:
        self._loaded: dict[object, tuple[Dataset, list[Scene]]] = {}

    def _load(self, request: Request) -> tuple[Dataset, list[Scene]]:
        data, images = request.job.data, request.job.images
        key = (data.digest if isinstance(data, Dataset) else data, images, request.task)
        if key not in self._loaded:
            grounding = request.task == "grounding"
            dataset, scenes = load_grounding(data, images) if grounding else (load_data(data, images), [])
            if request.task == "description":  # The paper draws these images at random.
                dataset = replace(dataset, examples=tuple(sorted(dataset.examples, key=lambda e: e.photo.digest)))
            self._loaded[key] = dataset, scenes
        return self._loaded[key]

    def dataset(self, request: Request) -> Dataset:
        """As the request's task uses it."""
        return self._load(request)[0]

    def scenes(self, request: Request) -> list[Scene]:
        return self._load(request)[1]

    def job(self, request: Request) -> Job:
        job = replace(request.job, data=self.dataset(request))
        if request.task == "grounding":  # Only the first images have scenes.
            return replace(job, limit=len(self.scenes(request)[job.offset :][: job.limit]))
        return job
