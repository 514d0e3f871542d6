"""One look for every figure: labelled axes, intervals, and colours that colour-blind readers can tell apart."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from aetlab.report.published import PAPERS_OWN
from aetlab.stats.measures import metric_of

MARKERS = "osD^vPX<>*"
WIDTH = 10


def use_theme() -> None:
    # White, not transparent, so that figures also read on a dark page. Dollar signs in names stay text.
    look = {"savefig.dpi": 96, "savefig.facecolor": "white", "text.parse_math": False, "pdf.fonttype": 42}
    look |= {"figure.autolayout": False, "figure.constrained_layout.use": False}  # So that a layout can be frozen.
    sns.set_theme(style="whitegrid", palette="colorblind", font_scale=0.95, rc=look)


class _Canvas(Figure):
    """One that was laid out here."""


def can_be_narrowed(figure: Figure) -> bool:
    return isinstance(figure, _Canvas) and all(axes.get_label() != "<colorbar>" for axes in figure.axes)


def canvas(
    rows: int = 1, columns: int = 1, height: float = 4, width: float = WIDTH, **options: Any
) -> tuple[Figure, Any]:
    """A figure and its axes, as a flat array."""
    figure = _Canvas((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()


def axis_label(metric: str, difference: bool = False) -> str:
    found = metric_of(metric)
    unit = "points" if difference and found.is_rate else found.unit
    label = f"difference in {found.title}" if difference else found.title
    return f"{label} ({unit})" if unit else label


def error_bars(rows: pd.DataFrame, suffix: str = "") -> np.ndarray:
    value, low, high = (rows[name + suffix] for name in ("value", "low", "high"))
    return np.array([value - low, high - value]).clip(min=0)


def styles_for(names: Sequence[Any]) -> dict[Any, dict[str, Any]]:
    looks = zip(itertools.cycle(sns.color_palette("colorblind")), itertools.cycle(MARKERS))
    return {name: {"color": colour, "fmt": marker} for name, (colour, marker) in zip(names, looks, strict=False)}


def marked_variants(estimates: pd.DataFrame) -> pd.Series:
    """The variants, saying which are not the papers'."""
    kind = estimates.get("origin", pd.Series(PAPERS_OWN, estimates.index))
    return estimates["variant"].where(kind == PAPERS_OWN, estimates["variant"] + " (" + kind + ")")


def finish(figure: Figure, title: str, legend: str, budget: str = "") -> Figure:
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        entries.values(), entries, title=legend, loc="outside lower center", ncols=min(4, len(entries)), frameon=False
    )
    figure.suptitle(f"{title} ({budget}{'; ' if budget else ''}bars: 95% intervals)")
    return figure


def intervals(estimates: pd.DataFrame, title: str, y: str = "variant", hue: str = "source") -> Figure:
    """A panel for each metric, with a dot and its interval for each row."""
    if estimates.empty:
        figure = Figure((WIDTH, 0.6))
        figure.suptitle(f"{title}: there is only one variant, so nothing to compare")
        return figure
    if y == "variant":
        estimates = estimates.assign(variant=marked_variants(estimates))
    places, styles = (
        {name: place for place, name in enumerate(estimates[y].unique())},
        styles_for(estimates[hue].unique()),
    )
    metrics, difference = estimates["metric"].unique(), "first" in estimates
    figure, panels = canvas(1, len(metrics), 1.9 + len(places) * (0.2 + 0.12 * len(styles)), sharey=True)
    for axes, metric in zip(panels, metrics, strict=True):
        for order, (name, style) in enumerate(styles.items()):
            rows = estimates[(estimates["metric"] == metric) & (estimates[hue] == name)]
            heights = rows[y].map(places) + (order - (len(styles) - 1) / 2) * 0.7 / len(styles)
            axes.errorbar(rows["value"], heights, xerr=error_bars(rows), label=name, **style)
        if metric_of(metric).is_rate and not difference:
            axes.set_xlim(-3, 103)
        else:
            axes.axvline(0, color="0.3", linewidth=1)
        axes.set(
            xlabel=textwrap.fill(axis_label(metric, difference), 90 // len(metrics)), ylim=(len(places) - 0.5, -0.5)
        )
    panels[0].set(yticks=list(places.values()), yticklabels=list(places), ylabel=y)
    return finish(figure, title, hue, estimates.attrs.get("budget", ""))


def pictures(
    rows: dict[str, Sequence[Any]], names: Sequence[str], side: float = 2.1, top: float | None = None
) -> Figure:
    """A row of pictures for each label, and a column for each name. Maps are coloured from 0 to `top`."""
    figure, panels = canvas(len(rows), len(names), side * len(rows) + 0.3, side * len(names) + 0.4)
    for axes, picture in zip(panels, itertools.chain(*rows.values()), strict=True):
        axes.imshow(picture, cmap="cividis", vmin=0, vmax=top)
        axes.set(xticks=[], yticks=[])
    for axes, name in zip(panels, names, strict=False):
        axes.set_title(name)
    for axes, label in zip(panels[:: len(names)], rows, strict=True):
        axes.set_ylabel(label)
    return figure
