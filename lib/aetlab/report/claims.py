"""Verdicts on the papers' claims, computed from paired differences."""

import fnmatch
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from aetlab.report import published
from aetlab.report.tables import cell, metric_title
from aetlab.stats import verdicts
from aetlab.stats.intervals import Z
from aetlab.stats.measures import metric_of
from aetlab.stats.metrics import differences, summarise, transferred
from aetlab.stats.verdicts import HOLDS, NEGLIGIBLE, OPEN, REVERSED, SMALLER

FAILS, TOO_SMALL, NOT_RUN = "does not hold", "none at this size", "not run"  # Only a formula can fail.
CONTROL = "positive control"  # The variant that shows whether a study can see harm at all.
NUMBERS = ("value", "low", "high", "n", "published")  # Of a verdict's row, for charts and sentences.
DECIDING = ("deciding value", "deciding low", "deciding high", "negligible within")
_COUNTED = {
    HOLDS: ("holds", "hold"),
    REVERSED: ("is reversed", "are reversed"),
    FAILS: ("does not hold", "do not hold"),
    NEGLIGIBLE: ("is negligible", "are negligible"),
    SMALLER: ("is smaller than published", "are smaller than published"),
    OPEN: ("is inconclusive", "are inconclusive"),
    TOO_SMALL: ("gets no verdict from so small a run", "get no verdict from so small a run"),
    NOT_RUN: ("was not run", "were not run"),
}
Variants = Mapping[Any, pd.DataFrame]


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
    interval = f"{low} to {high}, n={row['n']:.0f}"
    ours = f"We measure {what}{value} in {row['measure']} ({interval}) from {row['sources']}{theirs}."
    deciding = f"It is judged by {row['decided by']}." if row["decided by"] else ""
    says_more = row.get("size") in (NEGLIGIBLE, SMALLER, verdicts.LARGER) and not verdict.startswith(row["size"])
    size = f"The difference is {row['size']}." if says_more else ""
    return " ".join(filter(None, [said, size, ours, deciding, row["note"]]))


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


def named_by(claims: Sequence[Mapping[str, Any]], queries: pd.DataFrame) -> pd.DataFrame:
    """The rows of the variants that these claims, or their controls, compare."""
    comparisons = [*claims, *(claim["control"] for claim in claims if "control" in claim)]
    patterns = [name for each in comparisons for side in ("better", "than", "variants") for name in each.get(side, ())]
    return queries[queries["variant"].isin([name for name in queries["variant"].unique() if _matches(name, patterns)])]


def _gaps(variants: Variants, pairs: Sequence[tuple[str, str]], metric: str) -> pd.DataFrame:
    return pd.concat([differences(variants[a], variants[b], [metric], by=()) for a, b in pairs], ignore_index=True)


def _signed(gaps: pd.DataFrame, row: int = 0) -> str:
    return cell(next(gaps.drop(columns="published", errors="ignore")[row:].itertuples()), signed=True)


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
    if continuous in queries and queries[continuous].isna().all():  # A hosted model gives no likelihood.
        continuous = metric
    deciding = _gaps(variants, pairs, continuous)
    papers = deciding if continuous == metric else _gaps(variants, pairs, metric)
    papers = papers.assign(published=[published_gap(claim, *pair) for pair in pairs])
    # Only harms start from zero as a success rate does, so only they have an equivalent.
    is_harm = metric.startswith("asr") and continuous in ("margin_drop", "loss_rise")
    bound = verdicts.equivalent(deciding, papers) if is_harm else math.nan
    kind, row, size = verdicts.decide(deciding, papers, bound)
    pair, gap, decider = pairs[row], papers.iloc[row], deciding.iloc[row]
    is_blind, control = _control(claim, variants, continuous)
    if is_blind and kind in (NEGLIGIBLE, SMALLER):
        kind, size = OPEN, ""
    is_rate = metric_of(continuous).is_rate
    needed = verdicts.images_to_find(decider["value"], decider["error"], decider["images"], is_rate)
    notes = [_too_few(decider["images"], needed) if kind == OPEN and not is_blind else "", control]
    if kind == SMALLER and len(pairs) > 1:  # The row that is shown may well lead, where others do not.
        unproven = [" − ".join(each) for each, low in zip(pairs, deciding["low"], strict=True) if not low > 0]
        notes.append(f"Shown is {' − '.join(pair)}. No lead is established in {', '.join(unproven)}.")
    which = "furthest below the paper," if kind == SMALLER else "closest"
    if absent := _absent([*claim["better"], *claim["than"]], variants):
        kind, notes = kind if kind == REVERSED else OPEN, [absent, *notes]
    notes += [_parts(claim["parts"], variants, pair)] if "parts" in claim else []
    return {
        "comparison": " − ".join(pair) + (f" ({which} of {len(pairs)})" if len(pairs) > 1 else ""),
        "decided by": "" if continuous == metric else f"{metric_title(continuous)} {_signed(deciding, row)}",
        "measure": metric_title(metric),
        "ours": _signed(papers, row),
        "paper": "" if math.isnan(gap["published"]) else f"{gap['published']:+.2f}",
        "verdict": kind,
        "size": size,
        "by source": _by_source(variants, pair, [continuous, metric]),
        "note": " ".join(filter(None, notes)),
        "images to settle": needed,
        **gap[list(NUMBERS)],
        **dict(zip(DECIDING, [*decider[["value", "low", "high"]], bound], strict=True)),
    }


