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

    def but(self, **settings: Any) -> "Recipe":
        return replace(self, settings={**self.settings, **settings})


def _stages(task: str, *stages: str) -> Recipe:
    return Recipe(
        task, tuple(f"aetlab.attacks.{task}.{stage}" for stage in stages), {"eps": DEFAULT_EPS[task], **_HARNESS}
    )


_retrieval, _classification = partial(_stages, "retrieval"), partial(_stages, "classification")
_WORDS = {"substitutes": "aligned", "masked_lm": "hf:google-bert/bert-base-uncased", "sep_token": True}
_STEPS = {"steps": 10, "step_size": None}
_SGA = _retrieval("evolution:first_swap", "evolution:evolve", "evolution:last_swap").but(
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
)
_DRA = _SGA.but(triangle="dra", text_weights=(0.6, 0.2, 0.2))
_BIM = _classification("baselines:iterate").but(**_STEPS)
_PATCHES = {**_STEPS, "patch_share": 130 / 196, "norm_term": 0.1}

ATTACKS = {
    "pgd": _retrieval("baselines:pgd").but(**_STEPS),
    "bert-attack": _retrieval("baselines:bert_attack").but(**_WORDS),
    "sep-attack": _retrieval("baselines:bert_attack", "baselines:pgd").but(**_WORDS, **_STEPS),
    "co-attack": _retrieval("baselines:bert_attack", "baselines:co_attack").but(**_WORDS, **_STEPS, text_term=3.0),
    "sga": _SGA,
    "dra": _DRA,
    "sa-aet": _DRA.but(triangle="A", clip_trials=True, projection="released"),
    "fgsm": _classification("baselines:iterate"),
    "bim": _BIM,
    "mi": _BIM.but(momentum=1.0),
    "sim": _BIM.but(copies=5),
    "sgm": _classification("baselines:sgm").but(**_STEPS, damping=0.5),
    "tap": _classification("baselines:tap").but(**_STEPS, feature_term=0.01, smoothness_term=5e-5),
    "pna": _classification("patches:pna").but(**_PATCHES),
    "fapa": _classification("patches:find_foreground", "patches:fapa").but(
        **_PATCHES,  # Assumed: the text of the paper that we have has lost these numbers.
        foreground_model="hf:facebook/dinov2-small",
        region_weights=(1.3, 0.7),
        phases="schedule",
        scale_step=False,
        swap_regions=False,
    ),
}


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


def recipe(attack: AttackLike) -> Recipe:
    if not isinstance(attack, str) or ":" in attack:
        return _own(attack)
    if attack not in ATTACKS:
        raise unknown("attack", attack, ATTACKS, "Your own is module:function.")
    return ATTACKS[attack]


def configured(attack: AttackLike, settings: Mapping[str, Any]) -> Recipe:
    """The attack's recipe with these settings, all checked."""
    base, name = recipe(attack), attack_name(attack)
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


def nominal_passes(attack: AttackLike, settings: Mapping[str, Any]) -> tuple[int, int]:
    """Gradient and forward passes per image, for planning. What a run really takes is counted as it goes."""
    if recipe(attack).task == "classification":
        return settings.get("steps", 1) * settings.get("copies", 1), int("feature_term" in settings)
    steps = settings.get("steps", 0)
    if "triangle" not in settings:
        return steps, int(steps > 0)
    views = 1 + len(settings["scales"])
    trials = settings["samples"] * (steps - 1) * (settings["triangle"] != "none" and settings["samples"] > 1)
    return steps * views + trials - (steps - 1) * bool(trials), trials + 3
