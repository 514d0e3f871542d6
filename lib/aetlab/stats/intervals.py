"""95% intervals with the image as the unit, since an image's captions, targets and seeds rise and fall together."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

Z = float(ndtri(0.975))


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    n: int  # Queries.
    images: int


def _by_image(values: ArrayLike, images: ArrayLike, weights: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """Each image's weighted total and its weight."""
    group = np.unique(np.asarray(images), return_inverse=True)[1]
    each = np.ones(len(group)) if weights is None else np.asarray(weights, float)
    return np.bincount(group, each * np.asarray(values, float)), np.bincount(group, each)


def _mean_and_variance(totals: np.ndarray, sizes: np.ndarray) -> tuple[float, float]:
    mean, count = totals.sum() / sizes.sum(), len(sizes)
    return mean, ((totals - mean * sizes) ** 2).sum() / sizes.sum() ** 2 * count / max(count - 1, 1)


def standard_error(values: ArrayLike, images: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Of the mean, with none of the widening that the intervals have for few images."""
    totals, sizes = _by_image(values, images, weights)
    return float(np.sqrt(_mean_and_variance(totals, sizes)[1])) if len(sizes) > 1 else np.nan


def rate(hits: ArrayLike, images: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
    """Wilson's interval at the effective sample size. With one query per image it is Wilson's own."""
    n = np.size(hits)
    if not n:
        return Estimate(np.nan, 0, 1, 0, 0)
    totals, sizes = _by_image(hits, images, weights)
    share, variance = _mean_and_variance(totals, sizes)
    # At 0% or 100% nothing shows how alike an image's queries are, so assume the worst: wholly alike.
    effective = fewest = sizes.sum() ** 2 / (sizes**2).sum()
    if 1e-12 < share < 1 - 1e-12 and len(sizes) > 1:
        few_images = (Z / stdtrit(len(sizes) - 1, 0.975)) ** 2
        effective = max(fewest, min(share * (1 - share) / max(variance, 1e-12), n) * few_images)
    centre = (share + Z**2 / (2 * effective)) / (1 + Z**2 / effective)
    half = Z * np.sqrt(max(share * (1 - share), 0) / effective + Z**2 / (4 * effective**2)) / (1 + Z**2 / effective)
    share = min(share, 1)
    return Estimate(share, max(0, min(centre - half, share)), min(1, max(centre + half, share)), n, len(sizes))


def mean(values: ArrayLike, images: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
    """Student's interval over images."""
    if not np.size(values):
        return Estimate(np.nan, np.nan, np.nan, 0, 0)
    totals, sizes = _by_image(values, images, weights)
    centre, variance = _mean_and_variance(totals, sizes)
    half = stdtrit(len(sizes) - 1, 0.975) * np.sqrt(variance)
    return Estimate(centre, centre - half, centre + half, np.size(values), len(sizes))


def rate_difference(differences: ArrayLike, images: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
    """For paired hits. As in Bonett and Price (2012), one imagined image each way keeps it from collapsing."""
    if not np.size(differences):
        return Estimate(np.nan, -1, 1, 0, 0)
    totals, sizes = _by_image(differences, images, weights)
    value, typical = totals.sum() / sizes.sum(), sizes.mean()
    centre, variance = _mean_and_variance(np.append(totals, [typical, -typical]), np.append(sizes, [typical] * 2))
    half = Z * np.sqrt(variance)
    low, high = max(-1, min(centre - half, value)), min(1, max(centre + half, value))
    return Estimate(value, low, high, np.size(differences), len(sizes))
