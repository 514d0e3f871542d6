"""A notebook's tables and figures: shown in its cells, labelled with how they were made, and saved beside it."""

import html
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from aetlab.report import claims, figures, published
from aetlab.report.finding import Finding, show_at_the_top
from aetlab.report.tables import Table, grid
from aetlab.stats.metrics import differences, summarise, transferred
from aetlab.support import places
from aetlab.support.files import write_whole

BENCH_RENDER = "../bench/{}.ipynb"


@dataclass(frozen=True)
class Picture:
    """A figure as its cell shows it: a fifth of the size of the saved file, since reports are kept in git."""

    png: bytes
    name: str
    has_photos: bool

    def __repr__(self) -> str:
        return f"<Figure {self.name}>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, bytes]:
        image, buffer = Image.open(io.BytesIO(self.png)).convert("RGB"), io.BytesIO()
        if self.has_photos:
            image.save(buffer, "JPEG", quality=85, subsampling=0)
            return {"image/jpeg": buffer.getvalue()}
        image.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(buffer, "PNG")
        return {"image/png": buffer.getvalue()}


@dataclass(frozen=True)
class Note:
    text: str
    link: str = ""

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        link = f' <a href="{html.escape(self.link)}">See the bench render.</a>' if self.link else ""
        return f"<p><b>{html.escape(self.text)}</b>{link}</p>"


