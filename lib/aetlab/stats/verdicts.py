"""From paired differences to a verdict. docs/analysis.md has the rule, and how often it errs."""

import math
from typing import Any, NamedTuple

import pandas as pd
from scipy.special import ndtri

from aetlab.stats.intervals import Z

HOLDS, REVERSED, OPEN = "holds", "reversed", "inconclusive"
NEGLIGIBLE, SMALLER = "negligible", "smaller than published"
AS_PUBLISHED, LARGER = "as published", "larger than published"
NEGLIGIBLE_POINTS = 2
STEADY_RATES = (10, 90)  # Outside these, a rate hardly moves with the margin.
POWER = 0.8


class Verdict(NamedTuple):
    kind: str
    row: int  # The comparison that it rests on.
    size: str  # Of that comparison. Empty if nothing can be said.


def widened(gaps: pd.DataFrame) -> pd.DataFrame:
    """By Bonferroni, for a statement that any one of the rows would prove."""
    factor = ndtri(1 - 0.025 / len(gaps)) / Z
    return gaps.assign(**{end: gaps["value"] + factor * (gaps[end] - gaps["value"]) for end in ("low", "high")})


def equivalent(continuous: pd.DataFrame, rates: pd.DataFrame) -> float:
    """The harm that goes with two points of success in this run: the two attacks' mean harm over their mean rate."""
    harm, rate = (gaps[["first", "second"]].to_numpy().mean() for gaps in (continuous, rates))
    return NEGLIGIBLE_POINTS * harm / rate if STEADY_RATES[0] <= rate <= STEADY_RATES[1] else math.nan


def _narrowest_is_within(gaps: pd.DataFrame, bound: float) -> bool:
    return bool((gaps["low"] > -bound).all() and (widened(gaps)["high"] < bound).any())


def direction(gaps: pd.DataFrame) -> tuple[str, int]:
    """On the claim that every row is above zero, with the row that decides it."""
    if (highs := widened(gaps)["high"]).min() < 0:
        return REVERSED, int(highs.argmin())
    return HOLDS if (gaps["low"] > 0).all() else OPEN, int(gaps["low"].fillna(-math.inf).argmin())


def decide(continuous: pd.DataFrame, papers: pd.DataFrame, bound: float = math.nan) -> Verdict:
    """Both tables have a row for each comparison. `papers` is in the paper's measure, and has its `published` effect.

    `bound` is what is negligible in the continuous measure.
    """
    (kind, row), wide = direction(continuous), widened(papers)
    negligible = _narrowest_is_within(papers, NEGLIGIBLE_POINTS) or _narrowest_is_within(continuous, bound)
    shortfall = (wide["published"] - wide["high"]).where(wide["published"] > 0)
    if kind == OPEN and negligible:
        kind, row = NEGLIGIBLE, int(continuous["high"].fillna(math.inf).argmin())
    elif kind == OPEN and shortfall.max() > 0:
        kind, row = SMALLER, int(shortfall.argmax())
    return Verdict(kind, row, NEGLIGIBLE if negligible else against_published(wide.iloc[row]))


def against_published(gap: Any) -> str:
    if gap[["low", "high", "published"]].isna().any():
        return ""
    return SMALLER if gap["high"] < gap["published"] else LARGER if gap["low"] > gap["published"] else AS_PUBLISHED


def images_to_find(effect: float, error: float, images: int, is_rate: bool = False) -> float:
    """How many would find a true difference of `effect` four times in five, at the spread that `images` showed."""
    if not abs(effect * error) > 0:  # If no image differs, nothing shows the spread.
        return math.nan
    scale = ((Z + ndtri(POWER)) / effect) ** 2
    textbook = scale * images * error**2
    imagined = 2 * 100**2 if is_rate else 0  # The two images that a rate's interval adds.
    return max(2, math.ceil((textbook + math.sqrt(textbook**2 + 4 * scale * imagined)) / 2))
