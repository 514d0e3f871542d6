"""A notebook's tables and figures: shown in its cells, labelled with how they were made, and saved beside it."""

import html
import io
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from aetlab.report import captions, claims, figures, latex, published
from aetlab.report.finding import Finding, show_at_the_top
from aetlab.report.pictures import Picture, for_a_phone
from aetlab.report.saved import REPLAYED
from aetlab.report.tables import Table, grid, metric_title
from aetlab.stats.metrics import differences, summarise
from aetlab.support import places
from aetlab.support.files import write_whole

BENCH_RENDER = "../bench/{}.ipynb"
ALL_SOURCES = "mean of the sources"
NO_QUERIES = "No query is left for it. A table of black-box targets needs a target that is not the source."
CELLS = "Cells: value [95% interval over images] and n queries."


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
    def __init__(
        self, notebook: str, gives_verdicts: Callable[[], bool] = bool, is_replay: Callable[[], bool] = bool
    ) -> None:
        self.notebook, self.folder = notebook, places.report()
        self._gives_verdicts, self._is_replay = gives_verdicts, is_replay
        # In JupyterLab the cells decide what runs, whatever they call themselves.
        self.provenance = f"Profile {places.profile()}" if places.profile() else "As set in the notebook"
        self._judged: dict[str, pd.DataFrame] = {}
        self._evidence: dict[str, pd.DataFrame] = {}
        figures.use_theme()

    def _name(self, name: str) -> str:
        return f"{self.notebook[:2]}_{name}"

    def table(self, name: str, table: Table) -> Table:
        """Saves it as CSV and LaTeX."""
        table.save(self.folder / "tables", self._name(name))
        beside = Path("tables") if places.profile() else Path(os.path.relpath(self.folder / "tables"))
        return replace(table, file=(beside / self._name(name)).as_posix())

    def figure(self, name: str, figure: Figure) -> Picture:
        """Saves it as PNG and PDF."""
        content, path = {}, self.folder / "figures" / self._name(name)
        for kind, metadata in {"png": {}, "pdf": {"CreationDate": None}}.items():
            figure.savefig(buffer := io.BytesIO(), format=kind, metadata=metadata)
            content[kind] = buffer.getvalue()
            write_whole(Path(f"{path}.{kind}"), content[kind])
            figure.set_layout_engine(None)  # Laying it out again for the next file would double the time.
        if places.profile() and figures.can_be_narrowed(figure):
            write_whole(Path(f"{path}.narrow.png"), for_a_phone(figure))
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
        return self.table(name, _rates(title, queries, metrics, rows, columns, paper))

    def main_table(self, name: str, queries: pd.DataFrame) -> Table:
        """Success for each source, attack and target. Its LaTeX is in the papers' compact form."""
        metrics = ["tr_asr@1", "ir_asr@1"] if captions.task_of(queries) == "retrieval" else ["asr"]
        table = _rates("Attack success, in percent", queries, metrics, ("source", "variant"), ["target"], ())
        assert table.data is not None
        cells = table.data.assign(
            title=table.data["metric"].map(metric_title), variant=figures.marked_variants(table.data)
        )
        compact = latex.compact(cells, table.caption.removesuffix(CELLS), self._name(name))
        return self.table(name, replace(table, compact=compact))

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
        table = _captioned(f"{title}: each minus {against}, paired.", grid(estimates, rows), estimates, queries)
        return self.table(name, replace(table, why_empty=f"Only {against} ran.") if len(queries) else table)

    def verdicts(self, queries: pd.DataFrame, name: str = "verdicts") -> Table:
        """The paper's claims that belong to this notebook, judged on black-box queries. They join the finding."""
        rows, evidence = [], []
        for data, part in queries.groupby("data", sort=False):
            if not (judged := self._judge(part, data)):
                continue
            evidence.append(claims.named_by([claim for claim, _ in judged], part))
            for claim, row in judged:
                used = claims.named_by([claim], part)  # Other variants may have had another precision or size.
                basis = "the paper's models" if captions.on_papers_models(used) else "stand-ins"
                method = f"{captions.method(used)} {captions.likeness(used)}"
                sources = ", ".join(used["source"].unique())
                withheld = {"verdict": claims.TOO_SMALL, "size": "", "note": ""}
                row |= {"verdict": f"{row['verdict']} on {basis}"} if self._gives_verdicts() else withheld
                rows.append({"claim": claims.title(claim), "data": data, "method": method, **row, "sources": sources})
        queries = pd.concat(evidence) if evidence else queries
        saved = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["claim", "data", "method"])
        hidden = ["method", "sources", "images to settle", *claims.NUMBERS, *claims.DECIDING]
        shown = saved.drop(columns=hidden, errors="ignore").set_index(["claim", "data"]).fillna("")
        title = (
            "Claims, judged by paired differences over black-box targets. A continuous measure decides the direction, "
            "and the paper's own measure the size. Stand-ins cannot refute a paper."
        )
        self._evidence[name] = queries
        self.judged(name, saved)
        table = _captioned(title, shown.loc[:, (shown != "").any()], saved, queries)
        return self.table(name, replace(table, why_empty="None of the variants that the claims compare was run."))

    def _judge(self, queries: pd.DataFrame, data: object) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """Each of this notebook's claims that these queries of one set can test, with its row."""
        task, judged = captions.task_of(queries), []
        continuous = "margin_drop" if task == "retrieval" else "loss_rise"
        for claim in published.paper(task)["claims"]:
            claim = {**claim, **claim.get("for_data", {}).get(data, {})}
            applies = claim["notebook"] == self.notebook and claim.get("task") in (None, *queries.get("task", ()))
            if applies and (row := claims.judge(claim, queries, claim.get("continuous", continuous))):
                judged.append((claim, row))
        return judged

    def judged(self, name: str, rows: pd.DataFrame) -> None:
        """Adds claims to the finding at the notebook's top: rows as `verdicts` saves them."""
        self._judged[name] = rows
        found = [row for each in self._judged.values() for row in each.to_dict("records")]
        lead = claims.tally([row["verdict"] for row in found]) if found else "None of the paper's claims was tested."
        methods = list(dict.fromkeys(map(captions.method, self._evidence.values())))
        methods += [captions.likeness(pd.concat(self._evidence.values()))] if methods else []
        show_at_the_top(Finding([lead, *map(claims.sentence, found)], " ".join([f"{self.provenance}.", *methods])))

    def finding(self, sentences: Sequence[str], queries: pd.DataFrame | None = None) -> Finding:
        """Shown here, and in the room that the first cell made for it."""
        method = "" if queries is None else captions.method(queries)
        return show_at_the_top(Finding(sentences, f"{self.provenance}. {method}".strip()))

    def standing(self) -> Note:
        """Says whether this render gives verdicts, and if not, where to find them."""
        opening = f"{self.provenance}. {REPLAYED}" if self._is_replay() else f"{self.provenance}."
        if self._gives_verdicts():
            return Note(f"{opening} Verdicts are computed from this run's data.")
        link = BENCH_RENDER.format(self.notebook) if places.profile() else f"../outputs/bench/{self.notebook}.ipynb"
        text = (
            f"{opening} This illustrates the method on a few images and gives no verdict. "
            "Margins and losses say more here than rates do. The bench profile gives verdicts."
        )
        start = places.renders("demo") if places.profile() else Path()
        return Note(text, link if (start / link).resolve().exists() else "")


