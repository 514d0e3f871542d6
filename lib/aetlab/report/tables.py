"""Estimates as tables for the terminal, for notebooks, for spreadsheets and for LaTeX."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from aetlab.report import latex
from aetlab.stats.measures import metric_of
from aetlab.support.files import write_whole
from aetlab.tasks import captioning

ROWS_UNFOLDED = 12
_ESTIMATE = re.compile(r"(?<=\d) (\[[-+\d., ]+\] n=\d+)(?:$| (?=\(published))")  # Not within a sentence.


def metric_title(metric: str) -> str:
    return metric_of(metric).title


def cell(row: Any, signed: bool = False) -> str:
    """`value [low, high] n=…`, from anything with those attributes."""
    if pd.isna(row.value):
        return "not computed" if row.metric in (*captioning.METRICS, "likelihood") else "none right when clean (n=0)"
    digits, sign = metric_of(row.metric).digits, "+" if signed else ""
    value, low, high = (f"{x:{sign}z.{digits}f}" for x in (row.value, row.low, row.high))
    theirs = "" if pd.isna(getattr(row, "published", None)) else f" (published: {row.published:.2f})"
    return f"{value}{'' if pd.isna(row.low) else f' [{low}, {high}]'} n={row.n}{theirs}"


def grid(estimates: pd.DataFrame, rows: Sequence[str], columns: Sequence[str] = ("metric",)) -> pd.DataFrame:
    """Long estimates as a grid of formatted cells, in the order that they came."""
    cells = estimates.assign(
        cell=[cell(row, signed="first" in estimates) for row in estimates.itertuples()],
        metric=estimates["metric"].map(metric_title),
    )
    wide = cells.pivot_table("cell", list(rows), list(columns), aggfunc="first", fill_value="", sort=False)
    return wide.rename_axis(columns=[None] * len(columns))


def inert(markup: str) -> str:
    """Keeps MathJax from reading the dollar signs in users' text."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = frame.select_dtypes(exclude=["number", "bool"])
    safe = text.replace(r"^(?=[=@\t\r]|[+-](?![\d.]+( \[[-+\d., ]+\])?( n=\d+)?$))", "'", regex=True)
    write_whole(path, frame.assign(**{str(k): safe[k] for k in safe}).to_csv(index=False, float_format="%.6g"))


def _flat(shown: pd.DataFrame) -> pd.DataFrame:
    """As text, with one label for each row. The caption names a source or a set that all rows share."""
    levels = shown.index.to_frame(index=False)
    kept = [name for name in levels if name not in ("source", "data") or levels[name].nunique() > 1] or list(levels)
    names = " / ".join(name for name in kept if isinstance(name, str) and name != "origin")
    labels = [" / ".join(str(row[name]) for name in kept if name != "origin") for row in levels.to_dict("records")]
    if "origin" in kept:
        marks = ["" if each.startswith("in ") else f" ({each})" for each in levels["origin"]]
        labels = [label + mark for label, mark in zip(labels, marks, strict=True)]
    return shown.astype(object).fillna("").map(str).set_axis(pd.Index(labels, name=names))


def _html(flat: pd.DataFrame) -> str:
    lines = []
    for depth, headings in enumerate(latex.heading_rows(flat.columns), 1):
        corner = flat.index.name if depth == flat.columns.nlevels else ""
        cells = "".join(f'<th colspan="{span}">{html.escape(name)}</th>' for name, span in headings)
        lines.append(f"<tr><th>{html.escape(str(corner))}</th>{cells}</tr>")
    # The interval and n go under their value, in small type, so that wide tables fit the page.
    under = r'<small style="display:block;white-space:nowrap">\1</small>'
    rows = []
    for label, *row in flat.itertuples():
        cells = "".join(f"<td>{_ESTIMATE.sub(under, html.escape(each))}</td>" for each in row)
        rows.append(f"<tr><th>{html.escape(label)}</th>{cells}</tr>")
    return f'<div class="wide"><table><thead>{"".join(lines)}</thead><tbody>{"".join(rows)}</tbody></table></div>'


@dataclass(frozen=True)
class Table:
    shown: pd.DataFrame
    caption: str
    data: pd.DataFrame | None = None  # The numbers behind the formatted cells, for the CSV file.
    folded: bool = False  # A long one is anyway.
    why_empty: str = "There was nothing to put in it."
    file: str = ""  # Where its notebook finds the saved copies, without their suffix.
    compact: str | None = None  # LaTeX in the papers' form, in place of every cell.

    def __repr__(self) -> str:
        return f"{self.caption}\n\n{self.why_empty if self.shown.empty else self.shown.to_string()}"

    def _repr_html_(self) -> str:
        file = html.escape(quote(self.file))
        title, *rest = re.split(r"(?<!Fig)\. ", html.escape(self.caption), maxsplit=1)
        links = f' <a href="{file}.csv">CSV</a> · <a href="{file}.tex">LaTeX</a>' if file else ""
        anchor = f' id="table-{file.rpartition("/")[2][3:]}"' if file else ""
        body = _html(_flat(self.shown)) if len(self.shown) else f"This table is empty. {html.escape(self.why_empty)}"
        opening = "<details>" if self.folded or len(self.shown) > ROWS_UNFOLDED else "<details open>"
        caption = f'<p class="caption"{anchor}>{"".join(rest)}{links}</p>'
        return inert(f"{opening}<summary>Table: {title.removesuffix('.')}</summary>{caption}{body}</details>")

    def to_latex(self, name: str = "") -> str:
        """Table environments that fit the page. They need the booktabs and graphicx packages."""
        if self.compact:
            return self.compact
        flat = pd.DataFrame({"": [self.why_empty]}, pd.Index([""], name="")) if self.shown.empty else _flat(self.shown)
        return latex.tables(flat, self.caption, name)

    def save(self, folder: Path, name: str) -> None:
        write_csv(self.shown.reset_index() if self.data is None else self.data, folder / f"{name}.csv")
        write_whole(folder / f"{name}.tex", self.to_latex(name))
