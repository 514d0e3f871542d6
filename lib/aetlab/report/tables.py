"""Estimates as tables for the terminal, for notebooks, for spreadsheets and for LaTeX."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from aetlab.stats.measures import metric_of
from aetlab.support.files import write_whole
from aetlab.tasks import captioning

_LATEX_SYMBOLS = {
    "−": "$-$",
    "×": r"$\times$",
    "ε": r"$\varepsilon$",
    "δ": r"$\delta$",
    "→": r"$\to$",
    "†": r"$\dagger$",
}
_LATEX_SYMBOLS |= {"<": "$<$", ">": "$>$", "|": "$|$", "\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}"}
_LATEX_SYMBOLS |= {"[": "{[}", "]": "{]}", **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"}}


def metric_title(metric: str) -> str:
    return metric_of(metric).title


def cell(row: Any, signed: bool = False) -> str:
    """`value [low, high] n=…`, from anything with those attributes."""
    if pd.isna(row.value):
        return "not computed" if row.metric in captioning.METRICS else "no queries (n=0)"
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


def latex_text(text: object) -> str:
    return str(text).translate(str.maketrans(_LATEX_SYMBOLS))


def inert(markup: str) -> str:
    """Keeps MathJax from reading the dollar signs in users' text."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = frame.select_dtypes(exclude=["number", "bool"])
    safe = text.replace(r"^(?=[=@\t\r]|[+-](?![\d.]+( \[[-+\d., ]+\])?( n=\d+)?$))", "'", regex=True)
    write_whole(path, frame.assign(**{str(k): safe[k] for k in safe}).to_csv(index=False, float_format="%.6g"))


@dataclass(frozen=True)
class Table:
    shown: pd.DataFrame
    caption: str
    data: pd.DataFrame | None = None  # The numbers behind the formatted cells, for the CSV file.

    def __repr__(self) -> str:
        return f"{self.caption}\n\n{self.shown.to_string()}"

    def _repr_html_(self) -> str:
        body = self.shown.to_html(border=0, na_rep="")
        # The interval and n go under their value, in small type, so that wide tables fit the page.
        body = re.sub(
            r"(?<=\d) (\[[-+\d., ]+\] n=\d+) ?", r'<small style="display:block;white-space:nowrap">\1</small>', body
        )
        return inert(f"<p>{html.escape(self.caption)}</p>{body}")

    def to_latex(self) -> str:
        """A table environment that needs the booktabs package."""
        names = {axis: [n and latex_text(n) for n in getattr(self.shown, axis).names] for axis in ("index", "columns")}
        style = self.shown.rename_axis(**names).style.format(latex_text, na_rep="")
        style = style.format_index(latex_text, axis=0).format_index(latex_text, axis=1)
        return style.to_latex(caption=latex_text(self.caption), hrules=True, multirow_align="naive", multicol_align="c")

    def save(self, folder: Path, name: str) -> None:
        write_csv(self.shown.reset_index() if self.data is None else self.data, folder / f"{name}.csv")
        write_whole(folder / f"{name}.tex", self.to_latex())
