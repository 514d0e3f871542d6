"""One look for every figure: labelled axes, intervals, and colours that colour-blind readers can tell apart."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from aetlab.report.metrics import is_rate
from aetlab.report.published import PAPERS_OWN, origin
from aetlab.report.tables import metric_title

MARKERS = "osD^vPX<>*"
WIDTH = 10


def use_theme() -> None:
    # White, not transparent, so that figures also read on a dark page. Dollar signs in names stay text.
    look = {"savefig.dpi": 96, "savefig.facecolor": "white", "text.parse_math": False, "pdf.fonttype": 42}
    look |= {"figure.autolayout": False, "figure.constrained_layout.use": False}  # So that a layout can be frozen.
    sns.set_theme(style="whitegrid", palette="colorblind", font_scale=0.95, rc=look)


def canvas(
    rows: int = 1, columns: int = 1, height: float = 4, width: float = WIDTH, **options: Any
) -> tuple[Figure, Any]:
    """A figure and its axes, as a flat array."""
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()


def axis_label(metric: str, difference: bool = False) -> str:
    unit = {"loss_rise": "nats", "alpha": "% of white box"}.get(
        metric, "cosine × 100" if "margin" in metric else "× 100"
    )
    unit = ("points" if difference else "%") if is_rate(metric) else unit
    return f"{'difference in ' * difference}{metric_title(metric)} ({unit})"


def _errors(rows: pd.DataFrame, suffix: str = "") -> np.ndarray:
    value, low, high = (rows[name + suffix] for name in ("value", "low", "high"))
    return np.array([value - low, high - value]).clip(min=0)


def _styles(names: Sequence[Any]) -> dict[Any, dict[str, Any]]:
    looks = zip(itertools.cycle(sns.color_palette("colorblind")), itertools.cycle(MARKERS))
    return {name: {"color": colour, "fmt": marker} for name, (colour, marker) in zip(names, looks, strict=False)}


def _marked(estimates: pd.DataFrame) -> pd.Series:
    """The variants, saying which are not the papers'."""
    kind = estimates.get("origin", pd.Series(PAPERS_OWN, estimates.index))
    return estimates["variant"].where(kind == PAPERS_OWN, estimates["variant"] + " (" + kind + ")")


def _finish(figure: Figure, title: str, legend: str) -> Figure:
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        entries.values(), entries, title=legend, loc="outside lower center", ncols=min(4, len(entries)), frameon=False
    )
    figure.suptitle(f"{title} (bars: 95% intervals)")
    return figure


def intervals(estimates: pd.DataFrame, title: str, y: str = "variant", hue: str = "source") -> Figure:
    """A panel for each metric, with a dot and its interval for each row."""
    if estimates.empty:
        figure = Figure((WIDTH, 0.6))
        figure.suptitle(f"{title}: there is only one variant, so nothing to compare")
        return figure
    if y == "variant":
        estimates = estimates.assign(variant=_marked(estimates))
    places, styles = {name: place for place, name in enumerate(estimates[y].unique())}, _styles(estimates[hue].unique())
    metrics, difference = estimates["metric"].unique(), "first" in estimates
    figure, panels = canvas(1, len(metrics), 1.9 + len(places) * (0.2 + 0.12 * len(styles)), sharey=True)
    for axes, metric in zip(panels, metrics, strict=True):
        for order, (name, style) in enumerate(styles.items()):
            rows = estimates[(estimates["metric"] == metric) & (estimates[hue] == name)]
            heights = rows[y].map(places) + (order - (len(styles) - 1) / 2) * 0.7 / len(styles)
            axes.errorbar(rows["value"], heights, xerr=_errors(rows), label=name, **style)
        if is_rate(metric) and not difference:
            axes.set_xlim(-3, 103)
        else:
            axes.axvline(0, color="0.3", linewidth=1)
        axes.set(xlabel=axis_label(metric, difference), ylim=(len(places) - 0.5, -0.5))
    panels[0].set(yticks=list(places.values()), yticklabels=list(places), ylabel=y)
    return _finish(figure, title, hue)


def scatter(estimates: pd.DataFrame, title: str, xs: Sequence[str], y: str, hue: str = "variant") -> Figure:
    """Metric `y` against each of `xs`, with intervals both ways."""
    keys = [name for name in ("data", "source", "variant", "target") if name in estimates]
    figure, panels = canvas(1, len(xs), 4.8, sharey=True)
    for axes, x in zip(panels, xs, strict=True):
        points = estimates.query("metric == @x").merge(estimates.query("metric == @y"), on=keys, suffixes=("", "_y"))
        for name, style in _styles(points[hue].unique()).items():
            rows = points[points[hue] == name]
            errors = {"xerr": _errors(rows), "yerr": _errors(rows, "_y"), "elinewidth": 0.7}
            axes.errorbar(rows["value"], rows["value_y"], label=name, **errors, **style)
        axes.set(xlabel=axis_label(x))
    panels[0].set(ylabel=axis_label(y))
    return _finish(figure, title, hue)


