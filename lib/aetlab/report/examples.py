"""Clean and adversarial examples side by side, with their words as text and the attack's successes marked."""

import base64
import html
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from aetlab.attacks.budget import difference, grey_levels
from aetlab.data.embedded import annotations
from aetlab.report import figures
from aetlab.report.pictures import jpeg_bytes
from aetlab.report.tables import inert
from aetlab.runs.run import Pair, Run
from aetlab.stats.metrics import outcomes

SIDE = 224


def names(run: Run) -> list[str]:
    return [Path(run.dataset.examples[pair.index].name).name for pair in run.pairs]


def provenance(data: str, shown: Sequence[str]) -> str:
    """Which set the pictures are from and, for the embedded one, who took them."""
    if data != "demo":
        return f"Pictures from {data}."
    notes = annotations()
    credits = dict.fromkeys(notes["photos"][notes["regions"][name]["photo"]]["credit"] for name in shown)
    return f"Pictures from the embedded demo set, by: {'; '.join(credits)}."


def credit(figure: Figure, run: Run) -> Figure:
    figure.supxlabel(provenance(run.dataset.name, names(run)), fontsize=7, wrap=True)
    return figure


@dataclass(frozen=True)
class Card:
    title: str
    image: Image.Image
    text: str = ""
    success: str = ""  # What the attack achieved here, if anything.


@dataclass(frozen=True)
class Cards:
    """Rows of pictures that wrap on a narrow page. Each row has a name and may have swapped captions below it."""

    name: str
    caption: str
    rows: Sequence[tuple[str, Sequence[Card], Sequence[tuple[str, str]]]]

    def __repr__(self) -> str:
        lines = [self.caption]
        for name, cards, swaps in self.rows:
            lines += [f"{name}, {each.title}: {each.text} {each.success}".strip() for each in cards if each.text]
            lines += [_swap(old, new, "[{} → {}]", escape=False) for old, new in swaps]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        parts = [f'<p class="caption" id="figure-{html.escape(self.name)}">{html.escape(self.caption)}</p>']
        for name, cards, swaps in self.rows:
            parts.append(f'<p><b>{html.escape(name)}</b></p><div style="display:flex;flex-wrap:wrap;gap:12px">')
            parts += [*map(_card, cards), "</div>"]
            parts += [
                f"<div>{_swap(old, new, '<del>{}</del> <mark>{}</mark>', escape=True)}</div>" for old, new in swaps
            ]
        return inert("".join(parts))


def _card(card: Card) -> str:
    source, title = base64.b64encode(jpeg_bytes(card.image.resize((SIDE, SIDE)))).decode(), html.escape(card.title)
    frame = "3px solid #d55e00" if card.success else "3px solid transparent"
    mark = f'<div style="color:#d55e00"><b>✗ {html.escape(card.success)}</b></div>' if card.success else ""
    look = f"width:100%;box-sizing:border-box;border:{frame}"
    picture = f'<img src="data:image/jpeg;base64,{source}" alt="{title}" style="{look}">'
    words = f"<div><b>{title}</b></div>{mark}<div>{html.escape(card.text)}</div>"
    return f'<div style="flex:1 1 150px;max-width:{SIDE}px;font-size:0.85em">{picture}{words}</div>'


def _swap(old: str, new: str, pattern: str, escape: bool) -> str:
    parts = (" ".join(words) for words in difference(old, new))
    before, removed, added, after = map(html.escape if escape else str, parts)
    return " ".join(filter(None, [before, pattern.format(removed, added) if removed else "", after]))


def worst_of(run: Run, queries: pd.DataFrame, count: int) -> Run:
    """The pairs with the most queries broken, and then the most harm."""
    harm = outcomes(queries, "loss_rise" if run.record["task"] == "classification" else "margin_drop")
    broken = outcomes(queries, "asr").groupby("image")["outcome"].sum()
    order = pd.DataFrame({"broken": broken, "harm": harm.groupby("image")["outcome"].mean()}).fillna(0)
    ranked, by_index = (
        order.sort_values(["broken", "harm"], ascending=False, kind="stable"),
        {p.index: p for p in run.pairs},
    )
    return replace(run, pairs=[by_index[index] for index in ranked.index[:count]])


def _pictures(run: Run, pair: Pair) -> dict[str, Image.Image]:
    clean, changed = run.clean_photo(pair).open(), pair.photo.open()
    gain = 127 // max(1, grey_levels(run.record["settings"]["eps"]))
    change = Image.fromarray((128 + gain * (np.asarray(changed).astype(int) - np.asarray(clean))).astype(np.uint8))
    return {"clean": clean, run.record["attack"]: changed, f"difference × {gain}": change}


def images(run: Run) -> Figure:
    """For a paper: each pair's clean image, attacked image and difference."""
    columns = [_pictures(run, pair) for pair in run.pairs]
    rows = {title: [column[title] for column in columns] for title in columns[0]}
    return credit(figures.pictures(dict(rows), names(run), side=2.4), run)


def pairs(name: str, run: Run, queries: pd.DataFrame, count: int) -> Cards:
    """The `count` worst of a run's pairs, with what each target in `queries` made of them."""
    queries = queries[(queries["seed"] == run.record["seed"]) & (queries["source"] == run.record["source"])]
    worst, rows = worst_of(run, queries, count), []
    for pair, title in zip(worst.pairs, names(worst), strict=True):
        its = queries[queries["image"] == pair.index]
        right, broken = its["rank_clean"] == 1, (its["rank_clean"] == 1) & (its["rank_both"] > 1)
        if "class" in its:
            title += f", whose class is {its['class'].iloc[0]}"
            said = ["; ".join(its["target"] + ": " + its[f"class_{when}"]) for when in ("clean", "both")]
            success = "misclassified" if broken.any() else ""
        else:
            counts = pd.DataFrame({"clean": right, "both": its["rank_both"] == 1}).groupby(its["target"], sort=False)
            total = len(its) // its["target"].nunique()
            said = [
                "; ".join(f"{target}: {n} of {total} queries right" for target, n in counts.sum()[when].items())
                for when in ("clean", "both")
            ]
            success = f"{broken.sum()} of {right.sum()} right queries broken" if broken.any() else ""
        pictures = zip(_pictures(run, pair).items(), [*said, ""], ["", success, ""], strict=True)
        swaps = list(zip(run.dataset.examples[pair.index].captions, pair.captions, strict=False))
        rows.append((title, [Card(label, image, text, mark) for (label, image), text, mark in pictures], swaps))
    what = f"The {len(rows)} worst of {len(run.pairs)}, under {run.record['attack']} from {run.record['source']}"
    budget = f"ε = {grey_levels(run.record['settings']['eps'])}/255"
    return Cards(name, f"{what} at {budget}. {provenance(run.dataset.name, names(worst))}", rows)
