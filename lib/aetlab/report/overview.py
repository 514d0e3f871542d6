"""A report's front page, from the tables that its other notebooks saved."""

import functools
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from aetlab.report import claims, published
from aetlab.report.tables import Table, cell, metric_title
from aetlab.support import places

NOT_RUN = "not run"


class _Linked(Table):
    def _repr_html_(self) -> str:
        return re.sub(r"<td>(\d\d_\w+)</td>", r'<td><a href="\1.ipynb">\1</a></td>', super()._repr_html_())


class Overview:
    def __init__(self, profile: str) -> None:
        self._profile, self._tables = profile, places.renders(profile) / "tables"

    def _saved(self, name: str, table: Table) -> Table:
        table.save(places.report() / "tables", f"00_{name}")
        return table

    def _read(self, pattern: str, columns: list[str], dtype: type | None = None) -> pd.DataFrame:
        paths = sorted(self._tables.glob(f"{pattern}.csv"))
        tables = [pd.read_csv(path, dtype=dtype).assign(table=path.stem) for path in paths]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)

    @functools.cached_property
    def _verdicts(self) -> pd.DataFrame:
        return self._read("0[1-9]*verdicts", ["claim", "data", "method", "table"], str).fillna("")

    def _rows(self, claim: Mapping[str, Any]) -> list[dict[str, str]]:
        if "formula" in claim:
            found = self._read("02_theorem1", ["formula"]).query("formula == @claim['formula']")
            errors = found.filter(like="error at")
            rows = [
                {"ours": f"relative error {errors.iloc[row, -1]:.0e}", "verdict": found["verdict"].iloc[row]}
                for row in range(len(found))
            ]
        else:
            found = self._verdicts[self._verdicts["claim"] == claims.title(claim)]
            rows = [
                {
                    "what is compared": f"{row.measure}: {row.comparison}"
                    + (f", {row.data}" if len(found) > 1 else ""),
                    "published": row.paper,
                    "ours": row.ours,
                    "verdict": row.verdict,
                }
                for row in found.itertuples()
            ]
        return rows or [{"published": claims.as_published(claim), "verdict": NOT_RUN}]

    def claims(self, task: str) -> Table:
        """Every claim of that task's paper."""
        rows = [
            {"claim": claims.title(claim), **row, "notebook": claim["notebook"]}
            for claim in published.paper(task)["claims"]
            for row in self._rows(claim)
        ]
        columns = ["claim", "what is compared", "published", "ours", "verdict", "notebook"]
        caption = (
            f"Profile {self._profile}. Published figures are the paper's, on its own models and data. "
            "Ours are paired differences in points, with a 95% interval over images and n queries."
        )
        shown = pd.DataFrame(rows, columns=columns, dtype=object).fillna("").set_index("claim")
        return self._saved(f"claims_{published.PAPERS[task]}", _Linked(shown, caption))

    def methods(self) -> Table:
        """The models, data and settings behind each notebook's verdicts."""
        notebooks = {c["notebook"][:2]: c["notebook"] for t in published.PAPERS for c in published.paper(t)["claims"]}
        rows = self._verdicts.drop_duplicates(["table", "method"])
        shown = rows.assign(notebook=[notebooks[name[:2]] for name in rows["table"]]).set_index("table")
        return self._saved("methods", _Linked(shown[["method", "notebook"]], "What each table of verdicts rests on."))

    def _effect(self, table: str, variant: str, against: str) -> str:
        found = self._read(table, ["variant"])
        rows = found[found["variant"] == variant].itertuples()
        values = " ".join(f"{metric_title(row.metric)} from {row.source}: {cell(row, signed=True)}" for row in rows)
        return values and f"{variant} minus {against}. {values}"

    def partings(self, task: str) -> Table:
        """Where that task's paper and its code part, or where the paper is silent."""
        rows = []
        for each in published.paper(task)["partings"]:
            effect = self._effect(**each["measured"]) or NOT_RUN if "measured" in each else "not measured"
            text = {name: each[name] for name in ("paper", "code", "here") if name in each}
            rows.append({**text, "effect": effect, "notebook": each.get("notebook", "")})
        caption = f"Profile {self._profile}. Effects are paired, over black-box targets, with 95% intervals."
        shown = pd.DataFrame(rows).set_index("paper")
        return self._saved(f"partings_{published.PAPERS[task]}", _Linked(shown, caption))
