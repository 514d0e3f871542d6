"""For an audit: how visible an attack is, and where it does most harm."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from aetlab.data.decoding import square
from aetlab.report import examples
from aetlab.report.metrics import outcomes
from aetlab.report.tables import Table
from aetlab.runs.run import Run


def distortion(queries: pd.DataFrame, runs: Mapping[str, Run]) -> pd.DataFrame:
    """One query for each variant and changed image, with the `psnr` and `ssim` of that variant's run."""
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    rows = []
    for variant, run in runs.items():
        for pair in run.pairs:
            clean, changed = np.asarray(square(run.clean_photo(pair))), np.asarray(pair.photo.open())
            if (clean != changed).any():
                # With the window of Wang et al. (2004), which is not scikit-image's default.
                window = {"gaussian_weights": True, "use_sample_covariance": False}
                ssim = structural_similarity(clean, changed, channel_axis=-1, **window)
                rows.append((variant, pair.index, peak_signal_noise_ratio(clean, changed), ssim))
    scores = pd.DataFrame(rows, columns=["variant", "image", "psnr", "ssim"])
    return queries.drop_duplicates(["variant", "image"]).merge(scores)


def worst(run: Run, queries: pd.DataFrame, count: int) -> Run:
    """The pairs that the target loses most on, of those that it had right when clean before any others."""
    harm = outcomes(queries, "loss_rise" if run.record["task"] == "classification" else "margin_drop")
    order = pd.DataFrame(
        {
            "broken": outcomes(queries, "asr").groupby("image")["outcome"].sum(),
            "harm": harm.groupby("image")["outcome"].mean(),
        }
    )
    ranked = order.fillna(0).sort_values(["broken", "harm"], ascending=False, kind="stable")
    by_index = {pair.index: pair for pair in run.pairs}
    return replace(run, pairs=[by_index[index] for index in ranked.index[:count]])


def ranks(run: Run, queries: pd.DataFrame) -> Table:
    """Where the right answer stood, before and after."""
    names = {pair.index: name for pair, name in zip(run.pairs, examples.names(run), strict=True)}
    rows = queries[queries["seed"] == run.record["seed"]].set_index("image").loc[list(names)].reset_index()
    moves = {"rank of the right answer": rows["rank_clean"].astype(str) + " → " + rows["rank_both"].astype(str)}
    if run.record["task"] == "classification":
        moves["predicted class"] = rows["prediction_clean"].astype(str) + " → " + rows["prediction_both"].astype(str)
    asked = rows["direction"].map({"tr": "the image", "ir": "each caption", "class": "the image"})
    shown = pd.DataFrame(moves).groupby([rows["image"], asked.rename("query")], sort=False).agg(", ".join)
    caption = f"Clean → attacked, for {run.record['attack']} from {run.record['source']} on {rows['target'].iloc[0]}."
    return Table(shown.rename(index=names, level="image"), caption)
