"""What other models make of clean and adversarial images."""

import pandas as pd

from aetlab.report.examples import Card, Cards, provenance
from aetlab.report.tables import Table
from aetlab.tasks.description import STATUSES


def cards(name: str, rows: pd.DataFrame, marked: str) -> Cards:
    """Each image under each variant, from the first source, seed and target.

    `rows` have a `text`, a `success` that is empty where there is none, and perhaps a `picture` for their photo.
    """
    for column in ("source", "seed", "target"):
        rows = rows[rows[column] == rows[column].iloc[0]]
    rows = rows.drop_duplicates(["image", "variant"])
    groups: list[tuple[str, list[Card], list[tuple[str, str]]]] = []
    for image, part in rows.groupby("name", sort=False):
        row = [
            Card(r.variant, getattr(r, "picture", None) or r.photo.open(), r.text, r.success) for r in part.itertuples()
        ]
        groups.append((str(image), row, []))
    first, attacked = rows.iloc[0], (rows["variant"] != rows["variant"].iloc[0]).sum()
    what = f"{first['target']}, attacked from {first['source']} at ε = {first['eps']}/255."
    tally = f"Marked: {marked}, {(rows['success'] != '').sum()} of {attacked} here."
    return Cards(name, f"{what} {tally} {provenance(first['data'], list(rows['name'].unique()))}", groups)


def replies(rows: pd.DataFrame) -> pd.Series:
    """Their text, with the status of any that is no reply."""
    return rows["text"].where(rows["status"] == "reply", "(" + rows["status"] + ") " + rows["text"])


def statuses(rows: pd.DataFrame) -> Table:
    counts = rows.groupby(["target", "variant"], sort=False)["status"].value_counts().unstack(sort=False)
    shown = counts.reindex(columns=STATUSES).fillna(0).astype(int).rename_axis(columns=None)
    caption = f"How each request ended, at ε = {rows['eps'].iloc[0]}/255. Only replies are scored, or can be a success."
    return Table(shown, caption)
