"""Clean and adversarial examples, side by side."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from aetlab.attacks.budget import difference, grey_levels
from aetlab.data.embedded import annotations
from aetlab.report import figures
from aetlab.report.tables import inert
from aetlab.runs.run import Run


def names(run: Run) -> list[str]:
    return [Path(run.dataset.examples[pair.index].name).name for pair in run.pairs]


def credit(figure: Figure, regions: Sequence[str]) -> Figure:
    """Names the photographers of these regions of the embedded set."""
    notes = annotations()
    if credits := dict.fromkeys(notes["photos"][notes["regions"][name]["photo"]]["credit"] for name in regions):
        figure.supxlabel(f"Photos: {'; '.join(credits)}", fontsize=7, wrap=True)
    return figure


def embedded_names(run: Run) -> list[str]:
    return names(run) if run.dataset.origin["data"] == "demo" else []


def images(run: Run) -> Figure:
    clean = [np.asarray(run.clean_photo(pair).open()) for pair in run.pairs]
    adversarial = [np.asarray(pair.photo.open()) for pair in run.pairs]
    gain = 127 // max(1, grey_levels(run.record["settings"]["eps"]))
    changes = [128 + gain * (after.astype(int) - before) for before, after in zip(clean, adversarial, strict=True)]
    rows = {"clean": clean, run.record["attack"]: adversarial, f"difference × {gain}": changes}
    return credit(figures.pictures(dict(rows), names(run), side=2.4), embedded_names(run))


@dataclass(frozen=True)
class Swaps:
    """Each caption with its replaced word struck out and the substitute marked."""

    run: Run

    def _lines(self, pattern: str, escape: bool) -> list[list[str]]:
        def line(old: str, new: str) -> str:
            parts = (" ".join(words) for words in difference(old, new))
            before, removed, added, after = map(html.escape if escape else str, parts)
            return " ".join(filter(None, [before, pattern.format(removed, added) if removed else "", after]))

        examples = self.run.dataset.examples
        return [list(map(line, examples[pair.index].captions, pair.captions)) for pair in self.run.pairs]

    def __repr__(self) -> str:
        return "\n".join(line for lines in self._lines("[{} → {}]", escape=False) for line in lines)

    def _repr_html_(self) -> str:
        groups = zip(names(self.run), self._lines("<del>{}</del> <mark>{}</mark>", escape=True), strict=True)
        return inert("".join(f"<p><b>{html.escape(name)}</b><br>{'<br>'.join(lines)}</p>" for name, lines in groups))
