"""Runs a job's stages on whichever images the store lacks."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from aetlab.compute.batches import in_batches
from aetlab.compute.executor import executor
from aetlab.data.dataset import Example
from aetlab.data.images import Photo
from aetlab.runs.prepared import Prepared
from aetlab.runs.run import COSTS, Pair
from aetlab.runs.stage import run_stage
from aetlab.store.entries import Entry
from aetlab.support.errors import AetlabError
from aetlab.support.progress import Bar, progress

IMAGES_PER_CPU_TASK, IMAGES_PER_GPU_TASK = 20, 128  # On a cluster.
STANDING_OF = 3  # Of this many images, about one may withstand a white-box attack's first steps.


def craft(job: Prepared, examples: Mapping[int, Example], batch_size: int | None = None) -> list[Pair]:
    """The pairs for these examples, which are keyed by their place in the gallery."""
    pairs = {index: _stored_pair(job, index, example) for index, example in examples.items()}
    missing = [index for index, pair in pairs.items() if pair is None]
    if missing:
        job.do_shared_work()
    work = functools.partial(_attack_images, job, batch_size)
    per_task = batch_size or (IMAGES_PER_CPU_TASK if job.device_type == "cpu" else IMAGES_PER_GPU_TASK)
    title, stored = f"{job.attack} on {job.source.name}", len(pairs) - len(missing)
    with progress(title, len(pairs), "image", stored, is_main=True) as bar, _moved_by_passes(bar, job):
        for done in executor().share_out(work, [examples[index] for index in missing], per_task):
            bar.update(done)
    if missing:
        job.store.refresh("stages", "images")
    pairs.update({index: _stored_pair(job, index, examples[index]) for index in missing})
    if None in pairs.values():
        raise AetlabError(f"Results vanished from {job.store.root} during the run. Run it again.")
    return [pair for pair in pairs.values() if pair]


@contextlib.contextmanager
def _moved_by_passes(bar: Bar, job: Prepared) -> Iterator[None]:
    """So that the bar moves within a batch."""
    members = job.source.members
    share = 1 / max(sum(job.recipe.passes(job.settings)) * len(members), 10)
    for each in members:
        each.passes.listener = lambda count: bar.advance(count * share)
    try:
        yield
    finally:
        for each in members:
            each.passes.listener = None


def batch_size_for(job: Prepared) -> int:
    """Enough images to fill a pass, and to go on filling it when most of them have been broken."""
    return max(1, job.source.images_per_pass // job.views) * (STANDING_OF if job.recipe.white_box else 1)


def _attack_images(job: Prepared, batch_size: int | None, examples: Sequence[Example]) -> Iterator[int]:
    photos, size = [example.photo.framed(job.frame) for example in examples], batch_size or batch_size_for(job)
    return in_batches(
        job.source, photos, size, lambda rows, clean: _attack_batch(job, [examples[r] for r in rows], clean)
    )


def _stored(job: Prepared, key: str) -> Entry | None:
    entry = job.store.get("stages", key)
    return entry if entry and ("image" not in entry or job.store.has_png(entry["image"])) else None


def _stored_pair(job: Prepared, index: int, example: Example) -> Pair | None:
    result: Entry = {"captions": example.captions if job.task == "retrieval" else ()}
    cost = dict.fromkeys(COSTS, 0.0)
    for key in job.keys(example):
        if (entry := _stored(job, key)) is None:
            return None
        result.update(entry)
        cost = {name: total + entry[name] for name, total in cost.items()}
    photo = example.photo.framed(job.frame)
    if "image" in result:
        photo = Photo(job.store.png_path(result["image"]), result["image"], photo.size)
    return Pair(index, photo, tuple(result["captions"]), cost, result["made_by"])


def _attack_batch(job: Prepared, batch: Sequence[Example], clean: np.ndarray) -> None:
    so_far: list[Entry] = [{} for _ in batch]
    for stage, keys in zip(job.stages, zip(*map(job.keys, batch), strict=True), strict=True):
        entries = [_stored(job, key) for key in keys]
        if rows := [row for row, entry in enumerate(entries) if entry is None]:
            fresh = run_stage(job, stage, [batch[row] for row in rows], clean[rows], [so_far[row] for row in rows])
            for row, entry in zip(rows, fresh, strict=True):
                job.store.put("stages", keys[row], entry)
                entries[row] = entry
        so_far = [{**before, **(entry or {})} for before, entry in zip(so_far, entries, strict=True)]
