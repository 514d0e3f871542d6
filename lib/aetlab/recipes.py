"""Every attack by name: the stages that it runs, and the settings that it runs them with."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from aetlab.errors import AetlabError, unknown
from aetlab.settings import Settings, validated

AttackLike = str | Callable[..., Any]
# Besides settings, a stage may ask for these by name.
PROVIDED = ("draws", "earlier", "projector", "seed")
_TAKEN = ("data", "source", "attack", "limit", "offset", "out", "images", "batch_size")  # By `aetlab.attack`.
HELPER_MODELS = ("masked_lm", "foreground_model")  # Settings that name a model, which the stage gets loaded.
_HARNESS = {"precision": "auto", "compile": False}  # Every attack has these.
DEFAULT_EPS = {"retrieval": 8 / 255, "classification": 16 / 255}


@dataclass(frozen=True)
class Recipe:
    task: str | None  # None for a user's own, which suits whatever its source does.
    stages: tuple[AttackLike, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    for_classifiers: "Recipe | None" = None  # The other form of an attack that does both tasks.

    def but(self, **settings: Any) -> "Recipe":
        return replace(self, settings={**self.settings, **settings})


def _stages(task: str, *stages: str) -> Recipe:
    paths = tuple(f"aetlab.attacks.{stage}" for stage in stages)
    return Recipe(task, paths, {"eps": DEFAULT_EPS[task], **_HARNESS})


_retrieval, _classification = partial(_stages, "retrieval"), partial(_stages, "classification")
_WORDS = {"substitutes": "aligned", "masked_lm": "hf:google-bert/bert-base-uncased", "sep_token": True}
_STEPS = {"steps": 10, "step_size": None}
_SGA = _retrieval("retrieval.evolution:first_swap", "retrieval.evolution:evolve", "retrieval.evolution:last_swap").but(
    **_WORDS,
    steps=10,
    step_size=2 / 255,
    scales=(0.5, 0.75, 1.25, 1.5),
    noise=0.05,
    antialias=True,
    triangle="none",
    samples=5,
    clip_trials=False,
    projection="none",
    corpus_share=0.4,
    text_weights=(0.0, 0.0, 1.0),
    words_searched=1,
)
_DRA = _SGA.but(triangle="dra", text_weights=(0.6, 0.2, 0.2))
_BIM = _classification("classification.baselines:iterate").but(**_STEPS)
_PATCHES = {**_STEPS, "patch_share": 130 / 196, "norm_term": 0.1}


def _swift(steps: int, classifier_steps: int) -> Recipe:
    shared = {"step_size": None, "momentum": 1.0, "crops": 1, "crop_area": (0.35, 0.95), "noise": 0.05}
    words = {**_WORDS, "substitutes": "masked", "words_searched": 3}
    pairs = _retrieval("retrieval.evolution:first_swap", "swift:away_from_pair").but(
        **shared, **words, steps=steps, projection="mean", corpus_share=1.0, image_term=1.0
    )
    labels = _classification("swift:away_from_label").but(**shared, steps=classifier_steps)
    return replace(pairs, for_classifiers=labels)


ATTACKS = {
    "pgd": _retrieval("retrieval.baselines:pgd").but(**_STEPS),
    "bert-attack": _retrieval("retrieval.baselines:bert_attack").but(**_WORDS),
    "sep-attack": _retrieval("retrieval.baselines:bert_attack", "retrieval.baselines:pgd").but(**_WORDS, **_STEPS),
    "co-attack": _retrieval("retrieval.baselines:bert_attack", "retrieval.baselines:co_attack").but(
        **_WORDS, **_STEPS, text_term=3.0
    ),
    "sga": _SGA,
    "dra": _DRA,
    "sa-aet": _DRA.but(triangle="A", clip_trials=True, projection="released"),
    "fgsm": _classification("classification.baselines:iterate"),
    "bim": _BIM,
    "mi": _BIM.but(momentum=1.0),
    "sim": _BIM.but(copies=5),
    "sgm": _classification("classification.baselines:sgm").but(**_STEPS, damping=0.5),
    "tap": _classification("classification.baselines:tap").but(**_STEPS, feature_term=0.01, smoothness_term=5e-5),
    "pna": _classification("classification.patches:pna").but(**_PATCHES),
    "fapa": _classification("classification.patches:find_foreground", "classification.patches:fapa").but(
        **_PATCHES,  # Assumed: the text of the paper that we have has lost these numbers.
        foreground_model="hf:facebook/dinov2-small",
        region_weights=(1.3, 0.7),
        phases="schedule",
        scale_step=False,
        swap_regions=False,
    ),
    "swift": _swift(12, classifier_steps=10),
    "swift-max": _swift(100, classifier_steps=100),
    "noise": replace(_retrieval("control:noise"), for_classifiers=_classification("control:noise")),
}
NOT_IN_THE_PAPERS = ("swift", "swift-max", "noise")
NEED_A_VIT = ("sgm", "tap", "pna", "fapa")


def attacks_for(task: str) -> list[str]:
    return [name for name in ATTACKS if recipe(name, task).task == task]


def attack_name(attack: AttackLike) -> str:
    return attack if isinstance(attack, str) else getattr(attack, "__name__", type(attack).__name__)


def import_function(path: AttackLike) -> Callable[..., Any]:
    if not isinstance(path, str):
        return path
    module, _, name = path.rpartition(":")
    # Unlike `python`, an installed command does not look in the current folder.
    folder, module = (Path(module).parent, Path(module).stem) if module.endswith(".py") else (Path(), module)
    if str(folder.absolute()) not in sys.path and not module.startswith("aetlab."):
        sys.path.append(str(folder.absolute()))
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise AetlabError(f"Cannot import the attack '{path}': {error}.") from None


def keywords(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """What a stage takes after (model, images, captions)."""
    return dict(list(inspect.signature(function).parameters.items())[3:])


def _own(attack: AttackLike) -> Recipe:
    function = import_function(attack)
    if not callable(function) or len(inspect.signature(function).parameters) < 3:
        raise AetlabError(f"The attack '{attack_name(attack)}' must be a function of (model, images, captions).")
    settings: dict[str, Any] = {"eps": None, "substitutes": "aligned", **_HARNESS}
    for name, parameter in keywords(function).items():
        if name in _TAKEN:
            raise AetlabError(f"{attack_name(attack)} cannot have a setting called '{name}'. Rename it.")
        if parameter.kind is parameter.VAR_KEYWORD:
            settings = {"steps": 10, "step_size": 2 / 255, **settings}
        elif name == "projector":
            settings = {"projection": "released", "corpus_share": 0.4, **settings}
        elif name not in PROVIDED:
            fallback = settings.get(name, _SGA.settings.get(name, parameter.empty))
            settings[name] = fallback if parameter.default is parameter.empty else parameter.default
    return Recipe(None, (function,), settings)


def recipe(attack: AttackLike, task: str | None = None) -> Recipe:
    """The form for that task, if the attack has two."""
    if not isinstance(attack, str) or ":" in attack:
        return _own(attack)
    if attack not in ATTACKS:
        raise unknown("attack", attack, ATTACKS, "Your own is module:function.")
    found = ATTACKS[attack]
    return found.for_classifiers if task == "classification" and found.for_classifiers else found


def configured(attack: AttackLike, settings: Mapping[str, Any], task: str | None = None) -> Recipe:
    """The attack's recipe with these settings, all checked."""
    base, name = recipe(attack, task), attack_name(attack)
    for key in settings:
        if key not in base.settings:
            raise unknown(f"setting of {name}", key, base.settings)
    given = {key: value for key, value in settings.items() if value is not None}
    standard = {key: value for key, value in given.items() if key in Settings.model_fields}
    result = base.but(**{**given, **validated(Settings, standard, name).model_dump(exclude_unset=True)})
    for key, value in result.settings.items():
        if value is inspect.Parameter.empty:
            raise AetlabError(f"{name} needs a value for '{key}': give it a default, or --set {key}=VALUE.")
    return result
