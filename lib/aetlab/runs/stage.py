"""Runs one stage of an attack on a batch, and enforces the budget on what it returns."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from aetlab.attacks import budget
from aetlab.attacks.draws import Draws
from aetlab.attacks.step import Adversarial
from aetlab.data.dataset import Example
from aetlab.data.images import png_bytes
from aetlab.models.model import Model
from aetlab.runs.run import COSTS, environment
from aetlab.store.entries import Entry
from aetlab.support.errors import AetlabError, refuse_any
from aetlab.support.hashing import digest
from aetlab.support.threads import side_by_side

if TYPE_CHECKING:
    from aetlab.runs.prepared import Prepared, Stage

log = logging.getLogger(__name__)


def run_stage(
    job: Prepared, stage: Stage, batch: Sequence[Example], clean: np.ndarray, so_far: Sequence[Entry]
) -> list[Entry]:
    model, seeds = job.source, [(job.seed, example.photo.digest) for example in batch]
    own: dict[str, Any] = {"draws": Draws(seeds, model.device), "earlier": _earlier(so_far, model.device)}
    arguments = {name: own[name] if name in own else job.argument(name, batch) for name in stage.takes}
    truth: Any = [list(example.captions) for example in batch]
    if job.task == "classification":
        truth = torch.tensor([example.label for example in batch], device=model.device)
    for helper in job.helpers.keys() & arguments:
        _ = arguments[helper].module  # Loading it is no part of an image's cost.
    before, began = _passes(model), time.perf_counter()
    mode = model.running(job.settings["precision"], job.settings["compile"])
    # Seeded for random models, and for users' attacks that draw without `draws`.
    with torch.enable_grad(), mode, model.seeded(int(digest(seeds)[:15], 16)):
        returned = stage.function(model, model.as_input(clean), truth, **arguments)
    entries = _within_budget(job, batch, clean, returned)
    passes = _passes(model) - before
    spent = (passes["gradient"], passes["forward"], time.perf_counter() - began)
    cost = {name: total / len(batch) for name, total in zip(COSTS, spent, strict=True)}
    made_by = environment()
    return [{**entry, **cost, "made_by": made_by} for entry in entries]


def _passes(model: Model) -> Counter[str]:
    return sum((member.passes for member in model.members), Counter())


def _earlier(so_far: Sequence[Entry], device: torch.device) -> Adversarial:
    captions = [entry["captions"] for entry in so_far if "captions" in entry]
    anchors = [torch.from_numpy(entry["anchors"]) for entry in so_far if "anchors" in entry]
    return Adversarial(None, captions or None, torch.stack(anchors).to(device) if anchors else None)


def _within_budget(job: Prepared, batch: Sequence[Example], clean: np.ndarray, returned: Any) -> list[Entry]:
    parts = (returned,) if isinstance(returned, torch.Tensor) else returned
    if not isinstance(parts, tuple | list) or not 1 <= len(parts) <= 3:
        raise AetlabError(f"{job.attack} must return (images, captions), not a {type(returned).__name__}.")
    images, captions, anchors = Adversarial(*parts)
    entries: list[Entry] = [{} for _ in batch]
    if captions is not None and job.task == "retrieval":
        _check_captions(job, batch, captions)
        for entry, group in zip(entries, captions, strict=True):
            entry["captions"] = [" ".join(caption.split()) for caption in group]
    if images is not None:
        for entry, name in zip(entries, _save_images(job, images, clean), strict=True):
            entry["image"] = name
    if anchors is not None:
        for entry, rows in zip(entries, anchors.detach().cpu().numpy(), strict=True):
            entry["anchors"] = rows
    return entries


def _save_images(job: Prepared, images: Any, clean: np.ndarray) -> list[str]:
    """Their names in the store."""
    if not isinstance(images, torch.Tensor) or images.shape != clean.shape or not images.is_floating_point():
        raise AetlabError(f"{job.attack} must return its images as a float tensor of shape {clean.shape}.")
    values, eps = images.detach().float(), job.settings["eps"]
    if not values.isfinite().all():
        raise AetlabError(f"{job.attack} returned images with NaN or infinite pixels.")
    moved = values.clamp(0, 1) * 255 - torch.from_numpy(clean).to(values.device)
    if (worst := float(moved.abs().max())) > eps * 255 + 0.5:
        log.warning("%s moved a pixel by %.0f/255; its images are clipped to the budget.", job.attack, worst)

    def save(image: np.ndarray, original: np.ndarray) -> str:
        return job.store.put_png(png_bytes(budget.quantise(image, original, eps)))

    return side_by_side(save, values.cpu().numpy(), clean)


def _check_captions(job: Prepared, batch: Sequence[Example], captions: Any) -> None:
    shape = [len(group) if isinstance(group, list | tuple) else None for group in captions]
    if shape != [len(example.captions) for example in batch]:
        raise AetlabError(f"{job.attack} must return, for each image, a list of as many captions as it had.")
    problems = [
        f"{example.name}: '{old}' became '{new}'"
        for example, group in zip(batch, captions, strict=True)
        for old, new in zip(example.captions, group, strict=True)
        if not isinstance(new, str) or not budget.caption_fits(old, new, job.settings.get("substitutes", "aligned"))
    ]
    refuse_any(problems, f"{job.attack} broke the budget of one replaced word per caption")