def curves(estimates: pd.DataFrame, title: str, x: str, x_label: str, hue: str = "attack") -> Figure:
    """A panel for each metric against `x`, on a scale that is logarithmic above 1."""
    metrics, styles = estimates["metric"].unique(), _styles(estimates[hue].unique())
    figure, panels = canvas(1, len(metrics), 4.8)
    places = estimates[x].unique()
    ticks = places if len(places) < 7 else [tick for tick in (0, 1, 3, 10, 30, 100, 300) if tick <= 1.2 * max(places)]
    for axes, metric in zip(panels, metrics, strict=True):
        for order, (name, style) in enumerate(styles.items()):
            rows = estimates[(estimates["metric"] == metric) & (estimates[hue] == name)].sort_values(x)
            # Moved apart by a few points, since many attacks cost the same.
            apart = offset_copy(axes.transData, figure, 1.5 * (order - (len(styles) - 1) / 2), units="points")
            line = "-" if origin(name) == PAPERS_OWN else "--"
            look = {"linestyle": line, "elinewidth": 0.6, "transform": apart, **style}
            axes.errorbar(rows[x], rows["value"], _errors(rows), label=name, **look)
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.set(xlabel=x_label, ylabel=axis_label(metric), xlim=(0.75 * min(places) - 0.3, 1.3 * max(places) + 0.3))
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        shown = estimates[estimates["metric"] == metric]
        axes.update_datalim([(1, y) for y in shown[["value", "low", "high"]].to_numpy().ravel()], updatex=False)
        axes.autoscale(axis="y")
        if is_rate(metric):
            axes.set_ylim(-3, 103)
    return _finish(figure, title, f"{hue} (dashed: not in the papers)")


def heat_map(estimates: pd.DataFrame, title: str) -> Figure:
    """A panel for each rate: source and attack down, target across."""
    prefix = estimates["data"] + ", " if estimates["data"].nunique() > 1 else ""
    names = prefix + estimates["source"] + ": " + _marked(estimates)
    texts = [
        "n=0" if row.n == 0 else f"{row.value:.0f}\n[{row.low:.0f}, {row.high:.0f}]" for row in estimates.itertuples()
    ]
    cells, metrics = estimates.assign(row=names, text=texts), estimates["metric"].unique()
    figure, panels = canvas(1, len(metrics), 1.8 + 0.5 * names.nunique(), sharey=True)
    for axes, metric in zip(panels, metrics, strict=True):
        table = cells[cells["metric"] == metric].pivot(index="row", columns="target")
        values, notes = (
            table[part].reindex(names.unique(), columns=cells["target"].unique()) for part in ("value", "text")
        )
        look = {"vmin": 0, "vmax": 100, "cmap": "cividis", "linewidths": 1, "annot_kws": {"size": 9}}
        sns.heatmap(values.astype(float), annot=notes, fmt="", cbar=False, ax=axes, **look)
        axes.set(title=metric_title(metric), xlabel="target", ylabel="source: attack" * (axes is panels[0]))
        axes.grid(False)
    figure.colorbar(panels[0].collections[0], ax=list(panels), label="attack success rate (%)")
    figure.suptitle(f"{title} (brackets: 95% intervals)")
    return figure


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


def log_axes(axes: Any, x_label: str, y_label: str) -> None:
    axes.set(xscale="log", yscale="log", xlabel=x_label, ylabel=y_label)
    for axis in (axes.xaxis, axes.yaxis):  # The default labels are mathtext, which the theme turns off.
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")


def outline_triangle(axes: Any, corners: np.ndarray, names: Sequence[str], title: str) -> None:
    """The triangle with its medians, which are the borders of its six parts."""
    for corner, name in zip(corners, names, strict=True):
        opposite = (corners.sum(0) - corner) / 2
        axes.plot(*np.array([corner, opposite]).T, color="0.5", linewidth=0.7)
        axes.text(*(corner + 0.09 * (corner - opposite) * [0, 1.2]), name, ha="center", va="center")
    axes.fill(*corners.T, fill=False, edgecolor="0.2")
    axes.set(title=title, aspect="equal", xlim=(-0.15, 1.15), ylim=(-0.12, 1.02))
    axes.set_axis_off()
