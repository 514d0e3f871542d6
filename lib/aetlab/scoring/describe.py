"""What an image-to-text model says of photos. Replies are stored, so nothing is generated or paid for twice."""

import functools
import logging
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from PIL.Image import Image

from aetlab.compute.batches import in_batches
from aetlab.compute.filling import fill
from aetlab.data.images import Photo, pixels, png_bytes
from aetlab.models.hosted import RETRIES, Hosted
from aetlab.models.loading import load_describer
from aetlab.models.model import Model
from aetlab.models.names import is_hosted
from aetlab.store.entries import Entry, Store
from aetlab.store.keys import decoding, key, key_within
from aetlab.support import places
from aetlab.support.progress import progress
from aetlab.tasks.description import status_of

REQUESTS_AT_ONCE = 4
PHOTOS_PER_TASK = 128

log = logging.getLogger(__name__)


def describe(name: str, photos: Sequence[Photo], prompt: str, most_tokens: int, store: Store) -> list[tuple[str, str]]:
    """Each photo's status and text."""
    replies = (
        _hosted(Hosted(name), photos, prompt)
        if is_hosted(name)
        else _local(load_describer(name), photos, prompt, most_tokens, store)
    )
    return [(status_of(reply["status"], reply["text"]), reply["text"]) for reply in replies]


def generation_batch(model: Model) -> int:
    return 8 if model.device.type == "cpu" else 32


def _local(model: Model, photos: Sequence[Photo], prompt: str, most_tokens: int, store: Store) -> list[Entry]:
    shared = key(_generate, model, decoding(photos), prompt, most_tokens)
    keys = [key_within(shared, photo.digest) for photo in photos]
    work, wanted = functools.partial(_generate, model, prompt, most_tokens, store), dict(zip(keys, photos, strict=True))
    found = fill(store, "replies", wanted, work, PHOTOS_PER_TASK, f"{model.name}: describing", "image")
    return [found[each] for each in keys]


def _generate(
    model: Model, prompt: str, most_tokens: int, store: Store, items: Sequence[tuple[str, Photo]]
) -> Iterator[int]:
    def handle(rows: range, images: Sequence[Image]) -> None:
        for row, text in zip(rows, model.describe(images, prompt, most_tokens), strict=True):
            store.put("replies", items[row][0], {"status": "reply", "text": text})

    photos = [photo for _, photo in items]  # Not stacked, since sources differ in size.
    return in_batches(model, photos, generation_batch(model), handle, lambda batch: [each.open() for each in batch])


def likelihoods(
    name: str, photos: Sequence[Photo], captions: Sequence[Sequence[str]], prompt: str, store: Store
) -> list[float]:
    """Of each photo's own captions. A hosted model does not tell."""
    if is_hosted(name):
        return [math.nan] * len(photos)
    model, items = load_describer(name), list(zip(photos, captions, strict=True))
    shared = key(_weigh, model, decoding(photos), prompt)
    keys = [key_within(shared, photo.digest, texts) for photo, texts in items]
    work, wanted = functools.partial(_weigh, model, prompt, store), dict(zip(keys, items, strict=True))
    found = fill(store, "likelihoods", wanted, work, PHOTOS_PER_TASK, f"{model.name}: true captions", "image")
    return [found[each]["likelihood"] for each in keys]


def _weigh(
    model: Model, prompt: str, store: Store, items: Sequence[tuple[str, tuple[Photo, Sequence[str]]]]
) -> Iterator[int]:
    for name, (photo, captions) in items:
        with model.fast():
            store.put("likelihoods", name, {"likelihood": model.module.likelihood(photo.open(), prompt, captions)})
        yield 1


def _is_final(reply: Entry) -> bool:
    """The others are worth another try on the next run."""
    return reply["status"] in ("refusal", "empty") or (reply["status"] == "reply" and bool(reply["text"].strip()))


def _hosted(model: Hosted, photos: Sequence[Photo], prompt: str) -> list[Entry]:
    store, by_digest = Store(places.paid_replies()), {photo.digest: photo for photo in photos}
    # Paid replies must outlive every version of our code, so none of it is in their keys.
    keys = {name: key_within(model.identity, name, prompt) for name in by_digest}
    stored = {name: store.get("replies", each) for name, each in keys.items()}
    replies = {name: entry for name, entry in stored.items() if entry and _is_final(entry)}
    missing = [name for name in keys if name not in replies]

    def ask(name: str) -> None:
        status, text = model.ask(png_bytes(pixels([by_digest[name]])[0]), prompt)
        replies[name] = {"status": status, "text": text}
        if _is_final(replies[name]):
            store.put("replies", keys[name], replies[name])

    if missing:
        message = "%s: making %d requests, each retried up to %d times if it fails. %d replies are already stored."
        log.warning(message, model.name, len(missing), RETRIES, len(replies))
        ask(missing[0])  # Alone, so that a wrong key or model name costs one request.
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool, progress(model.name, len(missing), "request", done=1) as bar:
            for _ in pool.map(ask, missing[1:]):
                bar.update()
    return [replies[photo.digest] for photo in photos]