class Article:
    def __init__(self, notebook: str, gives_verdicts: Callable[[], bool]) -> None:
        self.notebook, self._gives_verdicts, self.folder = notebook, gives_verdicts, places.report()
        # In JupyterLab the cells decide what runs, whatever they call themselves.
        self.provenance = f"Profile {places.profile()}" if places.profile() else "As set in the notebook"
        figures.use_theme()

    def _name(self, name: str) -> str:
        return f"{self.notebook[:2]}_{name}"

    def table(self, name: str, table: Table) -> Table:
        table.save(self.folder / "tables", self._name(name))
        return table

    def figure(self, name: str, figure: Figure) -> Picture:
        content = {}
        for kind, metadata in {"png": {}, "pdf": {"CreationDate": None}}.items():
            figure.savefig(buffer := io.BytesIO(), format=kind, metadata=metadata)
            content[kind] = buffer.getvalue()
            write_whole(self.folder / "figures" / f"{self._name(name)}.{kind}", content[kind])
            figure.set_layout_engine(None)  # Laying it out again for the next file would double the time.
        return Picture(content["png"], name, any(axes.images for axes in figure.axes))

    def rates(
        self,
        name: str,
        title: str,
        queries: pd.DataFrame,
        metrics: Sequence[str],
        rows: Sequence[str] = ("source", "variant"),
        columns: Sequence[str] = (),
        paper: Sequence[str] = (),
    ) -> Table:
        """Estimates for each row and column. `paper` names published tables, whose black-box means stand beside."""
        queries, rows = _papers_apart(queries, rows)
        by = ["data", *rows] if queries["data"].nunique() > 1 else list(rows)
        estimates = summarise(queries, metrics, list(dict.fromkeys(["data", *by, *columns])))
        if {"source", "variant", "target"} <= set(estimates):
            estimates = published.beside(estimates)
        shown = grid(estimates, by, [*columns, "metric"])
        for table in paper:
            means = published.black_box_means(table)
            variants = shown.index.get_level_values("variant")
            shown[f"published ({table})"] = [f"{means[v]:.1f}" if v in means else "" for v in variants]
            estimates[f"published_mean ({table})"] = estimates["variant"].map(means)
        if paper:
            title += ". Published values, by table, are mean black-box ASR on the paper's own models and data"
        return self._captioned(name, f"{title}.", shown, estimates, queries)

    def gaps(
        self,
        name: str,
        title: str,
        queries: pd.DataFrame,
        against: str,
        metrics: Sequence[str],
        rows: Sequence[str] = ("source", "variant"),
    ) -> Table:
        """Each variant minus the one named, paired on the same images and seeds."""
        queries, rows = _papers_apart(queries, rows)
        is_reference = queries["variant"] == against
        estimates = differences(queries[~is_reference], queries[is_reference], metrics, rows)
        title = f"{title}: each minus {against}, paired."
        return self._captioned(name, title, grid(estimates, rows), estimates, queries)

    def verdicts(self, queries: pd.DataFrame, name: str = "verdicts") -> Table:
        """The paper's claims that belong to this notebook, judged on black-box queries."""
        task = _task(queries)
        continuous = "margin_drop" if task == "retrieval" else "loss_rise"
        rows, labels = {}, []
        for data, part in queries.groupby("data", sort=False):
            basis = "the paper's models" if _on_papers_models(part) else "stand-ins"
            for claim in published.paper(task)["claims"]:
                applies = claim["notebook"] == self.notebook
                claim = {**claim, **claim.get("for_data", {}).get(data, {})}
                applies = applies and claim.get("task") in (None, *part.get("task", ()))
                if row := applies and claims.judge(claim, part, claim.get("continuous", continuous)):
                    row["verdict"] = f"{row['verdict']} on {basis}" if self._gives_verdicts() else "none at this size"
                    rows[claims.title(claim) + (f", {data}" if queries["data"].nunique() > 1 else "")] = row
                    labels.append({"claim": claims.title(claim), "data": data, "method": self._method(part)})
        shown = pd.DataFrame.from_dict(rows, orient="index").rename_axis("claim")
        if rows:
            shown["images to settle"] = shown["images to settle"].map("{:,.0f}".format).replace("nan", "unknown")
        title = (
            "Claims, judged by the paired difference over black-box targets. The last column is how many images "
            "would detect the paper's difference (or else ours) four times in five. Stand-ins cannot refute a paper."
        )
        saved = pd.DataFrame(labels, columns=["claim", "data", "method"]).join(shown.reset_index(drop=True))
        return self._captioned(name, title, shown.fillna(""), saved, queries)

    def finding(self, sentences: Sequence[str], queries: pd.DataFrame) -> Finding:
        """Shown here, and in the room that the first cell made for it."""
        return show_at_the_top(Finding(sentences, self._method(queries)))

    def standing(self) -> Note:
        """Says whether this render gives verdicts, and if not, where to find them."""
        if self._gives_verdicts():
            return Note(f"{self.provenance}. Verdicts are computed from this run's data.")
        link = BENCH_RENDER.format(self.notebook)
        text = (
            f"{self.provenance}. This illustrates the method on a few images and gives no verdict. "
            "Margins and losses say more here than rates do. The bench profile gives verdicts."
        )
        return Note(text, link if (places.renders("demo") / link).resolve().exists() else "")

    def _captioned(
        self, name: str, title: str, shown: pd.DataFrame, data: pd.DataFrame, queries: pd.DataFrame
    ) -> Table:
        caption = f"{title} Cells are value [95% interval over images] and n queries. {self._method(queries)}"
        return self.table(name, Table(shown, caption, data.assign(profile=places.profile() or "lab")))

    def _method(self, queries: pd.DataFrame) -> str:
        sizes = queries.groupby(["data", "gallery", "source"], sort=False)["image"].nunique()
        runs = "; ".join(
            f"{n} of {gallery} images of {data} from {source}" for (data, gallery, source), n in sizes.items()
        )
        seeds, theirs = queries["seed"].nunique(), published.paper(_task(queries))
        differs = {
            "stand-in models": not _on_papers_models(queries),
            "other data": not set(queries["data"]) <= set(theirs["data"]),
            "only some images attacked": any(n < gallery for (_, gallery, _), n in sizes.items()),
        }
        changes = [change for change, applies in differs.items() if applies]
        papers = queries[queries["origin"] == published.PAPERS_OWN]
        changes += dict.fromkeys(part for text in papers["departures"].unique() for part in text.split("; ") if part)
        likeness = f"Unlike the paper: {'; '.join(changes)}." if changes else "The paper's models, data and settings."
        black_box = set(transferred(queries)["target"])
        targets = (name if name in black_box else f"{name} (white box)" for name in queries["target"].unique())
        repeats = f"{seeds} seeds" if seeds > 1 else "1 seed"
        method = f"{self.provenance}: {runs}, {repeats}, scored on {', '.join(targets)}."
        method = " ".join(
            [method, *dict.fromkeys(note for notes in queries["notes"].unique() for note in notes.splitlines())]
        )
        return method if papers.empty else f"{method} {likeness}"


def _papers_apart(queries: pd.DataFrame, rows: Sequence[str]) -> tuple[pd.DataFrame, Sequence[str]]:
    """A table that has other attacks besides the papers' gives each kind a block of its own."""
    if not {"variant", "attack"} & set(rows) or queries["origin"].nunique() < 2:
        return queries, rows
    order = (queries["origin"] != published.PAPERS_OWN).to_numpy().argsort(stable=True)
    return queries.iloc[order], ["origin", *rows]


def _task(queries: pd.DataFrame) -> str:
    return "classification" if "loss_clean" in queries else "retrieval"


def _on_papers_models(queries: pd.DataFrame) -> bool:
    return published.are_papers_models([*queries["source"].unique(), *queries["target"].unique()], _task(queries))
