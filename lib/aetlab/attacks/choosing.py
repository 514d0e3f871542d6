"""From a name or a user's function, and their settings, to a checked recipe. Settings are checked here alone."""

import annotationlib
import functools
import importlib
import inspect
import reprlib
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from aetlab.attacks.recipes import ATTACKS, CHANGES, HARNESS, OWN_PARTS, AttackLike, Recipe, Values, a_pass_a_step
from aetlab.attacks.settings import Settings, validated
from aetlab.support import places
from aetlab.support.errors import AetlabError, unknown

PROVIDED = ("draws", "earlier", "gallery", "projector", "seed")  # Besides settings, a stage may ask for these by name.
_USUAL = {key: value for key, value in ATTACKS["sga"].settings.items() if key not in CHANGES}
_TAKEN = (
    "data",
    "source",
    "attack",
    "limit",
    "offset",
    "out",
    "images",
    "batch_size",
    "classes",
    "templates",
)  # By `aetlab.attack`.


def attack_name(attack: AttackLike) -> str:
    if isinstance(attack, str):
        return attack
    if isinstance(attack, functools.partial):
        values = ", ".join(f"{key}={reprlib.repr(value)}" for key, value in attack.keywords.items())
        return f"{attack_name(attack.func)}({values})"
    name = getattr(attack, "__name__", type(attack).__name__)
    return f"{name} (yours)" if name in ATTACKS else name  # Or it would be shown beside that attack's published rates.


def import_function(path: AttackLike) -> Callable[..., Any]:
    if not isinstance(path, str):
        return path
    module, _, name = path.rpartition(":")
    folder, module = (Path(module).parent, Path(module).stem) if module.endswith(".py") else (Path(), module)
    # Unlike `python`, an installed command does not look in the current folder, nor a notebook in the project's.
    for place in (str(folder.absolute()), str((places.project() / folder).absolute())):
        if place not in sys.path and not module.startswith("aetlab."):
            sys.path.append(place)
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise AetlabError(f"Cannot import the attack '{path}': {error}.") from None


def _parameters(function: Callable[..., Any]) -> list[tuple[str, inspect.Parameter]]:
    """Its annotations are left unread, since they may name what only a type checker imports."""
    return list(inspect.signature(function, annotation_format=annotationlib.Format.STRING).parameters.items())


def keywords(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """What a stage takes after (model, images, captions)."""
    return dict(_parameters(function)[3:])


def _own(attack: AttackLike) -> Recipe:
    function = import_function(attack)
    if not callable(function) or len(_parameters(function)) < 3:
        raise AetlabError(f"The attack '{attack_name(attack)}' must be a function of (model, images, captions).")
    settings: dict[str, Any] = {"eps": None, "substitutes": "aligned", **HARNESS}
    for name, parameter in keywords(function).items():
        if name in _TAKEN:
            raise AetlabError(f"{attack_name(attack)} cannot have a setting called '{name}'. Rename it.")
        if parameter.kind is parameter.VAR_KEYWORD:
            settings = {"steps": 10, "step_size": 2 / 255, **settings}
        elif name == "projector":
            settings = {"projection": "auto", "corpus_share": 0.4, **settings}
        elif name not in PROVIDED:
            fallback = settings.get(name, _USUAL.get(name, parameter.empty))
            settings[name] = fallback if parameter.default is parameter.empty else parameter.default
    bound = tuple(function.keywords) if isinstance(function, functools.partial) else ()
    return Recipe(None, (function,), settings, a_pass_a_step, in_papers=False, keeps=bound)


def _own_part(setting: str, value: Any) -> Callable[..., Any]:
    function = import_function(value) if isinstance(value, str) and ":" in value else value
    if not callable(function):
        raise AetlabError(f"`{setting}` is a function of yours, or module:function, not {reprlib.repr(value)}.")
    return function


def configured(
    attack: AttackLike, settings: Values | None = None, shared: Values | None = None, optional: Collection[str] = ()
) -> Recipe:
    """The attack's recipe with these settings. None leaves a setting at the attack's own default.

    `shared` values are checked already. They, and the `optional` settings, reach only an attack that takes them.
    """
    name, given = attack_name(attack), dict(settings or {})
    if isinstance(attack, str) and ":" not in attack and attack not in ATTACKS:
        raise unknown("attack", attack, ATTACKS, "Your own is module:function.")
    base = ATTACKS[attack] if isinstance(attack, str) and attack in ATTACKS else _own(attack)
    given |= {key: _own_part(key, given[key]) for key in OWN_PARTS if base.task and given.get(key) is not None}
    chosen = tuple(key for key in given if key not in optional)
    replace(base, name=name, chosen=chosen).for_task(None)  # Refuses a setting that it does not have.
    standard = {key: value for key, value in given.items() if key in Settings.model_fields}
    given |= validated(Settings, standard, name).model_dump(exclude_unset=True)

    def applied(form: Recipe) -> Recipe:
        values = {key: value for key, value in (shared or {}).items() if key not in form.keeps} | given
        form = form.but(**{key: value for key, value in values.items() if key in form.settings and value is not None})
        for key, value in form.settings.items():
            if value is inspect.Parameter.empty:
                raise AetlabError(f"{name} needs a value for '{key}': give it a default, or --set {key}=VALUE.")
        other = applied(form.for_classifiers) if form.for_classifiers else None
        return replace(form, name=name, chosen=chosen, for_classifiers=other)

    return applied(base)
