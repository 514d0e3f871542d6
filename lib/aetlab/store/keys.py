"""Every key of the store is made here, from the code that will run and the values that it is given."""

from collections.abc import Iterable

from aetlab.data.images import Frame, Photo
from aetlab.support.fingerprint import fingerprint
from aetlab.support.hashing import digest
from aetlab.support.libraries import versions


def key(*parts: object) -> str:
    """Of functions, models and settings. Give the function that does the work: all that it reaches is followed."""
    return digest(versions(), fingerprint(*parts))


def decoding(photos: Iterable[Photo] = ()) -> list[type]:
    """The code that turns these photos into pixels. Their digests cover only their files and its settings."""
    kinds = {type(change) for photo in photos for change in photo.changes} | {Photo, Frame}
    return sorted(kinds, key=lambda kind: kind.__name__)


def key_within(shared: str, *values: object) -> str:
    """Of one item of the work that has the key `shared`. It takes plain values, and is much quicker."""
    return digest(shared, *values)
