"""What an audit runs: the attacker's usual model, and attacks on a smaller budget of steps."""

import math
from typing import Any

from aetlab.recipes import DEFAULT_EPS, AttackLike, recipe

_SURROGATES = {
    "retrieval": ("clip-vit-b32", "clip-vit-b16"),
    "classification": ("hf:google/vit-base-patch16-224", "timm:resnet50.a1_in1k"),
}


def usual_surrogate(task: str, model: object) -> str:
    """A public model for the task, other than this one."""
    return next(name for name in _SURROGATES[task] if name != model)


def shortened(attack: AttackLike, task: str, steps: int, eps: float | None) -> dict[str, Any] | None:
    """The choices that run an attack in fewer steps, made large enough to reach eps. None if it has no more."""
    own = recipe(attack, task).settings
    if own.get("steps", 0) <= steps:
        return None
    needed = math.ceil(255 * (eps or DEFAULT_EPS[task]) / steps - 1e-6) / 255
    larger = {"step_size": max(needed, own["step_size"])} if own.get("step_size") else {}
    return {"attack": attack, "steps": steps, **larger}
