"""What other models make of clean and adversarial images: their words, maps and boxes."""

import textwrap
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from aetlab.report import examples, figures
from aetlab.report.tables import Table
from aetlab.tasks.description import STATUSES


def picture_grid(rows: pd.DataFrame, extra_height: float) -> tuple[Figure, list[tuple[Any, Any]]]:
    """A picture for each image and variant, from the first source, seed and target, each with its row."""
    for column in ("source", "seed", "target"):
        rows = rows[rows[column] == rows[column].iloc[0]]
    rows = rows.drop_duplicates(["image", "variant"]).sort_values("image", kind="stable")
    pictures = {name: [photo.open() for photo in part["photo"]] for name, part in rows.groupby("name", sort=False)}
    figure = figures.pictures(dict(pictures), list(rows["variant"].unique()), side=2.4)
    # In inches, since automatic layout lets long text run into pictures of a fixed shape.
    side, above, below = 2.25, 0.7, extra_height + 0.35
    figure.set_layout_engine(None)
    figure.set_figheight(height := above + len(pictures) * (side + extra_height) - extra_height + below)
    margins = {"left": 0.4 / figure.get_figwidth(), "right": 0.99, "top": 1 - above / height, "bottom": below / height}
    figure.subplots_adjust(**margins, wspace=0.05, hspace=extra_height / side)
    figure.suptitle(f"{rows['target'].iloc[0]}, attacked from {rows['source'].iloc[0]}", y=1 - 0.1 / height)
    examples.credit(figure, list(pictures) if rows["data"].iloc[0] == "demo" else [])
    return figure, list(zip(figure.axes, rows.itertuples(), strict=True))


def words(rows: pd.DataFrame) -> Figure:
    """Each image above what the model said of it."""
    figure, panels = picture_grid(rows, extra_height=0.2 + 0.14 * min(rows["text"].str.len().max() / 32 + 1, 11))
    for axes, row in panels:
        said = row.text if row.status == "reply" else f"({row.status}) {row.text}"
        axes.set_xlabel(textwrap.fill(said, 38, max_lines=11, placeholder=" …"), fontsize=8)
    return figure


def statuses(rows: pd.DataFrame) -> Table:
    counts = rows.groupby(["target", "variant"], sort=False)["status"].value_counts().unstack(sort=False)
    shown = counts.reindex(columns=STATUSES).fillna(0).astype(int).rename_axis(columns=None)
    return Table(shown, "How each request ended. Only replies are scored; the rest are never counted as a success.")
