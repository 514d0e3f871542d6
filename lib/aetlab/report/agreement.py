"""Whether two reports' scores agree, as far as another processor or precision lets them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from aetlab.attacks.recipes import ATTACKS, HARNESS
from aetlab.report import saved
from aetlab.report.captions import task_of
from aetlab.report.tables import Table, metric_title
from aetlab.stats.metrics import outcomes, summarise
from aetlab.support.errors import AetlabError

CLEAN_TOLERANCE = 0.005  # Of the queries. Devices round differently, which can turn a near tie.
# For each measure: a share of the reference, a further share for one image, and the spread that one image adds.
# Sign steps amplify rounding, so two sound runs differ much as two seeds do.
ALLOWED = {
    "asr@1": (0.05, 0, 140),
    "asr": (0.05, 0, 140),
    "margin_drop": (0.1, 0.6, 3),
    "margin_drop_image_only": (0.1, 0.6, 3),
    "loss_rise": (0.1, 0.6, 1.5),
}
_COMPARED = {"retrieval": ["asr@1", "margin_drop", "margin_drop_image_only"], "classification": ["asr", "loss_rise"]}
_MAY_DIFFER = {f"set {name}" for name in HARNESS}
_JOB = ["notebook", "variant", "source", "target"]


class NothingToCompare(AetlabError):
    """The report has no reference, or ran other jobs than that. Neither is a fault of the run."""


def tolerance(metric: str, reference: float, images: int) -> float:
    share, further, spread = ALLOWED[metric]
    return share * abs(reference) + (further * abs(reference) + spread) / max(images, 1) ** 0.5


def _jobs(folder: Path) -> dict[str, saved.Scores]:
    """Captions and boxes are left out, since one changed token can change a whole reply."""
    found = {}
    for name in saved.notebooks_in(folder):
        for scores in saved.read_scores(folder / name):
            if (asked := scores.asked[0])["task"] == "own":
                same = {key: value for key, value in asked.items() if key not in _MAY_DIFFER}
                found[json.dumps([name, same, scores.targets], sort_keys=True)] = scores
    return found


def _has_same_inputs(ours: saved.Scores, theirs: saved.Scores) -> bool:
    return ours.made[0]["data"]["digest"] == theirs.made[0]["data"]["digest"]


def _changed(queries: pd.DataFrame, harm: str) -> int:
    return outcomes(queries, harm).query("abs(outcome) > 1e-4")["image"].nunique()


def _checks(ours: saved.Scores, theirs: saved.Scores) -> Iterator[dict[str, Any]]:
    first, second, attack = ours.queries(), theirs.queries(), ours.asked[0]["attack"]
    metrics = _COMPARED[task_of(first)]
    if attack in ATTACKS and ATTACKS[attack].white_box:  # It stops as soon as it has won, whatever the margin.
        metrics = metrics[:1]
    job = {"notebook": ours.path.parent.name, "variant": attack, "source": ours.made[0]["source"]}
    for (target, direction), rows in second.groupby(["target", "direction"], sort=False):
        same = first[(first["target"] == target) & (first["direction"] == direction)]
        counts = {"first": (same["rank_clean"] == 1).sum(), "second": (rows["rank_clean"] == 1).sum()}
        allowed = int(CLEAN_TOLERANCE * len(rows))
        yield {**job, "target": target, "measure": f"right when clean ({direction})", **counts, "allowed": allowed}
    for harm in {"loss_rise", "margin_drop_image_only"}.intersection(metrics):  # Which tells even on one image.
        counts = {"first": _changed(first, harm), "second": _changed(second, harm)}
        yield {**job, "target": "any", "measure": "images changed", **counts, "allowed": counts["second"] // 2}
    estimates = [summarise(rows, metrics, ["target"]) for rows in (first, second)]
    for row in (
        pd.merge(*estimates, on=["target", "metric"], suffixes=("_first", "")).dropna(subset="value").itertuples()
    ):
        values = {
            "first": row.value_first,
            "second": row.value,
            "allowed": tolerance(row.metric, row.value, row.images),
        }
        yield {**job, "target": row.target, "measure": metric_title(row.metric), **values}


def _shipped_reference(folder: Path) -> str:
    if (profile := saved.profile_of(folder)) not in saved.shipped():
        raise NothingToCompare(f"No reference scores ship for {profile}. Compare it with another report of your own.")
    return profile


def agreement(first: str | Path, second: str | Path | None = None) -> Table:
    """`second` is the reference: by default the scores that ship for `first`'s profile. `.data` has every check."""
    folder = saved.find(first)
    second = second or _shipped_reference(folder)
    ours, theirs = _jobs(folder), _jobs(saved.find(second))
    common = [key for key in ours if key in theirs]
    alike = [key for key in common if _has_same_inputs(ours[key], theirs[key])]
    other_data = sorted({ours[key].made[0]["data"]["name"] for key in common if key not in alike})
    left_out = f" Their files of {', '.join(other_data)} differ, so those jobs are left out." if other_data else ""
    if not alike:
        raise NothingToCompare(
            f"{first} and {second} have no job in common, so nothing is compared. "
            f"Captions, boxes and replies never are.{left_out}"
        )
    checks = pd.DataFrame(check for key in alike for check in _checks(ours[key], theirs[key]))
    checks["agrees"] = (checks["first"] - checks["second"]).abs() <= checks["allowed"]
    failed = checks[~checks["agrees"]]
    answer = f"DOES NOT AGREE with {second}: {len(failed)} of" if len(failed) else f"agrees with {second}: all"
    caption = (
        f"{first} {answer} {len(checks)} checks {'fail' if len(failed) else 'pass'}, "
        f"on the {len(alike)} of its {len(ours)} jobs that both have.{left_out}"
    )
    shown = failed.set_index([*_JOB, "measure"])[["first", "second", "allowed"]].astype(float).round(2)
    return Table(shown, caption, checks, why_empty="Clean counts match, and every rate and harm is within tolerance.")
