"""From per-query scores to estimates and paired differences.

Over several data sets, directions, sources or targets, each counts equally, as in the papers' means.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from aetlab.stats import intervals
from aetlab.stats.measures import metric_of, values
from aetlab.tasks.captioning import CORPUS_METRICS, JACKKNIFE_GROUPS

RUN_AND_TARGET = ("source", "attack", "target")
_QUERY = ["data", "target", "direction", "image", "caption"]


def outcomes(queries: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The queries that count towards a metric, each with its `outcome`."""
    found = values(queries, metric)
    named = queries.assign(data=queries.get("data", ""))  # A single run's queries do not name their set.
    return named[[*_QUERY, "source", "seed"]].assign(outcome=found)[~np.isnan(found)]


def _estimate(rows: pd.DataFrame, name: str, paired: bool = False) -> dict[str, object]:
    metric = metric_of(name)
    weights = 1 / rows.groupby(["data", "source", "target", "direction"])["outcome"].transform("size")
    method = (intervals.rate_difference if paired else intervals.rate) if metric.is_rate else intervals.mean
    numbers = rows["image"] % JACKKNIFE_GROUPS if name in CORPUS_METRICS else rows["image"]
    units = rows.groupby([rows["data"], numbers]).ngroup()
    value, low, high, n, images = method(rows["outcome"], units, weights)
    if name == "bleu4" and high - low < 1e-3:  # With no four words in common it is zero however you resample.
        low = high = math.nan
    if metric.limits:
        least, most = metric.limits
        low, high = np.clip([low, high], *((least - most, most - least) if paired else (least, most)))
    numbers = {"value": value, "low": low, "high": high}
    if paired:
        numbers["error"] = intervals.standard_error(rows["outcome"], units, weights)
    return {"metric": name, **{key: metric.scale * each for key, each in numbers.items()}, "n": n, "images": images}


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
