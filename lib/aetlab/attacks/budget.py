"""The budget, enforced on what is saved rather than trusted to each attack."""

import math

import numpy as np


def grey_levels(eps: float) -> int:
    return math.floor(eps * 255 + 1e-6)


def quantise(adversarial: np.ndarray, clean: np.ndarray, eps: float) -> np.ndarray:
    """Float images in [0, 1] as the nearest 8-bit ones within eps of the clean 8-bit ones."""
    levels, centre = grey_levels(eps), clean.astype(np.float32)
    return np.rint(adversarial * 255).clip(centre - levels, centre + levels).clip(0, 255).astype(np.uint8)


def distance(image: np.ndarray, clean: np.ndarray) -> int:
    """In grey levels, in L∞."""
    return int(np.abs(image.astype(np.int16) - clean).max())


def difference(clean: str, adversarial: str) -> tuple[list[str], list[str], list[str], list[str]]:
    """The words before the change, those taken out, those put in, and those after."""
    old, new = clean.split(), adversarial.split()
    shortest, start, end = min(len(old), len(new)), 0, 0
    while start < shortest and old[start] == new[start]:
        start += 1
    while end < shortest - start and old[-1 - end] == new[-1 - end]:
        end += 1
    if start + end == len(old) < len(new):  # "boston" became "boston boston": the word itself was replaced.
        start, end = (start - 1, end) if start else (start, end - 1)
    return old[:start], old[start : len(old) - end], new[start : len(new) - end], old[len(old) - end :]


def caption_fits(clean: str, adversarial: str, substitutes: str) -> bool:
    """At most one word is replaced, and by one word. Only `released` may put several in its place."""
    _, removed, added, _ = difference(clean, adversarial)
    if len(removed) != 1:
        return not removed and not added
    return len(added) == 1 or (substitutes == "released" and len(added) > 1)
