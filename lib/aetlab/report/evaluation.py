"""A run's scores on its targets, in memory and on disk."""

import json
import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from aetlab.report.tables import Table, grid, write_csv
from aetlab.stats.measures import standard_metrics
from aetlab.stats.metrics import summarise
from aetlab.support.errors import AetlabError
from aetlab.support.files import read_json, write_whole

log = logging.getLogger(__name__)


def _has_scores(folder: Path) -> bool:
    return all((folder / name).is_file() for name in ("queries.csv", "evaluation.json"))


def headline(estimates: pd.DataFrame, caption: str) -> Table:
    """The rank-1 rows of a long table: a line for each target and direction."""
    rows = estimates[~estimates["metric"].str.contains(r"@(?:5|10)|margin_drop_")]
    if not rows["metric"].str.startswith("tr_").any():
        return Table(grid(rows, ["target"]), caption, estimates)
    rows = rows.assign(direction=rows["metric"].str[:2].str.upper(), metric=rows["metric"].str[3:])
    return Table(grid(rows, ["target", "direction"]), caption, estimates)


@dataclass(frozen=True)
class Evaluation:
    queries: pd.DataFrame  # A row for each target and query, with its ranks and similarities.
    record: dict[str, Any]

    @cached_property
    def rates(self) -> pd.DataFrame:
        """What results.csv holds."""
        return summarise(self.queries, standard_metrics(self.queries)[0])

    @cached_property
    def margins(self) -> pd.DataFrame:
        return summarise(self.queries, standard_metrics(self.queries)[1])

    @property
    def title(self) -> str:
        title = "{attack} on {source}".format_map(self.record)
        return f"{title} after {self.record['defence']}" if self.record.get("defence") else title

    @property
    def table(self) -> Table:
        size = "{attacked} of the {gallery} images of {data}".format_map(self.record)
        caption = f"{self.title}, {size}. Percent, 95% interval over images, queries."
        return headline(self.rates, " ".join([caption, *self.record.get("notes", ())]))

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()

    def save(self, folder: Path) -> None:
        """Beside the other targets that the folder has scores for."""
        whole = self._joined_to(Evaluation.read(folder), folder) if _has_scores(folder) else self
        for name, frame in {"queries": whole.queries, "margins": whole.margins, "results": whole.rates}.items():
            write_csv(frame, folder / f"{name}.csv")
        write_whole(folder / "evaluation.json", json.dumps(whole.record, indent=2) + "\n")

    def _joined_to(self, earlier: Evaluation, folder: Path) -> Evaluation:
        others = earlier.queries[~earlier.queries["target"].isin(self.record["targets"])]
        if others.empty:
            return self
        same = ("data_digest", "baseline", "attacked", "pairs_digest")
        if any(earlier.record.get(key, self.record[key]) != self.record[key] for key in same):
            names = ", ".join(others["target"].unique())
            log.warning("%s: the scores on %s had other pairs, data or baseline, and are dropped.", folder, names)
            return self
        record = {**self.record, "targets": earlier.record["targets"] | self.record["targets"]}
        record["notes"] = list(dict.fromkeys([*earlier.record.get("notes", ()), *self.record["notes"]]))
        return Evaluation(pd.concat([others, self.queries], ignore_index=True), record)

    @classmethod
    def read(cls, folder: Path) -> Evaluation:
        if not _has_scores(folder):
            raise AetlabError(f"{folder} has no scores yet. Run `aetlab evaluate {folder} --targets ...` first.")
        labels = dict.fromkeys(("source", "attack", "target", "class", "class_clean", "class_both"), str)
        queries = pd.read_csv(folder / "queries.csv", dtype=labels, keep_default_na=False)
        return cls(queries, read_json(folder / "evaluation.json"))
