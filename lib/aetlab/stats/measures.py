"""Every metric, in one table.

A name is `[tr_|ir_]KIND[_image_only|_text_only][@k]`, where KIND is in the table. Any other name is the plain mean
of the column of that name.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from aetlab.support.errors import AetlabError

_NAME = re.compile(r"(?:(tr|ir)_)?(.*?)(?:_(image_only|text_only))?(?:@(\d+))?", re.DOTALL)


@dataclass(frozen=True)
class Metric:
    title: str
    unit: str = ""
    scale: float = 1
    digits: int = 2
    limits: tuple[float, float] | None = None  # Before scaling.
    is_rate: bool = False
    # Of (queries, the condition, k), with NaN for a query that does not count. None reads the column of its name.
    outcome: Callable[[pd.DataFrame, str, int], Any] | None = None


def _fooled(queries: pd.DataFrame, condition: str, k: int) -> np.ndarray:
    return np.where(queries["rank_clean"] <= k, queries[f"rank_{condition}"] > k, np.nan)


def _rate(title: str, outcome: Any = None) -> Metric:
    return Metric(title, "%", 100, 1, is_rate=True, outcome=outcome)


def _score(title: str, most: float = 1) -> Metric:
    return Metric(title, "× 100", 100, 1, (0, most))


METRICS = {
    "asr": _rate("ASR", _fooled),
    "robust": _rate("robust accuracy"),
    "clean": _rate("clean accuracy", lambda queries, _, k: queries["rank_clean"] <= k),
    "accuracy": _rate("accuracy"),
    "margin_drop": Metric(
        "margin drop", "cosine × 100", 100, outcome=lambda q, condition, _: q["margin_clean"] - q[f"margin_{condition}"]
    ),
    "loss_rise": Metric("rise in loss", "nats", outcome=lambda q, *_: q["loss_both"] - q["loss_clean"]),
    "alpha": Metric("alpha", "% of white box", 100, 1),
    "likelihood": Metric("log-likelihood", "nats per token", digits=3),
    "bleu4": _score("BLEU-4"),
    "meteor": _score("METEOR"),
    "rouge_l": _score("ROUGE-L"),
    "cider": _score("CIDEr", most=10),
    "spice": _score("SPICE"),
    "iou": _score("IoU"),
    "chance": _score("chance"),
    "psnr": Metric("PSNR (dB)", digits=1),
    "ssim": Metric("SSIM", limits=(-1, 1)),
}
_KINDS = ("asr", "asr_image_only", "asr_text_only", "clean")
RETRIEVAL_RATES = tuple(f"{way}_{kind}@{k}" for kind in _KINDS for way in ("tr", "ir") for k in (1, 5, 10))
RETRIEVAL_MARGINS = tuple(
    f"{way}_margin_drop{part}" for part in ("", "_image_only", "_text_only") for way in ("tr", "ir")
)


def standard_metrics(queries: pd.DataFrame) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The rates and the continuous measures that suit these queries."""
    return (("asr", "clean"), ("loss_rise",)) if "loss_clean" in queries else (RETRIEVAL_RATES, RETRIEVAL_MARGINS)


def _parsed(name: str) -> Any:
    parts: Any = _NAME.fullmatch(name)
    return parts.groups()


def metric_of(name: str) -> Metric:
    """With the title of this very name."""
    direction, kind, condition, k = _parsed(name)
    if kind not in METRICS:
        return Metric(name)
    title = METRICS[kind].title
    if k:
        title = f"clean R@{k}" if kind == "clean" else f"{title}@{k}"
    if direction:
        title = f"{direction.upper()} {title}"
    if condition:
        title = f"{title}, {condition.replace('_', ' ')}"
    return replace(METRICS[kind], title=title)


def values(queries: pd.DataFrame, name: str) -> np.ndarray:
    """NaN for a query that does not count."""
    if name in queries:
        return queries[name].astype(float).to_numpy()
    direction, _, condition, k = _parsed(name)
    if (outcome := metric_of(name).outcome) is None:
        raise AetlabError(f"Unknown metric '{name}'. Examples: tr_asr@1, ir_clean@5, asr@1, margin_drop.")
    found = np.asarray(outcome(queries, condition or "both", int(k or 1)), float)
    return np.where(queries["direction"] == direction, found, np.nan) if direction else found
