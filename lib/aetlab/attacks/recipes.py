"""Every built-in attack by name: its stages, its settings, and what it costs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from aetlab.support.errors import unknown

AttackLike = str | Callable[..., Any]
Values = Mapping[str, Any]
HELPER_MODELS = ("masked_lm", "foreground_model")  # Settings that name a model, which the stage gets loaded.
OWN_PARTS = ("loss", "views", "sampler")  # Settings that are a user's function, in place of a part of SA-AET.
CHANGES = (*OWN_PARTS, "momentum")  # With any of these, SA-AET is no longer the paper's.
HARNESS = {"precision": "auto", "compile": False}  # Every attack has these.
DEFAULT_EPS = {"retrieval": 8 / 255, "classification": 16 / 255}
Cost = Callable[[Values], tuple[int, int]]


@dataclass(frozen=True)
class Recipe:
    task: str | None  # None for a user's own, which suits whatever its source does.
    stages: tuple[AttackLike, ...]
    settings: Values
    passes: Cost  # Gradient and forward passes per image, for planning. A run counts what it really takes.
    views: Callable[[Values], int] = field(default=lambda _: 1)  # Copies of each image in one pass.
    name: str = ""
    in_papers: bool = True
    needs_vit: bool = False
    white_box: bool = False  # It stops at an image once that is broken, so its passes are at most those planned.
    keeps: tuple[str, ...] = ()  # Settings that a notebook's shared parameters do not reach.
    chosen: tuple[str, ...] = ()  # Settings that a user asked for, which it must therefore have.
    for_classifiers: Recipe | None = None  # The other form of an attack that does both tasks.

    def but(self, **settings: Any) -> Recipe:
        return replace(self, settings={**self.settings, **settings})

    def for_task(self, task: str | None) -> Recipe:
        """The form for that task, if it has two."""
        form = self.for_classifiers if task == "classification" and self.for_classifiers else self
        for key in form.chosen:
            if key not in form.settings:
                raise unknown(f"setting of {self.name}", key, form.settings)
        return form


def _built_in(task: str, passes: Cost, stages: tuple[str, ...], **traits: Any) -> Recipe:
    paths = tuple(f"aetlab.attacks.{stage}" for stage in stages)
    return Recipe(task, paths, {"eps": DEFAULT_EPS[task], **HARNESS}, passes, **traits)


def _retrieval(passes: Cost, *stages: str, **traits: Any) -> Recipe:
    return _built_in("retrieval", passes, stages, **traits)


def _classification(passes: Cost, *stages: str, **traits: Any) -> Recipe:
    return _built_in("classification", passes, stages, **traits)


def no_passes(_: Values) -> tuple[int, int]:
    return 0, 0


def a_pass_a_step(settings: Values) -> tuple[int, int]:
    return settings.get("steps", 1) * settings.get("copies", 1) * settings.get("crops", 1), 0


def _and_a_clean_pass(settings: Values) -> tuple[int, int]:
    return a_pass_a_step(settings)[0], 1


def _scaled_views(settings: Values) -> int:
    return 1 + len(settings["scales"])


def _evolution_passes(settings: Values) -> tuple[int, int]:
    steps, samples = settings["steps"], settings["samples"]
    steps_with_trials = steps - 1 if settings["triangle"] != "none" and samples > 1 else 0
    # The best trial's gradient serves as the unscaled view's.
    return steps * _scaled_views(settings) + steps_with_trials * (samples - 1), steps_with_trials * samples + 3


_WORDS = {"substitutes": "aligned", "masked_lm": "hf:google-bert/bert-base-uncased", "sep_token": True}
_STEPS = {"steps": 10, "step_size": None}
_PATCHES = {**_STEPS, "patch_share": 130 / 196, "norm_term": 0.1}
_FIRST_SWAP, _BERT_ATTACK = "retrieval.evolution:first_swap", "retrieval.baselines:bert_attack"
_SGA = _retrieval(
    _evolution_passes, _FIRST_SWAP, "retrieval.evolution:evolve", "retrieval.evolution:last_swap", views=_scaled_views
).but(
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
    momentum=0.0,
    **dict.fromkeys(OWN_PARTS),
)
_DRA = _SGA.but(triangle="dra", text_weights=(0.6, 0.2, 0.2))
_FGSM = _classification(a_pass_a_step, "classification.baselines:iterate")


def _on_vits(passes: Cost, *stages: str) -> Recipe:
    return _classification(passes, *(f"classification.{stage}" for stage in stages), needs_vit=True)


def _swift(steps: int, classifier_steps: int) -> Recipe:
    traits: dict[str, Any] = {"in_papers": False, "views": lambda settings: settings["crops"]}
    shared = {"step_size": None, "momentum": 1.0, "crops": 1, "crop_area": (0.35, 0.95), "noise": 0.05}
    words = {**_WORDS, "substitutes": "masked", "words_searched": 3}
    # A profile's `substitutes` chooses between readings of the papers' swap.
    pairs = _retrieval(_and_a_clean_pass, _FIRST_SWAP, "swift:away_from_pair", keeps=("substitutes",), **traits).but(
        **shared, **words, steps=steps, projection="mean", corpus_share=1.0, image_term=1.0
    )
    labels = _classification(a_pass_a_step, "swift:away_from_label", **traits).but(**shared, steps=classifier_steps)
    return replace(pairs, for_classifiers=labels)


def _white_box(passes: Cost, name: str, **settings: Any) -> Recipe:
    # It stops by the model's own answers, which must be those that scoring will get.
    shared = {"precision": "float32", "through": "none", "repeats": 8, **settings}
    traits: dict[str, Any] = {"in_papers": False, "white_box": True, "keeps": ("steps", "precision")}
    pairs, labels = (_built_in(task, passes, (f"white_box.{name}:{name}",), **traits) for task in DEFAULT_EPS)
    return replace(pairs.but(**shared), for_classifiers=labels.but(**shared))


ATTACKS = {
    "pgd": _retrieval(_and_a_clean_pass, "retrieval.baselines:pgd").but(**_STEPS),
    "bert-attack": _retrieval(no_passes, _BERT_ATTACK).but(**_WORDS),
    "sep-attack": _retrieval(_and_a_clean_pass, _BERT_ATTACK, "retrieval.baselines:pgd").but(**_WORDS, **_STEPS),
    "co-attack": _retrieval(_and_a_clean_pass, _BERT_ATTACK, "retrieval.baselines:co_attack").but(
        **_WORDS, **_STEPS, text_term=3.0
    ),
    "sga": _SGA,
    "dra": _DRA,
    "sa-aet": _DRA.but(triangle="A", clip_trials=True, projection="auto"),
    "fgsm": _FGSM,
    "bim": _FGSM.but(**_STEPS),
    "mi": _FGSM.but(**_STEPS, momentum=1.0),
    "sim": _FGSM.but(**_STEPS, copies=5),
    "sgm": _on_vits(a_pass_a_step, "baselines:sgm").but(**_STEPS, damping=0.5),
    "tap": _on_vits(_and_a_clean_pass, "baselines:tap").but(**_STEPS, feature_term=0.01, smoothness_term=5e-5),
    "pna": _on_vits(a_pass_a_step, "patches:pna").but(**_PATCHES),
    "fapa": _on_vits(a_pass_a_step, "patches:find_foreground", "patches:fapa").but(
        **_PATCHES,  # Assumed: the text of the paper that we have has lost these numbers.
        foreground_model="hf:facebook/dinov2-small",
        region_weights=(1.3, 0.7),
        phases="schedule",
        scale_step=False,
        swap_regions=False,
    ),
    "swift": _swift(12, classifier_steps=10),
    "swift-max": _swift(250, classifier_steps=100),
    "apgd": _white_box(lambda each: ((each["steps"] + 1) * (each["rivals"] + 1), 1), "apgd", steps=100, rivals=9),
    "square": _white_box(lambda each: (0, each["queries"] + 1), "square", queries=5000),
    "noise": _retrieval(
        no_passes,
        "control:noise",
        in_papers=False,
        for_classifiers=_classification(no_passes, "control:noise", in_papers=False),
    ),
}


def attacks_for(task: str) -> list[str]:
    """Those that are meant to transfer."""
    return [name for name, recipe in ATTACKS.items() if recipe.for_task(task).task == task and not recipe.white_box]