def _absent(named: Sequence[str], variants: Collection[str]) -> str:
    """A claim is about all that it names. Some of them can reverse it, and cannot settle it in any other way."""
    absent = [name for name in named if not any(fnmatch.fnmatchcase(variant, name) for variant in variants)]
    return f"It also needs {', '.join(absent)}, which this run does not have." if absent else ""


def _too_few(images: int, needed: float) -> str:
    more = f": a difference as large as ours would take about {needed:,.0f}" if needed > images else ""
    return f"{images} images cannot settle it{more}."


def _control(claim: Mapping[str, Any], variants: Variants, measure: str) -> tuple[bool, str]:
    """Whether the study missed the harm of a strong attack, and that in words."""
    if "control" not in claim:
        return False, ""
    if not (pairs := _pairs(claim["control"], variants)):
        return False, "No positive control ran."
    harm = _gaps(variants, pairs, measure)
    found = f"the {CONTROL}'s harm ({metric_title(measure)} {_signed(harm)})"
    if harm["low"][0] > 0:
        return False, f"The study detects {found}."
    return True, f"The study misses {found}, so it may be blind."


def _by_source(variants: Variants, pair: tuple[str, str], metrics: Sequence[str]) -> str:
    if variants[pair[0]]["source"].nunique() < 2:
        return ""
    gaps = differences(variants[pair[0]], variants[pair[1]], list(dict.fromkeys(metrics)), by=["source"])
    gaps["said"] = [f"{metric_title(each.metric)} {cell(each, signed=True)}" for each in gaps.itertuples()]
    said = gaps.groupby("source", sort=False)["said"].agg(", ".join)
    return "; ".join(f"{source}: {text}" for source, text in said.items())


def _parts(parts: Mapping[str, str], variants: Variants, pair: tuple[str, str]) -> str:
    """Which term of a ratio makes the difference."""
    top, bottom = (_gaps(variants, [pair], parts[term]) for term in ("numerator", "denominator"))
    causes = {"more transfer": top["low"][0] > 0, "a weaker white box": bottom["high"][0] < 0}
    found = " and ".join(cause for cause, shown in causes.items() if shown)
    terms = f"the {parts['numerator']} differs by {_signed(top)}, and the {parts['denominator']} by {_signed(bottom)}"
    return f"The lead comes from {found}: {terms}." if found else f"Neither term shows a lead: {terms}."


def _matches(variant: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(variant, pattern) for pattern in patterns)


def _judge_floor(claim: Mapping[str, Any], queries: pd.DataFrame) -> dict[str, Any] | None:
    """That white-box success is above a floor."""
    rows = queries[(queries["source"] == queries["target"]) & queries["variant"].isin(claim["variants"])]
    if rows.empty:
        return None
    rates, floor = summarise(rows, ["asr@1"], by=["variant"]), claim["floor"]
    lowest = list(rates.itertuples())[int(rates["low"].argmin())]
    kind = verdicts.direction(rates[["value", "low", "high"]] - floor)[0]
    needed = math.ceil(Z**2 * floor / (100 - floor))  # If none of them survives.
    note = f"Even with no survivor, so high a floor takes {needed:,} images." if kind == OPEN else ""
    if absent := _absent(claim["variants"], list(rates["variant"])):
        kind, note = kind if kind == REVERSED else OPEN, f"{absent} {note}".strip()
    return {
        "comparison": f"{lowest.variant}, white box (lowest of {len(rates)})",
        "decided by": "",
        "measure": "ASR@1",
        "ours": cell(lowest),
        "paper": as_published(claim),
        "verdict": kind,
        "note": note,
        "images to settle": needed,
        **{name: getattr(lowest, name) for name in NUMBERS[:4]},
    }
