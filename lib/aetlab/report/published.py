"""The papers' numbers and claims, which are data under params/published."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import yaml

from aetlab.attacks.recipes import ATTACKS, CHANGES
from aetlab.models.names import NAMED, tuned_for
from aetlab.report.tables import Table, metric_title
from aetlab.support import places
from aetlab.support.files import read_text

PAPERS = {"retrieval": "sa-aet", "classification": "fapa"}
PAPERS_OWN = "in the papers"
_TODAYS_LIBRARIES = "resizing and word swaps as today's libraries do them, not as the authors' older ones did"
_IN_WORDS = {
    "eps": "ε = {ours} instead of {theirs}",
    "steps": "{ours} steps instead of {theirs}",
    "step_size": "a step size of {ours} instead of {theirs}",
    "substitutes": "the {ours} word swap instead of the released one",
    "antialias": _TODAYS_LIBRARIES,
    "sep_token": _TODAYS_LIBRARIES,
    "baseline": "“clean” is the crop that the attack started from, not the whole photo",
    "precision": "{ours} arithmetic in the attack, for speed",
    "foreground_model": "the foreground from {ours} instead of {theirs}",
}


@functools.cache
def paper(task: str = "retrieval") -> dict[str, Any]:
    return yaml.safe_load(read_text(places.shipped("params") / "published" / f"{PAPERS[task]}.yaml"))


@functools.cache
def cells() -> pd.DataFrame:
    """Tables I to IV of the SA-AET paper, a row for each printed number."""
    wide = pd.read_csv(places.shipped("params") / "published" / "sa-aet-tables.csv", keep_default_na=False)
    long = wide.melt(["table", "data", "source", "variant", "flag"], var_name="column", value_name="published")
    long[["target", "direction"]] = long.pop("column").str.split(expand=True)
    return long.assign(metric=long["direction"] + "_asr@1")


def black_box_means(table: str) -> pd.Series:
    """Each variant's published ASR@1, averaged over its black-box cells."""
    if table not in set(cells()["table"]):
        return pd.Series(paper("classification")["means"][table])
    rows = cells().query("table == @table and source != target")
    return rows.groupby("variant", sort=False)["published"].mean()


def beside(estimates: pd.DataFrame) -> pd.DataFrame:
    """Adds `published` where Table III or IV has the very same cell: data, source, attack and target."""
    keys = ["data", "source", "variant", "target", "metric"]
    theirs = cells().query("table in ('III', 'IV')")[[*keys, "published"]]
    for column in ("source", "target"):
        theirs[column] = list(map(tuned_for, theirs[column], theirs["data"], strict=True))
    return estimates.merge(theirs, how="left", on=keys)


def as_printed(table: str) -> Table:
    rows = cells().query("table == @table")
    marked = rows.assign(variant=rows["variant"].where(rows["flag"] == "", rows["variant"] + " †"))
    shown = marked.assign(metric=rows["metric"].map(metric_title), published=rows["published"].map("{:.2f}".format))
    wide = shown.pivot_table("published", ["source", "variant"], ["target", "metric"], "first", sort=False)
    wide = wide.reindex(pd.MultiIndex.from_frame(marked[["source", "variant"]].drop_duplicates()))
    flagged = rows[rows["flag"] != ""].drop_duplicates(["source", "variant"])
    notes = "".join(f" † {row.variant} from {row.source} {row.flag}." for row in flagged.itertuples())
    caption = f"Published, not ours: Table {table} of the SA-AET paper, on {rows['data'].iloc[0]}, in percent.{notes}"
    return Table(wide.rename_axis(columns=[None, None]), caption, rows, folded=True)


def small_table(table: str, columns: Sequence[str] | None = None) -> Table:
    """Table V or VI, as printed."""
    printed = paper()["tables"][table]
    shown = pd.DataFrame.from_dict(printed["rows"], orient="index", columns=printed["columns"]).rename_axis("variant")
    caption = f"Published, not ours: Table {table} of the SA-AET paper. {printed['about']}"
    return Table(shown[list(columns or shown)].astype(str), caption, folded=True)


def origin(attack: str, settings: Mapping[str, Any] | None = None) -> str:
    """An attack with a part of the user's own, or with momentum added, is no longer the papers'."""
    if attack not in ATTACKS or not ATTACKS[attack].in_papers:
        return "not in the papers"
    changed = any((settings or {}).get(key) and not ATTACKS[attack].settings.get(key) for key in CHANGES)
    return "not in the papers" if changed else PAPERS_OWN


def are_papers_models(names: Any, task: str) -> bool:
    return {NAMED.get(name, name) for name in names} <= {NAMED.get(name, name) for name in paper(task)["models"]}


def departures(record: Mapping[str, Any], baseline: str | None, task: str = "", varied: Sequence[str] = ()) -> str:
    """In words, a line for each setting in which a run differs from the paper's, but for those that a study varies."""
    found, assumed = [], paper(record["task"]).get("assumed", ())
    for name, theirs in {**paper(record["task"])["settings"], **paper()["settings_for"].get(task, {})}.items():
        ours = {**record["settings"], "baseline": baseline}.get(name)
        text = f"{ours * 255:g}/255" if name in ("eps", "step_size") and ours is not None else ours
        if ours is not None and text != theirs and name not in varied:
            found.append(
                _IN_WORDS[name].format(ours=text, theirs=f"an assumed {theirs}" if name in assumed else theirs)
            )
    kept, dimensions = record["projection_keeps"] or (0, 0)
    if kept < dimensions - 2:
        found.append("a corpus too small to span the features, which confines the projected attacks")
    return "\n".join(found)


def family(model: str) -> str:
    """FAPA's tables group their targets as ViTs and CNNs. Told from the name."""
    patterns = paper("classification")["families"]
    return next((name for name, pattern in patterns.items() if re.search(pattern, model.lower())), "other")