def _rates(
    title: str,
    queries: pd.DataFrame,
    metrics: Sequence[str],
    rows: Sequence[str],
    columns: Sequence[str],
    paper: Sequence[str],
) -> Table:
    queries, rows = _papers_apart(queries, rows)
    by = ["data", *rows] if queries["data"].nunique() > 1 else list(rows)
    groups = list(dict.fromkeys(["data", *by, *columns]))
    estimates = summarise(queries, metrics, groups)
    # A published mean is over sources, so with several it stands beside our own mean alone.
    if has_mean := bool(paper) and "source" in rows and queries["source"].nunique() > 1:
        means = summarise(queries, metrics, [name for name in groups if name != "source"])
        estimates = pd.concat([estimates, means.assign(source=ALL_SOURCES)], ignore_index=True)
    if {"source", "variant", "target"} <= set(estimates):
        estimates = published.beside(estimates)
    shown = grid(estimates, by, [*columns, "metric"])
    for table in paper if len(queries) else ():
        theirs = published.black_box_means(table)

        def beside(labels: pd.DataFrame, theirs: pd.Series = theirs) -> pd.Series:
            values = labels["variant"].map(theirs).astype(float)
            return values.where(labels["source"] == ALL_SOURCES) if has_mean else values

        heading = (f"published ({table})", *[""] * len(columns)) if columns else f"published ({table})"
        shown[heading] = list(beside(shown.index.to_frame()).map("{:.1f}".format).replace("nan", ""))
        estimates[f"published_mean ({table})"] = beside(estimates)
    if paper:
        title += ". Published values, by table, are mean black-box ASR on the paper's own models and data"
    return _captioned(f"{title}.", shown, estimates, queries)


def _captioned(title: str, shown: pd.DataFrame, data: pd.DataFrame, queries: pd.DataFrame) -> Table:
    data = data.assign(profile=places.profile() or "lab")
    data.attrs["budget"] = captions.budget(queries)  # For the title of a figure that is drawn from it.
    return Table(shown, f"{title} {captions.method(queries)} {CELLS}", data, why_empty=NO_QUERIES)


def _papers_apart(queries: pd.DataFrame, rows: Sequence[str]) -> tuple[pd.DataFrame, Sequence[str]]:
    """A table that has other attacks besides the papers' gives each kind a block of its own."""
    if not {"variant", "attack"} & set(rows) or queries["origin"].nunique() < 2:
        return queries, rows
    order = (queries["origin"] != published.PAPERS_OWN).to_numpy().argsort(stable=True)
    return queries.iloc[order], ["origin", *rows]
