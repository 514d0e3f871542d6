"""From per-query scores to rates, margin drops and paired differences. Values are in points out of 100.

A metric is `[tr_|ir_]asr[_image_only|_text_only][@k]`, `[tr_|ir_]clean[@k]` or
`[tr_|ir_]margin_drop[_image_only|_text_only]`, or for classifiers `asr`, `clean` or `loss_rise` (in nats).

Any other name, such as `cider` or `accuracy`, is the mean of the column of that name.
Over several directions, sources or targets, each counts equally, as in the papers' means.
"""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from aetlab.errors import AetlabError
from aetlab.report import intervals
from aetlab.tasks.captioning import CORPUS_METRICS, JACKKNIFE_GROUPS, METRICS

RUN_AND_TARGET = ("source", "attack", "target")
_QUERY = ["target", "direction", "image", "caption"]
_METRIC = re.compile(r"(?:(tr|ir)_)?(asr|clean|margin_drop|loss_rise)(?:_(image_only|text_only))?(?:@(\d+))?")
_RANGES = {**dict.fromkeys((*METRICS, "iou", "chance"), (0, 1)), "cider": (0, 10), "ssim": (-1, 1)}
_KINDS = ("asr", "asr_image_only", "asr_text_only", "clean")
RETRIEVAL_RATES = tuple(f"{way}_{kind}@{k}" for kind in _KINDS for way in ("tr", "ir") for k in (1, 5, 10))
RETRIEVAL_MARGINS = tuple(
    f"{way}_margin_drop{part}" for part in ("", "_image_only", "_text_only") for way in ("tr", "ir")
)


def standard_metrics(queries: pd.DataFrame) -> tuple[Sequence[str], Sequence[str]]:
    """The rates and the continuous measures that suit these queries."""
    return (("asr", "clean"), ("loss_rise",)) if "loss_clean" in queries else (RETRIEVAL_RATES, RETRIEVAL_MARGINS)


def is_rate(metric: str) -> bool:
    return "asr" in metric or "clean" in metric or metric == "accuracy"


def outcomes(queries: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The queries that count towards a metric, each with its `outcome`."""
    values = queries[metric].astype(float).to_numpy() if metric in queries else _derived(queries, metric)
    return queries[[*_QUERY, "source", "seed"]].assign(outcome=values)[~np.isnan(values)]


def _derived(queries: pd.DataFrame, metric: str) -> np.ndarray:
    """NaN for a query that does not count."""
    if not (parts := _METRIC.fullmatch(metric)):
        raise AetlabError(f"Unknown metric '{metric}'. Examples: tr_asr@1, ir_clean@5, asr@1, margin_drop.")
    direction, kind, condition, k = parts[1], parts[2], parts[3] or "both", int(parts[4] or 1)
    if kind == "asr":
        outcome = np.where(queries["rank_clean"] <= k, queries[f"rank_{condition}"] > k, np.nan)
    elif kind == "clean":
        outcome = queries["rank_clean"] <= k
    elif kind == "margin_drop":
        outcome = queries["margin_clean"] - queries[f"margin_{condition}"]
    else:
        outcome = queries["loss_both"] - queries["loss_clean"]
    return np.where(queries["direction"] == direction if direction else True, np.asarray(outcome, float), np.nan)


def _estimate(rows: pd.DataFrame, metric: str, paired: bool = False) -> dict[str, object]:
    weights = 1 / rows.groupby(["source", "target", "direction"])["outcome"].transform("size")
    method = (intervals.rate_difference if paired else intervals.rate) if is_rate(metric) else intervals.mean
    units = rows["image"] % JACKKNIFE_GROUPS if metric in CORPUS_METRICS else rows["image"]
    value, low, high, n, images = method(rows["outcome"], units, weights)
    if metric == "bleu4" and high - low < 1e-3:  # With no four words in common it is zero however you resample.
        low = high = math.nan
    if metric in _RANGES:
        least, most = _RANGES[metric]
        low, high = np.clip([low, high], *((least - most, most - least) if paired else (least, most)))
    scale = 1 if metric in ("loss_rise", "psnr", "ssim") else 100
    return {
        "metric": metric,
        "value": scale * value,
        "low": scale * low,
        "high": scale * high,
        "n": n,
        "images": images,
        **({"error": scale * intervals.standard_error(rows["outcome"], units, weights)} if paired else {}),
    }


def _groups(queries: pd.DataFrame, by: Sequence[str]) -> list[tuple[dict[str, object], pd.DataFrame]]:
    if not by:
        return [({}, queries)]
    return [(dict(zip(by, key, strict=True)), rows) for key, rows in queries.groupby(list(by), sort=False)]


def summarise(queries: pd.DataFrame, metrics: Sequence[str], by: Sequence[str] = RUN_AND_TARGET) -> pd.DataFrame:
    """One row for each group and metric: value, low, high, n (the denominator) and images."""
    rows = [
        {**labels, **_estimate(outcomes(group, metric), metric)}
        for labels, group in _groups(queries, by)
        for metric in metrics
    ]
    return pd.DataFrame(rows, columns=[*by, "metric", *intervals.Estimate._fields])


def differences(
    first: pd.DataFrame, second: pd.DataFrame, metrics: Sequence[str], by: Sequence[str] = ("target",)
) -> pd.DataFrame:
    """First minus second, on the queries that count in both. `by` groups the first. `error` is the standard error."""
    # Two single runs pair up whatever their sources and seeds. Sweeps over several pair like with like.
    keys = [*_QUERY, *(key for key in ("source", "seed") if max(first[key].nunique(), second[key].nunique()) > 1)]
    rows = []
    for labels, group in _groups(first, by):
        for metric in metrics:
            both = outcomes(group, metric).merge(outcomes(second, metric), on=keys, suffixes=("", "_other"))
            means = {
                "first": _estimate(both, metric)["value"],
                "second": _estimate(both.assign(outcome=both["outcome_other"]), metric)["value"],
            }
            gaps = both.assign(outcome=both["outcome"] - both["outcome_other"])
            rows.append({**labels, **_estimate(gaps, metric, paired=True), **means})
    return pd.DataFrame(rows, columns=[*by, "metric", *intervals.Estimate._fields, "error", "first", "second"])


def transferred(queries: pd.DataFrame) -> pd.DataFrame:
    """The black-box queries: those whose target is none of the attack's sources."""
    pairs = zip(queries["source"], queries["target"], strict=True)
    return queries.loc[[target not in source.split(",") for source, target in pairs]]
