"""What a table or a finding rests on, in words."""

import pandas as pd

from aetlab.report import published
from aetlab.stats.metrics import transferred


def task_of(queries: pd.DataFrame) -> str:
    return "classification" if "loss_clean" in queries else "retrieval"


def on_papers_models(queries: pd.DataFrame) -> bool:
    return published.are_papers_models([*queries["source"].unique(), *queries["target"].unique()], task_of(queries))


def _lines(column: pd.Series) -> list[str]:
    return list(dict.fromkeys(line for text in column.unique() for line in text.splitlines()))


def budget(queries: pd.DataFrame) -> str:
    return f"ε = {', '.join(map(str, sorted(queries['eps'].unique())))}/255"


def _attacked(queries: pd.DataFrame) -> str:
    """How many images, and which variants have fewer."""
    total, sizes = queries["image"].nunique(), queries.groupby("variant", sort=False)["image"].nunique()
    fewer = ", ".join(f"{variant}: {n}" for variant, n in sizes[sizes < total].items())
    return f"{total} ({fewer})" if fewer else str(total)


def method(queries: pd.DataFrame) -> str:
    """The budget, the images and the models."""
    if queries.empty:
        return ""
    runs = "; ".join(
        f"{_attacked(rows)} of {gallery} images of {data} from {source}"
        for (data, gallery, source), rows in queries.groupby(["data", "gallery", "source"], sort=False)
    )
    black_box = set(transferred(queries)["target"])
    targets = (name if name in black_box else f"{name} (white box)" for name in queries["target"].unique())
    parts = [budget(queries)]
    steps = queries.loc[queries["origin"] == published.PAPERS_OWN, "steps"].dropna().unique()
    if len(steps) == 1:
        parts.append(f"{steps[0]:.0f} steps")
    if (seeds := queries["seed"].nunique()) > 1:
        runs += f", {seeds} seeds"
    return " ".join([f"{', '.join(parts)}; {runs}, scored on {', '.join(targets)}.", *_lines(queries["notes"])])


def likeness(queries: pd.DataFrame) -> str:
    """To the paper's own experiment. Nothing, if none of its attacks ran."""
    papers = queries[queries["origin"] == published.PAPERS_OWN]
    if papers.empty:
        return ""
    sizes = queries.groupby(["data", "gallery", "source"])["image"].nunique()
    differs = {
        "stand-in models": not on_papers_models(queries),
        "other data": not set(queries["data"]) <= set(published.paper(task_of(queries))["data"]),
        "only some images attacked": any(n < gallery for (_, gallery, _), n in sizes.items()),
    }
    changes = [change for change, applies in differs.items() if applies] + _lines(papers["departures"])
    return f"Unlike the paper: {'; '.join(changes)}." if changes else "The paper's models, data and settings."
