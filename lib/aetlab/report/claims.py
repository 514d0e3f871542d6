"""Verdicts on the papers' claims, computed from paired differences."""

import fnmatch
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from scipy.special import ndtri

from aetlab.report import published
from aetlab.report.tables import cell, metric_title
from aetlab.stats.intervals import Z
from aetlab.stats.measures import metric_of
from aetlab.stats.metrics import differences, summarise, transferred

HOLDS, FAILS, OPEN = "holds", "does not hold", "inconclusive"
TOO_SMALL, NOT_RUN = "none at this size", "not run"
POWER = 0.8
NUMBERS = ("value", "low", "high", "n", "published")  # Of a verdict's row, for charts and sentences.
_COUNTED = {
    HOLDS: ("holds", "hold"),
    FAILS: ("does not hold", "do not hold"),
    OPEN: ("is inconclusive", "are inconclusive"),
    TOO_SMALL: ("gets no verdict from so small a run", "get no verdict from so small a run"),
    NOT_RUN: ("was not run", "were not run"),
}


def title(claim: Mapping[str, Any]) -> str:
    return f"{claim['claim']} ({claim['where']})"


def kind_of(verdict: str) -> str:
    """Without the models that it is on."""
    return verdict.partition(" on ")[0]


def tally(verdicts: Sequence[str]) -> str:
    counts = Counter(map(kind_of, verdicts))
    parts = [f"{counts[kind]} {words[counts[kind] > 1]}" for kind, words in _COUNTED.items() if counts[kind]]
    if len(counts) == 1 and len(verdicts) > 1:
        which = "Both" if len(verdicts) == 2 else f"All {len(verdicts)}"
        return f"{which} claims {_COUNTED[kind_of(verdicts[0])][1]}."
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
    return f"Of {len(verdicts)} {'claim' if len(verdicts) == 1 else 'claims'}, {listed}."


def sentence(row: Mapping[str, Any]) -> str:
    """A row of verdicts, in plain words."""
    verdict = "no verdict at this size" if row["verdict"] == TOO_SMALL else row["verdict"]
    said = f"{row['claim']}: {verdict}."
    if pd.isna(row.get("value")):
        return f"{said} {row.get('ours', '').capitalize()}{'.' if row.get('ours') else ''}".strip()
    sign, what = ("", "") if row["paper"].startswith("over") else ("+", "a difference of ")
    value, low, high = (f"{row[name]:{sign}z.1f}" for name in ("value", "low", "high"))
    theirs = f"; the paper has {row['paper']}" if row["paper"] else ""
    return f"{said} We measure {what}{value} in {row['measure']} ({low} to {high}, n={row['n']:.0f}){theirs}."


def verdict(gaps: pd.DataFrame) -> str:
    """That every difference is above zero. To refute, one interval must lie below it after Bonferroni's widening."""
    if (gaps["low"] > 0).all():
        return HOLDS
    widening = ndtri(1 - 0.025 / len(gaps)) / Z
    return FAILS if (gaps["value"] + widening * (gaps["high"] - gaps["value"]) < 0).any() else OPEN


def images_to_settle(gap: Any, effect: float) -> float:
    """How many images would find a true difference of `effect` four times in five, at this spread."""
    if not abs(effect * gap.error) > 0:  # If no image differs, nothing shows the spread.
        return math.nan
    scale = ((Z + ndtri(POWER)) / effect) ** 2
    textbook = scale * gap.images * gap.error**2
    imagined = 2 * 100**2 if metric_of(gap.metric).is_rate else 0  # The two images that a rate's interval adds.
    return max(2, math.ceil((textbook + math.sqrt(textbook**2 + 4 * scale * imagined)) / 2))


def published_gap(claim: Mapping[str, Any], first: str, second: str) -> float:
    if "table" not in claim:
        return claim.get("published", math.nan)
    means = published.black_box_means(claim["table"])
    return means.get(first, math.nan) - means.get(second, math.nan)


def as_published(claim: Mapping[str, Any]) -> str:
    """The paper's own figure for a claim, where it prints one: the narrowest of the differences."""
    if "floor" in claim:
        return f"over {claim['floor']}"
    variants = list(published.black_box_means(claim["table"]).index) if "table" in claim else []
    gaps = [published_gap(claim, *pair) for pair in _pairs(claim, variants)] or [claim.get("published", math.nan)]
    return "" if math.isnan(min(gaps)) else f"{min(gaps):+.2f}"


def _pairs(claim: Mapping[str, Any], variants: Iterable[str]) -> list[tuple[str, str]]:
    pairs = itertools.permutations(variants, 2)
    return [(a, b) for a, b in pairs if _matches(a, claim["better"]) and _matches(b, claim["than"])]


def judge(claim: Mapping[str, Any], queries: pd.DataFrame, continuous: str) -> dict[str, Any] | None:
    """A row of the verdict table, or None if the claim's variants were not run."""
    if "formula" in claim:  # Its notebook checks it directly.
        return None
    if "floor" in claim:
        return _judge_floor(claim, queries)
    queries, metric = transferred(queries), claim.get("metric", "asr@1")
    if "family" in claim:
        queries = queries[queries["target"].map(published.family) == claim["family"]]
    variants = dict(list(queries.groupby("variant", sort=False)))
    if not (pairs := _pairs(claim, variants)):
        return None
    gaps = pd.concat([differences(variants[a], variants[b], [metric], by=()) for a, b in pairs], ignore_index=True)
    closest = int(gaps["low"].fillna(-math.inf).argmin())
    (first, second), gap = pairs[closest], list(gaps.itertuples())[closest]
    effect = published_gap(claim, first, second)
    (side,) = differences(variants[first], variants[second], [continuous], by=()).itertuples()
    return {
        "comparison": f"{first} − {second}" + (f" (closest of {len(pairs)})" if len(pairs) > 1 else ""),
        metric_title(continuous): cell(side, signed=True),
        "measure": metric_title(metric),
        "ours": cell(gap, signed=True),
        "paper": "" if math.isnan(effect) else f"{effect:+.2f}",
        "verdict": verdict(gaps),
        "images to settle": images_to_settle(gap, gap.value if math.isnan(effect) else effect),
        **{name: getattr(gap, name) for name in NUMBERS[:4]},
        "published": effect,
    }


def _matches(variant: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(variant, pattern) for pattern in patterns)


def _judge_floor(claim: Mapping[str, Any], queries: pd.DataFrame) -> dict[str, Any] | None:
    """That white-box success is above a floor."""
    rows = queries[(queries["source"] == queries["target"]) & queries["variant"].isin(claim["variants"])]
    if rows.empty:
        return None
    rates, floor = summarise(rows, ["asr@1"], by=["variant"]), claim["floor"]
    lowest = list(rates.itertuples())[int(rates["low"].argmin())]
    return {
        "comparison": f"{lowest.variant}, white box (lowest of {len(rates)})",
        "measure": "ASR@1",
        "ours": cell(lowest),
        "paper": as_published(claim),
        "verdict": verdict(rates[["value", "low", "high"]] - floor),
        "images to settle": math.ceil(Z**2 * floor / (100 - floor)),  # If none of them survives.
        **{name: getattr(lowest, name) for name in NUMBERS[:4]},
    }
